//! What a suite asks to have run, and what comes of it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

/// A folder on a disk that a job may write. Under Cloister it is a `--rw` grant.
pub const SCRATCH: &str = "/scratch";
/// Where a job may write its results, to be read after it ends.
pub const REPORT: &str = "/scratch/report";
/// Where a job that asks for a volume finds it. On Linux that is a tmpfs.
pub const VOLUME: &str = "/volume";

/// One command. It is either one case, with the job's name, or several, each named `JOB/CASE`.
#[derive(Clone, Debug, Default)]
pub struct Job {
    pub name: String,
    pub command: Vec<String>,
    pub variables: Vec<(&'static str, String)>,
    /// Where it starts, if not in the private `/tmp`.
    pub start_in: Option<String>,
    pub shares: Vec<Share>,
    pub has_volume: bool,
    /// Whether Cloister must refuse every program that is not a domain.
    pub domains_only: bool,
    /// Whether Cloister takes over only its semaphores, with `cloister sem run`.
    pub stays_on_host: bool,
    pub limit: Duration,
}

/// A file or folder of the host that a job needs, beyond the system's.
#[derive(Clone, Debug)]
pub struct Share {
    pub host: PathBuf,
    /// What Cloister gets in its place: the same, built as domains.
    pub as_domains: Option<PathBuf>,
    pub inside: String,
    pub writable: bool,
}

/// How a job ended.
#[derive(Default)]
pub struct Ending {
    /// `None` if it ran out of time.
    pub status: Option<i32>,
    /// Its standard output and error.
    pub output: String,
    /// What it left at [`REPORT`].
    pub report: String,
}

/// The names of the cases that passed. One that was skipped, or never ran, did not pass.
pub type Passes = BTreeSet<String>;

impl Job {
    pub fn new(name: impl Into<String>, command: impl IntoIterator<Item: Into<String>>, seconds: u64) -> Self {
        let command = command.into_iter().map(Into::into).collect();
        Self { name: name.into(), command, limit: Duration::from_secs(seconds), ..Self::default() }
    }

    /// Lets the job read `host` at `inside`.
    pub fn reading(mut self, host: impl Into<PathBuf>, inside: &str) -> Self {
        self.shares.push(Share { host: host.into(), as_domains: None, inside: inside.to_owned(), writable: false });
        self
    }
}
