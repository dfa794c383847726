//! Futexes and barriers.

use cloister_abi::Timespec;
use cloister_hostcall::system::Clock;

use super::time::read_timeout;
use super::{Argument, syscall_table};
use crate::futex::ANY;
use crate::prelude::*;
use crate::time::Deadline;

syscall_table! {
    __NR_futex => partial(sys_futex, "No priority is passed on."),
    __NR_futex_waitv => full(sys_futex_waitv),
    __NR_membarrier => partial(sys_membarrier, "The `SYNC_CORE` and `RSEQ` commands are not offered. Only the application's own threads are reached."),
    __NR_set_robust_list => full(sys_set_robust_list),
    __NR_get_robust_list => full(sys_get_robust_list),
}

const LIST_HEAD_SIZE: usize = size_of::<linux::robust_list_head>();

/// `fourth` is the address of a timeout, or a second count.
fn sys_futex(
    task: &Task,
    word: UserPtr<u32>,
    operation: u32,
    value: u32,
    fourth: usize,
    other: UserPtr<u32>,
    last: u32,
) -> SysResult {
    let command = operation & !(linux::FUTEX_PRIVATE_FLAG | linux::FUTEX_CLOCK_REALTIME);
    let realtime = operation & linux::FUTEX_CLOCK_REALTIME != 0;
    let has_clock = matches!(command, linux::FUTEX_WAIT_BITSET | linux::FUTEX_WAIT_REQUEUE_PI | linux::FUTEX_LOCK_PI2);
    require(has_clock || !realtime, Errno::ENOSYS)?;
    let futex = |word| task.futex(word, operation & linux::FUTEX_PRIVATE_FLAG != 0);
    let timeout = || read_timeout(task, UserPtr::new(fourth));
    let clock = if realtime || command == linux::FUTEX_LOCK_PI { Clock::Realtime } else { Clock::Monotonic };
    let absolute = || Ok::<_, Errno>(timeout()?.map(|time| Deadline { clock, time }));
    // Linux wakes one waiter before it looks at the count.
    let at_least_one = |count: i32| count.max(1).unsigned_abs().widen();
    let (first_count, second_count) = (value.cast_signed(), i32::from_register(fourth));

    match command {
        linux::FUTEX_WAIT | linux::FUTEX_WAIT_BITSET => {
            let (deadline, bitset) = match command {
                linux::FUTEX_WAIT => (timeout()?.map(|timeout| task.deadline_after(timeout)), ANY),
                _ => (absolute()?, last),
            };
            require(bitset != 0, Errno::EINVAL)?;
            match futex(word)?.wait(value, bitset, deadline) {
                Err(Errno::ERESTARTSYS) if deadline.is_some() => Err(Errno::ERESTARTNOHAND),
                result => result.map(|()| 0),
            }
        }
        linux::FUTEX_WAKE => futex(word)?.wake(at_least_one(first_count), ANY),
        linux::FUTEX_WAKE_BITSET if last == 0 => Err(Errno::EINVAL),
        linux::FUTEX_WAKE_BITSET => futex(word)?.wake(at_least_one(first_count), last),
        linux::FUTEX_REQUEUE | linux::FUTEX_CMP_REQUEUE => {
            let [wake, moved] =
                [first_count, second_count].map(|count| usize::try_from(count).map_err(|_| Errno::EINVAL));
            let (wake, moved, expected) = (wake?, moved?, (command == linux::FUTEX_CMP_REQUEUE).then_some(last));
            futex(word)?.requeue(&futex(other)?, wake, moved, expected)
        }
        linux::FUTEX_WAKE_OP => {
            let (first, second) = (futex(word)?, futex(other)?);
            let also = second.operate(last)?;
            let woken = first.wake(at_least_one(first_count), ANY)?;
            Ok(woken + if also { second.wake(at_least_one(second_count), ANY)? } else { 0 })
        }
        linux::FUTEX_LOCK_PI | linux::FUTEX_LOCK_PI2 => futex(word)?.lock(absolute()?, true).map(|()| 0),
        linux::FUTEX_TRYLOCK_PI => futex(word)?.lock(None, false).map(|()| 0),
        linux::FUTEX_UNLOCK_PI => futex(word)?.unlock(0).map(|()| 0),
        linux::FUTEX_WAIT_REQUEUE_PI => {
            let deadline = absolute()?;
            futex(word)?.wait_for_lock(value, &futex(other)?, deadline).map(|()| 0)
        }
        linux::FUTEX_CMP_REQUEUE_PI => {
            let more = usize::try_from(second_count).ok().filter(|_| first_count == 1).ok_or(Errno::EINVAL)?;
            futex(word)?.requeue_to_lock(&futex(other)?, more, last)
        }
        _ => Err(Errno::ENOSYS),
    }
}

/// `struct futex_waitv`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Awaited {
    expected: u64,
    word: usize,
    flags: u32,
    reserved: u32,
}

const _: () = assert!(size_of::<Awaited>() == size_of::<linux::futex_waitv>());

fn sys_futex_waitv(
    task: &Task,
    list: UserPtr<Awaited>,
    count: u32,
    flags: u32,
    time: UserPtr<Timespec>,
    clock: u32,
) -> SysResult {
    require(flags == 0 && (1..=linux::FUTEX_WAITV_MAX).contains(&count) && list.address() != 0, Errno::EINVAL)?;
    let deadline = time.non_null().map(|time| {
        let clock = match clock {
            linux::CLOCK_REALTIME => Clock::Realtime,
            linux::CLOCK_MONOTONIC => Clock::Monotonic,
            _ => return Err(Errno::EINVAL),
        };
        Ok(Deadline { clock, time: task.memory.read(time)?.to_duration()? })
    });
    let deadline = deadline.transpose()?;
    let futexes = task.memory.read_vec(list, count.widen())?.into_iter().map(|awaited| {
        require(
            awaited.flags & !linux::FUTEX2_PRIVATE == linux::FUTEX2_SIZE_U32 && awaited.reserved == 0,
            Errno::EINVAL,
        )?;
        let expected = u32::try_from(awaited.expected).map_err(|_| Errno::EINVAL)?;
        Ok((task.futex(UserPtr::new(awaited.word), awaited.flags & linux::FUTEX2_PRIVATE != 0)?, expected))
    });
    task.wait_on_futexes(&futexes.collect::<Result<Vec<_>>>()?, deadline)
}

fn sys_membarrier(task: &Task, command: u32, flags: u32) -> SysResult {
    const QUERY: u32 = 0;
    const GLOBAL: u32 = 1;
    const GLOBAL_EXPEDITED: u32 = 2;
    const REGISTER_GLOBAL_EXPEDITED: u32 = 4;
    const PRIVATE_EXPEDITED: u32 = 8;
    const REGISTER_PRIVATE_EXPEDITED: u32 = 16;
    const OFFERED: u32 =
        GLOBAL | GLOBAL_EXPEDITED | REGISTER_GLOBAL_EXPEDITED | PRIVATE_EXPEDITED | REGISTER_PRIVATE_EXPEDITED;
    require(flags == 0, Errno::EINVAL)?;
    match command {
        QUERY => return Ok(OFFERED.widen()),
        GLOBAL | GLOBAL_EXPEDITED => task.impose_barrier(|_| true),
        // A global barrier reaches every thread, registered or not.
        REGISTER_GLOBAL_EXPEDITED => {}
        PRIVATE_EXPEDITED | REGISTER_PRIVATE_EXPEDITED => {
            require(task.memory.uses_barriers(command == REGISTER_PRIVATE_EXPEDITED), Errno::EPERM)?;
            task.impose_barrier(|thread| {
                thread.resources().is_some_and(|held| Arc::ptr_eq(&held.memory, &task.memory))
            });
        }
        _ => return Err(Errno::EINVAL),
    }
    Ok(0)
}

fn sys_set_robust_list(task: &Task, head: usize, size: usize) -> SysResult {
    require(size == LIST_HEAD_SIZE, Errno::EINVAL)?;
    task.thread.settings.lock().robust_list = head;
    Ok(0)
}

fn sys_get_robust_list(task: &Task, id: i32, head: UserPtr<usize>, size: UserPtr<usize>) -> SysResult {
    let (process, thread) = task.target(id)?;
    let allowed = task.credentials().may_inspect(&thread.credentials(), linux::CAP_SYS_PTRACE);
    require(task.may_look_into(process.id, allowed), Errno::EPERM)?;
    let list = thread.settings.lock().robust_list;
    task.memory.write(size, &LIST_HEAD_SIZE)?;
    task.memory.write(head, &list).map(|()| 0)
}
