//! Seeded bad input, which must neither panic nor hang the kernel. These programs never run on Linux itself.

use std::env;
use std::fs;

use anyhow::{Context, Result};
use cloister_tests::compile;
use cloister_tests::configuration::{System, User};
use cloister_tests::run::{Run, TIME_LIMIT};
use cloister_tests::scratch::Scratch;

cloister_tests::suite![calls_with_random_arguments, damaged_elf_files];

/// Runs `tests/guests/NAME.c` over the seeds of `CLOISTER_FUZZ_SEEDS`: a count, or a range such as `5..6`.
fn fuzz(name: &str) -> Result<()> {
    let seeds = env::var("CLOISTER_FUZZ_SEEDS").unwrap_or_else(|_| "100".into());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    let parse = |number: &str| number.parse::<u64>().context("CLOISTER_FUZZ_SEEDS must be a count or FIRST..END");
    let seeds = parse(first)?..parse(end)?;
    let program = compile::guest(name, env!("CARGO_TARGET_TMPDIR"))?;
    for &system in System::UNDER_TEST {
        let System::Cloister(options) = system else { continue };
        let scratch = Scratch::new()?;
        fs::rename(scratch.install(&program, name)?, scratch.work().join(name))?;
        // The programs refuse to start without this folder, which no host has.
        let mut command = User::unprivileged().cloister_run(&scratch)?;
        command.args(options).args(["--rw", ".:/cloister-fuzz", &format!("/cloister-fuzz/{name}"), "--role", "fuzz"]);
        let mut running = command.args([seeds.start.to_string(), seeds.end.to_string()]).start()?;
        for seed in seeds.clone() {
            running.allow(TIME_LIMIT);
            if let Err(error) = running.expect(&format!("survived {seed}\n")) {
                return Err(error.context(format!("{system:?}: repeat with CLOISTER_FUZZ_SEEDS={seed}..{}", seed + 1)));
            }
        }
        running.finish()?.success().with_context(|| format!("{system:?}"))?;
    }
    Ok(())
}

fn calls_with_random_arguments() -> Result<()> {
    fuzz("fuzz_calls")
}

fn damaged_elf_files() -> Result<()> {
    fuzz("fuzz_elf")
}
