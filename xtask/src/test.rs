//! `cargo xtask test`.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use walkdir::WalkDir;

use crate::packages::{self, Package};
use crate::{command, execute, guardian, licences};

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

const TESTS: &str = "cargo test --locked --workspace --no-fail-fast";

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
    packages::install(packages)?;
    let tools = guardian::Tools::install()?;
    checks.push(("clippy on the Guardian's monitor", tools.clippy()));
    checks.push(("building the tests", command(&format!("{TESTS} --no-run"))));

    let mut failed = Vec::from_iter(failure("licences", licences::check));
    for (name, mut check) in checks {
        failed.extend(failure(name, || execute(&mut check)));
    }
    failed.extend(failure("tests", || run_tests(&tools)));
    ensure!(failed.is_empty(), "these checks failed: {}", failed.join(", "));
    eprintln!("== Every check passed");
    Ok(())
}

/// Runs a check, and gives its name if it fails.
fn failure(name: &str, check: impl FnOnce() -> Result<()>) -> Option<&str> {
    eprintln!("== {name}");
    let start = Instant::now();
    let error = check().inspect(|()| eprintln!("passed in {:.1?}", start.elapsed())).err()?;
    eprintln!("{error:#}");
    Some(name)
}

fn run_tests(tools: &guardian::Tools) -> Result<()> {
    // It was built with the tests. Their own build would have other features, and so compile it all again.
    let built = env::current_exe()?.with_file_name("cloister");
    let cloister = env::var_os("CLOISTER_BIN").unwrap_or(built.clone().into());
    let cache = env::var_os("CLOISTER_CACHE").unwrap_or(built.with_file_name("../tmp/toolchain").into());
    // The Guardian's guest is built in the time that the earlier tests leave idle. Its own tests report any failure.
    let mut builder = command("nice");
    builder.arg(&cloister).args(["guardian", "build"]).env("CLOISTER_CACHE", cache);
    let mut builder = tools.lend_to(&mut builder).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let result = execute(tools.lend_to(command(TESTS).env("CLOISTER_BIN", cloister)));
    builder.wait()?;
    result
}

/// Every file in the workspace that is not a build's or Git's.
fn sources() -> Result<Vec<PathBuf>> {
    let walk = WalkDir::new(".").sort_by_file_name().into_iter();
    let walk = walk.filter_entry(|entry| entry.file_name() != ".git" && entry.file_name() != "target");
    Ok(walk.map(|entry| entry.map(walkdir::DirEntry::into_path)).collect::<Result<_, _>>()?)
}
