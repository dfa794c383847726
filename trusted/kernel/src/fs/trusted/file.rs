//! An open trusted file.

use cloister_abi::Metadata;
use cloister_hostcall::files::Extent;

use super::contents::Contents;
use crate::file::{File, Sink, Transfer};
use crate::fs::regular;
use crate::memory::{Need, Origin, Paged, Pages};
use crate::prelude::*;

/// What the opens of one file share.
pub struct Used {
    contents: Arc<Contents>,
    /// Keeps the pages that have been checked for the next process that maps them.
    paged: Mutex<Option<Arc<Paged>>>,
}

impl Used {
    pub fn new(contents: Contents) -> Self {
        Self { contents: Arc::new(contents), paged: Mutex::new(None) }
    }

    pub fn number(&self) -> u64 {
        self.contents.number
    }

    pub fn signed(&self) -> &cloister_signed::Contents {
        &self.contents.signed
    }
}

pub struct TrustedFile {
    pub metadata: Metadata,
    pub used: Arc<Used>,
}

impl File for TrustedFile {
    fn stat(&self, _: &Task) -> Result<Metadata> {
        Ok(self.metadata)
    }

    fn read(&self, transfer: &mut Transfer<'_>, sink: &mut Sink<'_>) -> Result<usize> {
        let (task, start) = (transfer.task, transfer.offset);
        let read = |done, buffer: &mut [u8]| {
            let offset = start + done as u64;
            let length = self.metadata.size.saturating_sub(offset).widen().min(buffer.len());
            self.used.contents.read(offset, &mut buffer[..length], Need::Now).map(|()| length)
        };
        regular::reading(transfer.file, || sink.fill(task, read))
    }

    fn seekable(&self) -> bool {
        true
    }

    /// Holes are not signed, so there is none before the end.
    fn seek(&self, _: &Task, current: u64, offset: i64, whence: u32) -> Result<u64> {
        let size = self.metadata.size;
        regular::seek(
            (current, offset, whence),
            || Ok(size),
            |extent, from| {
                require(from < size, Errno::ENXIO).map(|()| if extent == Extent::Data { from } else { size })
            },
        )
    }

    fn pages(&self, task: &Task, _shared_write: bool) -> Result<Pages> {
        // This opens the host's copy, so that the mapping outlives the host's name for it.
        self.used.contents.read(0, &mut [], Need::Now)?;
        let paged = Paged::of(task.kernel, (&self.metadata).into(), self.metadata.size, self.used.contents.clone())?;
        *self.used.paged.lock() = Some(paged.clone());
        Ok(Pages::Paged(paged))
    }

    fn is_trusted(&self) -> bool {
        true
    }

    fn sync(&self, _: &Task, _data_only: bool) -> Result<()> {
        Ok(())
    }
}
