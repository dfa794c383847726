//! An open file description: what `dup` and `fork` share.

use core::any::Any;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::Metadata;

use super::{File, Sink, Transfer};
use crate::prelude::*;

/// An open file, with its flags and offset.
pub struct OpenFile {
    inner: Box<dyn File>,
    flags: AtomicU32,
}

impl OpenFile {
    /// A file with no path. `flags` holds the access mode and the status flags.
    pub fn new(inner: impl File, flags: u32) -> Arc<Self> {
        Arc::new(Self { inner: Box::new(inner), flags: AtomicU32::new(flags) })
    }

    /// What this kind of file does.
    pub fn inner(&self) -> &dyn File {
        &*self.inner
    }

    /// The file as one particular kind, if it is that kind.
    pub fn downcast<T: File>(&self) -> Option<&T> {
        (&*self.inner as &dyn Any).downcast_ref()
    }

    /// The access mode and the status flags.
    pub fn flags(&self) -> u32 {
        self.flags.load(Relaxed)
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
        self.inner.stat(task)
    }

    /// Fills `buffer` from `offset` in a regular file, and returns the count, which is short only at the end.
    pub fn read_at(&self, task: &Task, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut sink = Sink::kernel(buffer);
        while sink.remaining() > 0 {
            let offset = offset.checked_add(sink.done() as u64).ok_or(Errno::EINVAL)?;
            if self.inner.read(&mut Transfer { task, file: self, offset, append: false }, &mut sink)? == 0 {
                break;
            }
        }
        Ok(sink.done())
    }
}
