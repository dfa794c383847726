//! What the reader takes and refuses. `tests/capsule` compiles and runs what it writes.

#![expect(clippy::unwrap_used, reason = "these are tests")]

use std::fs;
use std::path::Path;

use cloister_edl::{Edl, Error, Language, Options, Side};

const SAMPLE: &str = include_str!("../../../tests/capsule/guests/kinds.edl");

/// Reads the first of some files. Gives all that it writes, or the error without the folder.
fn generate_with(files: &[(&str, &[u8])], defines: &[&str]) -> Result<String, String> {
    let folder = tempfile::Builder::new().prefix("é d l").tempdir().unwrap();
    let folder = folder.path();
    fs::create_dir(folder.join("lib")).unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
    let options =
        Options { search_path: vec![folder.join("lib")], defines: defines.iter().map(|&it| it.into()).collect() };
    let edl = Edl::read(&folder.join(files[0].0), &options);
    edl.map(|edl| output(&edl, folder))
        .map_err(|error| error.to_string().replace(&format!("{}/", folder.display()), ""))
}

fn output(edl: &Edl, folder: &Path) -> String {
    let sides =
        [Language::C, Language::Rust].map(|language| [Side::Trusted, Side::Untrusted].map(|side| (language, side)));
    let files = sides.as_flattened().iter().flat_map(|&(language, side)| edl.write(language, side, folder).unwrap());
    files.map(|path| fs::read_to_string(path).unwrap()).collect()
}

fn generate(text: impl AsRef<[u8]>) -> Result<String, String> {
    generate_with(&[("a.edl", text.as_ref())], &[])
}

/// `line` has a `^` before the place of its fault.
fn refuses(before: &str, line: &str, after: &str, message: &str) {
    let error = generate(format!("{before}\n{}\n{after}", line.replace('^', ""))).unwrap_err();
    let place = format!("a.edl:{}:{}: ", before.lines().count() + 1, line.find('^').unwrap() + 1);
    assert!(error.starts_with(&place) && error.contains(message), "{line}: {error}");
}

#[test]
fn a_bad_function_is_refused_at_its_place() {
    let cases = [
        ("void f([^user_check] int *p);", "`[in]`, `[out]` or `[in, out]`"),
        ("void f(int *^p);", "needs a direction"),
        ("void f([in] void *^p);", "needs a `size`"),
        ("void f([in] int **^p);", "bare addresses"),
        ("void *^f(void);", "returns a bare address"),
        ("void f([in] int ^n);", "is no pointer"),
        ("void f([out] const int *^p);", "cannot be `out`"),
        ("void f([out, string] char *^p);", "must be `in`"),
        ("void f([in, string] int *^p);", "`char *`"),
        ("void f([in, ^string, size=4] char *p);", "cannot go with `size`"),
        ("void f([in, ^in] int *p);", "already at a.edl:2:9"),
        ("void f([in, ^sizefunc=g] int *p);", "is not one of"),
        ("void f([in, ^size] int *p);", "needs a value"),
        ("void f([in, count=^n] int *p);", "there is no `n`"),
        ("void f([in, count=^n] int *p, float n);", "not an integer"),
        ("void f([in, count=2] int ^p[2]);", "is an array"),
        ("void f([in] int p[^]);", "needs a length"),
        ("void f([in] int p[65536][^65536]);", "too large"),
        ("void f([in, isptr] int ^p);", "typedef"),
        ("void f([out] struct deep *^p);", "holds pointers"),
        ("void f([in] union deep *^p);", "defined with `struct`"),
        ("void f(int a, int ^a);", "already"),
        ("void f(int a ^int b);", "expected `,` or `)`"),
        ("void f(^short long a);", "not a type"),
        ("void f(void) allow(^g);", "no ECALL `g`"),
        ("void ^start(void);", "already"),
        ("void f(void); ^/* open", "never ends"),
    ];
    let before = "enclave { struct deep { [count=1] int *p; }; trusted { public void start(); }; untrusted {";
    for (line, message) in cases {
        refuses(before, line, "}; };", message);
    }
}

#[test]
fn a_bad_type_is_refused_at_its_place() {
    let cases = [
        ("struct s { int *^p; };", "bare address"),
        ("union s { [count=1] int *^p; };", "bare address"),
        ("struct s { [^in, count=1] int *p; };", "is not one of size, count"),
        ("struct s { struct s ^inner; };", "not complete"),
        ("enum s { ^A = 2147483648 };", "does not fit"),
        ("struct s { int a; } ^trusted", "expected `;`"),
    ];
    for (line, message) in cases {
        refuses("enclave {", line, "trusted { public void f([in] s *p); }; };", message);
    }
    refuses("//", "^enclave { trusted { void f(); }; };", "", "no public ECALL");
}

#[test]
fn a_name_may_be_a_keyword_of_rust() {
    let code = generate("enclave { trusted { public void match(int self); }; };").unwrap();
    assert!(code.contains("void match(int self);") && code.contains("fn r#match(cloister_self: i32)"));
}

#[test]
fn imports_are_found_chosen_and_joined() {
    let base = b"enclave { struct s { int a; }; trusted { public void one(s s); void bad([user_check] int *p); }; };";
    let middle = br#"enclave { from "base.edl" import one; untrusted { void two(void); }; };"#;
    let read = |top: &str| {
        let top = format!("enclave {{ {top} }};");
        generate_with(&[("a.edl", top.as_bytes()), ("lib/base.edl", base), ("lib/middle.edl", middle)], &[])
    };
    let diamond = read(r#"from "middle.edl" import *; from "lib/base.edl" import one;"#).unwrap();
    assert_eq!(diamond.matches("\nvoid one(struct s s);").count(), 1);
    assert!(diamond.contains("void two(void);") && !diamond.contains("bad("));
    assert!(!read(r#"from "middle.edl" import one;"#).unwrap().contains("two("));
    assert!(read(r#"from "base.edl" import *;"#).unwrap_err().starts_with("lib/base.edl:1:74: `user_check`"));
    assert_eq!(read(r#"from "base.edl" import two;"#).unwrap_err(), "a.edl:1:34: base.edl has no function `two`");
    assert!(read(r#"from "no.edl" import *;"#).unwrap_err().starts_with("a.edl:1:16: cannot find no.edl"));
    let [a, b] = ["b", "a"].map(|other| format!("enclave {{ from \"{other}.edl\" import *; }};"));
    let error = generate_with(&[("a.edl", a.as_bytes()), ("b.edl", b.as_bytes())], &[]).unwrap_err();
    assert!(error.starts_with("b.edl:1:16: ") && error.contains("a.edl imports b.edl imports a.edl"), "{error}");
}

#[test]
fn the_preprocessor_runs_and_places_survive_it() {
    let text = "#include \"n.h\"\nenclave { trusted {\n#ifdef BAD\n  void  /* é */  g([in]   int   p);\n#endif\n\
        public void f([in] int p[N]); }; };";
    let read = |defines| generate_with(&[("a.edl", text.as_bytes()), ("lib/n.h", b"#define N 12\n")], defines);
    assert!(read(&[]).unwrap().contains("void f(int p[12]);"));
    assert_eq!(read(&["BAD"]).unwrap_err().split_once(" `").unwrap().0, "a.edl:4:33:");
    assert!(generate("#if 1\nenclave {};").unwrap_err().contains("a.edl:1"));
}

#[test]
fn a_file_may_be_saved_in_any_usual_way() {
    for text in [SAMPLE.into(), format!("#define UNUSED\n{SAMPLE}")] {
        let latin = [text.as_bytes(), b"// caf\xe9"].concat();
        for variant in [text.replace('\n', "\r\n").into(), format!("\u{feff}{text}").into(), latin] {
            assert_eq!(generate(variant).unwrap(), generate(SAMPLE).unwrap());
        }
    }
    assert!(generate(b"\xff\xfee\0").unwrap_err().contains("UTF-16"));
    assert!(generate(" ".repeat(2 << 20)).unwrap_err().contains("1 MiB"));
}

/// Each damaged file is refused at a place that it has, or gives code. None has a preprocessor line.
#[test]
fn fuzz() {
    let words: Vec<_> = SAMPLE.split_inclusive([' ', '(', '[', ',', ']', ')', ';', '=', '*']).collect();
    let extra =
        ["\"", "/*", "é", "\0", "4294967296", "0", "-", "*", "[2]", "const ", "struct sheet ", "void ", "{", "}"];
    let seeds = std::env::var("CLOISTER_FUZZ_SEEDS").map_or(1500, |count| count.parse().unwrap_or(1500));
    let (folder, mut accepted) = (tempfile::tempdir().unwrap(), 0);
    let path = folder.path().join("a.edl");
    for seed in 0..seeds {
        let (mut random, mut damaged) = (fastrand::Rng::with_seed(seed), words.clone());
        for _ in 0..random.usize(1..4) {
            let (at, pool) = (random.usize(..damaged.len()), if random.bool() { &words[..] } else { &extra });
            damaged.splice(at..at + random.usize(..2), random.choice(pool).copied().filter(|_| random.u8(..4) != 0));
        }
        let text = damaged.concat();
        fs::write(&path, &text).unwrap();
        match Edl::read(&path, &Options::default()) {
            Ok(edl) => accepted += u64::from(!output(&edl, folder.path()).is_empty()),
            Err(Error::Invalid { place, .. }) => {
                let line = text.split('\n').nth(place.line - 1);
                assert!(line.is_some_and(|line| place.column <= line.chars().count() + 1), "seed {seed}");
            }
            Err(error) => panic!("seed {seed}: {error}"),
        }
    }
    assert!(0 < accepted && accepted < seeds);
}
