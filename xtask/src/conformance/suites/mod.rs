//! The outside suites. Each lists its jobs, and reads from a job's ending which cases passed.

mod cpython;
mod deployment;
mod go;
mod ltp;
mod pjdfstest;
mod ports;
mod posix;
mod semaphores;
mod stress_ng;
mod verifier;

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::Options;
use super::job::{Ending, Job, Passes};
use super::lists::Lists;
use crate::guardian;
use crate::packages::Package;

const STRESS_NG: Package = ("stress-ng", "stress-ng");
const CPYTHON: Package = ("libpython3.11-testsuite", "/usr/lib/python3.11/test/test_os.py");

/// The suites, quickest first.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Suite {
    Pjdfstest,
    StressNg,
    Verifier,
    Deployment,
    Guardian,
    Ports,
    Go,
    Semaphores,
    Posix,
    Ltp,
    Cpython,
}

impl Suite {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pjdfstest => "pjdfstest",
            Self::StressNg => "stress-ng",
            Self::Ports => "ports",
            Self::Verifier => "verifier",
            Self::Deployment => "deployment",
            Self::Guardian => "guardian",
            Self::Go => "go",
            Self::Semaphores => "semaphores",
            Self::Posix => "posix",
            Self::Ltp => "ltp",
            Self::Cpython => "cpython",
        }
    }

    /// Whether it is compared with Linux, job by job. The others are tests of our own.
    pub fn has_jobs(self) -> bool {
        !matches!(self, Self::Verifier | Self::Deployment | Self::Guardian)
    }

    pub fn packages(self) -> &'static [Package] {
        match self {
            Self::StressNg => &[STRESS_NG],
            Self::Semaphores => &[("gcc", "gcc"), STRESS_NG, CPYTHON],
            Self::Deployment => deployment::PACKAGES,
            Self::Ports => crate::ports::PACKAGES,
            Self::Go => &[("golang-go", "go"), ("gcc", "gcc")],
            Self::Verifier => &[("gcc", "gcc"), ("make", "make")],
            Self::Pjdfstest | Self::Posix | Self::Ltp | Self::Guardian => &[],
            Self::Cpython => &[CPYTHON],
        }
    }

    /// Why the suite cannot run, if it cannot.
    pub fn obstacle(self, options: &Options) -> Option<&'static str> {
        match self {
            Self::Posix if options.posix.is_none() => {
                Some("Debian packages only its source; build it and give --posix")
            }
            Self::Ltp if options.ltp.is_none() => Some("Debian does not package it; install it and give --ltp"),
            _ if !self.has_jobs() && options.linux_only => Some("it has no part on Linux"),
            _ if !self.has_jobs() && !options.only.is_empty() => Some("it has no jobs to choose from"),
            _ => None,
        }
    }

    /// Runs a suite that has no jobs, and sums it up. The others give `None`.
    pub fn run_own_tests(self, options: &Options, cloister: &Path) -> Result<Option<String>> {
        match self {
            Self::Verifier => verifier::fuzz(cloister, &options.platform).map(Some),
            Self::Deployment => deployment::run(cloister).map(|summary| Some(summary.into())),
            Self::Guardian => {
                guardian::run_all_tests(cloister, options.ltp_arm64.as_deref()).map(|()| Some("no test failed".into()))
            }
            _ => Ok(None),
        }
    }

    /// Every job, left out or not. What must be built for them goes in `folder`.
    pub fn jobs(self, options: &Options, folder: &Path, cloister: &Path, lists: &Lists) -> Result<Vec<Job>> {
        match self {
            Self::Pjdfstest => pjdfstest::jobs(folder),
            Self::StressNg => stress_ng::jobs(),
            Self::Ports => ports::jobs(options, cloister, lists),
            Self::Verifier | Self::Deployment | Self::Guardian => Ok(Vec::new()),
            Self::Go => go::jobs(folder),
            Self::Semaphores => semaphores::jobs(folder, lists),
            Self::Posix => posix::jobs(options.posix.as_deref().context("--posix is missing")?),
            Self::Ltp => ltp::jobs(options.ltp.as_deref().context("--ltp is missing")?),
            Self::Cpython => cpython::jobs(lists),
        }
    }

    pub fn passes(self, job: &str, ending: &Ending) -> Passes {
        let itself = |passed: bool| (passed && ending.status == Some(0)).then(|| job.to_owned()).into_iter().collect();
        let inside = |cases: Vec<String>| cases.iter().map(|case| format!("{job}/{case}")).collect();
        match self {
            Self::Pjdfstest => inside(pjdfstest::passes(&ending.output)),
            Self::StressNg => itself(stress_ng::ran(&ending.output)),
            Self::Ports => inside(ports::passes(&ending.output)),
            Self::Go => itself(go::passed(job, &ending.output)),
            Self::Semaphores => semaphores::passes(job, ending),
            // Both have other statuses for a case that they skip.
            Self::Posix | Self::Ltp => itself(true),
            Self::Verifier | Self::Deployment | Self::Guardian => Passes::default(),
            Self::Cpython => inside(cpython::passes(&ending.report)),
        }
    }
}

/// What a command prints. It must succeed.
fn output_of(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot start {name}"))?;
    ensure!(output.status.success(), "{name} failed ({})", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_is_one_case_must_end_well_and_in_time() {
        let passes = |status| {
            let ending = Ending { status, output: "--- PASS: TestA (0.00s)\n".to_owned(), ..Ending::default() };
            [Suite::Go, Suite::Ltp].map(|suite| suite.passes("os/TestA", &ending).contains("os/TestA"))
        };
        assert_eq!([Some(0), Some(32), None].map(passes), [[true; 2], [false; 2], [false; 2]]);
    }
}
