//! The verifier's fuzzer at full length. It is a test of our own, so it has no jobs to compare with Linux.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result};

use crate::command;

/// Runs a million candidates, and gives the fuzzer's counts.
pub fn fuzz(cloister: &Path, platform: &str) -> Result<String> {
    let mut test = command("cargo test --locked --package cloister-tests --test domains --");
    test.args(["--exact", "fuzz::nothing_gets_out", "--nocapture"]);
    test.env("CLOISTER_BIN", cloister).env("CLOISTER_PLATFORM", platform).env("CLOISTER_FUZZ_CANDIDATES", "1000000");
    let output = test.stderr(Stdio::inherit()).output().context("cannot start cargo")?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let counts = printed.lines().find(|line| line.ends_with("none got out")).filter(|_| output.status.success());
    Ok(counts.with_context(|| format!("the fuzzer failed:\n{printed}"))?.to_owned())
}
