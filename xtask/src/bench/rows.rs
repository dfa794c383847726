//! What is measured, and on what.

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
}

const PYTHON: &[&str] = &["/usr/bin/python3", "-c", "pass"];

impl Row {
    /// The system that its goal applies to.
    pub fn subject(&self) -> System {
        if matches!(self.work, Work::Signed(_)) { System::Signed } else { System::Cloister }
    }
}

const fn row(name: &'static str, work: Work) -> Row {
    Row { name, work, goal: None }
}

pub const ROWS: &[Row] = &[
    Row { goal: Some(1.0), ..row("getppid", Work::Operation("getppid")) },
    row("write to /dev/null", Work::Operation("write")),
    row("signal to oneself", Work::Operation("signal")),
    row("clock_gettime", Work::Operation("clock")),
    row("open, close in /tmp", Work::With("open", "/tmp")),
    row("stat in /tmp", Work::With("stat", "/tmp")),
    row("4 KiB pread in /tmp", Work::With("pread", "/tmp")),
    row("open, close on the host", Work::With("open", ".")),
    row("stat on the host", Work::With("stat", ".")),
    row("4 KiB pread on the host", Work::With("pread", ".")),
    row("pipe round trip", Work::Operation("round-trip")),
    row("64 KiB pipe write", Work::With("stream", "65536")),
    row("posix_spawn, wait", Work::With("spawn", "/bin/true")),
    row("fork, wait", Work::Operation("fork")),
    row("fork, exec, wait", Work::With("exec", "/bin/true")),
    row("thread create, join", Work::Operation("thread")),
    row("/bin/true", Work::Command(&["/bin/true"])),
    Row { goal: Some(2.0), ..row("python3 -c pass", Work::Command(PYTHON)) },
    Row { goal: Some(1.3), ..row("signed python3 -c pass", Work::Signed(PYTHON)) },
];

/// Something that runs the rows.
#[derive(Clone, Copy, PartialEq, Eq)]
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
}

impl System {
    /// In the table's order.
    pub const ALL: [Self; 8] = [
        Self::Linux,
        Self::Cloister,
        Self::Unpatched,
        Self::Signed,
        Self::Domain,
        Self::Unconfined,
        Self::Process,
        Self::Keys,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Linux => "Linux",
            Self::Cloister => "Cloister",
            Self::Unpatched => "Cloister --no-patch",
            Self::Signed => "Cloister, signed",
            Self::Domain => "Domain",
            Self::Unconfined => "Model, unconfined",
            Self::Process => "--confine process",
            Self::Keys => "--confine keys",
        }
    }

    /// What its ratio compares it with.
    pub fn baseline(self) -> Self {
        match self {
            Self::Signed => Self::Cloister,
            Self::Process | Self::Keys => Self::Unconfined,
            _ => Self::Linux,
        }
    }

    pub fn runs(self, row: &Row) -> bool {
        match self {
            Self::Linux | Self::Cloister => true,
            Self::Unpatched => matches!(row.work, Work::Operation("getppid")),
            Self::Signed => row.subject() == self,
            Self::Domain | Self::Unconfined | Self::Process | Self::Keys => false,
        }
    }

    /// The words that go before a command, to run it in the current folder. A signed file has its own command.
    pub fn prefix(self, cloister: &str) -> Vec<&str> {
        let model = [cloister, "run", "--platform", "sgx-model", "--model-secret", "secret", "--rw", ".", "--confine"];
        match self {
            Self::Linux => vec![],
            Self::Cloister => vec![cloister, "run", "--rw", ".", "--"],
            Self::Unpatched => vec![cloister, "run", "--rw", ".", "--no-patch", "--"],
            Self::Signed => vec![cloister, "run", "--manifest", "app.signed", "--signer", "key.pub"],
            Self::Domain => vec![cloister, "run", "--domains-only", "--"],
            Self::Unconfined => [&model[..], &["none"]].concat(),
            Self::Process => [&model[..], &["process"]].concat(),
            Self::Keys => [&model[..], &["keys"]].concat(),
        }
    }
}
