//! Descriptors for processes and for signals, and looking into other processes.

use core::cmp::Ordering;

use super::signal::{read_info, signal_process};
use super::syscall_table;
use crate::file::{Fd, IoVec, OpenFile, Sink, Source};
use crate::prelude::*;
use crate::process::{Resources, Thread};
use crate::signal::{RawSigInfo, SignalFile, SignalSet};

syscall_table! {
    __NR_signalfd => full(|task: &Task, fd: Fd, mask: UserPtr<SignalSet>, size: usize| sys_signalfd4(task, fd, mask, size, 0)),
    __NR_signalfd4 => full(sys_signalfd4),
    __NR_pidfd_open => full(sys_pidfd_open),
    __NR_pidfd_send_signal => partial(sys_pidfd_send_signal, "A folder in /proc stands for whichever process has its number."),
    __NR_pidfd_getfd => full(sys_pidfd_getfd),
    __NR_kcmp => partial(sys_kcmp, "I/O contexts, semaphore undo lists and epoll members give EOPNOTSUPP."),
    __NR_process_vm_readv => partial(sys_process_vm_readv, "Another address space gives EPERM."),
    __NR_process_vm_writev => partial(sys_process_vm_writev, "Another address space gives EPERM."),
}

fn sys_signalfd4(task: &Task, fd: Fd, mask: UserPtr<SignalSet>, size: usize, flags: u32) -> SysResult {
    let mask = task.memory.read_signal_set(mask, size)?;
    require(flags & !(linux::O_CLOEXEC | linux::O_NONBLOCK) == 0, Errno::EINVAL)?;
    if fd != Fd(-1) {
        task.file(fd)?.downcast::<SignalFile>().ok_or(Errno::EINVAL)?.set_mask(task, mask);
        return fd.index();
    }
    let file = SignalFile::default();
    file.set_mask(task, mask);
    task.install(OpenFile::new(file, linux::O_RDWR | flags), flags & linux::O_CLOEXEC != 0)
}

fn sys_pidfd_open(task: &Task, id: i32, flags: u32) -> SysResult {
    require(flags & !linux::O_NONBLOCK == 0 && id > 0, Errno::EINVAL)?;
    let (process, thread) = task.target(id)?;
    require(thread.id == process.id, Errno::EINVAL)?;
    task.open_pidfd(process, flags)
}

fn sys_pidfd_send_signal(task: &Task, fd: Fd, signal: u32, info: UserPtr<RawSigInfo>, flags: u32) -> SysResult {
    require(flags == 0, Errno::EINVAL)?;
    let process = match crate::fs::process_of_folder(&*task.file(fd)?) {
        Some(id) => task.kernel.processes.find(id)?.0,
        None => task.pidfd_process(fd)?,
    };
    require(task.memory.read_optional(info.cast::<u32>())?.is_none_or(|number| number == signal), Errno::EINVAL)?;
    let raw = info.non_null().map(|info| read_info(task, info, process.id.cast_signed())).transpose()?;
    signal_process(task, &process, &process.leader(), signal, raw.as_ref())
}

/// What `thread` holds, if `task` could trace it.
fn inspect(task: &Task, thread: &Thread) -> Result<Resources> {
    let (own, resources) = (task.credentials(), thread.resources().ok_or(Errno::ESRCH)?);
    let willing = resources.memory.swap_dumpable(None) || own.capable(linux::CAP_SYS_PTRACE);
    let allowed = willing && own.may_inspect(&thread.credentials(), linux::CAP_SYS_PTRACE);
    require(task.may_look_into(thread.process, allowed), Errno::EPERM).map(|()| resources)
}

fn sys_pidfd_getfd(task: &Task, pidfd: Fd, fd: Fd, flags: u32) -> SysResult {
    require(flags == 0, Errno::EINVAL)?;
    task.install(inspect(task, &task.pidfd_process(pidfd)?.leader())?.files.get(fd)?, true)
}

fn sys_kcmp(task: &Task, first: u32, second: u32, kind: u32, first_fd: Fd, second_fd: Fd) -> SysResult {
    const KCMP_FILE: u32 = 0;
    const KCMP_VM: u32 = 1;
    const KCMP_FILES: u32 = 2;
    const KCMP_FS: u32 = 3;
    const KCMP_SIGHAND: u32 = 4;
    const KCMP_EPOLL_TFD: u32 = 7;
    let identify = |id: u32, fd: Fd| -> Result<Arc<dyn core::any::Any>> {
        let (process, thread) = task.kernel.processes.find(id)?;
        let resources = inspect(task, &thread)?;
        Ok(match kind {
            KCMP_FILE => resources.files.get(fd)?,
            KCMP_VM => resources.memory,
            KCMP_FILES => resources.files,
            KCMP_FS => resources.fs,
            KCMP_SIGHAND => process.crew.lock().actions.clone(),
            _ => return Err(if kind <= KCMP_EPOLL_TFD { Errno::EOPNOTSUPP } else { Errno::EINVAL }),
        })
    };
    let (first, second) = (identify(first, first_fd)?, identify(second, second_fd)?);
    Ok(match Arc::as_ptr(&first).addr().cmp(&Arc::as_ptr(&second).addr()) {
        Ordering::Equal => 0,
        Ordering::Less => 1,
        Ordering::Greater => 2,
    })
}

/// A list of buffers, and its length.
type Vectors = (UserPtr<IoVec>, usize);

/// Copies between two lists of buffers, for a thread `id` that shares the caller's address space.
fn copy_within(task: &Task, id: u32, from: Vectors, to: Vectors, flags: usize) -> SysResult {
    require(flags == 0, Errno::EINVAL)?;
    let (from, to) = (task.memory.read_iovecs(from.0, from.1)?, task.memory.read_iovecs(to.0, to.1)?);
    let (mut source, mut sink) = (Source::vectored(&task.memory, &from), Sink::vectored(&task.memory, &to));
    source.limit(sink.remaining());
    if source.remaining() == 0 {
        return Ok(0);
    }
    let memory = inspect(task, &task.kernel.processes.find(id)?.1)?.memory;
    require(Arc::ptr_eq(&memory, &task.memory), Errno::EPERM)?;
    source.drain(task, |_, bytes| sink.write(bytes))
}

fn sys_process_vm_readv(
    task: &Task,
    id: u32,
    local: UserPtr<IoVec>,
    local_count: usize,
    remote: UserPtr<IoVec>,
    remote_count: usize,
    flags: usize,
) -> SysResult {
    copy_within(task, id, (remote, remote_count), (local, local_count), flags)
}

fn sys_process_vm_writev(
    task: &Task,
    id: u32,
    local: UserPtr<IoVec>,
    local_count: usize,
    remote: UserPtr<IoVec>,
    remote_count: usize,
    flags: usize,
) -> SysResult {
    copy_within(task, id, (local, local_count), (remote, remote_count), flags)
}
