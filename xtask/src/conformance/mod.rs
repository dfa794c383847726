//! `cargo xtask conformance`: runs other people's test suites on Linux and on Cloister, and compares.

mod compare;
mod job;
mod lists;
mod runner;
mod sandbox;
mod suites;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use glob::Pattern;

use crate::{packages, product};
use lists::Lists;
use runner::Runner;
use suites::Suite;

/// Run outside test suites on Linux and on Cloister, and compare
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cargo xtask conformance cpython --only 'test_os*'")]
pub struct Options {
    /// The suites to run [default: all]
    suites: Vec<Suite>,
    /// Run only the jobs whose names match this pattern
    #[arg(long, value_name = "PATTERN")]
    only: Vec<Pattern>,
    /// The platform to compare with Linux
    #[arg(long, default_value = "direct")]
    platform: String,
    /// Rerun only the jobs that differed last time, and count the others as they were
    #[arg(long)]
    failed: bool,
    /// Run Linux again, instead of using its saved results
    #[arg(long)]
    refresh: bool,
    /// Run only Linux, and save its results
    #[arg(long, conflicts_with = "failed")]
    linux_only: bool,
    /// How many jobs to run at once
    #[arg(long, short, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    jobs: u16,
    /// Multiply every time limit by this, for a slow or busy machine
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    patience: u16,
    /// Where LTP is installed
    #[arg(long, value_name = "DIR")]
    ltp: Option<PathBuf>,
    /// Where a build of LTP for arm64 is installed, for the Guardian
    #[arg(long, value_name = "DIR")]
    ltp_arm64: Option<PathBuf>,
    /// Where the Open POSIX suite's interface tests are built
    #[arg(long, value_name = "DIR")]
    posix: Option<PathBuf>,
}

impl Options {
    fn wants(&self, job: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|only| only.matches(job))
    }
}

/// Prints each suite's differences and counts. Fails if a difference is not listed.
pub fn run(options: &Options) -> Result<()> {
    let suites = if options.suites.is_empty() { clap::ValueEnum::value_variants() } else { &options.suites[..] };
    packages::install(suites.iter().flat_map(|suite| suite.packages()).chain(sandbox::PACKAGES).copied())?;
    fs::create_dir_all("target/conformance")?;
    let folder = fs::canonicalize("target/conformance")?;

    // A private copy, so that a build during the run cannot change what is measured.
    let copy = tempfile::tempdir_in(&folder)?;
    let cloister = copy.path().join("cloister");
    if !options.linux_only {
        let binary = product()?;
        fs::copy(&binary, &cloister).with_context(|| format!("cannot copy {binary}"))?;
    }

    let (mut summary, mut unlisted) = (Vec::new(), 0);
    for &suite in suites {
        let name = suite.name();
        if let Some(reason) = suite.obstacle(options) {
            summary.push(format!("{name}: skipped: {reason}"));
            continue;
        }
        eprintln!("== {name}");
        if let Some(outcome) = suite.run_own_tests(options, &cloister)? {
            summary.push(format!("{name}: {outcome}"));
            continue;
        }
        let lists = Lists::of(suite)?;
        let mut jobs =
            suite.jobs(options, &folder, &cloister, &lists).with_context(|| format!("cannot prepare {name}"))?;
        jobs.retain(|job| options.wants(&job.name));
        if jobs.is_empty() {
            summary.push(format!("{name}: skipped: it has no such job"));
            continue;
        }
        let tally = Runner { options, suite, lists: &lists, folder: &folder, cloister: &cloister }.run_all(&jobs)?;
        if options.linux_only {
            summary.push(format!("{name}: {} pass on Linux; {} left out", tally.on_linux, tally.left_out));
            continue;
        }
        tally.unlisted.iter().for_each(|case| println!("{name}: differs: {case}"));
        tally.mended.iter().for_each(|case| println!("{name}: passes, but is listed as a difference: {case}"));
        summary.push(format!("{name}: {tally}"));
        unlisted += tally.unlisted.len();
    }
    println!("\n{}", summary.join("\n"));
    let logs = format!("target/conformance/{}", options.platform);
    ensure!(unlisted == 0, "{unlisted} differences are not listed in tests/conformance; their logs are in {logs}");
    Ok(())
}
