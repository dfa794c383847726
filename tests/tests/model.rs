//! The options of the SGX model, and real programs under the strictest of them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cloister_tests::compile::{Linking, compile};
use cloister_tests::configuration::User;
use cloister_tests::product;
use cloister_tests::run::Run;
use cloister_tests::scratch::Scratch;

cloister_tests::suite![
    the_secret_is_made_once_and_kept_private,
    transitions_are_counted_and_charged,
    cpuid_and_rdtsc_are_emulated,
    programs_survive_constant_interrupts,
    an_unsigned_run_fits_the_processors_limit,
    bad_values_are_refused,
];

/// A program that runs both instructions.
const INSTRUCTIONS: &str = r#"
#include <cpuid.h>
#include <stdio.h>
#include <x86intrin.h>

int main(void) {
    unsigned highest, vendor[4] = {0};
    __cpuid(0, highest, vendor[0], vendor[2], vendor[1]);
    unsigned long long first = __rdtsc();
    printf("%s %d %d\n", (char *)vendor, highest >= 13, __rdtsc() >= first);
}
"#;

fn on_model(scratch: &Scratch, arguments: &[&str]) -> Result<Command> {
    let mut command = User::Current.cloister_run(scratch)?;
    command.args(["--platform", "sgx-model", "--statistics", "counts.json"]).args(arguments);
    Ok(command)
}

/// One of the model's counts for the last run.
fn count(scratch: &Scratch, name: &str) -> Result<u64> {
    let report: serde_json::Value = serde_json::from_slice(&fs::read(scratch.work().join("counts.json"))?)?;
    report["model"][name].as_u64().with_context(|| format!("{report} lacks {name}"))
}

fn the_secret_is_made_once_and_kept_private() -> Result<()> {
    let scratch = Scratch::new()?;
    let (home, run) = (scratch.work(), || on_model(&scratch, &["true"])?.env("HOME", scratch.work()).run());
    let file = home.join(".local/state/cloister/model-secret");
    run()?.success()?;
    let first = fs::read(&file)?;
    run()?.success()?;
    ensure!(fs::read(&file)? == first && file.metadata()?.mode() & 0o077 == 0);

    on_model(&scratch, &["--model-secret", "other", "true"])?.run()?.success()?;
    ensure!(fs::read(home.join("other"))? != first);
    fs::write(&file, "damaged")?;
    run()?.exits(125)?.complains("--model-secret").map(drop)
}

fn transitions_are_counted_and_charged() -> Result<()> {
    let (scratch, start) = (Scratch::new()?, Instant::now());
    on_model(&scratch, &["--model-costs", "0,5000000,0", "true"])?.run()?.success()?;
    let [exits, added, leaves] = ["exits", "added_pages", "leaves"].map(|name| count(&scratch, name));
    let (exits, added) = (exits?, added?);
    ensure!(exits > 0 && added > 0 && leaves? >= added && count(&scratch, "asynchronous_exits")? >= added);
    // Two threads pay at once only now and then.
    ensure!(start.elapsed() >= Duration::from_millis(5 * exits / 2));
    Ok(())
}

fn cpuid_and_rdtsc_are_emulated() -> Result<()> {
    let scratch = Scratch::new()?;
    let source = scratch.work().join("instructions.c");
    fs::write(&source, INSTRUCTIONS)?;
    let program = compile(&source, Linking::Static, env!("CARGO_TARGET_TMPDIR"))?;
    let program = scratch.install(&program, "instructions")?;
    let linux = User::Current.command(&scratch, &program)?.run()?.success()?;
    on_model(&scratch, &["--model-step", "cpuid", "--model-no-rdtsc"])?.arg(&program).run()?.matches(&linux).map(drop)
}

fn programs_survive_constant_interrupts() -> Result<()> {
    let scratch = Scratch::new()?;
    let script = "seq 100000 | sort -r | md5sum";
    let linux = User::Current.command(&scratch, "sh")?.args(["-c", script]).run()?.success()?;
    on_model(&scratch, &["--model-tick", "100", "sh", "-c", script])?.run()?.matches(&linux).map(drop)
}

fn an_unsigned_run_fits_the_processors_limit() -> Result<()> {
    let scratch = Scratch::new()?;
    let run = |bits| on_model(&scratch, &["--model-size-limit", bits, "sh", "-c", "echo fits | cat"])?.run();
    for bits in ["32", "34", "35", "36", "46", "255"] {
        run(bits)?.success()?.prints("fits\n")?;
    }

    // A signed file's size is measured, so it cannot give way.
    let cloister = |words: &str| User::Current.command(&scratch, product::binary()?)?.args(words.split(' ')).run();
    cloister("init -o app.toml -- true")?.success()?;
    cloister("key new --signing key")?.success()?;
    cloister("sign app.toml --key key -o app.signed")?.success()?;
    let mut signed =
        on_model(&scratch, &["--model-size-limit", "46", "--manifest", "app.signed", "--signer", "key.pub"])?;
    signed.run()?.exits(125)?.complains("smaller `enclave.size`").map(drop)
}

fn bad_values_are_refused() -> Result<()> {
    let scratch = Scratch::new()?;
    on_model(&scratch, &["--model-costs", "1,2", "true"])?.run()?.exits(125)?.complains("three numbers")?;
    on_model(&scratch, &["--model-step", "some", "true"])?.run()?.exits(125)?.complains("`cpuid` or `all`")?;
    on_model(&scratch, &["--model-secret", "no/such", "true"])?.run()?.exits(125)?.complains("no/such").map(drop)
}
