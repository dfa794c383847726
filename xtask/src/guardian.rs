//! What building the Guardian's guest needs.

use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use cloister_toolchain::tool;

use crate::packages::{self, Package};
use crate::{command, execute};

const TARGET: &str = "aarch64-unknown-none-softfloat";
const PACKAGES: [Package; 10] = [
    ("bc", "bc"),
    ("bison", "bison"),
    ("flex", "flex"),
    ("gcc-aarch64-linux-gnu", "aarch64-linux-gnu-gcc"),
    ("libc6-dev-arm64-cross", "/usr/aarch64-linux-gnu/lib/libc.a"),
    ("linux-source-6.1", "/usr/src/linux-source-6.1.tar.xz"),
    ("make", "make"),
    ("patch", "patch"),
    ("qemu-system-arm", "qemu-system-aarch64"),
    ("xz-utils", "xz"),
];

/// Proves that they are installed.
pub struct Tools {
    /// The source of Rust's standard library, if there is no build of that for the monitor's target.
    library: Option<PathBuf>,
}

impl Tools {
    /// Where conda-forge is at hand, Rust's source comes from there, and rustup's installation is left as it is.
    pub fn install() -> Result<Self> {
        packages::install(PACKAGES)?;
        let root = tool::run(&mut command("rustc --print=sysroot"))?;
        if Path::new(root.trim_end()).join("lib/rustlib").join(TARGET).is_dir() {
            return Ok(Self { library: None });
        }
        if !packages::exists("micromamba") {
            return execute(&mut command(&format!("rustup target add {TARGET}"))).map(|()| Self { library: None });
        }
        let version = tool::run(&mut command("rustc --version"))?;
        let version = version.split(' ').nth(1).unwrap_or_default();
        let prefix = path::absolute(format!("target/rust-src-{version}"))?;
        let library = prefix.join("lib/rustlib/src/rust/library");
        if !library.is_dir() {
            let mut create = command(&format!("micromamba create --yes --quiet -c conda-forge rust-src={version} -p"));
            execute(create.arg(prefix))?;
        }
        Ok(Self { library: Some(library) })
    }

    /// Lets a command that runs `cloister guardian` build the monitor.
    pub fn lend_to<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.envs(self.library.iter().map(|library| ("RUST_SRC_PATH", library)))
    }

    pub fn clippy(&self) -> Command {
        let mut cargo = command("cargo clippy --locked --package cloister-guardian-monitor --features el2");
        cargo.args(["--profile", "image", "--target", TARGET, "--target-dir", "target/monitor"]);
        if let Some(library) = &self.library {
            cargo.arg("-Zbuild-std=core,alloc").env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
        }
        cargo.args(["--", "--deny", "warnings"]);
        cargo
    }
}

/// Runs the Guardian's long tests as well as its quick ones.
pub fn run_all_tests(cloister: &Path, ltp: Option<&Path>) -> Result<()> {
    let mut cargo = command("cargo test --locked --package cloister-tests --test guardian -- --include-ignored");
    cargo.env("CLOISTER_BIN", cloister).envs(ltp.map(path::absolute).transpose()?.map(|it| ("CLOISTER_LTP_ARM64", it)));
    execute(Tools::install()?.lend_to(&mut cargo))
}
