//! Domains: the toolchain, the verifier's command, and verified programs on each platform.

mod cc;
mod cxx;
mod enclave;
mod fuzz;
mod launcher;
mod overflows;
mod processes;
mod projects;
mod runtime;
mod sources;
mod verify;

use std::process::ExitCode;

use cloister_tests::domain::Toolchain;
use cloister_tests::suite::{self, Trial};

/// Builds and runs domains' programs.
pub const TOOLCHAIN: Toolchain = Toolchain::new(env!("CARGO_TARGET_TMPDIR"));

const MODULES: &[fn() -> Vec<Trial>] = &[
    // One to a line.
    enclave::tests,
    cxx::tests,
    overflows::tests,
    sources::tests,
    launcher::tests,
    projects::tests,
    cc::tests,
    fuzz::tests,
    verify::tests,
    runtime::tests,
    processes::tests,
];

fn main() -> ExitCode {
    suite::run(MODULES.iter().flat_map(|tests| tests()).collect())
}
