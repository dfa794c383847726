//! What is measured of domains.

/// A real program, with about a second of computing to do.
pub struct Program {
    /// Its recipe in `tests/ports/recipes.toml`.
    pub recipe: &'static str,
    /// Its path in its tree, and its arguments.
    pub command: &'static [&'static str],
    /// A shell command that prints its standard input. `$TEXT` is a file of source code, and `$TREE` is its tree.
    pub input: &'static str,
    /// How it exits when all is well.
    pub status: i32,
}

/// What a row measures.
pub enum Work {
    Program(Program),
    /// An operation of `bench/micro.c`, its argument, and the highest ratio that meets the goal.
    Operation(&'static str, Argument, Option<f64>),
    Verifier,
}

/// What an operation is given.
pub enum Argument {
    Text(&'static str),
    /// `bench/nothing.c`, linked in this way.
    Nothing(&'static str),
}

/// The highest geometric mean of the programs' ratios that meets the goal.
pub const PROGRAMS_GOAL: f64 = 1.07;
/// The fewest MB/s that meet the verifier's.
pub const VERIFIER_GOAL: f64 = 30.0;

const fn program(recipe: &'static str, command: &'static [&'static str], input: &'static str) -> Program {
    Program { recipe, command, input, status: 0 }
}

const fn pipe(size: &'static str) -> Work {
    Work::Operation("stream", Argument::Text(size), Some(0.5))
}

const WORDS: &str = "{ for (i = 1; i <= NF; i++) if ($i ~ /^[a-z]+$/ && !seen[toupper($i)]++) print NR, $i }";
const TALL_PICTURE: &str = r#"perl -0777 -ne 's/^P6\s+(\d+)\s+(\d+)\s+255\s//s;
    print "P6 $1 ", $2 * 400, " 255\n", $_ x 400' "$TREE/testimages/testorig.ppm""#;

pub const ROWS: &[(&str, Work)] = &[
    ("program: bc", Work::Program(program("bc", &["bc/bc", "-l"], "echo 'scale = 1700; 4 * a(1)'"))),
    ("program: BusyBox awk", Work::Program(program("busybox", &["busybox", "awk", WORDS], "head -c 5M \"$TEXT\""))),
    ("program: bzip2", Work::Program(program("bzip2", &["bzip2", "-9"], "head -c 14M \"$TEXT\""))),
    (
        "program: libjpeg-turbo",
        Work::Program(program("libjpeg-turbo", &["cjpeg-static", "-progressive", "-quality", "95"], TALL_PICTURE)),
    ),
    ("program: Lua", Work::Program(program("lua", &["src/lua", "-"], "cat bench/domains/mixed.lua"))),
    ("program: LZ4", Work::Program(program("lz4", &["programs/lz4", "-12", "-c"], "head -c 14M \"$TEXT\""))),
    (
        "program: PicoSAT",
        Work::Program(Program { status: 20, ..program("picosat", &["picosat"], "awk -f bench/domains/pigeons.awk") }),
    ),
    ("program: SQLite", Work::Program(program("sqlite", &["sqlite3", "-bail"], "cat bench/domains/orders.sql"))),
    ("program: xz", Work::Program(program("xz", &["src/xz/xz", "-6"], "head -c 3M \"$TEXT\""))),
    ("program: zlib", Work::Program(program("zlib", &["minigzip", "-9"], "head -c 14M \"$TEXT\""))),
    ("spawn, static", Work::Operation("spawn", Argument::Nothing("static"), Some(0.25))),
    ("spawn, dynamic", Work::Operation("spawn", Argument::Nothing("dynamic"), Some(0.25))),
    ("fork", Work::Operation("fork", Argument::Text(""), None)),
    ("pipe, 64 B writes", pipe("64")),
    ("pipe, 1 KiB writes", pipe("1024")),
    ("pipe, 4 KiB writes", pipe("4096")),
    ("pipe, 16 KiB writes", pipe("16384")),
    ("pipe, 64 KiB writes", pipe("65536")),
    ("pipe, round trip", Work::Operation("round-trip", Argument::Text(""), None)),
    ("getppid", Work::Operation("getppid", Argument::Text(""), None)),
    ("2,000 at once", Work::Operation("crowd", Argument::Text("2000"), None)),
    ("verifier", Work::Verifier),
];
