//! Plays the host of embedded enclaves, on the model. Each case runs in a process of its own, which an unconfined enclave
//! may take over. Those named `keys/` run where there are protection keys.

#![expect(clippy::unwrap_used, clippy::panic, reason = "these are tests")]

mod abuses;
mod build;
mod calls;
mod cell;
mod examples;
mod keys;
mod messages;
mod pkru;
mod signatures;

use std::process::{Command, ExitCode};

use cloister_capsule::{Confinement, Options, Platform};
use cloister_tests::keys::WithKeys;
use cloister_tests::run::Run;
use cloister_tests::suite;

include!("../../guests/foreign.rs");
include!(concat!(env!("OUT_DIR"), "/kinds_u.rs"));
include!(concat!(env!("OUT_DIR"), "/hostile_u.rs"));

const CASE: &str = "CLOISTER_EMBEDDING_CASE";
const CELL: &str = env!("CARGO_BIN_EXE_capsule_test_cell");
/// Set for a case that is to try keys.
const KEYS: &str = "CLOISTER_EMBEDDING_KEYS";

type Case = (&'static str, fn());

/// Lists a module's cases.
macro_rules! cases {
    ($($name:ident),+ $(,)?) => {
        pub const CASES: &[crate::Case] = &[$((stringify!($name), $name)),+];
    };
}
use cases;

/// What this case confines a hostile enclave with.
fn confined() -> Confinement {
    if std::env::var_os(KEYS).is_some() { Confinement::Keys } else { Confinement::Process }
}

/// What it tries an honest one in.
fn modes() -> &'static [Confinement] {
    if confined() == Confinement::Keys {
        &[Confinement::Keys]
    } else {
        &[Confinement::Unconfined, Confinement::Process]
    }
}

fn options(confinement: Confinement) -> Options {
    let mut options = Options::new(Platform::SgxModel);
    (options.confinement, options.program) = (confinement, CELL.into());
    options
}

fn run_alone(name: &str, with_keys: bool) -> anyhow::Result<()> {
    build::ALL.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))?;
    let outcome = if with_keys { role(name).env(KEYS, "1").run_with_keys() } else { role(name).run() };
    outcome?.success().map(drop)
}

fn main() -> ExitCode {
    let both = [calls::CASES, abuses::CASES, signatures::CASES].concat();
    let plain = [&both, messages::CASES, cell::CASES, keys::NATIVE_CASES].concat();
    let keyed = [&both, pkru::CASES, keys::CASES].concat();
    let Ok(chosen) = std::env::var(CASE) else {
        let keyed = keyed.into_iter().map(|(name, _)| suite::test(format!("keys/{name}"), || run_alone(name, true)));
        let plain = plain.into_iter().map(|(name, _)| suite::test(name, || run_alone(name, false)));
        return suite::run(plain.chain([suite::test("examples", examples::run)]).chain(keyed).collect());
    };
    let all = [&plain, &keyed, abuses::ROLES, cell::ROLES, pkru::ROLES, keys::ROLES].concat();
    all.iter().find(|(name, _)| *name == chosen).unwrap().1();
    ExitCode::SUCCESS
}

/// A command that runs one case, or one of the `ROLES`.
fn role(name: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env(CASE, name);
    command
}
