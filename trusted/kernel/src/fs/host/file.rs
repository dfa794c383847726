//! Open regular files and folders of the host.

use cloister_abi::Metadata;
use cloister_hostcall::files::{Flush, MAX_LISTING};
use cloister_hostcall::streams::{Position, Request};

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
    /// Makes one write of the host's, and shows it to the mappings of `file`.
    pub fn write_once(&self, task: &Task, file: &OpenFile, position: Position, bytes: &[u8]) -> Result<usize> {
        let (host, mapped) = (task.kernel.host, &task.kernel.vfs.mapped_files);
        // Where the bytes start, once `written` of them are in the file.
        let start = |written: usize| match position {
            Position::At(offset) => Ok(offset),
            Position::Shared => {
                let end: u64 = host.control_number(self.0.get(), Request::Seek(0, linux::SEEK_CUR))?;
                Ok(end.saturating_sub(written as u64))
            }
            _ => self.stat(task).map(|metadata| metadata.size.saturating_sub(written as u64)),
        };
        if let Some(pages) = mapped.of(file) {
            return pages.write_with(bytes, || {
                let count = host.write(self.0.get(), position, bytes)?;
                Ok((start(count)?, count))
            });
        }
        let count = host.write(self.0.get(), position, bytes)?;
        // It may have been mapped, and its old bytes read, meanwhile.
        mapped.of(file).map_or(Ok(count), |pages| pages.write_with(bytes, || Ok((start(count)?, count))))
    }
}

impl File for HostFile {
    fn stat(&self, task: &Task) -> Result<Metadata> {
        task.kernel.host.stat(self.0.get().into())
    }

    fn read(&self, transfer: &mut Transfer<'_>, sink: &mut Sink<'_>) -> Result<usize> {
        let (task, offset) = (transfer.task, transfer.offset);
        let pages = task.kernel.vfs.mapped_files.stored_to(transfer.file);
        let read = |done, buffer: &mut [u8]| match &pages {
            Some(pages) => pages.read_with_stores(offset + done as u64, buffer),
            None => task.kernel.host.read(self.0.get(), Position::At(offset + done as u64), buffer),
        };
        let result = regular::reading(transfer.file, || {
            let direct = pages.is_none().then(|| sink.fill_from_host(self.0.get(), offset)).flatten();
            direct.map_or_else(|| sink.fill(task, read), Ok)
        });
        task.kernel.vfs.mapped_files.of(transfer.file).inspect(|pages| pages.await_change());
        result
    }

    fn write(&self, transfer: &mut Transfer<'_>, source: &mut Source<'_>) -> Result<usize> {
        regular::writing(transfer, source, |transfer, source| {
            let Transfer { task, file, offset, append, positional, .. } = *transfer;
            if !append {
                regular::limit_write(task, offset, source)?;
            } else if regular::size_limit(task) < MAX_SIZE {
                regular::limit_write(task, self.stat(task)?.size, source)?;
            }
            let position = |done| if append { Position::End } else { Position::At(offset + done as u64) };
            let count = source.drain(task, |done, bytes| self.write_once(task, file, position(done), bytes))?;
            if append
                && !positional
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
        let size = || {
            let mapped = &task.kernel.vfs.mapped_files;
            if mapped.is_used() {
                return self.stat(task).inspect(|file| mapped.await_change(file)).map(|file| file.size);
            }
            // That costs the host half as much, and nothing uses its own offset.
            task.kernel.host.control_number(self.0.get(), Request::Seek(0, linux::SEEK_END))
        };
        regular::seek((current, offset, whence), size, find)
    }

    fn pages(&self, _: &Task, _shared_write: bool) -> Result<Pages> {
        Ok(Pages::HostFile(self.0.clone()))
    }

    fn sync(&self, task: &Task, data_only: bool) -> Result<()> {
        task.kernel.vfs.mapped_files.collect_one(task.kernel.host, &self.0)?;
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
