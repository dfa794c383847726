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

pub static ALL: LazyLock<Result<()>> = LazyLock::new(|| {
    cargo("rustc --package cloister-capsule-runtime --features c --crate-type staticlib")?;
    cargo("build --package cloister-capsule-test-enclave --package embed-rust-enclave --features image")?;
    link_sdk()?;
    ["kinds", "hostile"].into_iter().try_for_each(compile)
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

/// Builds a guest's enclave, and checks that the host's side compiles too.
fn compile(name: &str) -> Result<()> {
    let guests = Path::new(env!("CARGO_MANIFEST_DIR")).join("guests");
    let edl = Edl::read(&guests.join(name).with_extension("edl"), &cloister_edl::Options::default())?;
    let gcc = |side| -> Result<Command> {
        let mut gcc = Command::new("gcc");
        gcc.current_dir(sdk()).args(["-O1", "-Wall", "-Wextra", "-Werror", "-Iinclude", "-I.", "-I"]).arg(&guests);
        gcc.arg(&edl.write(Language::C, side, &sdk())?[1]);
        Ok(gcc)
    };
    execute(gcc(Side::Untrusted)?.arg("-fsyntax-only"))?;
    let layout = [
        ("SLOT_SIZE", slot::SIZE),
        ("STACK_END", slot::STACK.end),
        ("FRAME", slot::FRAMES.start),
        ("BLOCK", slot::BLOCK),
    ];
    let mut enclave = gcc(Side::Trusted)?;
    enclave.args(["-static-pie", "-nostdlib", "-fno-stack-protector", "-U_FORTIFY_SOURCE", "-o"]).arg(path(name));
    enclave.args(layout.map(|(name, value)| format!("-D{name}={value}"))).arg(guests.join(name).with_extension("c"));
    execute(enclave.args(["-Llib", "-lcloister_capsule_runtime"]))
}
