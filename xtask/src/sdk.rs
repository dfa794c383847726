//! `cargo xtask sdk`: what a C program needs to embed an enclave.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::{command, execute};

/// Each file, and its place in the SDK.
const FILES: [(&str, &str); 6] = [
    ("common/capsule/include/cloister_interface.h", "include/cloister_interface.h"),
    ("host/capsule/include/cloister.h", "include/cloister.h"),
    ("trusted/capsule/include/cloister_enclave.h", "include/cloister_enclave.h"),
    ("target/release/cloister-capsule", "bin/cloister-capsule"),
    ("target/release/libcloister_capsule.so", "lib/libcloister_capsule.so"),
    ("target/image/libcloister_capsule_runtime.a", "lib/libcloister_capsule_runtime.a"),
];

/// Builds it, and gives its folder.
pub fn build() -> Result<PathBuf> {
    execute(&mut command("cargo build --locked --target-dir target --release --package cloister-capsule"))?;
    execute(&mut command(
        "cargo rustc --locked --target-dir target --profile image --package cloister-capsule-runtime --features c \
         --crate-type staticlib",
    ))?;
    let folder = std::path::absolute("target/sdk")?;
    for part in ["bin", "include", "lib"] {
        fs::create_dir_all(folder.join(part))?;
    }
    for (from, to) in FILES {
        fs::copy(from, folder.join(to)).with_context(|| format!("cannot copy {from}"))?;
    }
    Ok(folder)
}
