//! The shared libraries that domains load. They have one folder in the cache, which `cloister run` finds with no key.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::cache::Cache;
use crate::error::{Error, Result};

impl Cache {
    /// The folder, which may not exist yet. It has the libraries that were last linked with.
    pub fn libraries(&self) -> PathBuf {
        self.root().join("1/lib")
    }

    /// Puts an entry's `library` in that folder, under the same name. A program that runs keeps the one that it has.
    pub fn publish(&self, library: &Path) -> Result<()> {
        let (folder, name) = (self.libraries(), library.file_name().unwrap_or_default());
        let inode = |path: &Path| fs::metadata(path).map(|file| file.ino());
        let publish = || -> io::Result<()> {
            if inode(&folder.join(name)).ok() == Some(inode(library)?) {
                return Ok(());
            }
            fs::create_dir_all(&folder)?;
            let staging = tempfile::tempdir_in(self.root())?;
            fs::hard_link(library.canonicalize()?, staging.path().join(name))?;
            fs::rename(staging.path().join(name), folder.join(name))
        };
        publish().map_err(|cause| Error::Cache { path: self.root().into(), cause })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_folder_has_the_library_that_was_published_last() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::at(&root).unwrap();
        for entry in ["old", "new"] {
            fs::create_dir(root.path().join(entry)).unwrap();
            fs::write(root.path().join(entry).join("libc.so"), entry).unwrap();
        }
        for entry in ["old", "old", "new", "old"] {
            cache.publish(&root.path().join(entry).join("libc.so")).unwrap();
            assert_eq!(fs::read_to_string(cache.libraries().join("libc.so")).unwrap(), entry);
        }
        assert_eq!(fs::read_dir(&root).unwrap().count(), 3);
    }
}
