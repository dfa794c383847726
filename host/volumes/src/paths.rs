//! Paths in a volume. They start at its top folder, with or without a slash, and follow no symbolic link.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use cloister_abi::{Errno, FileKind, Metadata};
use cloister_volume::{Error as VolumeError, TOP_FOLDER};

use crate::error::{Context, fit};
use crate::file::own_folder;
use crate::{Error, Fault, Step, VolumeFile, Walk};

pub const ABSENT: VolumeError = VolumeError::Refused(Errno::ENOENT);

/// The name that a copy of `source` gets in a folder. With none, as for `folder/.`, its contents go there.
pub fn own_name(source: &Path) -> Option<&OsStr> {
    source.file_name().filter(|_| !source.as_os_str().as_bytes().ends_with(b"/."))
}

/// Whether a destination can only mean a folder.
pub fn ends_in_slash(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b"/")
}

impl VolumeFile {
    /// The file at `path`.
    pub fn find(&self, path: &Path) -> Result<Metadata, Error> {
        self.resolve(path, false).cannot("find in the volume", path)
    }

    /// With `make`, folders that are missing are made.
    pub(crate) fn resolve(&self, path: &Path, make: bool) -> Result<Metadata, Fault> {
        let mut inode = TOP_FOLDER;
        for component in path.components() {
            inode = match component {
                Component::Normal(name) => match self.volume.lookup(inode, name.as_bytes()) {
                    Err(ABSENT) if make => self.volume.make(inode, name.as_bytes(), own_folder())?.inode,
                    found => found?.inode,
                },
                Component::ParentDir => self.volume.parent(inode)?,
                Component::RootDir | Component::CurDir | Component::Prefix(_) => inode,
            };
        }
        Ok(self.volume.stat(inode)?)
    }

    /// Removes a file or an empty folder, or with `recursive` a folder and all that it holds.
    pub fn remove(&self, path: &Path, recursive: bool) -> Result<(), Error> {
        let remove = || -> Result<(), Fault> {
            let (folder, name) =
                path.parent().zip(own_name(path)).ok_or(Fault::Unfit("give a path that ends in a name"))?;
            let file = self.resolve(path, false)?;
            let is_folder = file.kind() == FileKind::Directory;
            fit(
                !is_folder || recursive || self.volume.list(file.inode, 0)?.is_empty(),
                "it is not empty; add --recursive",
            )?;
            for step in Walk::below(&self.volume, path, file) {
                match step {
                    Step::File { folder, path, file } | Step::Left { folder, path, file } => {
                        let name = path.file_name().unwrap_or_default().as_bytes();
                        self.volume.remove(folder, name, file.kind() == FileKind::Directory)?;
                    }
                    Step::Entered { .. } => {}
                    Step::Failed { error, .. } => return Err(error.into()),
                }
            }
            Ok(self.volume.remove(self.resolve(folder, false)?.inode, name.as_bytes(), is_folder)?)
        };
        remove().cannot("remove", path)
    }
}
