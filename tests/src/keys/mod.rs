//! Runs a command on a machine that has protection keys: this one if it can, and otherwise one that QEMU emulates.

mod guest;
mod kernel;

use std::arch::x86_64::__cpuid_count;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::Result;

use crate::run::{Outcome, Run, TIME_LIMIT};

/// OSPKE, in `ecx` of CPUID's leaf 7.
const KEYS_ARE_ON: u32 = 1 << 4;
/// The first Linux that can deliver a signal to a thread which has closed its signal stack.
const FIRST_LINUX: [u32; 3] = [6, 12, 5];
/// How many times longer a command may take in the emulator.
const SLOWDOWN: u32 = 3;

/// Whether commands run on this machine itself. `CLOISTER_TEST_EMULATE_KEYS=1` says that they must not.
pub fn are_native() -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let version = release.split(|letter: char| !letter.is_ascii_digit()).map_while(|it| it.parse::<u32>().ok());
    let must_emulate = env::var_os("CLOISTER_TEST_EMULATE_KEYS").is_some_and(|value| value == "1");
    __cpuid_count(7, 0).ecx & KEYS_ARE_ON != 0 && version.ge(FIRST_LINUX) && !must_emulate
}

/// Like [`Run`], where there are protection keys.
///
/// In the emulator, commands take turns, and each has the test's user and variables: `uid` and `env_clear` do nothing. Only
/// the temporary folder is writable. Files outside it are cached, so they must not change once a command has seen them.
pub trait WithKeys {
    /// Runs it to its end with no input.
    fn run_with_keys(&mut self) -> Result<Outcome> {
        self.run_with_keys_within(TIME_LIMIT)
    }
    /// The same, with a limit of the caller's that suits a real processor.
    fn run_with_keys_within(&mut self, limit: Duration) -> Result<Outcome>;
}

impl WithKeys for Command {
    fn run_with_keys_within(&mut self, limit: Duration) -> Result<Outcome> {
        if are_native() { self.run_within(limit) } else { guest::run(self, limit * SLOWDOWN) }
    }
}
