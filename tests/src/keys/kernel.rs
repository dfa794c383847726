//! A Debian kernel for the emulator. It is downloaded and unpacked once, and never installed.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::run::Run;

/// What mounting the host's files needs, in the order of loading.
pub const MODULES: [&str; 4] = ["netfs.ko.xz", "9pnet.ko.xz", "9pnet_virtio.ko.xz", "9p.ko.xz"];

const TIME_LIMIT: Duration = Duration::from_secs(600);

/// A folder that holds `vmlinuz` and [`MODULES`]: `CLOISTER_TEST_KERNEL`, or else one in `cache`.
pub fn folder(cache: &Path) -> Result<PathBuf> {
    if let Some(folder) = env::var_os("CLOISTER_TEST_KERNEL") {
        return Ok(folder.into());
    }
    let folder = cache.join("emulated-kernel");
    if !folder.exists() {
        fs::create_dir_all(cache)?;
        let staging = tempfile::tempdir_in(cache)?;
        let mut fetch = Command::new("sh");
        fetch.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/src/keys/fetch_kernel.sh")).args(MODULES).current_dir(&staging);
        fetch.run_within(TIME_LIMIT)?.success().context("cannot get a kernel from Debian; see CLOISTER_TEST_KERNEL")?;
        // Another test run may have been quicker.
        fs::rename(staging.path().join("kernel"), &folder)
            .or_else(|error| folder.exists().then_some(()).ok_or(error))?;
    }
    Ok(folder)
}
