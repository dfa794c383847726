//! The ordinary user that servers run as, since PostgreSQL and Apache refuse to be root.

use std::fs::Permissions;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

/// On a disk, which /tmp may not be, and within every user's reach, which the build's folder may not be.
pub const PARENT: &str = "/var/tmp";

/// The user and group that take root's place. There is none for anyone else.
pub fn stand_in() -> Option<u32> {
    rustix::process::geteuid().is_root().then_some(65534)
}

/// A new folder that everyone may read.
pub fn open_folder() -> Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("bench").permissions(Permissions::from_mode(0o755)).tempdir_in(PARENT);
    folder.with_context(|| format!("cannot make a folder in {PARENT}"))
}

/// Makes it the ordinary user's.
pub fn give(path: &Path) -> Result<()> {
    chown(path, stand_in(), stand_in()).with_context(|| format!("cannot change the owner of {}", path.display()))
}

/// Has it run as the ordinary user.
pub fn demote(command: &mut Command) -> &mut Command {
    match stand_in() {
        Some(id) => command.uid(id).gid(id),
        None => command,
    }
}
