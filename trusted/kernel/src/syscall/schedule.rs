//! Scheduling. The host schedules all of an application's threads alike, so the settings here are checked, kept and
//! reported, and go no further.

use cloister_abi::Timespec;

use super::syscall_table;
use crate::prelude::*;
use crate::process::{Process, Thread};

syscall_table! {
    __NR_sched_yield => full(sys_sched_yield),
    __NR_getcpu => partial(sys_getcpu, "It gives the first processor that the thread's affinity allows."),
    __NR_sched_getaffinity => full(sys_sched_getaffinity),
    __NR_sched_setaffinity => partial(sys_sched_setaffinity, "The mask is kept, and the host does not see it."),
    __NR_getpriority => full(sys_getpriority),
    __NR_setpriority => partial(sys_setpriority, "The value is kept, and the host does not see it."),
    __NR_sched_getscheduler => full(|task: &Task, id: i32| Ok(target(task, id)?.settings.lock().policy.widen())),
    __NR_sched_setscheduler => partial(sys_sched_setscheduler, "The policy is kept. Real-time policies give EPERM."),
    __NR_sched_getparam => full(sys_sched_getparam),
    __NR_sched_setparam => full(sys_sched_setparam),
    __NR_sched_getattr => full(sys_sched_getattr),
    __NR_sched_setattr => partial(sys_sched_setattr, "As `sched_setscheduler`."),
    __NR_sched_get_priority_min => full(|_: &Task, policy: u32| Ok(priorities(policy)?.start().widen())),
    __NR_sched_get_priority_max => full(|_: &Task, policy: u32| Ok(priorities(policy)?.end().widen())),
    __NR_sched_rr_get_interval => full(sys_sched_rr_get_interval),
    __NR_ioprio_get => full(sys_ioprio_get),
    __NR_ioprio_set => partial(sys_ioprio_set, "The value is kept, and the host does not see it."),
}

/// About the slice that Linux gives an ordinary thread.
const TIME_SLICE: Duration = Duration::from_millis(4);

fn target(task: &Task, id: i32) -> Result<Arc<Thread>> {
    require(id >= 0, Errno::EINVAL)?;
    Ok(task.target(id)?.1)
}

fn may_adjust(task: &Task, thread: &Thread) -> Result<()> {
    let (own, other) = (task.credentials(), thread.credentials().user);
    require(
        [other.real, other.effective].contains(&own.user.effective) || own.capable(linux::CAP_SYS_NICE),
        Errno::EPERM,
    )
}

fn sys_sched_yield(task: &Task) -> SysResult {
    task.kernel.host.park(task.thread.runner, Some(Duration::ZERO), &mut []);
    Ok(0)
}

fn sys_getcpu(task: &Task, processor: UserPtr<u32>, node: UserPtr<u32>) -> SysResult {
    let first = (0..).zip(task.thread.affinity(task.kernel)).find(|&(_, byte)| byte != 0);
    task.memory.write_optional(processor, &first.map_or(0, |(index, byte)| 8 * index + byte.trailing_zeros()))?;
    task.memory.write_optional(node, &0).map(|()| 0)
}

fn sys_sched_getaffinity(task: &Task, id: i32, size: u32, out: UserPtr<u8>) -> SysResult {
    require(size.is_multiple_of(8) && size >= task.kernel.machine.processors.div_ceil(8), Errno::EINVAL)?;
    let mask = task.target(id)?.1.affinity(task.kernel);
    task.memory.write_slice(out, &mask).map(|()| mask.len())
}

fn sys_sched_setaffinity(task: &Task, id: i32, size: u32, wanted: UserPtr<u8>) -> SysResult {
    let mut mask = task.kernel.all_processors();
    let mut wanted = task.memory.read_vec(wanted, mask.len().min(size.widen()))?.into_iter();
    mask.iter_mut().for_each(|byte| *byte &= wanted.next().unwrap_or(0));
    let thread = task.target(id)?.1;
    may_adjust(task, &thread)?;
    require(mask.iter().any(|&byte| byte != 0), Errno::EINVAL)?;
    thread.settings.lock().affinity = Some(mask);
    Ok(0)
}

/// The threads that a `PRIO_*` kind and an id stand for. There is at least one.
fn threads_of(task: &Task, kind: u32, id: u32) -> Result<Vec<Arc<Thread>>> {
    let or_own = |own| if id == 0 { own } else { id };
    let threads_in = |processes: Vec<Arc<Process>>| processes.into_iter().flat_map(|process| process.threads());
    let threads: Vec<_> = match kind {
        linux::PRIO_PROCESS => vec![task.target(id.cast_signed())?.1],
        linux::PRIO_PGRP => threads_in(task.kernel.processes.group(or_own(task.process.group()))).collect(),
        linux::PRIO_USER => {
            let user = or_own(task.credentials().user.real);
            threads_in(task.kernel.processes.all()).filter(|thread| thread.credentials().user.real == user).collect()
        }
        _ => return Err(Errno::EINVAL),
    };
    require(!threads.is_empty(), Errno::ESRCH).map(|()| threads)
}

/// A nice value as `getpriority` returns it and `RLIMIT_NICE` counts it: from 1 for the nicest to 40.
fn rank(nice: i32) -> usize {
    nice.abs_diff(20).widen()
}

fn sys_getpriority(task: &Task, kind: u32, id: u32) -> SysResult {
    threads_of(task, kind, id)?.iter().map(|thread| rank(thread.settings.lock().nice)).max().ok_or(Errno::ESRCH)
}

fn set_nice(task: &Task, thread: &Thread, nice: i32, refusal: Errno) -> Result<()> {
    may_adjust(task, thread)?;
    let (nice, mut settings) = (nice.clamp(-20, 19), thread.settings.lock());
    let within_limit = rank(nice) <= task.process.limits.soft(linux::RLIMIT_NICE).widen();
    require(nice >= settings.nice || within_limit || task.credentials().capable(linux::CAP_SYS_NICE), refusal)?;
    settings.nice = nice;
    Ok(())
}

fn sys_setpriority(task: &Task, kind: u32, id: u32, nice: i32) -> SysResult {
    let results: Vec<_> =
        threads_of(task, kind, id)?.iter().map(|thread| set_nice(task, thread, nice, Errno::EACCES)).collect();
    results.into_iter().collect::<Result<()>>().map(|()| 0)
}

fn priorities(policy: u32) -> Result<core::ops::RangeInclusive<u32>> {
    match policy {
        linux::SCHED_FIFO | linux::SCHED_RR => Ok(1..=99),
        linux::SCHED_NORMAL | linux::SCHED_BATCH | linux::SCHED_IDLE | linux::SCHED_DEADLINE => Ok(0..=0),
        _ => Err(Errno::EINVAL),
    }
}

fn set_policy(task: &Task, thread: &Thread, policy: u32, priority: u32) -> SysResult {
    let kind = policy & !linux::SCHED_RESET_ON_FORK;
    require(priorities(kind)?.contains(&priority), Errno::EINVAL)?;
    may_adjust(task, thread)?;
    // A real-time policy is a promise that we could not keep.
    require(priority == 0 && kind != linux::SCHED_DEADLINE, Errno::EPERM)?;
    thread.settings.lock().policy = policy;
    Ok(0)
}

fn read_priority(task: &Task, parameters: UserPtr<u32>) -> Result<u32> {
    task.memory.read_optional(parameters)?.ok_or(Errno::EINVAL)
}

fn sys_sched_setscheduler(task: &Task, id: i32, policy: u32, parameters: UserPtr<u32>) -> SysResult {
    let priority = read_priority(task, parameters)?;
    set_policy(task, &*target(task, id)?, policy, priority)
}

fn sys_sched_setparam(task: &Task, id: i32, parameters: UserPtr<u32>) -> SysResult {
    let (priority, thread) = (read_priority(task, parameters)?, target(task, id)?);
    let policy = thread.settings.lock().policy;
    set_policy(task, &thread, policy, priority)
}

fn sys_sched_getparam(task: &Task, id: i32, parameters: UserPtr<u32>) -> SysResult {
    let parameters = parameters.non_null().ok_or(Errno::EINVAL)?;
    target(task, id)?;
    task.memory.write(parameters, &0).map(|()| 0)
}

/// `struct sched_attr`.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Attributes {
    size: u32,
    policy: u32,
    flags: u64,
    nice: i32,
    priority: u32,
    deadline_times: [u64; 3],
    utilisation: [u32; 2],
}

/// The sizes of its first version and of this one.
const ATTRIBUTE_SIZES: [u32; 2] = [48, 56];

fn sys_sched_getattr(task: &Task, id: i32, out: UserPtr<u8>, size: u32, flags: u32) -> SysResult {
    require(out.non_null().is_some() && flags == 0 && (ATTRIBUTE_SIZES[0]..=4096).contains(&size), Errno::EINVAL)?;
    let settings = target(task, id)?.settings.lock().clone();
    let (policy, flags) =
        (settings.policy & !linux::SCHED_RESET_ON_FORK, settings.policy & linux::SCHED_RESET_ON_FORK != 0);
    let size = size.min(ATTRIBUTE_SIZES[1]);
    let attributes = Attributes { size, policy, flags: flags.into(), nice: settings.nice, ..Attributes::default() };
    task.memory.write_slice(out, &attributes.as_bytes()[..size.widen()]).map(|()| 0)
}

fn sys_sched_setattr(task: &Task, id: i32, new: UserPtr<Attributes>, flags: u32) -> SysResult {
    require(new.non_null().is_some() && flags == 0, Errno::EINVAL)?;
    let size = Some(task.memory.read(new.cast::<u32>())?).filter(|&size| size != 0).unwrap_or(ATTRIBUTE_SIZES[0]);
    require(size >= ATTRIBUTE_SIZES[0], Errno::E2BIG)?;
    let (new, thread) = (task.memory.read_extensible(new, size.widen())?, target(task, id)?);
    require(new.flags & !u64::from(linux::SCHED_FLAG_RESET_ON_FORK) == 0, Errno::EINVAL)?;
    set_policy(task, &thread, new.policy | if new.flags == 0 { 0 } else { linux::SCHED_RESET_ON_FORK }, new.priority)?;
    set_nice(task, &thread, new.nice, Errno::EPERM).map(|()| 0)
}

fn sys_sched_rr_get_interval(task: &Task, id: i32, out: UserPtr<Timespec>) -> SysResult {
    target(task, id)?;
    task.memory.write(out, &TIME_SLICE.into()).map(|()| 0)
}

/// `IOPRIO_WHO_*` counts from 1 where `PRIO_*` counts from 0.
fn io_targets(task: &Task, kind: u32, id: u32) -> Result<Vec<Arc<Thread>>> {
    threads_of(task, kind.wrapping_sub(1), id)
}

fn sys_ioprio_get(task: &Task, kind: u32, id: u32) -> SysResult {
    io_targets(task, kind, id)?
        .iter()
        .map(|thread| thread.settings.lock().io_priority.widen())
        .min()
        .ok_or(Errno::ESRCH)
}

fn sys_ioprio_set(task: &Task, kind: u32, id: u32, priority: u32) -> SysResult {
    const REAL_TIME: u32 = 1;
    let (class, level) = (priority >> 13, priority & 7);
    require(class <= 3 && (class != 0 || level == 0), Errno::EINVAL)?;
    require(class != REAL_TIME || task.credentials().capable(linux::CAP_SYS_NICE), Errno::EPERM)?;
    for thread in io_targets(task, kind, id)? {
        may_adjust(task, &thread)?;
        thread.settings.lock().io_priority = priority;
    }
    Ok(0)
}
