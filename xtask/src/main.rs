//! The project's checks and benchmarks, behind `cargo xtask`.

#![forbid(unsafe_code)]

mod bench;
mod conformance;
mod deb;
mod examples;
mod guardian;
mod hardware;
mod licences;
mod packages;
mod ports;
mod sdk;
mod test;

use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde_json::Value;

const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The project's checks and benchmarks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install the tools that are missing, then run every linter and every test
    Test,
    Bench(bench::Options),
    Conformance(conformance::Options),
    Examples(examples::Options),
    HardwareCheck(hardware::Options),
    /// Build the headers, libraries and program for embedding an enclave, in target/sdk
    Sdk,
    /// Build a Debian package, in target/
    Deb,
}

fn main() -> ExitCode {
    let Err(error) = perform(Task::parse()) else { return ExitCode::SUCCESS };
    eprintln!("xtask: {error:#}");
    ExitCode::FAILURE
}

fn perform(task: Task) -> Result<()> {
    std::env::set_current_dir(WORKSPACE).context("cannot enter the workspace")?;
    match task {
        Task::Sdk => sdk::build().map(|folder| println!("{}", folder.display())),
        Task::Deb => deb::build().map(|package| println!("{}", package.display())),
        Task::Test => test::run(),
        Task::Bench(options) => bench::run(&options),
        Task::Conformance(options) => conformance::run(&options),
        Task::Examples(options) => examples::run(&options),
        Task::HardwareCheck(options) => hardware::run(&options),
    }
}

/// A command from words that are separated by spaces.
fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    // These describe xtask. A Cargo that inherited them would build `ring` again, and all that needs it.
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_about_a_package(name.as_encoded_bytes())) {
        command.env_remove(name);
    }
    command
}

fn is_about_a_package(variable: &[u8]) -> bool {
    variable.starts_with(b"CARGO_PKG_") || variable.starts_with(b"CARGO_MANIFEST_")
}

/// Runs a command to its end, and fails if it does.
fn execute(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot start {name}"))?;
    ensure!(status.success(), "{name} failed ({status})");
    Ok(())
}

/// The absolute path of the binary to measure: `CLOISTER_BIN`, or else a release build.
fn product() -> Result<String> {
    let binary = std::env::var("CLOISTER_BIN").or_else(|_| build_release())?;
    Ok(std::fs::canonicalize(&binary).with_context(|| format!("cannot find {binary}"))?.display().to_string())
}

/// Builds Cloister for release, and returns the path of its binary.
fn build_release() -> Result<String> {
    let mut cargo =
        command("cargo build --locked --release --package cloister --message-format json-render-diagnostics");
    let output = cargo.stderr(Stdio::inherit()).output().context("cannot start cargo")?;
    ensure!(output.status.success(), "the release build failed");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().flatten();
    let cloister = messages.filter_map(|message| message["executable"].as_str().map(str::to_owned)).last();
    cloister.context("cargo named no executable")
}
