//! Signals.

use cloister_abi::Timespec;

use super::syscall_table;
use super::time::read_timeout;
use crate::prelude::*;
use crate::process::{Process, Thread};
use crate::signal::{Action, RawSigInfo, SigInfo, Signal, SignalSet, SignalStack};

syscall_table! {
    __NR_rt_sigaction => full(sys_rt_sigaction),
    __NR_rt_sigprocmask => full(sys_rt_sigprocmask),
    __NR_rt_sigreturn => full(sys_rt_sigreturn),
    __NR_rt_sigpending => full(sys_rt_sigpending),
    __NR_rt_sigtimedwait => full(sys_rt_sigtimedwait),
    __NR_rt_sigsuspend => full(sys_rt_sigsuspend),
    __NR_rt_sigqueueinfo => full(sys_rt_sigqueueinfo),
    __NR_rt_tgsigqueueinfo => full(sys_rt_tgsigqueueinfo),
    __NR_sigaltstack => full(sys_sigaltstack),
    // The kernel starts a call again under its own number, so there is never one for this to resume.
    __NR_restart_syscall => full(|_: &Task| Err(Errno::EINTR)),
    __NR_pause => full(sys_pause),
    __NR_kill => full(sys_kill),
    __NR_tkill => full(|task: &Task, id: i32, signal: u32| signal_thread(task, None, id, signal, None)),
    __NR_tgkill => full(|task: &Task, process: i32, id: i32, signal: u32| signal_thread(task, Some(process), id, signal, None)),
}

fn sys_rt_sigaction(
    task: &Task,
    signal: u32,
    new: UserPtr<Action>,
    old: UserPtr<Action>,
    set_size: usize,
) -> SysResult {
    require(set_size == size_of::<SignalSet>(), Errno::EINVAL)?;
    let (new, signal) = (task.memory.read_optional(new)?, Signal::new(signal)?);
    require(new.is_none() || !SignalSet::UNBLOCKABLE.contains(signal), Errno::EINVAL)?;
    task.memory.write_optional(old, &task.process.swap_action(signal, new)).map(|()| 0)
}

fn sys_rt_sigprocmask(
    task: &Task,
    how: u32,
    new: UserPtr<SignalSet>,
    old: UserPtr<SignalSet>,
    size: usize,
) -> SysResult {
    require(size == size_of::<SignalSet>(), Errno::EINVAL)?;
    let blocked = task.thread.blocked();
    if let Some(set) = task.memory.read_optional(new)? {
        task.set_blocked(match how {
            linux::SIG_BLOCK => blocked | set,
            linux::SIG_UNBLOCK => blocked & !set,
            linux::SIG_SETMASK => set,
            _ => return Err(Errno::EINVAL),
        });
    }
    task.memory.write_optional(old, &blocked).map(|()| 0)
}

fn sys_rt_sigreturn(task: &Task) -> SysResult {
    if task.pop_frame().is_err() {
        task.force(SigInfo::kernel(Signal::SEGV));
    }
    Ok(task.registers.borrow().rax)
}

fn sys_rt_sigpending(task: &Task, out: UserPtr<u8>, size: usize) -> SysResult {
    let pending = task.pending_signals() & task.thread.blocked();
    task.memory.write_slice(out, pending.as_bytes().get(..size).ok_or(Errno::EINVAL)?).map(|()| 0)
}

fn sys_rt_sigtimedwait(
    task: &Task,
    set: UserPtr<SignalSet>,
    out: UserPtr<RawSigInfo>,
    timeout: UserPtr<Timespec>,
    size: usize,
) -> SysResult {
    let wanted = task.memory.read_signal_set(set, size)?;
    let timeout = read_timeout(task, timeout)?;
    let info =
        task.await_signal(wanted, timeout.map(|timeout| task.deadline_after(timeout))).map_err(
            |error| match error {
                Errno::ETIMEDOUT => Errno::EAGAIN,
                _ => Errno::EINTR,
            },
        )?;
    task.memory.write_optional(out, &info.to_raw())?;
    Ok(info.signal.number().widen())
}

fn sys_rt_sigsuspend(task: &Task, set: UserPtr<SignalSet>, size: usize) -> SysResult {
    task.set_temporary_mask(task.memory.read_signal_set(set, size)?);
    sys_pause(task)
}

fn sys_pause(task: &Task) -> SysResult {
    while task.park(None, &mut []).is_ok() {}
    Err(Errno::ERESTARTNOHAND)
}

fn sys_sigaltstack(task: &Task, new: UserPtr<SignalStack>, old: UserPtr<SignalStack>) -> SysResult {
    let before = task.signal_stack();
    if let Some(stack) = task.memory.read_optional(new)? {
        task.set_signal_stack(stack)?;
    }
    task.memory.write_optional(old, &before).map(|()| 0)
}

/// Checks that a signal may be sent, and says what it holds. Signal 0 only checks. `raw` is the sender's own `siginfo_t`.
fn compose(
    task: &Task,
    target: (&Process, &Thread),
    signal: u32,
    code: i32,
    raw: Option<&RawSigInfo>,
) -> Result<Option<SigInfo>> {
    let signal = Signal::optional(signal)?;
    task.may_signal(target.0, target.1, signal)?;
    Ok(signal.map(|signal| raw.map_or_else(|| task.sender_info(signal, code), |raw| SigInfo::from_raw(signal, raw))))
}

/// Sends a signal to a process, one of whose threads is `thread`.
pub(super) fn signal_process(
    task: &Task,
    process: &Process,
    thread: &Thread,
    signal: u32,
    raw: Option<&RawSigInfo>,
) -> SysResult {
    let info = compose(task, (process, thread), signal, linux::SI_USER.cast_signed(), raw)?;
    info.map_or(Ok(()), |info| process.send_by_way_of(task.kernel, thread.id, info)).map(|()| 0)
}

fn signal_thread(
    task: &Task,
    expected_process: Option<i32>,
    id: i32,
    signal: u32,
    raw: Option<&RawSigInfo>,
) -> SysResult {
    require(id > 0 && expected_process.is_none_or(|process| process > 0), Errno::EINVAL)?;
    let (process, thread) = task.target(id)?;
    require(expected_process.is_none_or(|expected| expected.cast_unsigned() == process.id), Errno::ESRCH)?;
    let info = compose(task, (&process, &thread), signal, linux::SI_TKILL, raw)?;
    info.map_or(Ok(()), |info| process.send_to_thread(task.kernel, thread.id, info)).map(|()| 0)
}

fn sys_kill(task: &Task, id: i32, signal: u32) -> SysResult {
    let group = match id {
        1.. => {
            return task.target(id).and_then(|(process, thread)| signal_process(task, &process, &thread, signal, None));
        }
        0 => Some(task.process.group()),
        -1 => None,
        _ => Some(id.unsigned_abs()),
    };
    let mut outcome: Option<SysResult> = None;
    task.kernel.processes.each(group, |process| {
        if group.is_some() || process.id != task.process.id {
            let result = signal_process(task, process, &process.leader(), signal, None);
            outcome = Some(outcome.map_or(result, |earlier| earlier.or(result)));
        }
    });
    match outcome {
        Some(Err(Errno::EPERM)) if id == -1 => Ok(0),
        result => result.unwrap_or(Err(Errno::ESRCH)),
    }
}

/// Reads the `siginfo_t` that a program wants to send to thread or process `id`.
pub(super) fn read_info(task: &Task, info: UserPtr<RawSigInfo>, id: i32) -> Result<RawSigInfo> {
    let raw = task.memory.read(info)?;
    require(!raw.claims_authority() || id.cast_unsigned() == task.thread.id, Errno::EPERM).map(|()| raw)
}

fn sys_rt_sigqueueinfo(task: &Task, id: i32, signal: u32, info: UserPtr<RawSigInfo>) -> SysResult {
    let raw = read_info(task, info, id)?;
    let (process, thread) = task.kernel.processes.find(id.cast_unsigned())?;
    signal_process(task, &process, &thread, signal, Some(&raw))
}

fn sys_rt_tgsigqueueinfo(task: &Task, process: i32, id: i32, signal: u32, info: UserPtr<RawSigInfo>) -> SysResult {
    signal_thread(task, Some(process), id, signal, Some(&read_info(task, info, id)?))
}
