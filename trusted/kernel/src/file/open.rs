//! An open file description: what `dup` and `fork` share.

use core::any::Any;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::{FileKind, Metadata};
use cloister_platform::sync::Once;

use super::File;
use super::owner::Signaller;
use crate::fs::layer::LayerFile;
use crate::fs::{HostFile, Location, Ownership, locks};
use crate::poll::Memberships;
use crate::prelude::*;

/// The flags that `F_SETFL` changes, apart from `O_ASYNC`.
const SETTABLE: u32 = linux::O_APPEND | linux::O_NONBLOCK | linux::O_DIRECT | linux::O_NOATIME;
/// The flags that matter only while a file is being opened.
const OPENING: u32 = linux::O_CREAT | linux::O_EXCL | linux::O_NOCTTY | linux::O_TRUNC | linux::O_CLOEXEC;

/// An open file, with its flags and offset.
pub struct OpenFile {
    // These two stop listening before `inner` goes, which may close a host handle that they watch.
    memberships: Memberships,
    pub(super) signaller: Signaller,
    inner: Box<dyn File>,
    location: Option<Location>,
    flags: AtomicU32,
    offset: Mutex<u64>,
    /// Where its locks are recorded, if it has no location and has been locked.
    pub lock_home: Once<locks::Home>,
}

impl OpenFile {
    /// A file with no path. `flags` holds the access mode and the status flags.
    pub fn new(inner: impl File, flags: u32) -> Arc<Self> {
        Self::boxed(None, Box::new(inner), flags)
    }

    /// A file that was opened at `location`.
    pub fn at(location: Location, inner: Box<dyn File>, flags: u32) -> Arc<Self> {
        Self::boxed(Some(location), inner, flags)
    }

    /// A file of any kind, with or without a path.
    pub fn boxed(location: Option<Location>, inner: Box<dyn File>, flags: u32) -> Arc<Self> {
        Arc::new(Self {
            lock_home: Once::new(),
            memberships: Memberships::default(),
            signaller: Signaller::default(),
            inner,
            location,
            flags: AtomicU32::new(flags & !OPENING),
            offset: Mutex::new(0),
        })
    }

    /// What this kind of file does.
    pub fn inner(&self) -> &dyn File {
        &*self.inner
    }

    /// The file as one particular kind, if it is that kind.
    pub fn downcast<T: File>(&self) -> Option<&T> {
        (&*self.inner as &dyn Any).downcast_ref()
    }

    /// Where in the file tree it was opened.
    pub fn location(&self) -> Option<&Location> {
        self.location.as_ref()
    }

    /// A number that no other open file has, for as long as this one is open.
    pub fn id(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }

    /// The epoll sets that it has joined.
    pub fn memberships(&self) -> &Memberships {
        &self.memberships
    }

    /// The offset, locked. It is held throughout a transfer that uses it.
    pub fn offset(&self) -> MutexGuard<'_, u64> {
        self.offset.lock()
    }

    /// The access mode and the status flags.
    pub fn flags(&self) -> u32 {
        self.flags.load(Relaxed)
    }

    /// Sets the status flags in `mask` to their values in `flags`.
    pub fn change_flags(&self, mask: u32, flags: u32) {
        self.flags.update(Relaxed, Relaxed, |old| old & !mask | flags & mask);
    }

    /// Carries out `F_SETFL`.
    pub fn set_status_flags(&self, task: &Task, fd: super::Fd, flags: u32) -> Result<()> {
        let added = flags & !self.flags();
        if added & linux::O_NOATIME != 0 {
            require(Ownership::from(&self.stat(task)?).is_controlled_by(&task.credentials()), Errno::EPERM)?;
        }
        if added & linux::O_DIRECT != 0 {
            require(matches!(self.stat(task)?.kind(), FileKind::Fifo | FileKind::Regular), Errno::EINVAL)?;
        }
        self.change_flags(SETTABLE, flags);
        if self.inner.sends_signals() {
            self.set_async(task, fd, flags & linux::FASYNC != 0);
        }
        Ok(())
    }

    /// Whether it was opened with `O_PATH`, only to name a place.
    pub fn is_path(&self) -> bool {
        self.flags() & linux::O_PATH != 0
    }

    /// Whether it was opened for reading.
    pub fn readable(&self) -> bool {
        matches!(self.flags() & (linux::O_ACCMODE | linux::O_PATH), linux::O_RDONLY | linux::O_RDWR)
    }

    /// Whether it was opened for writing.
    pub fn writable(&self) -> bool {
        matches!(self.flags() & (linux::O_ACCMODE | linux::O_PATH), linux::O_WRONLY | linux::O_RDWR)
    }

    /// The attributes.
    pub fn stat(&self, task: &Task) -> Result<Metadata> {
        // A granted file's name can come to mean another file while this one is open, and so can a name in the layer.
        let knows_best = self.downcast::<HostFile>().is_some() || self.downcast::<LayerFile>().is_some();
        match &self.location {
            Some(location) if !knows_best => location.stat(task),
            _ => self.inner.stat(task),
        }
    }

    /// Opens a file with no path again, as opening its link in /proc does.
    pub fn reopen(&self, task: &Task, flags: u32) -> Result<Arc<Self>> {
        Ok(Self::boxed(None, self.inner.reopen(task, flags)?, flags))
    }

    /// Moves the offset, and returns it.
    pub fn seek(&self, task: &Task, offset: i64, whence: u32) -> Result<u64> {
        let mut current = self.offset();
        *current = self.inner.seek(task, *current, offset, whence)?;
        Ok(*current)
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        locks::file_closed(self);
    }
}
