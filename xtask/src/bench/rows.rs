//! What is measured, and on what.

use super::rounds::Contender;
use super::services::postgresql::POSTGRESQL;
use super::services::redis::REDIS;
use super::services::{Service, web};
use crate::packages::Package;

/// One line of the table.
pub struct Row {
    pub name: &'static str,
    pub work: Work,
    /// The most that Cloister's time should be, over Linux's, or a signed application's over an unsigned one's.
    pub goal: Option<f64>,
}

/// What a row times.
pub enum Work {
    /// One operation of `bench/micro.c`, which times itself.
    Operation(&'static str),
    /// The same, with its argument. The folder `.` is a granted one of the host's.
    With(&'static str, &'static str),
    /// A whole command, timed from outside.
    Command(&'static [&'static str]),
    /// The same, and also as the application that `cloister init` and `cloister sign` make of it.
    Signed(&'static [&'static str]),
    /// A longer command, which must print what it does on Linux.
    Program(&'static [Package], &'static [&'static str]),
    /// One request to a server, from a client on Linux.
    Server(&'static Service),
}

impl Work {
    pub fn packages(&self) -> &'static [Package] {
        match self {
            Self::Program(packages, _) => packages,
            Self::Server(service) => service.packages,
            _ => &[],
        }
    }
}

const PYTHON: &[&str] = &["/usr/bin/python3", "-c", "pass"];
const SQLITE: &[Package] = &[("sqlite3", "/usr/bin/sqlite3")];
const STATEMENTS: &[&str] = &["/usr/bin/sqlite3", "-bail", ":memory:", ".open --new test.db", ".read statements.sql"];
const QUERIES: &[&str] = &[
    "/usr/bin/sqlite3",
    "-bail",
    ":memory:",
    ".open --new test.db",
    "PRAGMA synchronous = OFF; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -65536",
    ".read orders.sql",
];
const R: &[&str] = &["/usr/bin/env", "TMPDIR=.", "Rscript", "bootstrap.R"];
const MAKE: &[&str] = &["/usr/bin/make", "-j2", "--always-make", "--silent", "--file", "programs.mk"];

impl Row {
    /// The system that its goal applies to.
    pub fn subject(&self) -> System {
        if matches!(self.work, Work::Signed(_)) { System::Signed } else { System::Cloister }
    }

    /// What it is measured on, where most rows are measured on `usual`.
    pub fn systems(&self, usual: &[System]) -> Vec<System> {
        match self.work {
            Work::Operation("getppid") => [usual, &[System::Unpatched]].concat(),
            Work::Signed(_) => vec![System::Linux, System::Cloister, System::Signed],
            _ => usual.to_vec(),
        }
    }
}

const fn row(name: &'static str, goal: f64, work: Work) -> Row {
    Row { name, work, goal: Some(goal) }
}

pub const ROWS: &[Row] = &[
    row("getppid", 1.0, Work::Operation("getppid")),
    row("write to /dev/null", 1.0, Work::Operation("write")),
    row("signal to oneself", 1.0, Work::Operation("signal")),
    row("semop", 1.0, Work::Operation("semop")),
    Row { name: "clock_gettime", goal: None, work: Work::Operation("clock") },
    row("open, close in /tmp", 1.0, Work::With("open", "/tmp")),
    row("stat in /tmp", 1.0, Work::With("stat", "/tmp")),
    row("4 KiB pread in /tmp", 1.0, Work::With("pread", "/tmp")),
    row("open, close on the host", 1.5, Work::With("open", ".")),
    row("stat on the host", 1.5, Work::With("stat", ".")),
    row("4 KiB pread on the host", 1.5, Work::With("pread", ".")),
    row("pipe round trip", 1.0, Work::Operation("round-trip")),
    row("64 KiB pipe write", 0.5, Work::With("stream", "65536")),
    row("posix_spawn, wait", 1.0, Work::With("spawn", "/bin/true")),
    row("fork, wait", 1.5, Work::Operation("fork")),
    row("fork, wait, 128 MiB touched", 1.2, Work::With("large-fork", "128")),
    row("fork, exec, wait", 1.1, Work::With("exec", "/bin/true")),
    Row { name: "thread create, join", goal: None, work: Work::Operation("thread") },
    Row { name: "/bin/true", goal: None, work: Work::Command(&["/bin/true"]) },
    row("python3 -c pass", 1.2, Work::Command(PYTHON)),
    row("signed python3 -c pass", 1.3, Work::Signed(PYTHON)),
    row("nginx request", 1.05, Work::Server(&web::NGINX)),
    row("Apache request", 1.05, Work::Server(&web::APACHE)),
    row("lighttpd request", 1.05, Work::Server(&web::LIGHTTPD)),
    row("Redis request", 1.05, Work::Server(&REDIS)),
    row("pgbench transaction", 1.05, Work::Server(&POSTGRESQL)),
    row("SQLite, small transactions", 1.05, Work::Program(SQLITE, STATEMENTS)),
    row("SQLite, large queries", 1.05, Work::Program(SQLITE, QUERIES)),
    row("Rscript", 1.05, Work::Program(&[("r-base-core", "/usr/bin/Rscript")], R)),
    row("make -j2", 1.05, Work::Program(&[("make", "/usr/bin/make")], MAKE)),
];

/// Something that runs the rows.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum System {
    /// The program on its own.
    Linux,
    /// Cloister with no manifest.
    Cloister,
    /// Cloister with every system call trapped.
    Unpatched,
    /// Cloister with a signed file.
    Signed,
    /// Cloister with `--domains-only`.
    Domain,
    /// The model of SGX, with nothing between the enclave and its host's side.
    Unconfined,
    /// The model with `--confine process`.
    Process,
    /// The model with `--confine keys`.
    Keys,
    Gvisor,
    Gramine,
    Bubblewrap,
}

impl System {
    /// In the table's order.
    pub const ALL: [Self; 11] = [
        Self::Linux,
        Self::Cloister,
        Self::Unpatched,
        Self::Signed,
        Self::Domain,
        Self::Unconfined,
        Self::Process,
        Self::Keys,
        Self::Gvisor,
        Self::Gramine,
        Self::Bubblewrap,
    ];

    /// What its ratio compares it with.
    pub fn baseline(self) -> Self {
        match self {
            Self::Signed => Self::Cloister,
            Self::Process | Self::Keys => Self::Unconfined,
            _ => Self::Linux,
        }
    }

    /// The words that go before a command, to run it in the current folder. A signed file has its own command, and a
    /// peer needs more than a prefix.
    pub fn prefix(self, cloister: &str) -> Vec<&str> {
        let model = [cloister, "run", "--platform", "sgx-model", "--model-secret", "secret", "--rw", ".", "--confine"];
        match self {
            Self::Linux | Self::Gvisor | Self::Gramine | Self::Bubblewrap => vec![],
            Self::Cloister => vec![cloister, "run", "--rw", "."],
            Self::Unpatched => vec![cloister, "run", "--rw", ".", "--no-patch", "--"],
            Self::Signed => vec![cloister, "run", "--manifest", "app.signed", "--signer", "key.pub"],
            Self::Domain => vec![cloister, "run", "--domains-only", "--"],
            Self::Unconfined => [&model[..], &["none"]].concat(),
            Self::Process => [&model[..], &["process"]].concat(),
            Self::Keys => [&model[..], &["keys"]].concat(),
        }
    }
}

impl Contender for System {
    fn name(self) -> &'static str {
        match self {
            Self::Linux => "Linux",
            Self::Cloister => "Cloister",
            Self::Unpatched => "Cloister --no-patch",
            Self::Signed => "Cloister, signed",
            Self::Domain => "Domain",
            Self::Unconfined => "Model, unconfined",
            Self::Process => "--confine process",
            Self::Keys => "--confine keys",
            Self::Gvisor => "gVisor",
            Self::Gramine => "Gramine",
            Self::Bubblewrap => "bubblewrap",
        }
    }

    fn is_peer(self) -> bool {
        matches!(self, Self::Gvisor | Self::Gramine | Self::Bubblewrap)
    }
}
