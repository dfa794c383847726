//! Open regular files and folders of the host.

use cloister_abi::Metadata;
use cloister_hostcall::MAX_TRANSFER;
use cloister_hostcall::files::{Flush, MAX_LISTING};
use cloister_hostcall::streams::Position;

use crate::file::{File, OpenFile, Sink, Source, Transfer};
use crate::fs::{MAX_SIZE, Visitor, folder, regular};
use crate::host::OwnedHandle;
use crate::memory::Pages;
use crate::prelude::*;

/// Room for the record of the longest name, wherever the host's buffer starts.
const MIN_LISTING: usize = 512;

fn flush(task: &Task, handle: &OwnedHandle, data_only: bool) -> Result<()> {
    task.kernel.host.flush(handle.get(), if data_only { Flush::Data } else { Flush::File })
}

/// An open regular file.
pub struct HostFile(pub Arc<OwnedHandle>);

impl HostFile {
    fn read_into(&self, task: &Task, mut offset: u64, sink: &mut Sink<'_>, buffer: &mut [u8]) -> Result<()> {
        loop {
            let wanted = sink.remaining().min(buffer.len());
            let count = task.kernel.host.read(self.0.get(), Position::At(offset), &mut buffer[..wanted])?;
            if sink.write(&buffer[..count])? < wanted || sink.remaining() == 0 {
                return Ok(());
            }
            offset = offset.saturating_add(count as u64);
        }
    }

    fn write_from(&self, transfer: &Transfer<'_>, source: &mut Source<'_>, buffer: &mut [u8]) -> Result<()> {
        let mut offset = transfer.offset;
        while source.remaining() > 0 {
            let wanted = source.clone().read(buffer)?;
            let position = if transfer.append { Position::End } else { Position::At(offset) };
            let count = transfer.task.kernel.host.write(self.0.get(), position, &buffer[..wanted])?;
            source.skip(count);
            offset = offset.saturating_add(count as u64);
            if count < wanted {
                break;
            }
        }
        Ok(())
    }
}

impl File for HostFile {
    fn stat(&self, task: &Task) -> Result<Metadata> {
        task.kernel.host.stat(self.0.get().into())
    }

    fn read(&self, transfer: &mut Transfer<'_>, sink: &mut Sink<'_>) -> Result<usize> {
        regular::reading(transfer.file, || {
            let (task, before) = (transfer.task, sink.done());
            let room = sink.remaining().min(MAX_TRANSFER);
            let result = task.with_scratch(room, |buffer| self.read_into(task, transfer.offset, sink, buffer));
            regular::progress(sink.done() - before, result)
        })
    }

    fn write(&self, transfer: &mut Transfer<'_>, source: &mut Source<'_>) -> Result<usize> {
        regular::writing(transfer, source, |transfer, source| {
            let (task, before) = (transfer.task, source.done());
            if !transfer.append {
                regular::limit_write(task, transfer.offset, source)?;
            } else if regular::size_limit(task) < MAX_SIZE {
                regular::limit_write(task, self.stat(task)?.size, source)?;
            }
            let room = source.remaining().min(MAX_TRANSFER);
            let result = task.with_scratch(room, |buffer| self.write_from(transfer, source, buffer));
            let count = regular::progress(source.done() - before, result)?;
            if transfer.append
                && let Ok(metadata) = self.stat(task)
            {
                transfer.offset = metadata.size.saturating_sub(count as u64);
            }
            Ok(count)
        })
    }

    fn seekable(&self) -> bool {
        true
    }

    fn seek(&self, task: &Task, current: u64, offset: i64, whence: u32) -> Result<u64> {
        let find = |extent, from| task.kernel.host.find(self.0.get(), extent, from);
        regular::seek((current, offset, whence), || Ok(self.stat(task)?.size), find)
    }

    fn ioctl(&self, task: &Task, file: &OpenFile, request: u32, argument: usize) -> SysResult {
        regular::ioctl(task, file, request, argument)
    }

    fn pages(&self, _: &Task, _shared_write: bool) -> Result<Pages> {
        Ok(Pages::HostFile(self.0.clone()))
    }

    fn sync(&self, task: &Task, data_only: bool) -> Result<()> {
        flush(task, &self.0, data_only)
    }
}

/// An open folder. Its positions are the host's.
pub struct HostFolder {
    handle: Arc<OwnedHandle>,
    /// Where the host's next listing starts, if we know. That saves it a seek.
    position: Mutex<Option<u64>>,
}

impl HostFolder {
    pub(super) fn new(handle: Arc<OwnedHandle>) -> Self {
        Self { handle, position: Mutex::new(Some(0)) }
    }

    /// Lists about `room` bytes' worth of names from position `from`.
    pub fn list(&self, task: &Task, from: u64, room: usize, visit: &mut Visitor<'_>) -> Result<()> {
        let mut position = self.position.lock();
        let seek = (position.take() != Some(from)).then_some(from);
        task.with_scratch(room.clamp(MIN_LISTING, MAX_LISTING), |buffer| {
            let names = task.kernel.host.list(self.handle.get(), seek, buffer)?;
            if names.iter().all(|&name| visit(name)) {
                *position = names.last().map(|name| name.next);
            }
            Ok(())
        })
    }
}

impl File for HostFolder {
    fn stat(&self, task: &Task) -> Result<Metadata> {
        task.kernel.host.stat(self.handle.get().into())
    }

    fn read(&self, _: &mut Transfer<'_>, _: &mut Sink<'_>) -> Result<usize> {
        Err(Errno::EISDIR)
    }

    fn seekable(&self) -> bool {
        true
    }

    fn seek(&self, _: &Task, current: u64, offset: i64, whence: u32) -> Result<u64> {
        folder::seek(current, offset, whence)
    }

    fn sync(&self, task: &Task, data_only: bool) -> Result<()> {
        flush(task, &self.handle, data_only)
    }
}
