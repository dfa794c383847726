//! Builds the images that the command embeds, and the library that it preloads.
//!
//! They have their own profile, features and flags, so they need a Cargo run of their own. One run builds them all, and
//! so compiles the kernel once.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Each is the binary of the package `cloister-NAME`, and becomes `NAME.image`.
const IMAGES: [&str; 4] = ["carrier", "direct", "semaphores", "sgx"];
/// The folder of the library's package, whose archive becomes `libcloister-sem.so`.
const LIBRARY: &str = "host/sem-preload";
const TARGET: &str = "x86_64-unknown-linux-gnu";
/// What the images are made from, relative to the workspace.
const SOURCES: [&str; 11] = [
    "Cargo.toml",
    "Cargo.lock",
    "common",
    "trusted",
    "host/carrier",
    "host/cell",
    "host/linux",
    "host/sem-client",
    LIBRARY,
    "host/sgx",
    "host/sgx-model",
];
/// The beginnings of variables that describe the outer build, and must not shape the images.
const OUTER_SETTINGS: [&str; 9] = [
    "CARGO_CFG_",
    "CARGO_FEATURE_",
    "CARGO_INCREMENTAL",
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
/// The `aes` crate only checks reports. Left to itself it would bring AVX-512 code into the image.
const PLAIN_AES: &str = "--cfg=aes_backend=\"soft\"";
/// A static PIE with no libc. Rust's own linker makes it, so that no setting of the machine's C compiler shapes it.
const LINKING: [&str; 4] = [
    "-Ctarget-feature=+crt-static",
    "-Clinker=rust-lld",
    "-Clinker-flavor=ld.lld",
    "-Clink-arg=-Ttrusted/aead/section.ld",
];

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
    cargo.current_dir(&workspace).args(["build", "--locked", "--features", "image", "--package=cloister-sem-preload"]);
    cargo.args(IMAGES.map(|name| format!("--package=cloister-{name}"))).args([
        "--target",
        TARGET,
        "--profile",
        profile,
    ]);
    for (name, _) in env::vars_os() {
        if OUTER_SETTINGS.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
            cargo.env_remove(name);
        }
    }
    // This overrides every other source of flags. `-Ctarget-cpu=native` would let the kernel use registers that the gate
    // does not save.
    let flags = [LINKING.map(String::from).into(), vec![PLAIN_AES.into()], neutral_paths()?].concat();
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).env("CFLAGS", C_FLAGS);
    // The outer Cargo holds the locks on its own folders.
    cargo.env("CARGO_TARGET_DIR", &folder).env("CARGO_BUILD_BUILD_DIR", &folder);
    if !cargo.status()?.success() {
        return Err("the images did not build".into());
    }
    let built = folder.join(TARGET).join(profile);
    for name in IMAGES {
        fs::copy(built.join(format!("cloister-{name}")), out.join(name).with_extension("image"))?;
    }
    link_library(&workspace.join(LIBRARY), &built.join("libcloister_sem_preload.a"), &out.join("libcloister-sem.so"))
}

/// Rust cannot give a shared library's symbols versions, so the C compiler links it. It binds every symbol as it is
/// loaded, since a call may come on the small stack of a signal's handler.
fn link_library(package: &Path, archive: &Path, library: &Path) -> Result<(), Box<dyn Error>> {
    let mut linker = Command::new("cc");
    linker.args(["-shared", "-pthread", "-s", "-Wl,--gc-sections,-z,now,-z,nodelete", "-o"]).arg(library);
    linker
        .arg("-Wl,--whole-archive")
        .arg(archive)
        .args(["-Wl,--no-whole-archive,--version-script=symbols.map", "-ldl"]);
    if linker.current_dir(package).status()?.success() { Ok(()) } else { Err("the library did not link".into()) }
}

/// Flags that keep this machine's folders out of the images, which name source files for panics. The enclave's image is
/// measured, so it must not depend on who builds it. Cargo already gives the workspace's files by relative paths.
fn neutral_paths() -> Result<Vec<String>, Box<dyn Error>> {
    let flag = |from: &Path, to: &str| format!("--remap-path-prefix={}={to}", from.display());
    // With the library's source installed, the compiler uses its folder in place of this name.
    let version = ask_compiler("-vV")?;
    let commit = version.lines().find_map(|line| line.strip_prefix("commit-hash: ")).unwrap_or_default();
    let library = Path::new(ask_compiler("--print=sysroot")?.trim_end()).join("lib/rustlib/src/rust");
    let mut flags = vec![flag(&library, &format!("/rustc/{commit}"))];
    // Each registry or mirror has a folder. A build from vendored sources has none.
    for registry in fs::read_dir(path_in("CARGO_HOME")?.join("registry/src")).into_iter().flatten() {
        flags.push(flag(&registry?.path(), "/crates"));
    }
    flags.sort();
    Ok(flags)
}

fn ask_compiler(question: &str) -> Result<String, Box<dyn Error>> {
    Ok(String::from_utf8(Command::new(path_in("RUSTC")?).arg(question).output()?.stdout)?)
}

fn path_in(variable: &str) -> Result<PathBuf, String> {
    env::var_os(variable).map(PathBuf::from).ok_or_else(|| format!("{variable} is not set"))
}
