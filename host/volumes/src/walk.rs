//! Visits a folder in a volume, in order of name and with memory that grows only with depth.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::vec;

use cloister_abi::{FileKind, Metadata};
use cloister_volume::{Error as VolumeError, TOP_FOLDER, Volume};

/// One step of a walk. `folder` is the number of the folder that holds `file`.
#[allow(missing_docs)]
pub enum Step {
    /// A file that is not a folder.
    File { folder: u64, path: PathBuf, file: Metadata },
    /// A folder, before what it holds.
    Entered { path: PathBuf, file: Metadata },
    /// The same folder, after what it holds.
    Left { folder: u64, path: PathBuf, file: Metadata },
    /// A file that cannot be looked up, or a folder that cannot be listed to its end.
    Failed { path: PathBuf, error: VolumeError },
}

struct Level {
    folder: Metadata,
    names: vec::IntoIter<Vec<u8>>,
    /// The last name that was fetched, until there are no more.
    after: Option<Vec<u8>>,
}

/// The steps below a folder.
pub struct Walk<'a> {
    volume: &'a Volume,
    /// The path of the deepest level.
    path: PathBuf,
    levels: Vec<Level>,
}

impl<'a> Walk<'a> {
    /// Walks below `start`, and reports paths as if that were at `path`. Below any other file there is nothing.
    pub fn below(volume: &'a Volume, path: &Path, start: Metadata) -> Self {
        let levels = (start.kind() == FileKind::Directory).then(|| Level::new(start));
        Self { volume, path: path.components().collect(), levels: levels.into_iter().collect() }
    }

    /// Leaves out what the folder that was just entered holds, and the step that leaves it.
    pub fn skip_folder(&mut self) {
        self.levels.pop();
        self.path.pop();
    }

    fn visit(&mut self, folder: u64, name: &[u8]) -> Step {
        let path = self.path.join(OsStr::from_bytes(name));
        match self.volume.lookup(folder, name) {
            Err(error) => Step::Failed { path, error },
            Ok(file) if file.kind() != FileKind::Directory => Step::File { folder, path, file },
            // Whoever has the key could have made a loop of folders.
            Ok(file) if self.levels[0].folder.inode == file.inode || !self.holds(folder, file.inode) => {
                Step::Failed { path, error: VolumeError::Damaged }
            }
            Ok(file) => {
                self.levels.push(Level::new(file));
                self.path.clone_from(&path);
                Step::Entered { path, file }
            }
        }
    }

    fn holds(&self, folder: u64, inner: u64) -> bool {
        inner != TOP_FOLDER && self.volume.parent(inner) == Ok(folder)
    }
}

impl Level {
    fn new(folder: Metadata) -> Self {
        Self { folder, names: vec::IntoIter::default(), after: Some(Vec::new()) }
    }
}

impl Iterator for Walk<'_> {
    type Item = Step;

    fn next(&mut self) -> Option<Step> {
        let level = self.levels.last_mut()?;
        let file = level.folder;
        if let Some(after) = level.after.take_if(|_| level.names.len() == 0) {
            match self.volume.names_after(file.inode, &after) {
                Ok(names) => (level.after, level.names) = (names.last().cloned(), names.into_iter()),
                Err(error) => return Some(Step::Failed { path: self.path.clone(), error }),
            }
        }
        if let Some(name) = level.names.next() {
            return Some(self.visit(file.inode, &name));
        }
        let path = self.path.clone();
        self.skip_folder();
        Some(Step::Left { folder: self.levels.last()?.folder.inode, path, file })
    }
}
