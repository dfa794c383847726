//! What the runtime keeps a domain from doing, with code that verifies.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use cloister_tests::compile::{self, GUESTS, Linking};
use cloister_tests::configuration::{Configuration, System, User};
use cloister_tests::run::Run;
use cloister_tests::scratch::Scratch;
use cloister_tests::suite::Trial;

use crate::TOOLCHAIN;

pub fn tests() -> Vec<Trial> {
    cloister_tests::tests![
        once: [hidden_instructions_run_on_linux, slots_work_in_the_broker_mode_with_no_privileges],
        on_each_platform: [hidden_instructions_never_run, contexts_are_checked, slots_are_kept_apart],
    ]
}

/// Gives a command the pieces of code that `pieces.h` maps.
fn with_pieces(scratch: &Scratch, mut command: Command) -> Result<Command> {
    let (object, pieces) = (scratch.path().join("pieces.o"), scratch.bin().join("pieces"));
    Command::new("as").arg(Path::new(GUESTS).join("domains/pieces.s")).arg("-o").arg(&object).run()?.success()?;
    Command::new("objcopy").args(["-O", "binary", "-j", ".text"]).args([&object, &pieces]).run()?.success()?;
    command.env("PIECES", pieces);
    Ok(command)
}

fn passes(configuration: Configuration, source: &str, flags: &[&str]) -> Result<()> {
    let scratch = Scratch::new()?;
    let program = TOOLCHAIN.build_guest(&scratch, source, flags)?;
    let command = TOOLCHAIN.run_in(&scratch, configuration, &["--domains-only", "--env", "PIECES"], program)?;
    with_pieces(&scratch, command)?.run_within(configuration.system.time_limit())?.success().map(drop)
}

/// Without the runtime's checks, each attempt gets through.
fn hidden_instructions_run_on_linux() -> Result<()> {
    let (scratch, source) = (Scratch::new()?, Path::new(GUESTS).join("domains/hidden.c"));
    let program = compile::compile(&source, Linking::Pie, env!("CARGO_TARGET_TMPDIR"))?;
    with_pieces(&scratch, Configuration::on(System::Linux).command(&scratch, program)?)?.run()?.success().map(drop)
}

fn hidden_instructions_never_run(system: System) -> Result<()> {
    passes(Configuration::on(system), "hidden.c", &["-DEND=SIGSEGV"])
}

fn contexts_are_checked(system: System) -> Result<()> {
    passes(Configuration::on(system), "contexts.c", &[])
}

fn slots_are_kept_apart(system: System) -> Result<()> {
    passes(Configuration::on(system), "slots.c", &[])
}

fn slots_work_in_the_broker_mode_with_no_privileges() -> Result<()> {
    let configuration = Configuration { user: User::unprivileged(), ..Configuration::on(System::Brokered(&[])) };
    passes(configuration, "slots.c", &["-static"])
}
