//! A regular file that the host's shell opened for us. The host keeps its offset, which other programs may share.

use cloister_abi::{FileKind, Metadata};
use cloister_hostcall::streams::{Position, Request};

use super::host::check_access;
use crate::file::{File, Sink, Source, Transfer};
use crate::fs::{FileId, HostFile, MAX_SIZE, regular};
use crate::host::OwnedHandle;
use crate::memory::Pages;
use crate::prelude::*;

/// A file that the host opened, and that has no place in the tree.
pub struct InheritedFile {
    file: HostFile,
    /// What its mappings know it by.
    pub id: FileId,
    is_regular: bool,
    /// What the host opened it with.
    flags: u32,
    /// Whether it uses the host's offset, or else one of its own.
    shared: bool,
}

impl InheritedFile {
    pub(super) fn new(handle: OwnedHandle, metadata: &Metadata, flags: u32) -> Self {
        let (file, is_regular) = (HostFile(Arc::new(handle)), metadata.kind() == FileKind::Regular);
        Self { file, id: metadata.into(), is_regular, flags, shared: true }
    }

    /// Whether the host puts every write at the end, wherever it was meant to go.
    fn host_appends(&self) -> bool {
        self.flags & linux::O_APPEND != 0
    }

    fn position(&self, transfer: &Transfer<'_>, done: usize) -> Position {
        if self.shared && !transfer.positional { Position::Shared } else { Position::At(transfer.offset + done as u64) }
    }
}

impl File for InheritedFile {
    fn stat(&self, task: &Task) -> Result<Metadata> {
        self.file.stat(task)
    }

    fn read(&self, transfer: &mut Transfer<'_>, sink: &mut Sink<'_>) -> SysResult {
        let Kernel { host, vfs, .. } = transfer.task.kernel;
        // Only a read of the host's moves its offset, so it gets the stores first.
        vfs.mapped_files.collect_file(self.id)?;
        let read = |done, buffer: &mut [u8]| host.read(self.file.0.get(), self.position(transfer, done), buffer);
        let result = sink.fill(transfer.task, read);
        vfs.mapped_files.of(transfer.file).inspect(|pages| pages.await_change());
        result
    }

    fn write(&self, transfer: &mut Transfer<'_>, source: &mut Source<'_>) -> SysResult {
        let Transfer { task, file, positional, .. } = *transfer;
        let appends = transfer.append || self.host_appends();
        if appends && !positional && !self.host_appends() {
            self.seek(task, 0, 0, linux::SEEK_END)?;
        }
        if self.is_regular && source.remaining() > 0 && regular::size_limit(task) < MAX_SIZE {
            let start = match self.position(transfer, 0) {
                _ if appends => self.stat(task)?.size,
                Position::At(offset) => offset,
                _ => self.seek(task, 0, 0, linux::SEEK_CUR)?,
            };
            regular::limit_write(task, start, source)?;
        }
        let position = |done| if appends && positional { Position::End } else { self.position(transfer, done) };
        source.drain(task, |done, bytes| self.file.write_once(task, file, position(done), bytes))
    }

    fn seekable(&self) -> bool {
        true
    }

    fn seek(&self, task: &Task, current: u64, offset: i64, whence: u32) -> Result<u64> {
        if self.shared {
            return task.kernel.host.control_number(self.file.0.get(), Request::Seek(offset, whence));
        }
        // Asking the host for data or holes would move its offset.
        regular::seek((current, offset, whence), || Ok(self.stat(task)?.size), |_, _| Err(Errno::EINVAL))
    }

    /// A new reader starts at the beginning, as on Linux. A new writer goes on where the host's offset is: Linux would
    /// let `> /dev/stderr` overwrite a log that the application was only meant to add to.
    fn reopen(&self, _: &Task, flags: u32) -> Result<Box<dyn File>> {
        check_access(self.flags, flags)?;
        let shared = flags & linux::O_ACCMODE != linux::O_RDONLY;
        Ok(Box::new(Self { file: HostFile(self.file.0.clone()), shared, ..*self }))
    }

    fn pages(&self, task: &Task, shared_write: bool) -> Result<Pages> {
        // The kernel could not put the stores where they belong.
        require(!(shared_write && self.host_appends()) || task.memory.maps_host_files(), Errno::EPERM)?;
        self.file.pages(task, shared_write)
    }

    fn sync(&self, task: &Task, data_only: bool) -> Result<()> {
        self.file.sync(task, data_only)
    }

    fn describe(&self) -> String {
        String::from("host:[file]")
    }
}
