//! Builds the monitor.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use cloister_toolchain::{About, Cache, Error, Key, tool};

use crate::sources::{self, MONITOR};

pub const TARGET: &str = "aarch64-unknown-none-softfloat";
const PACKAGE: &str = "cloister-guardian-monitor";

fn key() -> Key {
    sources::key(MONITOR, include_str!("monitor.rs"))
}

/// The monitor, if it has been built.
pub fn find(cache: &Cache) -> Option<PathBuf> {
    Some(cache.find("guardian-monitor", &key())?.join(PACKAGE))
}

/// A Rust that can build for [`TARGET`].
pub struct Compiler {
    /// The source of its standard library, if it has no build of that for the target.
    library: Option<PathBuf>,
}

impl Compiler {
    /// `RUST_SRC_PATH` names the library's source, where that is not installed beside the compiler.
    pub fn find() -> Option<Self> {
        let root = tool::run(Command::new("rustc").arg("--print=sysroot")).ok()?;
        let parts = Path::new(root.trim_end()).join("lib/rustlib");
        if parts.join(TARGET).is_dir() {
            return Some(Self { library: None });
        }
        let library = env::var_os("RUST_SRC_PATH").map_or_else(|| parts.join("src/rust/library"), PathBuf::from);
        library.join("core").is_dir().then_some(Self { library: Some(library) })
    }

    pub fn build(&self, cache: &Cache) -> Result<PathBuf, Error> {
        let home = cache.entry("guardian-monitor", &key(), "the Guardian", |draft| {
            for &(path, contents) in MONITOR {
                let own_workspace = (path == "Cargo.toml").then(|| with_one_member(contents));
                sources::write(&draft.scratch.join(path), own_workspace.as_ref().map_or(contents, String::as_bytes))?;
            }
            let mut cargo = Command::new("cargo");
            cargo.args(["build", "--package", PACKAGE, "--features=el2", "--profile=image", "--target", TARGET]);
            cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Clink-arg=-Tguardian/monitor/link.ld");
            cargo.env("CARGO_TARGET_DIR", "target").env("CARGO_BUILD_BUILD_DIR", "target");
            if let Some(library) = &self.library {
                cargo.arg("-Zbuild-std=core,alloc").env("RUSTC_BOOTSTRAP", "1");
                cargo.env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
            }
            tool::run(cargo.current_dir(&draft.scratch))?;
            let built = draft.scratch.join("target").join(TARGET).join("image").join(PACKAGE);
            fs::rename(&built, draft.out.join(PACKAGE)).about(&built)
        })?;
        Ok(home.join(PACKAGE))
    }
}

/// The workspace's manifest, with the monitor as its only member. Cargo adds the crates that it depends on.
fn with_one_member(manifest: &[u8]) -> String {
    let line = |line| if str::starts_with(line, "members = ") { r#"members = ["guardian/monitor"]"# } else { line };
    Vec::from_iter(String::from_utf8_lossy(manifest).lines().map(line)).join("\n")
}
