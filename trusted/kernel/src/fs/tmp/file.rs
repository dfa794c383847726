//! An open regular file in memory.

use cloister_abi::Metadata;

use super::node::{State, TmpNode};
use crate::file::{File, OpenFile, Sink, Source, Transfer};
use crate::fs::regular;
use crate::memory::Pages;
use crate::prelude::*;

/// An open regular file in memory.
pub struct TmpFile(pub(super) Arc<TmpNode>);

impl TmpFile {
    /// The changes that the file no longer allows.
    pub fn seals(&self) -> Result<u32> {
        Ok(self.0.state.lock().data()?.seals)
    }

    /// Forbids more kinds of change.
    pub fn add_seals(&self, seals: u32) -> Result<()> {
        let mut state = self.0.state.lock();
        let data = state.data()?;
        data.require_unsealed(linux::F_SEAL_SEAL)?;
        require(seals & !data.seals & linux::F_SEAL_WRITE == 0 || !data.is_mapped_to_write(), Errno::EBUSY)?;
        data.seals |= seals;
        Ok(())
    }

    fn note_read(&self, state: &mut State, file: &OpenFile) {
        if regular::is_unread(state.accessed, state.modified, state.changed) && file.flags() & linux::O_NOATIME == 0 {
            state.accessed = self.0.now();
        }
    }
}

impl File for TmpFile {
    fn stat(&self, _: &Task) -> Result<Metadata> {
        Ok(self.0.metadata())
    }

    fn read(&self, transfer: &mut Transfer<'_>, sink: &mut Sink<'_>) -> Result<usize> {
        regular::reading(transfer.file, || {
            let mut state = self.0.state.lock();
            let result = state.data()?.read(transfer.task, transfer.offset, sink);
            self.note_read(&mut state, transfer.file);
            result
        })
    }

    fn write(&self, transfer: &mut Transfer<'_>, source: &mut Source<'_>) -> Result<usize> {
        regular::writing(transfer, source, |transfer, source| {
            let mut state = self.0.state.lock();
            let data = state.data()?;
            let offset = if transfer.append { data.size() } else { transfer.offset };
            regular::limit_write(transfer.task, offset, source)?;
            let count = data.write(transfer.task, offset, source)?;
            transfer.offset = offset;
            state.touch(self.0.now());
            Ok(count)
        })
    }

    fn seekable(&self) -> bool {
        true
    }

    fn seek(&self, _: &Task, current: u64, offset: i64, whence: u32) -> Result<u64> {
        let mut state = self.0.state.lock();
        let data = &*state.data()?;
        regular::seek((current, offset, whence), || Ok(data.size()), |extent, from| data.find(extent, from))
    }

    fn pages(&self, _: &Task, shared_write: bool) -> Result<Pages> {
        self.0.state.lock().data()?.object(self.0.system.budget, shared_write).map(Pages::Object)
    }

    fn note_mapping(&self, file: &OpenFile, stores: bool) {
        let mut state = self.0.state.lock();
        self.note_read(&mut state, file);
        if stores {
            state.touch(self.0.now());
        }
    }

    fn sync(&self, _: &Task, _data_only: bool) -> Result<()> {
        Ok(())
    }
}
