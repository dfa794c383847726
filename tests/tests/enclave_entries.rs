//! The kernel's enclave on `sgx-model`, with a host that enters it wrongly. `cloister-probe` tests the runtime alone.

use anyhow::{Context, Result};
use cloister_tests::configuration::{Configuration, System};
use cloister_tests::run::{Outcome, Run};
use cloister_tests::scratch::Scratch;
use cloister_tests::{compile, product};

cloister_tests::suite![
    an_honest_host_runs_the_program,
    an_entry_at_the_wrong_moment_stops_the_application,
    a_pointer_into_the_enclave_stops_the_application,
    an_invented_exception_never_reaches_the_program,
];

fn spin(mischief: Option<&str>) -> Result<Outcome> {
    let scratch = Scratch::new()?;
    let program = scratch.install(&compile::guest("spinner", env!("CARGO_TARGET_TMPDIR"))?, "spinner")?;
    let mut command = Configuration::on(System::DEFAULT).command(&scratch, program)?;
    let mischief = mischief.map(product::mischief).transpose()?;
    command.env("CLOISTER_PLATFORM", "sgx-model").envs(mischief.into_iter().flatten()).run()
}

fn stops(mischief: &'static str, reason: &str) -> Result<()> {
    let judge = |outcome: Outcome| outcome.exits(125)?.prints("")?.complains(reason);
    judge(spin(Some(mischief))?).map(drop).context(mischief)
}

fn an_honest_host_runs_the_program() -> Result<()> {
    spin(None)?.success()?.prints("done\n").map(drop)
}

fn an_entry_at_the_wrong_moment_stops_the_application() -> Result<()> {
    stops("start-twice", "started the enclave twice")?;
    stops("return-to-new-thread", "a call that the enclave did not make")?;
    stops("restart-ended-thread", "a thread that the enclave did not ask for")
}

fn a_pointer_into_the_enclave_stops_the_application() -> Result<()> {
    stops("boot-inside", "boot message is too long, or is not outside the enclave")?;
    stops("queue-inside", "queue is not outside the enclave")
}

fn an_invented_exception_never_reaches_the_program() -> Result<()> {
    stops("invent-page-fault", "reported exception 14, and the processor did not")?;
    stops("invent-stack-fault", "reported exception 12, and the processor did not")
}
