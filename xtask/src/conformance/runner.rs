//! Runs a suite's jobs on both systems, and saves their results and logs.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Options;
use super::compare::Tally;
use super::job::{Job, Passes};
use super::lists::Lists;
use super::sandbox::{self, System};
use super::suites::Suite;

/// Cloister has hung once it has taken this many times as long as Linux, and [`GRACE`] more.
const SLOWDOWN: u32 = 10;
const GRACE: Duration = Duration::from_secs(30);

/// The saved result of one job on one system.
#[derive(Deserialize, Serialize)]
struct Record {
    /// What was run, by whom and on which Linux. The result holds only while this stays the same.
    conditions: String,
    /// `None` if it ran out of time.
    time: Option<Duration>,
    passes: Passes,
}

/// One suite's run.
pub struct Runner<'a> {
    pub options: &'a Options,
    pub suite: Suite,
    pub lists: &'a Lists,
    /// Holds the results, as `SYSTEM/SUITE/JOB.json`, and the logs beside them.
    pub folder: &'a Path,
    pub cloister: &'a Path,
}

impl Runner<'_> {
    pub fn run_all(&self, jobs: &[Job]) -> Result<Tally> {
        let (left_out, jobs): (Vec<_>, Vec<_>) = jobs.iter().partition(|job| self.lists.leaves_out(&job.name));
        let left_out = left_out.len() + jobs.iter().flat_map(|job| self.lists.left_out_of(&job.name)).count();
        let mut tally = Tally { left_out, ..Tally::default() };
        let (jobs, next) = (&jobs, &AtomicUsize::new(0));
        thread::scope(|scope| {
            let (sender, results) = mpsc::channel();
            for sender in vec![sender; self.options.jobs.into()] {
                scope.spawn(move || {
                    while let Some(job) = jobs.get(next.fetch_add(1, Ordering::Relaxed)) {
                        let result = self.run_on_both(job).with_context(|| format!("cannot run {}", job.name));
                        if sender.send(result).is_err() {
                            break;
                        }
                    }
                });
            }
            for result in results {
                let (linux, cloister) = result?;
                tally.add(self.lists, &linux.passes, &cloister);
                tally.late_on_linux += usize::from(linux.time.is_none());
            }
            Ok(tally)
        })
    }

    /// Returns Linux's result, and what passed on Cloister.
    fn run_on_both(&self, job: &Job) -> Result<(Record, Passes)> {
        let linux = match self.saved(job, System::Linux) {
            // One that ran out of time may only have met a busy machine.
            Some(record) if !self.options.refresh && (record.time.is_some() || self.options.failed) => record,
            _ => self.run(job, System::Linux, job.limit, None)?,
        };
        if self.options.linux_only || linux.passes.is_empty() {
            return Ok((linux, Passes::new()));
        }
        let system = System::Cloister { binary: self.cloister, platform: &self.options.platform };
        let limit = linux.time.map_or(job.limit, |time| (time * SLOWDOWN).min(job.limit * 2)) + GRACE;
        let cloister = match self.saved(job, system) {
            Some(record) if self.options.failed && record.passes.is_superset(&linux.passes) => record,
            _ => self.run(job, system, limit, Some(&linux.passes))?,
        };
        Ok((linux, cloister.passes))
    }

    /// Keeps the log, unless every case in `expected` passes.
    fn run(&self, job: &Job, system: System, limit: Duration, expected: Option<&Passes>) -> Result<Record> {
        let start = Instant::now();
        let ending = sandbox::run(job, system, limit * self.options.patience.into(), self.folder)?;
        let (time, passes) = (start.elapsed(), self.suite.passes(&job.name, &ending));
        let how = ending.status.map_or("out of time".to_owned(), |status| format!("status {status}"));
        let missing = expected.map_or(0, |expected| expected.difference(&passes).count());
        let differences = if missing == 0 { String::new() } else { format!(", {missing} DIFFER") };
        eprintln!("{} on {}: {} passed{differences} ({how}, {time:.1?})", job.name, system.name(), passes.len());

        let log = self.path(job, system, "log");
        fs::create_dir_all(log.with_file_name(""))?;
        if expected.is_none() || missing > 0 {
            fs::write(&log, format!("$ {}\n{}\n[{how} after {time:.1?}]\n", job.command.join(" "), ending.output))?;
        } else if log.exists() {
            fs::remove_file(&log)?;
        }
        let record = Record { conditions: conditions(job), time: ending.status.map(|_| time), passes };
        fs::write(self.path(job, system, "json"), serde_json::to_vec_pretty(&record)?)?;
        Ok(record)
    }

    fn saved(&self, job: &Job, system: System) -> Option<Record> {
        let record: Record = serde_json::from_slice(&fs::read(self.path(job, system, "json")).ok()?).ok()?;
        (record.conditions == conditions(job)).then_some(record)
    }

    fn path(&self, job: &Job, system: System, extension: &str) -> PathBuf {
        self.folder.join(system.name()).join(self.suite.name()).join(format!("{}.{extension}", job.name))
    }
}

fn conditions(job: &Job) -> String {
    let (user, linux) = (rustix::process::geteuid().as_raw(), rustix::system::uname());
    format!("{:?} with {:?} as user {user} on {:?}", job.command, job.variables, linux.release())
}
