//! Builds the kernel image that the command embeds.
//!
//! The image has its own profile, features and linker arguments, so it needs a Cargo run of its own.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const PACKAGE: &str = "cloister-direct";
const TARGET: &str = "x86_64-unknown-linux-gnu";
/// What the image is made from, relative to the workspace.
const SOURCES: [&str; 5] = ["Cargo.toml", "Cargo.lock", "common", "trusted", "host/linux"];
/// The beginnings of variables that describe the outer build, and must not shape the image.
const OUTER_SETTINGS: [&str; 8] = [
    "CARGO_CFG_",
    "CARGO_FEATURE_",
    "CARGO_PROFILE_",
    "CLIPPY_",
    "RUSTC_WORKSPACE_WRAPPER",
    "CFLAGS",
    "HOST_CFLAGS",
    "TARGET_CFLAGS",
];
/// For `ring`'s C code. Some compilers protect stacks by default, with a canary that they read through the guest's FS,
/// or call libc's checked functions, or assume a processor with AVX.
const C_FLAGS: &str = "-fno-stack-protector -U_FORTIFY_SOURCE -march=x86-64";

fn main() -> Result<(), Box<dyn Error>> {
    let workspace = path_in("CARGO_MANIFEST_DIR")?.join("../..");
    for source in SOURCES {
        println!("cargo::rerun-if-changed={}", workspace.join(source).display());
    }

    let out = path_in("OUT_DIR")?;
    // This is target/PROFILE/image. Unlike OUT_DIR it is the same for `check`, `clippy` and `build`, so they share work.
    let folder = out.ancestors().nth(3).ok_or("OUT_DIR is not inside a target folder")?.join("image");
    let profile = if env::var("PROFILE")? == "release" { "image" } else { "image-dev" };

    let mut cargo = Command::new(path_in("CARGO")?);
    cargo.current_dir(&workspace).args(["build", "--locked", "--package", PACKAGE, "--bin", PACKAGE]);
    cargo.args(["--features", "image", "--target", TARGET, "--profile", profile]);
    for (name, _) in env::vars_os() {
        if OUTER_SETTINGS.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
            cargo.env_remove(name);
        }
    }
    // Even when empty, this overrides every other source of flags. `-Ctarget-cpu=native` would let the kernel use
    // registers that the gate does not save.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "").env("CFLAGS", C_FLAGS);
    // The outer Cargo holds the locks on its own folders.
    cargo.env("CARGO_TARGET_DIR", &folder).env("CARGO_BUILD_BUILD_DIR", &folder);
    if !cargo.status()?.success() {
        return Err("the kernel image did not build".into());
    }
    fs::copy(folder.join(TARGET).join(profile).join(PACKAGE), out.join("direct.image"))?;
    Ok(())
}

fn path_in(variable: &str) -> Result<PathBuf, String> {
    env::var_os(variable).map(PathBuf::from).ok_or_else(|| format!("{variable} is not set"))
}
