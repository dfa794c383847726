//! Tests the enclave runtime on the model, by playing the probe's host.

#![expect(clippy::unwrap_used, clippy::panic, reason = "each case is a process, and a panic is its failure")]

mod entries;
mod exceptions;
mod growth;
mod host;
mod registers;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::LazyLock;

use anyhow::ensure;
use cloister_tests::run::Run;
use cloister_tests::suite::{self, Skip};

/// A name and a body.
type Case = (&'static str, fn());

/// Defines a module's `CASES`.
#[macro_export]
macro_rules! cases {
    ($($(#[doc = $doc:literal])* fn $name:ident() $body:block)*) => {
        pub const CASES: &[$crate::Case] = &[$((stringify!($name), || $body)),*];
    };
}

/// Names the case that this process runs. Each needs a process of its own, since its enclave starts at address zero.
const CASE: &str = "CLOISTER_PROBE_CASE";
const TARGET: &str = "x86_64-unknown-linux-gnu";
const PROFILE: &str = "image-dev";

fn folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("probe")
}

fn image() -> PathBuf {
    folder().join(TARGET).join(PROFILE).join("cloister-probe")
}

static IS_BUILT: LazyLock<bool> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).args(["build", "--quiet", "--locked", "--features", "image"]);
    cargo.args(["--target", TARGET, "--profile", PROFILE]);
    cargo.env("CARGO_TARGET_DIR", folder()).env("CARGO_BUILD_BUILD_DIR", folder());
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static\x1f-Clinker=rust-lld\x1f-Clinker-flavor=ld.lld");
    cargo.status().is_ok_and(|status| status.success())
});

fn run_alone(name: &str) -> anyhow::Result<()> {
    ensure!(is_x86_feature_detected!("avx"), Skip("the probe needs AVX"));
    ensure!(*IS_BUILT, "the probe did not build");
    Command::new(std::env::current_exe()?).env(CASE, name).run()?.success().map(drop)
}

fn main() -> ExitCode {
    let cases = [entries::CASES, exceptions::CASES, growth::CASES, registers::CASES].concat();
    let Ok(chosen) = std::env::var(CASE) else {
        return suite::run(cases.into_iter().map(|(name, _)| suite::test(name, || run_alone(name))).collect());
    };
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(1)
    }));
    cases.iter().find(|(name, _)| *name == chosen).unwrap().1();
    ExitCode::SUCCESS
}
