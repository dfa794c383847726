//! Projects build with their usual tools and `CC="cloister cc"`. `cargo xtask conformance ports` has larger ones.

use std::env;
use std::process::Command;

use anyhow::Result;
use cloister_tests::configuration::System;
use cloister_tests::domain::BUILD_LIMIT;
use cloister_tests::product;
use cloister_tests::run::Run;
use cloister_tests::scratch::Scratch;
use cloister_tests::suite::Trial;
use cloister_toolchain::{Cache, Package};

use crate::TOOLCHAIN;

const PORTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/ports");

pub fn tests() -> Vec<Trial> {
    cloister_tests::tests![
        once: [a_project_builds_with_autoconf, a_project_builds_with_cmake, lua_builds_and_loads_a_module],

    ]
}

/// Runs `script` in the working folder, as a user who has `cloister` on the PATH would.
fn build(scratch: &Scratch, script: &str) -> Result<()> {
    std::os::unix::fs::symlink(product::binary()?, scratch.bin().join("cloister"))?;
    let others = env::var_os("PATH").unwrap_or_default();
    let search_path = env::join_paths([scratch.bin()].into_iter().chain(env::split_paths(&others)))?;
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(scratch.work()).env("PATH", search_path).env("PORTS", PORTS);
    shell.env("CC", "cloister cc").env("CLOISTER_CACHE", TOOLCHAIN.cache());
    shell.run_within(BUILD_LIMIT)?.success().map(drop)
}

/// Requires this output from a command in the working folder, with only domains, on each platform.
fn prints_as_domain(scratch: &Scratch, words: &[&str], expected: &str) -> Result<()> {
    System::groups().into_iter().map(|(_, systems)| systems[0]).try_for_each(|system| {
        let mut command = TOOLCHAIN.run(scratch, system, &["--domains-only"], words[0])?;
        command.args(&words[1..]).run_within(system.time_limit())?.success()?.prints(expected).map(drop)
    })
}

/// What tests/ports/project prints if each probe was answered rightly, and its generator ran.
fn project_works(script: &str) -> Result<()> {
    let scratch = Scratch::new()?;
    build(&scratch, &format!("cp \"$PORTS\"/project/* .\n{script}"))?;
    prints_as_domain(&scratch, &["./report"], "fork 1, no_such_function 0, probe 42, squares 1 4 9\n")
}

fn a_project_builds_with_autoconf() -> Result<()> {
    project_works("autoconf; ./configure; make; strip report libsquares.so")
}

fn a_project_builds_with_cmake() -> Result<()> {
    project_works("cmake .; make; ctest --no-tests=error")
}

fn lua_builds_and_loads_a_module() -> Result<()> {
    let scratch = Scratch::new()?;
    Package::new("lua5.4", "lua-5.4.").unpack(&Cache::at(TOOLCHAIN.cache())?, scratch.work())?;
    // The module is Lua's own UTF-8 library, under another name.
    let module = "$CC -O2 -shared -fPIC -Dluaopen_utf8=luaopen_module -o module.so src/lutf8lib.c";
    build(&scratch, &format!("make CC=\"$CC\" linux; make test; {module}; src/lua \"$PORTS/language.lua\""))?;
    let script = "local module = require 'module'; print(module.len('naïve'), (pcall(module.codepoint, '\\xff')))";
    prints_as_domain(&scratch, &["src/lua", "-e", script], "5\tfalse\n")
}
