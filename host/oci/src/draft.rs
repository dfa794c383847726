//! A hidden folder in which something is made before it gets its name.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use tempfile::TempDir;

const RANDOM_LETTERS: usize = 6;

/// It is removed on drop, or by the next draft beside it if this process is killed.
pub struct Draft {
    folder: TempDir,
    /// Held from before the folder has any contents.
    _lock: File,
}

impl Draft {
    /// Makes one whose name starts with `prefix`. An image's /tmp is open to all, so it keeps other users out.
    pub fn new(parent: &Path, prefix: &str) -> io::Result<Self> {
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            let name = entry.file_name();
            if name.len() == prefix.len() + RANDOM_LETTERS && name.as_encoded_bytes().starts_with(prefix.as_bytes()) {
                let _ = remove_if_abandoned(&entry.path());
            }
        }
        let mut builder = tempfile::Builder::new();
        builder.prefix(prefix).rand_bytes(RANDOM_LETTERS).permissions(Permissions::from_mode(0o700));
        let folder = builder.tempdir_in(parent)?;
        let lock = File::open(&folder)?;
        // Where there are no locks, nobody can take this one to remove the folder either.
        let _ = lock.lock();
        Ok(Self { folder, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    let found = path.symlink_metadata()?;
    if found.is_dir() && found.uid() == rustix::process::geteuid().as_raw() && fs::read_dir(path)?.next().is_some() {
        let folder = File::open(path)?;
        folder.try_lock()?;
        fs::remove_dir_all(path)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_abandoned_draft_is_removed() {
        let parent = tempfile::tempdir().unwrap();
        let live = Draft::new(parent.path(), ".draft").unwrap();
        let folders = [live.path().into(), parent.path().join(".draftKILLED"), parent.path().join(".drafts")];
        folders.iter().for_each(|folder| fs::create_dir_all(folder.join("contents")).unwrap());
        Draft::new(parent.path(), ".draft").unwrap();
        assert_eq!(folders.map(|folder| folder.exists()), [true, false, true]);
    }
}
