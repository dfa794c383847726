//! Futexes.

use cloister_abi::Timespec;
use cloister_hostcall::system::Clock;

use super::{Argument, syscall_table};
use crate::futex::ANY;
use crate::prelude::*;
use crate::time::Deadline;

syscall_table! {
    __NR_futex => partial(sys_futex, "Requeueing to a priority-inheriting futex gives ENOSYS. No priority is passed on."),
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
    require(!realtime || matches!(command, linux::FUTEX_WAIT_BITSET | linux::FUTEX_LOCK_PI2), Errno::ENOSYS)?;
    let futex = |word| task.futex(word, operation & linux::FUTEX_PRIVATE_FLAG != 0);
    let timeout =
        || task.memory.read_optional(UserPtr::<Timespec>::new(fourth))?.map(Timespec::to_duration).transpose();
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
        linux::FUTEX_WAKE => Ok(futex(word)?.wake(at_least_one(first_count), ANY)),
        linux::FUTEX_WAKE_BITSET if last == 0 => Err(Errno::EINVAL),
        linux::FUTEX_WAKE_BITSET => Ok(futex(word)?.wake(at_least_one(first_count), last)),
        linux::FUTEX_REQUEUE | linux::FUTEX_CMP_REQUEUE => {
            let [wake, moved] =
                [first_count, second_count].map(|count| usize::try_from(count).map_err(|_| Errno::EINVAL));
            let (wake, moved, expected) = (wake?, moved?, (command == linux::FUTEX_CMP_REQUEUE).then_some(last));
            futex(word)?.requeue(&futex(other)?, wake, moved, expected)
        }
        linux::FUTEX_WAKE_OP => {
            let (first, second) = (futex(word)?, futex(other)?);
            let also = second.operate(last)?;
            let woken = first.wake(at_least_one(first_count), ANY);
            Ok(woken + if also { second.wake(at_least_one(second_count), ANY) } else { 0 })
        }
        linux::FUTEX_LOCK_PI | linux::FUTEX_LOCK_PI2 => futex(word)?.lock(absolute()?, true).map(|()| 0),
        linux::FUTEX_TRYLOCK_PI => futex(word)?.lock(None, false).map(|()| 0),
        linux::FUTEX_UNLOCK_PI => futex(word)?.unlock(0).map(|()| 0),
        _ => Err(Errno::ENOSYS),
    }
}

fn sys_set_robust_list(task: &Task, head: usize, size: usize) -> SysResult {
    require(size == LIST_HEAD_SIZE, Errno::EINVAL)?;
    task.thread.settings.lock().robust_list = head;
    Ok(0)
}

fn sys_get_robust_list(task: &Task, id: i32, head: UserPtr<usize>, size: UserPtr<usize>) -> SysResult {
    let (process, thread) = task.target(id)?;
    let allowed = task.credentials().may_inspect(&thread.credentials(), linux::CAP_SYS_PTRACE);
    require(allowed || process.id == task.process.id, Errno::EPERM)?;
    let list = thread.settings.lock().robust_list;
    task.memory.write(size, &LIST_HEAD_SIZE)?;
    task.memory.write(head, &list).map(|()| 0)
}
