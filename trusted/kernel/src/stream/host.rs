//! A pipe, socket or device of the host.

use cloister_abi::linux::ioctl;
use cloister_abi::{FileKind, Metadata};
use cloister_hostcall::streams::{Answer, Position, Request};

use super::inherited::InheritedFile;
use crate::device;
use crate::file::{File, Notifier, OpenFile, Sink, Source, Transfer};
use crate::host::OwnedHandle;
use crate::prelude::*;

/// Makes a file of whatever the host has open as `handle`, with the access mode in `flags`.
pub fn host_stream(task: &Task, handle: OwnedHandle, flags: u32) -> Result<Box<dyn File>> {
    let host = task.kernel.host;
    let metadata = stat(task, &handle)?;
    match metadata.kind() {
        FileKind::Regular | FileKind::BlockDevice | FileKind::Directory => {
            return Ok(Box::new(InheritedFile::new(handle, &metadata, flags)));
        }
        FileKind::CharDevice => {
            if let Some(device) = device::Plain::find(metadata.special) {
                return Ok(Box::new(device));
            }
            if let Ok(Answer::Device(device)) = host.control(handle.get(), Request::Terminal) {
                return task.kernel.terminals.open_host_terminal(task, handle, device);
            }
        }
        FileKind::Fifo | FileKind::Socket | FileKind::Symlink | FileKind::Anonymous => {}
    }
    let name = match metadata.kind() {
        FileKind::Socket => "socket",
        _ => "pipe",
    };
    Ok(Box::new(HostStream { handle: Arc::new(handle), flags, name: format!("{name}:[{}]", metadata.inode) }))
}

fn stat(task: &Task, handle: &OwnedHandle) -> Result<Metadata> {
    task.kernel.host.stat(handle.get().into())
}

/// Checks that opening a handle again with `flags` asks for no access beyond that in `granted`.
pub(super) fn check_access(granted: u32, flags: u32) -> Result<()> {
    require([linux::O_RDWR, flags & linux::O_ACCMODE].contains(&(granted & linux::O_ACCMODE)), Errno::EACCES)
}

/// A stream of the host's.
#[derive(Clone)]
pub struct HostStream {
    handle: Arc<OwnedHandle>,
    /// What the host opened it with.
    flags: u32,
    name: String,
}

impl HostStream {
    /// Reads what has arrived on `handle`.
    pub fn read_from(task: &Task, handle: &OwnedHandle, sink: &mut Sink<'_>) -> SysResult {
        sink.fill(task, |_, buffer| task.kernel.host.read(handle.get(), Position::Stream, buffer))
    }

    /// Writes what `handle` has room for.
    pub fn write_to(task: &Task, handle: &OwnedHandle, source: &mut Source<'_>) -> SysResult {
        source.drain(task, |_, bytes| task.kernel.host.write(handle.get(), Position::Stream, bytes))
    }
}

impl File for HostStream {
    fn stat(&self, task: &Task) -> Result<Metadata> {
        stat(task, &self.handle)
    }

    fn read(&self, transfer: &mut Transfer<'_>, sink: &mut Sink<'_>) -> SysResult {
        Self::read_from(transfer.task, &self.handle, sink)
    }

    fn write(&self, transfer: &mut Transfer<'_>, source: &mut Source<'_>) -> SysResult {
        Self::write_to(transfer.task, &self.handle, source)
    }

    fn is_stream(&self) -> bool {
        true
    }

    fn readiness(&self, _: &Task) -> Events {
        Events::empty()
    }

    fn notifiers(&self, visit: &mut dyn FnMut(Notifier<'_>)) {
        visit(Notifier::Host(self.handle.get()));
    }

    fn reopen(&self, _: &Task, flags: u32) -> Result<Box<dyn File>> {
        check_access(self.flags, flags)?;
        Ok(Box::new(self.clone()))
    }

    fn ioctl(&self, task: &Task, _: &OpenFile, request: u32, argument: usize) -> SysResult {
        require(request == ioctl::FIONREAD, Errno::ENOTTY)?;
        let count: u32 = task.kernel.host.control_number(self.handle.get(), Request::Unread)?;
        task.memory.write(UserPtr::new(argument), &count).map(|()| 0)
    }

    fn describe(&self) -> String {
        self.name.clone()
    }
}
