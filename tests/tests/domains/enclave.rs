//! What an enclave changes for domains, on `sgx-model`: no enclave for each process, less room, and a hostile host.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cloister_tests::configuration::System;
use cloister_tests::product;
use cloister_tests::run::{Outcome, Run};
use cloister_tests::scratch::Scratch;
use cloister_tests::suite::Trial;

use crate::TOOLCHAIN;

pub fn tests() -> Vec<Trial> {
    cloister_tests::tests![once: [
        domains_need_no_enclave_of_their_own,
        a_small_enclave_holds_fewer_and_says_so,
        the_last_slot_has_its_guards,
        hundreds_run_at_once,
        guards_survive_interrupts_anywhere,
        cpuid_and_rdtsc_are_emulated,
        a_faked_change_to_pages_stops_the_application,
        the_host_cannot_give_a_domain_a_fault,
    ]]
}

/// `enclave.c`, ready to run.
struct Guest {
    scratch: Scratch,
    program: String,
}

impl Guest {
    fn build() -> Result<Self> {
        let scratch = Scratch::new()?;
        let program = TOOLCHAIN.build_guest(&scratch, "enclave.c", &["-static"])?.display().to_string();
        Ok(Self { scratch, program })
    }

    /// Runs a role as the first process.
    fn first(&self, options: &[&str], role: &str) -> Result<Command> {
        let mut command = TOOLCHAIN.run(&self.scratch, System::MODEL, options, &self.program)?;
        command.arg("--role").args(role.split(' '));
        Ok(command)
    }

    /// Has an ordinary shell, which is the resident process, run it.
    fn second(&self, options: &[&str], role: &str) -> Result<Command> {
        let mut command = TOOLCHAIN.run(&self.scratch, System::MODEL, options, "sh")?;
        command.args(["-c", &format!("\"$0\" --role {role}; exit $?"), &self.program]);
        Ok(command)
    }

    fn with_mischief(&self, mischief: &str, role: &str) -> Result<Outcome> {
        self.first(&[], role)?.envs(product::mischief(mischief)?).run()
    }
}

fn is_done(outcome: Outcome) -> Result<()> {
    outcome.success()?.prints("done\n").map(drop)
}

fn domains_need_no_enclave_of_their_own() -> Result<()> {
    let (guest, options) = (Guest::build()?, ["--statistics", "counts"]);
    for mut command in [guest.first(&options, "family")?, guest.second(&options, "family")?] {
        is_done(command.run()?)?;
        let counts: serde_json::Value = serde_json::from_slice(&fs::read(guest.scratch.work().join("counts"))?)?;
        ensure!(counts["enclaves"] == 1, "{counts}");
    }
    Ok(())
}

fn a_small_enclave_holds_fewer_and_says_so() -> Result<()> {
    let guest = Guest::build()?;
    let limit = |bits| ["--model-size-limit", bits];
    let full = |outcome: Outcome, words| {
        ensure!(outcome.stderr.matches("`enclave.size`").count() == 1, "{outcome}");
        outcome.complains(words)
    };
    full(guest.first(&limit("37"), "crowd 9")?.run()?, "2^36 bytes has room for 6")?.success()?.prints("6\n")?;
    full(guest.second(&limit("37"), "crowd 9")?.run()?, "2^36 bytes has room for 1")?.success()?.prints("1\n")?;
    full(guest.second(&limit("36"), "crowd 9")?.run()?, "2^35 bytes has room for 0")?.exits(126)?;
    full(guest.first(&limit("34"), "crowd 9")?.run()?, "2^33 bytes has room for 0")?.exits(126).map(drop)
}

/// The child is in the second of two slots, beyond whose guard lies the kernel's heap.
fn the_last_slot_has_its_guards() -> Result<()> {
    let guest = Guest::build()?;
    ["reach up", "reach down"]
        .into_iter()
        .try_for_each(|role| is_done(guest.first(&["--model-size-limit", "36"], role)?.run()?))
}

fn hundreds_run_at_once() -> Result<()> {
    Guest::build()?
        .first(&[], "crowd 200")?
        .run_within(System::MODEL.time_limit())?
        .success()?
        .prints("200\n")
        .map(drop)
}

/// Each tick is an asynchronous exit that the enclave never hears of, and each signal one that it does.
fn guards_survive_interrupts_anywhere() -> Result<()> {
    is_done(Guest::build()?.first(&["--model-tick", "100"], "churn 500")?.run_within(System::MODEL.time_limit())?)
}

fn cpuid_and_rdtsc_are_emulated() -> Result<()> {
    is_done(Guest::build()?.first(&["--model-step", "cpuid", "--model-no-rdtsc"], "instructions")?.run()?)
}

fn a_faked_change_to_pages_stops_the_application() -> Result<()> {
    let guest = Guest::build()?;
    is_done(guest.first(&[], "revoke")?.run()?)?;
    for trick in ["skip-restriction", "keep-writable", "spare-the-last-page", "skip-trimming", "skip-removal"] {
        let stops = |outcome: Outcome| outcome.exits(125)?.prints("")?.complains("did not change the page at");
        stops(guest.with_mischief(trick, "revoke")?).context(trick)?;
    }
    Ok(())
}

fn the_host_cannot_give_a_domain_a_fault() -> Result<()> {
    let guest = Guest::build()?;
    for trick in ["invent-page-fault", "invent-stack-fault"] {
        let stops = |outcome: Outcome| outcome.exits(125)?.prints("")?.complains("and the processor did not");
        stops(guest.with_mischief(trick, "churn 50")?).context(trick)?;
    }
    // This fault is a true one. If it finds the thread in the kernel, the enclave stops.
    match guest.with_mischief("hide-block", "churn 20")? {
        outcome if outcome.status.success() => is_done(outcome),
        outcome => outcome.exits(125)?.prints("").map(drop),
    }
}
