//! Descriptors that stand for a process, and never for a later one with the same number.

use cloister_abi::Metadata;

use super::{CloneRequest, Pid, Process};
use crate::file::{Fd, File, Notifier, OpenFile, anonymous_metadata};
use crate::prelude::*;

/// What `pidfd_open` makes. It is readable once the process has ended.
pub struct ProcessFile(Arc<Process>);

impl File for ProcessFile {
    fn stat(&self, _: &Task) -> Result<Metadata> {
        Ok(anonymous_metadata())
    }

    fn readiness(&self, _: &Task) -> Events {
        if self.0.crew.lock().is_zombie() { Events::READABLE } else { Events::empty() }
    }

    fn notifiers(&self, visit: &mut dyn FnMut(Notifier<'_>)) {
        visit(Notifier::Queue(&self.0.crew_changed));
    }

    fn describe(&self) -> String {
        String::from("anon_inode:[pidfd]")
    }
}

impl Task {
    /// Makes a descriptor for `process`, with the status flags in `flags`.
    pub fn open_pidfd(&self, process: Arc<Process>, flags: u32) -> SysResult {
        self.install(OpenFile::new(ProcessFile(process), linux::O_RDWR | flags), true)
    }

    /// The process that `fd` stands for, or `ESRCH` if it has been waited for.
    pub fn pidfd_process(&self, fd: Fd) -> Result<Arc<Process>> {
        let file = self.file(fd)?;
        let ProcessFile(process) = file.downcast().ok_or(Errno::EBADF)?;
        self.kernel.processes.process(process.id).filter(|current| Arc::ptr_eq(current, process)).ok_or(Errno::ESRCH)
    }

    /// As [`Task::spawn`], and stores at `out` a descriptor for the new process.
    pub fn spawn_with_pidfd(&self, request: &CloneRequest, out: UserPtr<Fd>) -> Result<Pid> {
        require(!request.has(linux::CLONE_THREAD | linux::CLONE_DETACHED), Errno::EINVAL)?;
        let mut installed = None;
        let result = self.spawn(request, |process| {
            let fd = Fd::from_index(self.open_pidfd(process.clone(), 0)?);
            self.memory.write(out, installed.insert(fd))
        });
        if let (Err(_), Some(fd)) = (result, installed) {
            // It fails only if another thread has guessed the number and closed it.
            let _ = self.files().close(fd);
        }
        result
    }
}
