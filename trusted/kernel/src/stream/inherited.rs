//! A regular file that the host's shell opened for us. The host keeps its offset, which other programs may share.

use cloister_abi::Metadata;
use cloister_hostcall::files::Flush;
use cloister_hostcall::streams::{Position, Request};

use super::host::{check_access, stat};
use crate::file::{File, Sink, Source, Transfer};
use crate::host::OwnedHandle;
use crate::memory::Pages;
use crate::prelude::*;

pub struct InheritedFile {
    handle: Arc<OwnedHandle>,
    /// What the host opened it with.
    flags: u32,
    /// Whether it uses the host's offset, or else one of its own.
    shared: bool,
}

impl InheritedFile {
    pub fn new(handle: OwnedHandle, flags: u32) -> Self {
        Self { handle: Arc::new(handle), flags, shared: true }
    }

    fn position(&self, transfer: &Transfer<'_>, done: usize) -> Position {
        if self.shared && !transfer.positional { Position::Shared } else { Position::At(transfer.offset + done as u64) }
    }
}

impl File for InheritedFile {
    fn stat(&self, task: &Task) -> Result<Metadata> {
        stat(task, &self.handle)
    }

    fn read(&self, transfer: &mut Transfer<'_>, sink: &mut Sink<'_>) -> SysResult {
        let task = transfer.task;
        sink.fill(task, |done, buffer| task.kernel.host.read(self.handle.get(), self.position(transfer, done), buffer))
    }

    fn write(&self, transfer: &mut Transfer<'_>, source: &mut Source<'_>) -> SysResult {
        let task = transfer.task;
        if transfer.append && !transfer.positional && self.flags & linux::O_APPEND == 0 {
            self.seek(task, 0, 0, linux::SEEK_END)?;
        }
        let position =
            |done| if transfer.append && transfer.positional { Position::End } else { self.position(transfer, done) };
        source.drain(task, |done, bytes| task.kernel.host.write(self.handle.get(), position(done), bytes))
    }

    fn seekable(&self) -> bool {
        true
    }

    fn seek(&self, task: &Task, current: u64, offset: i64, whence: u32) -> Result<u64> {
        if self.shared {
            return task.kernel.host.control_number(self.handle.get(), Request::Seek(offset, whence));
        }
        let base = match whence {
            linux::SEEK_SET => 0,
            linux::SEEK_CUR => current,
            linux::SEEK_END => self.stat(task)?.size,
            _ => return Err(Errno::EINVAL),
        };
        base.checked_add_signed(offset).filter(|&target| i64::try_from(target).is_ok()).ok_or(Errno::EINVAL)
    }

    /// A new reader starts at the beginning, as on Linux. A new writer goes on where the host's offset is: Linux would
    /// let `> /dev/stderr` overwrite a log that the application was only meant to add to.
    fn reopen(&self, _: &Task, flags: u32) -> Result<Box<dyn File>> {
        check_access(self.flags, flags)?;
        let shared = flags & linux::O_ACCMODE != linux::O_RDONLY;
        Ok(Box::new(Self { handle: self.handle.clone(), flags: self.flags, shared }))
    }

    fn pages(&self, _: &Task, _: bool) -> Result<Pages> {
        Ok(Pages::HostFile(self.handle.clone()))
    }

    fn sync(&self, task: &Task, data_only: bool) -> Result<()> {
        task.kernel.vfs.mapped_files.collect_one(task.kernel.host, &self.handle)?;
        task.kernel.host.flush(self.handle.get(), if data_only { Flush::Data } else { Flush::File })
    }

    fn describe(&self) -> String {
        String::from("host:[file]")
    }
}
