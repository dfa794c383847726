//! `cargo xtask test`.

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use walkdir::WalkDir;

use crate::packages::{self, Package};
use crate::{command, execute};

/// A check of the files in a language other than Rust. It is needed only if there are any.
struct Linter {
    package: Package,
    /// The command, to which the files are added.
    line: &'static str,
    /// How the files' paths end.
    endings: &'static [&'static str],
    /// Whether it checks the files under `tests` too.
    checks_tests: bool,
}

const LINTERS: [Linter; 5] = [
    Linter {
        package: ("cppcheck", "cppcheck"),
        line: "cppcheck --quiet --error-exitcode=1 --enable=warning,portability --inline-suppr --std=c11 \
               --platform=unix64 -D_GNU_SOURCE -I tests/programs",
        endings: &[".c"],
        checks_tests: true,
    },
    Linter {
        package: ("cppcheck", "cppcheck"),
        line: "cppcheck --quiet --error-exitcode=1 --enable=warning,portability --inline-suppr --platform=unix64",
        endings: &[".cc"],
        checks_tests: true,
    },
    Linter {
        package: ("shellcheck", "shellcheck"),
        line: "shellcheck",
        endings: &[".sh", ".bash", "/.ci/run"],
        checks_tests: true,
    },
    Linter { package: ("pyflakes3", "pyflakes3"), line: "pyflakes3", endings: &[".py"], checks_tests: true },
    Linter {
        package: ("mypy", "mypy"),
        line: "mypy --strict --ignore-missing-imports --cache-dir target/mypy",
        endings: &[".py"],
        checks_tests: false,
    },
];

const RUST_LINTS: [(&str, &str); 4] = [
    ("rustfmt", "cargo fmt --all --check"),
    ("clippy", "cargo clippy --locked --workspace --all-targets -- --deny warnings"),
    (
        "clippy on the images",
        "cargo clippy --locked --package cloister-carrier --package cloister-direct --package cloister-sgx \
         --package cloister-probe --package cloister-capsule-test-enclave --package embed-rust-enclave \
         --package cloister-semaphores --package cloister-sem-preload \
         --features image --profile image-dev -- --deny warnings",
    ),
    (
        "clippy on the runtime for C",
        "cargo clippy --locked --package cloister-capsule-runtime --features c --profile image-dev -- --deny warnings",
    ),
];

/// Runs every check, even after one has failed, and names those that did.
pub fn run() -> Result<()> {
    let sources = sources()?;
    let mut packages = packages::FOR_TESTS.to_vec();
    let mut checks: Vec<(&str, Command)> = RUST_LINTS.iter().map(|&(name, line)| (name, command(line))).collect();
    for linter in &LINTERS {
        let is_its = |path: &&PathBuf| linter.endings.iter().any(|ending| path.to_string_lossy().ends_with(ending));
        let files: Vec<_> =
            sources.iter().filter(is_its).filter(|path| linter.checks_tests || !path.starts_with("./tests")).collect();
        if !files.is_empty() {
            let mut check = command(linter.line);
            check.args(files);
            packages.push(linter.package);
            checks.push((linter.package.0, check));
        }
    }
    let mut tests = command("cargo test --locked --workspace --no-fail-fast");
    // That builds the command too. The tests' own build would have other features, and so compile it all again.
    let built = env::current_exe()?.with_file_name("cloister");
    tests.env("CLOISTER_BIN", env::var_os("CLOISTER_BIN").unwrap_or(built.into()));
    checks.push(("tests", tests));
    packages::install(packages)?;

    let mut failed = Vec::new();
    for (name, mut check) in checks {
        eprintln!("== {name}");
        let start = Instant::now();
        match execute(&mut check) {
            Ok(()) => eprintln!("passed in {:.1?}", start.elapsed()),
            Err(error) => {
                eprintln!("{error:#}");
                failed.push(name);
            }
        }
    }
    ensure!(failed.is_empty(), "these checks failed: {}", failed.join(", "));
    eprintln!("== Every check passed");
    Ok(())
}

/// Every file in the workspace that is not a build's or Git's.
fn sources() -> Result<Vec<PathBuf>> {
    let walk = WalkDir::new(".").sort_by_file_name().into_iter();
    let walk = walk.filter_entry(|entry| entry.file_name() != ".git" && entry.file_name() != "target");
    Ok(walk.map(|entry| entry.map(walkdir::DirEntry::into_path)).collect::<Result<_, _>>()?)
}
