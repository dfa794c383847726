//! A process's root, working folder and file mode mask.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use super::{Access, Follow, Hold, Location, Path, Vfs, shortcuts};
use crate::prelude::*;

#[derive(Clone)]
struct Anchor {
    location: Location,
    _hold: Hold,
}

impl Anchor {
    fn new(task: &Task, location: Location) -> Result<Self> {
        require(location.entry.is_folder(), Errno::ENOTDIR)?;
        location.check(task, Access::EXECUTE)?;
        Ok(Self { _hold: location.hold(task)?, location })
    }
}

/// What `CLONE_FS` shares.
pub struct FsContext {
    root: Mutex<Anchor>,
    folder: Mutex<Anchor>,
    umask: AtomicU32,
}

impl FsContext {
    /// A context at the top of the tree.
    pub fn new(vfs: &Vfs, umask: u32) -> Self {
        let top = Anchor { location: vfs.root.clone(), _hold: None };
        Self { root: Mutex::new(top.clone()), folder: Mutex::new(top), umask: AtomicU32::new(umask & 0o777) }
    }

    /// A context with the same values, as `fork` makes.
    pub fn duplicate(&self) -> Self {
        let [root, folder] = [&self.root, &self.folder].map(|anchor| Mutex::new(anchor.lock().clone()));
        Self { root, folder, umask: AtomicU32::new(self.umask()) }
    }

    /// Where absolute paths start.
    pub fn root(&self) -> Location {
        self.root.lock().location.clone()
    }

    /// Where relative paths start.
    pub fn folder(&self) -> Location {
        self.folder.lock().location.clone()
    }

    /// The permission bits that new files do not get.
    pub fn umask(&self) -> u32 {
        self.umask.load(Relaxed)
    }

    /// Sets the mask, and returns the old one.
    pub fn set_umask(&self, umask: u32) -> u32 {
        self.umask.swap(umask & 0o777, Relaxed)
    }

    /// Changes the working folder.
    pub fn set_folder(&self, task: &Task, folder: Location) -> Result<()> {
        let anchor = Anchor::new(task, folder)?;
        *self.folder.lock() = anchor;
        Ok(())
    }

    /// Changes the root.
    pub fn set_root(&self, task: &Task, root: Location) -> Result<()> {
        let anchor = Anchor::new(task, root)?;
        require(task.credentials().capable(linux::CAP_SYS_CHROOT), Errno::EPERM)?;
        *self.root.lock() = anchor;
        shortcuts::outdate();
        Ok(())
    }

    /// The working folder's path, as `getcwd` gives it.
    pub fn folder_path(&self) -> Result<Vec<u8>> {
        let folder = self.folder();
        require(!folder.entry.is_removed(), Errno::ENOENT)?;
        Ok(match folder.path_from(&self.root()) {
            (path, true) => path,
            (path, false) => [b"(unreachable)", &path[..]].concat(),
        })
    }

    /// Puts both folders at `top`, with no checks.
    pub(super) fn reset(&self, top: &Location) {
        for anchor in [&self.root, &self.folder] {
            *anchor.lock() = Anchor { location: top.clone(), _hold: None };
        }
        shortcuts::outdate();
    }
}

/// Changes the working folder.
pub fn enter_folder(task: &Task, path: &[u8]) -> Result<()> {
    Path::new(path).with(task, Follow::Yes, |target| task.fs().set_folder(task, target.into_location(Errno::ENOTDIR)?))
}
