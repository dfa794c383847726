//! The throwaway host folders of one run.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::run::Run;

/// A folder that any user can reach, and that is removed on drop.
pub struct Scratch {
    root: TempDir,
}

impl Scratch {
    /// Makes the folder, with [`Scratch::work`] and [`Scratch::bin`] in it.
    pub fn new() -> Result<Self> {
        let root = tempfile::tempdir_in(std::env::temp_dir().canonicalize()?)?;
        let scratch = Self { root };
        for folder in [scratch.path().to_owned(), scratch.work(), scratch.bin()] {
            fs::create_dir_all(&folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        Ok(scratch)
    }

    /// The folder itself, which no run is granted.
    pub fn path(&self) -> &Path {
        self.root.path()
    }

    /// The working folder of a run.
    pub fn work(&self) -> PathBuf {
        self.path().join("work")
    }

    /// The folder for executables, which a run can only read.
    pub fn bin(&self) -> PathBuf {
        self.path().join("bin")
    }

    /// Copies an executable into [`Scratch::bin`], and returns the copy's path.
    pub fn install(&self, executable: &Path, name: &str) -> Result<PathBuf> {
        // If we wrote the copy ourselves, another test's fork could hold it open and make running it fail with ETXTBSY.
        let copy = self.bin().join(name);
        Command::new("install").arg(executable).arg(&copy).run()?.success().context("install failed")?;
        Ok(copy)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Tests of permissions leave folders that their owner cannot empty.
        if fs::remove_dir_all(self.path()).is_err() {
            let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(self.path()).run();
        }
    }
}
