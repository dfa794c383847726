//! GCC's runtime and C++: programs give the same output as domains as they do when built for Linux.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cloister_tests::compile::GUESTS;
use cloister_tests::configuration::System;
use cloister_tests::domain::BUILD_LIMIT;
use cloister_tests::run::Run;
use cloister_tests::scratch::Scratch;
use cloister_tests::suite::{Trial, test};

use crate::TOOLCHAIN;

/// Each test's name, and the commands that build its `program` from the files in `guests/domains/cxx`.
const BUILDS: [(&str, &[&str]); 8] = [
    ("runtime", &["cc -O2 runtime.c -o program -pthread -latomic"]),
    ("runtime_static", &["cc -O2 -static runtime.c -o program -pthread -latomic"]),
    ("language", &["c++ -O2 language.cc -o program"]),
    ("language_static_unoptimised", &["c++ -g -static language.cc -o program"]),
    ("language_with_static_libraries", &["c++ -O3 -static-libstdc++ -static-libgcc language.cc -o program"]),
    ("language_by_the_c_driver", &["cc -Os -c language.cc", "cc language.o -o program -lstdc++"]),
    ("library", &["c++ -std=c++20 -O1 -pthread library.cc -o program -lstdc++fs"]),
    (
        "shared_libraries",
        &[
            "c++ -O2 -fPIC -shared -DNAME=\"linked\" plugin.cc -o liblinked.so",
            "c++ -O2 -fPIC -shared -DNAME=\"opened\" plugin.cc -o libopened.so",
            "c++ -O2 plugins.cc -o program -L. -llinked -ldl -Wl,-rpath,.",
        ],
    ),
];

pub fn tests() -> Vec<Trial> {
    BUILDS.into_iter().map(|(name, build)| test(format!("cxx::{name}"), move || behaves_as_on_linux(build))).collect()
}

fn behaves_as_on_linux(commands: &[&str]) -> Result<()> {
    let native = build(commands, |_, driver| Ok(Command::new(if driver == "cc" { "gcc" } else { "g++" })))?;
    let linux = TOOLCHAIN.run(&native, System::Linux, &[], native.work().join("program"))?.run()?.success()?;
    ensure!(linux.stdout.contains("done\n"), "on Linux it stopped early: {linux}");

    let scratch = build(commands, |scratch, driver| TOOLCHAIN.tool(scratch, driver))?;
    for system in System::groups().into_iter().map(|(_, systems)| systems[0]) {
        let mut command = TOOLCHAIN.run(&scratch, system, &["--domains-only"], "./program")?;
        command.run_within(system.time_limit())?.matches(&linux).with_context(|| format!("on {system:?}"))?;
    }
    Ok(())
}

/// Runs `commands` in a new folder that holds the sources.
fn build(commands: &[&str], compiler: impl Fn(&Scratch, &str) -> Result<Command>) -> Result<Scratch> {
    let scratch = Scratch::new()?;
    for source in fs::read_dir(Path::new(GUESTS).join("domains/cxx"))? {
        let source = source?;
        fs::copy(source.path(), scratch.work().join(source.file_name()))?;
    }
    for line in commands {
        let (driver, arguments) = line.split_once(' ').context("no arguments")?;
        let mut command = compiler(&scratch, driver)?;
        command.current_dir(scratch.work()).args(["-Wall", "-Wextra", "-Werror"]).args(arguments.split(' '));
        command.run_within(BUILD_LIMIT)?.success().with_context(|| line.to_string())?;
    }
    Ok(scratch)
}
