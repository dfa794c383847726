//! A file that code is copied from, and telling one version of it from the next.

use cloister_abi::{Metadata, Timespec};
use cloister_hostcall::system::Clock;

use crate::file::OpenFile;
use crate::fs::{self, FileId};
use crate::memory::SETTLING_TIME;
use crate::prelude::*;

/// The settling time on a file system that keeps whole seconds. FAT keeps only even ones.
const COARSE_SETTLING_TIME: Duration = Duration::from_secs(3);

/// One version of a file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Edition {
    pub file: FileId,
    /// The host chooses what a host file's attributes say, and must not be able to pass it off as a trusted one.
    pub mount: Option<u32>,
    size: u64,
    times: (Timespec, Timespec),
}

impl Edition {
    /// Sorts before every edition of the file that has any code.
    pub fn first_of(file: FileId) -> Self {
        Self { file, mount: None, size: 0, times: Default::default() }
    }
}

/// An open file, and its attributes from before any of it was read.
pub struct Source<'a> {
    /// Who reads it.
    pub task: &'a Task,
    file: &'a OpenFile,
    /// The attributes.
    pub metadata: Metadata,
}

impl<'a> Source<'a> {
    /// What `file` shows now. If a layer copies it up meanwhile, this stays with the lower file.
    pub fn of(task: &'a Task, file: &'a OpenFile) -> Result<Self> {
        let file = fs::layer::original(file);
        Ok(Self { task, file, metadata: file.stat(task)? })
    }

    /// Reads from an offset and gives the count, which is short only at the end.
    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let length = self.metadata.size.saturating_sub(offset).widen().min(buffer.len());
        self.file.read_at(self.task, offset, &mut buffer[..length])
    }

    pub(super) fn edition(&self) -> Edition {
        let (Metadata { size, modified, changed, .. }, location) = (self.metadata, self.file.location());
        Edition {
            file: (&self.metadata).into(),
            mount: location.map(|it| it.mount.id),
            size,
            times: (modified, changed),
        }
    }

    /// Whether any change from now on will show in its edition, or start with a program opening it for writing.
    pub(super) fn is_settled(&self) -> bool {
        let (kernel, changed) = (self.task.kernel, self.metadata.changed);
        let wait = if changed.nanoseconds == 0 { COARSE_SETTLING_TIME } else { SETTLING_TIME };
        let is_old = || changed < kernel.host.now(Clock::Realtime).saturating_sub(wait).into();
        self.file.inner().is_trusted() || is_old() && !kernel.vfs.may_be_written(self.file, &self.metadata)
    }
}
