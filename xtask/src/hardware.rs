//! `cargo xtask hardware-check`: runs all that can run on SGX, and writes a report.

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::{command, packages};

/// Test the sgx platform on this machine's SGX, and write a report
#[derive(clap::Args)]
#[command(after_help = "It installs the Debian packages that the tests and the examples need.\n\n\
                        Example:\n  cargo xtask hardware-check")]
pub struct Options {
    /// Where to write the report
    #[arg(long, value_name = "FILE", default_value = "target/hardware-check.md")]
    report: PathBuf,
    /// Run the same checks on the software model, which says nothing about hardware
    #[arg(long)]
    rehearse: bool,
    /// Leave out the servers and the benchmark
    #[arg(long)]
    quick: bool,
}

const CLOISTER: &str = "cargo run --quiet --locked --package cloister --";
const TEST: &str = "cargo test --locked --no-fail-fast --package cloister-tests --test";
const XTASK: &str = "cargo xtask";
/// How much of the end of a check's output is kept.
const KEPT_LINES: usize = 150;

/// Each check's name, and its command in two parts. The first must pass for the others to run.
const CHECKS: [(&str, &str, &str); 7] = [
    ("An enclave starts", CLOISTER, "run -- /bin/true"),
    ("Measurements, reports and keys", TEST, "signing enclave"),
    ("Sealed volumes", TEST, "volumes run-sealed"),
    ("Process enclaves, and a hostile host", TEST, "enclave_processes"),
    ("The semaphore enclave", TEST, "semaphores"),
    ("The differential suite", TEST, "differential"),
    ("Shells, compilers and Python", TEST, "applications"),
];
const SLOW_CHECKS: [(&str, &str, &str); 2] = [
    ("Servers and runtimes", XTASK, "examples --platform PLATFORM"),
    ("Exits and forks", XTASK, "bench --rounds 3 --enclave PLATFORM"),
];

/// Writes the report, and fails if a check did.
pub fn run(options: &Options) -> Result<()> {
    packages::install(packages::FOR_TESTS.iter().copied())?;
    let platform = if options.rehearse { "sgx-model" } else { "sgx" };
    let perform = |line: String| -> Result<(bool, String)> {
        let log = tempfile::NamedTempFile::new()?;
        let mut command = command(&line.replace("PLATFORM", platform));
        command.env("CLOISTER_PLATFORM", platform).stdin(Stdio::null());
        let status = command.stdout(log.as_file().try_clone()?).stderr(log.as_file().try_clone()?).status()?;
        let output = String::from_utf8_lossy(&fs::read(log.path())?).into_owned();
        let lines: Vec<_> = output.lines().map(|line| format!("    {line}\n")).collect();
        Ok((status.success(), lines[lines.len().saturating_sub(KEPT_LINES)..].concat()))
    };

    let subject = if options.rehearse { "the software model, and not on hardware" } else { "this machine's SGX" };
    let mut summary = format!(
        "# Cloister on {subject}\n\n{}\n\n| Check | Result | Time |\n|---|---|---|\n",
        crate::bench::machine()?
    );
    let mut details = format!("\n## The machine\n\n{}", perform(format!("{CLOISTER} doctor"))?.1);
    let (mut failed, checks) = (Vec::new(), CHECKS.iter().chain(SLOW_CHECKS.iter().filter(|_| !options.quick)));
    for (name, program, arguments) in checks {
        if failed.first() == Some(&CHECKS[0].0) {
            writeln!(summary, "| {name} | not run, since no enclave starts | |")?;
            continue;
        }
        eprintln!("== {name}");
        let start = Instant::now();
        let (passed, output) = perform(format!("{program} {arguments}"))?;
        writeln!(summary, "| {name} | {} | {:.0?} |", if passed { "passed" } else { "FAILED" }, start.elapsed())?;
        write!(details, "\n## {name}\n\n{output}")?;
        failed.extend((!passed).then_some(*name));
    }
    let path = options.report.display();
    fs::write(&options.report, summary.clone() + &details).with_context(|| format!("cannot write {path}"))?;
    println!("{summary}\nThe whole report is in {path}.");
    ensure!(failed.is_empty(), "these checks failed: {}", failed.join("; "));
    Ok(())
}
