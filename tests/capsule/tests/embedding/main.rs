//! Plays the host of embedded enclaves, on the model. Each case runs in a process of its own, which an unconfined enclave
//! may take over.

#![expect(clippy::unwrap_used, clippy::panic, reason = "these are tests")]

mod abuses;
mod build;
mod calls;
mod cell;
mod examples;
mod messages;

use std::process::{Command, ExitCode};

use cloister_capsule::{Confinement, Options, Platform};
use cloister_tests::run::Run;
use cloister_tests::suite;

include!("../../guests/foreign.rs");
include!(concat!(env!("OUT_DIR"), "/kinds_u.rs"));
include!(concat!(env!("OUT_DIR"), "/hostile_u.rs"));

const CASE: &str = "CLOISTER_EMBEDDING_CASE";
const CELL: &str = env!("CARGO_BIN_EXE_capsule_test_cell");
const MODES: [Confinement; 2] = [Confinement::Unconfined, Confinement::Process];

type Case = (&'static str, fn());

/// Lists a module's cases.
macro_rules! cases {
    ($($name:ident),+ $(,)?) => {
        pub const CASES: &[crate::Case] = &[$((stringify!($name), $name)),+];
    };
}
use cases;

fn options(confinement: Confinement) -> Options {
    let mut options = Options::new(Platform::SgxModel);
    (options.confinement, options.program) = (confinement, CELL.into());
    options
}

fn run_alone(name: &str) -> anyhow::Result<()> {
    build::ALL.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))?;
    Command::new(std::env::current_exe()?).env(CASE, name).run()?.success().map(drop)
}

fn main() -> ExitCode {
    let cases = [calls::CASES, messages::CASES, abuses::CASES, cell::CASES].concat();
    let Ok(chosen) = std::env::var(CASE) else {
        let tests = cases.into_iter().map(|(name, _)| suite::test(name, || run_alone(name)));
        return suite::run(tests.chain([suite::test("examples", examples::run)]).collect());
    };
    let roles = abuses::ROLES.iter().chain(cell::ROLES);
    cases.iter().chain(roles).find(|(name, _)| *name == chosen).unwrap().1();
    ExitCode::SUCCESS
}

/// A command that runs one of the `ROLES`.
fn role(name: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env(CASE, name);
    command
}
