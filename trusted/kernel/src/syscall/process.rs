//! Making, replacing, ending and waiting for processes, and their groups and sessions.

use super::syscall_table;
use crate::exec::{Program, Target};
use crate::file::Fd;
use crate::ipc::UndoList;
use crate::log::shown;
use crate::prelude::*;
use crate::process::{CloneRequest, Pid, RawUsage, Selector, Status};
use crate::signal::{RawSigInfo, Signal};
use crate::task::Departure;

syscall_table! {
    __NR_clone => partial(sys_clone, "Namespaces give EPERM."),
    __NR_clone3 => partial(sys_clone3, "Namespaces, control groups and `set_tid` give EPERM."),
    __NR_fork => full(sys_fork),
    __NR_vfork => full(sys_vfork),
    __NR_unshare => partial(sys_unshare, "Namespaces give EPERM."),
    __NR_execve => partial(sys_execve, "Set-id bits and file capabilities are ignored. The file must be readable."),
    __NR_execveat => partial(sys_execveat, "As `execve`."),
    __NR_exit => full(sys_exit),
    __NR_exit_group => full(sys_exit_group),
    __NR_wait4 => full(sys_wait4),
    __NR_waitid => full(sys_waitid),
    __NR_set_tid_address => full(sys_set_tid_address),
    __NR_getpid => full(|task: &Task| Ok(task.process.id.widen())),
    __NR_getppid => full(|task: &Task| Ok(task.process.parent().widen())),
    __NR_gettid => full(|task: &Task| Ok(task.thread.id.widen())),
    __NR_getpgrp => full(|task: &Task| Ok(task.process.group().widen())),
    __NR_getpgid => full(|task: &Task, id: i32| Ok(task.target(id)?.0.group().widen())),
    __NR_getsid => full(|task: &Task, id: i32| Ok(task.target(id)?.0.session().widen())),
    __NR_setpgid => full(sys_setpgid),
    __NR_setsid => full(sys_setsid),
}

/// `struct clone_args`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct CloneArguments {
    flags: u64,
    pidfd: usize,
    child_tid: usize,
    parent_tid: usize,
    exit_signal: u64,
    stack: usize,
    stack_size: usize,
    tls: usize,
    set_tid: usize,
    set_tid_size: usize,
    cgroup: u64,
}

fn spawn(task: &Task, request: &CloneRequest, pidfd: usize) -> SysResult {
    if request.has(linux::CLONE_PIDFD) {
        require(!request.has(linux::CLONE_PARENT_SETTID) || pidfd != request.parent_tid, Errno::EINVAL)?;
        return task.spawn_with_pidfd(request, UserPtr::new(pidfd)).map(Widen::widen);
    }
    Ok(task.spawn(request, |_| Ok(()))?.widen())
}

fn sys_clone(task: &Task, flags: u32, stack: usize, parent_tid: usize, child_tid: usize, tls: usize) -> SysResult {
    let exit_signal = Signal::new(flags & linux::CSIGNAL).ok();
    spawn(
        task,
        &CloneRequest { flags: (flags & !linux::CSIGNAL).into(), exit_signal, stack, parent_tid, child_tid, tls },
        parent_tid,
    )
}

fn sys_clone3(task: &Task, arguments: UserPtr<CloneArguments>, size: usize) -> SysResult {
    require(size >= linux::CLONE_ARGS_SIZE_VER0.widen(), Errno::EINVAL)?;
    let CloneArguments {
        flags,
        pidfd,
        child_tid,
        parent_tid,
        exit_signal,
        stack,
        stack_size,
        tls,
        set_tid,
        set_tid_size,
        ..
    } = task.memory.read_extensible(arguments, size)?;
    let known = u64::from(!(linux::CLONE_DETACHED | linux::CSIGNAL) | linux::CLONE_NEWTIME);
    require(flags & !(known | linux::CLONE_CLEAR_SIGHAND | linux::CLONE_INTO_CGROUP) == 0, Errno::EINVAL)?;
    let exit_signal = Signal::optional(u32::try_from(exit_signal).map_err(|_| Errno::EINVAL)?)?;
    require((stack == 0) == (stack_size == 0) && (set_tid == 0) == (set_tid_size == 0), Errno::EINVAL)?;
    task.memory.check_bounds(stack, stack_size).map_err(|_| Errno::EINVAL)?;
    let request = CloneRequest { flags, exit_signal, stack: stack + stack_size, parent_tid, child_tid, tls };
    require(exit_signal.is_none() || !request.has(linux::CLONE_THREAD | linux::CLONE_PARENT), Errno::EINVAL)?;
    require(set_tid == 0, Errno::EPERM)?;
    spawn(task, &request, pidfd)
}

fn sys_fork(task: &Task) -> SysResult {
    sys_clone(task, linux::SIGCHLD, 0, 0, 0, 0)
}

fn sys_vfork(task: &Task) -> SysResult {
    sys_clone(task, linux::CLONE_VM | linux::CLONE_VFORK | linux::SIGCHLD, 0, 0, 0, 0)
}

fn sys_unshare(task: &Task, flags: u64) -> SysResult {
    let request = CloneRequest { flags, ..CloneRequest::default() };
    let needs_solitude = linux::CLONE_THREAD | linux::CLONE_SIGHAND | linux::CLONE_VM;
    let known = u64::from(needs_solitude | linux::CLONE_FILES | linux::CLONE_FS | linux::CLONE_SYSVSEM);
    require(flags & !(known | CloneRequest::NAMESPACES) == 0, Errno::EINVAL)?;
    require(!request.has(needs_solitude) || task.memory.is_sole(), Errno::EINVAL)?;
    require(!request.has(CloneRequest::NAMESPACES), Errno::EPERM)?;
    if request.has(linux::CLONE_FILES) {
        task.unshare_files();
    }
    if request.has(linux::CLONE_FS) {
        task.unshare_fs();
    }
    if request.has(linux::CLONE_SYSVSEM) {
        task.undo.replace(UndoList::new(task.kernel));
    }
    Ok(0)
}

fn sys_execve(task: &Task, path: UserPtr<u8>, arguments: UserPtr<usize>, environment: UserPtr<usize>) -> SysResult {
    sys_execveat(task, Fd(linux::AT_FDCWD), path, arguments, environment, 0)
}

fn sys_execveat(
    task: &Task,
    folder: Fd,
    path: UserPtr<u8>,
    arguments: UserPtr<usize>,
    environment: UserPtr<usize>,
    flags: u32,
) -> SysResult {
    let path = task.memory.read_path(path)?;
    require(flags & !(linux::AT_EMPTY_PATH | linux::AT_SYMLINK_NOFOLLOW) == 0, Errno::EINVAL)?;
    let target = Target { folder, path: &path, flags };
    let program =
        Program::open(task, &target, |budget| Ok((budget.read(task, arguments)?, budget.read(task, environment)?)))
            .inspect_err(|error| {
                if error.concerns_domains() {
                    task.kernel.explain(format_args!("cannot run {}: {error}", shown(&target.full_path())));
                }
            })?;
    task.require_room_for(&program)?;
    task.end_other_threads()?;
    task.depart(Departure::Exec(program));
    Ok(0)
}

fn sys_exit(task: &Task, code: u32) -> SysResult {
    task.depart(Departure::Exit(code.to_le_bytes()[0]));
    Ok(0)
}

fn sys_exit_group(task: &Task, code: u32) -> SysResult {
    let mut crew = task.process.crew.lock();
    // Another thread's `execve` may have come first.
    if !crew.must_leave(&task.thread) {
        task.process.end(task.kernel, &mut crew, Status::Exited(code.to_le_bytes()[0]));
    }
    sys_exit(task, code)
}

const WAIT_OPTIONS: u32 =
    linux::WNOHANG | linux::WSTOPPED | linux::WCONTINUED | linux::__WNOTHREAD | linux::__WCLONE | linux::__WALL;

fn sys_wait4(task: &Task, id: i32, status: UserPtr<u32>, options: u32, usage: UserPtr<RawUsage>) -> SysResult {
    require(options & !WAIT_OPTIONS == 0, Errno::EINVAL)?;
    require(id != i32::MIN, Errno::ESRCH)?;
    let selector = match id {
        -1 => Selector::Any,
        0 => Selector::Group(task.process.group()),
        ..-1 => Selector::Group(id.unsigned_abs()),
        1.. => Selector::Process(id.unsigned_abs()),
    };
    let Some(waited) = task.wait_for_child(selector, options | linux::WEXITED)? else { return Ok(0) };
    task.memory.write_optional(status, &waited.change.word())?;
    task.memory.write_optional(usage, &waited.usage.into())?;
    Ok(waited.process.id.widen())
}

fn sys_waitid(
    task: &Task,
    kind: u32,
    id: i32,
    info: UserPtr<RawSigInfo>,
    options: u32,
    usage: UserPtr<RawUsage>,
) -> SysResult {
    require(options & !(WAIT_OPTIONS | linux::WEXITED | linux::WNOWAIT) == 0, Errno::EINVAL)?;
    require(options & (linux::WEXITED | linux::WSTOPPED | linux::WCONTINUED) != 0, Errno::EINVAL)?;
    let selector = match (kind, id) {
        (linux::P_ALL, _) => Selector::Any,
        (linux::P_PID, 1..) => Selector::Process(id.unsigned_abs()),
        (linux::P_PGID, 0) => Selector::Group(task.process.group()),
        (linux::P_PGID, 1..) => Selector::Group(id.unsigned_abs()),
        (linux::P_PIDFD, 0..) => match task.pidfd_process(Fd(id)) {
            Err(Errno::ESRCH) => return Err(Errno::ECHILD),
            process => Selector::Process(process?.id),
        },
        _ => return Err(Errno::EINVAL),
    };
    let nonblocking = kind == linux::P_PIDFD && task.file(Fd(id))?.flags() & linux::O_NONBLOCK != 0;
    let waited = task.wait_for_child(selector, if nonblocking { options | linux::WNOHANG } else { options })?;
    require(waited.is_some() || options & linux::WNOHANG != 0, Errno::EAGAIN)?;
    let mut found = RawSigInfo::default();
    if let Some(waited) = waited {
        task.memory.write_optional(usage, &waited.usage.into())?;
        found = waited.process.change_info(task.kernel, Signal::CHLD, waited.change).to_raw();
    }
    task.memory.write_optional(info, &found)?;
    Ok(0)
}

fn sys_set_tid_address(task: &Task, word: UserPtr<Pid>) -> SysResult {
    task.clear_tid.set(word);
    Ok(task.thread.id.widen())
}

fn sys_setpgid(task: &Task, id: i32, group: i32) -> SysResult {
    let id = if id == 0 { task.process.id.cast_signed() } else { id };
    let group = Pid::try_from(if group == 0 { id } else { group }).map_err(|_| Errno::EINVAL)?;
    task.kernel.processes.set_group(&task.process, id.cast_unsigned(), group)?;
    Ok(0)
}

fn sys_setsid(task: &Task) -> SysResult {
    task.kernel.processes.start_session(&task.process)?;
    Ok(task.process.id.widen())
}
