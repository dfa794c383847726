//! Builds the enclaves, and a folder like that of `cargo xtask sdk`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use cloister_edl::{Edl, Language, Side};
use cloister_enclave_abi::slot;

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The host's word that `greedy.S` writes to.
pub const VICTIM: usize = 0x1000_0000;

pub static ALL: LazyLock<Result<()>> = LazyLock::new(|| {
    cargo("rustc --package cloister-capsule-runtime --features c --crate-type staticlib")?;
    cargo("build --package cloister-capsule-test-enclave --package embed-rust-enclave --features image")?;
    link_sdk()?;
    compile("kinds", "_start")?;
    compile("hostile", "hostile_start")?;
    let routes = ["none", "plain", "hidden", "split", "restore", "resume"];
    routes.into_iter().try_for_each(|route| {
        execute(enclave_compiler(&format!("greedy-{route}")).arg(format!("-D{route}")).arg(guest("greedy.S")))
    })?;
    let mut host = compiler();
    host.arg(guest("options.c")).args(["hostile_u.c", "-Llib", "-lcloister_capsule", "-o"]).arg(path("options"));
    execute(host.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(sdk().join("lib")))
});

fn folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("capsule")
}

pub fn sdk() -> PathBuf {
    folder().join("sdk")
}

/// Where an enclave or a library is built.
pub fn path(name: &str) -> PathBuf {
    folder().join("image-dev").join(name)
}

pub fn image(name: &str) -> Vec<u8> {
    fs::read(path(name)).unwrap()
}

fn execute(command: &mut Command) -> Result<()> {
    ensure!(command.status()?.success(), "{command:?} failed");
    Ok(())
}

fn cargo(words: &str) -> Result<()> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(ROOT).args(words.split(' ')).args(["--quiet", "--locked", "--profile", "image-dev"]);
    execute(cargo.env("CARGO_TARGET_DIR", folder()).env("CARGO_BUILD_BUILD_DIR", folder()))
}

fn link_sdk() -> Result<()> {
    let _ = fs::remove_dir_all(sdk());
    let header = |name| Path::new(ROOT).join(name);
    let files = [
        ("include/cloister_interface.h", header("common/capsule/include/cloister_interface.h")),
        ("include/cloister.h", header("host/capsule/include/cloister.h")),
        ("include/cloister_enclave.h", header("trusted/capsule/include/cloister_enclave.h")),
        ("bin/cloister-capsule", crate::CELL.into()),
        ("lib/libcloister_capsule.so", std::env::current_exe()?.with_file_name("libcloister_capsule.so")),
        ("lib/libcloister_capsule_runtime.a", path("libcloister_capsule_runtime.a")),
    ];
    for (name, file) in files {
        fs::create_dir_all(sdk().join(name).with_file_name(""))?;
        symlink(file, sdk().join(name))?;
    }
    Ok(())
}

fn guest(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("guests").join(name)
}

fn compiler() -> Command {
    let mut gcc = Command::new("gcc");
    gcc.current_dir(sdk()).args(["-O1", "-Wall", "-Wextra", "-Werror", "-Iinclude", "-I.", "-I"]).arg(guest(""));
    gcc
}

fn enclave_compiler(name: &str) -> Command {
    let layout = [
        ("SLOT_SIZE", slot::SIZE),
        ("STACK_END", slot::STACK.end),
        ("FRAME", slot::FRAMES.start),
        ("BLOCK", slot::BLOCK),
        ("TCS", slot::TCS),
        ("VICTIM", VICTIM),
    ];
    let mut gcc = compiler();
    gcc.args(["-static-pie", "-nostdlib", "-fno-stack-protector", "-U_FORTIFY_SOURCE", "-o"]).arg(path(name));
    gcc.args(layout.map(|(name, value)| format!("-D{name}={value}")));
    gcc
}

/// Builds a guest's enclave, and checks that the host's side compiles too.
fn compile(name: &str, entry: &str) -> Result<()> {
    let edl = Edl::read(&guest(name).with_extension("edl"), &cloister_edl::Options::default())?;
    let marshalling = |side| anyhow::Ok(edl.write(Language::C, side, &sdk())?[1].clone());
    execute(compiler().arg(marshalling(Side::Untrusted)?).arg("-fsyntax-only"))?;
    let mut gcc = enclave_compiler(name);
    gcc.arg(marshalling(Side::Trusted)?).arg(guest(name).with_extension("c"));
    execute(gcc.args(["-e", entry, "-Llib", "-lcloister_capsule_runtime"]))
}
