//! The recipes in `examples/` for languages and their runtimes. Each must do on Cloister what it does on Linux.

use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use cloister_tests::example::Example;
use cloister_tests::run::{Outcome, Run};

cloister_tests::examples! {
    "go" => [builds_and_runs],
    "java" => [collects_and_compiles],
    "node" => [starts_workers_and_children],
    "python" => [uses_each_start_method, runs_signed],
    "r" => [forks_and_draws],
}

/// Takes the place of `cloister` on Linux: it runs what comes after `--`.
const STAND_IN: &str = "#!/bin/sh\nwhile [ \"$1\" != -- ]; do shift; done\nshift\nexec \"$@\"\n";

/// Go compiles much of its standard library.
const TIME_LIMIT: Duration = Duration::from_secs(900);

fn builds_and_runs(example: &Example) -> Result<()> {
    compare(example, "GOROUTINES\nSIGNALS\nPROCESSES\nSOCKETS\n")
}

fn collects_and_compiles(example: &Example) -> Result<()> {
    compare(example, "word4=857143\nCollected garbage: true\nCompiled code: true\n")
}

fn starts_workers_and_children(example: &Example) -> Result<()> {
    compare(example, "78498 PRIMES BELOW A MILLION\nThe child ended with SIGTERM\n")
}

fn uses_each_start_method(example: &Example) -> Result<()> {
    let line = |method| format!("{method}: the sum is 1779618, and the trace of the square 84715133\n");
    compare(example, &["fork", "spawn", "forkserver"].map(line).concat())
}

fn runs_signed(example: &Example) -> Result<()> {
    example.record()?;
    run(example)?.success()?;
    example.sign()?;
    uses_each_start_method(example)
}

fn forks_and_draws(example: &Example) -> Result<()> {
    compare(example, "The chart starts with %PDF \n")
}

fn compare(example: &Example, ending: &str) -> Result<()> {
    // Cloister must fill Go's cache itself, so it goes first, and without any cache that was copied from the clone.
    let _ = fs::remove_dir_all(example.folder().join(".cache"));
    let outcome = run(example)?;

    example.replace_cloister(STAND_IN)?;
    let reference = run(example).and_then(Outcome::success).context("Linux")?;
    ensure!(reference.stdout.ends_with(ending), "on Linux the output must end with {ending:?}: {reference}");
    outcome.matches(&reference).map(drop)
}

fn run(example: &Example) -> Result<Outcome> {
    // Debian's NumPy is for Debian's Python, so that comes first. The other runtimes may be installed anywhere.
    let mut path = example.scratch.bin().into_os_string();
    path.extend([":/usr/bin:/bin:".into(), env::var_os("PATH").unwrap_or_default()]);
    let mut running = example.script()?.env("PATH", path).start()?;
    running.allow(TIME_LIMIT);
    running.finish()
}
