//! System calls that wait for several files.

use cloister_abi::{Timespec, Timeval};

use super::syscall_table;
use super::time::read_timeout;
use crate::file::{Fd, OpenFile};
use crate::poll::{self, Epoll, Polled, Report};
use crate::prelude::*;
use crate::signal::SignalSet;

syscall_table! {
    __NR_poll => full(sys_poll),
    __NR_ppoll => full(sys_ppoll),
    __NR_select => full(sys_select),
    __NR_pselect6 => full(sys_pselect6),
    __NR_epoll_create => full(sys_epoll_create),
    __NR_epoll_create1 => full(sys_epoll_create1),
    __NR_epoll_ctl => full(sys_epoll_ctl),
    __NR_epoll_wait => full(sys_epoll_wait),
    __NR_epoll_pwait => full(sys_epoll_pwait),
    __NR_epoll_pwait2 => full(sys_epoll_pwait2),
}

/// `struct pollfd`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PollFd {
    fd: Fd,
    interest: u16,
    ready: u16,
}

/// What makes a descriptor a member of each of `select`'s three sets.
const SELECTED: [Events; 3] = [
    Events::READABLE.union(Events::RDBAND).union(Events::ALWAYS),
    Events::WRITABLE.union(Events::WRBAND).union(Events::ERR),
    Events::PRI,
];

fn milliseconds(timeout: i32) -> Option<Duration> {
    u64::try_from(timeout).ok().map(Duration::from_millis)
}

fn use_mask(task: &Task, mask: UserPtr<SignalSet>, size: usize) -> Result<()> {
    if let Some(mask) = mask.non_null() {
        task.set_temporary_mask(task.memory.read_signal_set(mask, size)?);
    }
    Ok(())
}

/// Runs `wait`, then stores what is left of `timeout`. As on Linux, a timeout in read-only memory is no error.
fn counting_down<T>(
    task: &Task,
    timeout: Option<Duration>,
    out: UserPtr<T>,
    wait: impl FnOnce() -> SysResult,
) -> SysResult
where
    T: From<Duration> + IntoBytes + Immutable,
{
    let Some(timeout) = timeout.filter(|timeout| !timeout.is_zero()) else { return wait() };
    let deadline = task.deadline_after(timeout);
    let result = wait();
    let _ = task.memory.write(out, &deadline.remaining(task.kernel).into());
    result
}

fn poll(task: &Task, list: UserPtr<PollFd>, count: u32, timeout: Option<Duration>) -> SysResult {
    require(count.widen() <= task.descriptor_limit(), Errno::EINVAL)?;
    let mut entries = task.memory.read_vec(list, count.widen())?;
    let (mut files, mut results, mut timeout) = (Vec::new(), Vec::new(), timeout);
    let bits = |events: Events| u16::try_from(events.bits()).unwrap_or(0);
    for entry in &mut entries {
        entry.ready = 0;
        if let Ok(file) = task.file(entry.fd) {
            let interest = Events::from_bits_truncate(entry.interest.into()) | Events::ALWAYS;
            files.push(Polled { file, interest, ready: Events::empty() });
            results.push(&mut entry.ready);
        } else if entry.fd.0 >= 0 {
            (entry.ready, timeout) = (bits(Events::NVAL), Some(Duration::ZERO));
        }
    }
    let outcome = poll::wait(task, &mut files, timeout);
    files.iter().zip(results).for_each(|(polled, result)| *result = bits(polled.ready));
    task.memory.write_slice(list, &entries)?;
    match entries.iter().filter(|entry| entry.ready != 0).count() {
        0 => outcome.map(|()| 0),
        count => Ok(count),
    }
}

fn sys_poll(task: &Task, list: UserPtr<PollFd>, count: u32, timeout: i32) -> SysResult {
    poll(task, list, count, milliseconds(timeout))
}

fn sys_ppoll(
    task: &Task,
    list: UserPtr<PollFd>,
    count: u32,
    time: UserPtr<Timespec>,
    mask: UserPtr<SignalSet>,
    size: usize,
) -> SysResult {
    let timeout = read_timeout(task, time)?;
    use_mask(task, mask, size)?;
    counting_down(task, timeout, time, || poll(task, list, count, timeout))
}

fn select(task: &Task, limit: i32, pointers: [UserPtr<u64>; 3], timeout: Option<Duration>) -> SysResult {
    let limit = usize::try_from(limit).map_err(|_| Errno::EINVAL)?.min(task.files().capacity());
    let mut sets = [(); 3].map(|()| vec![0; limit.div_ceil(64)]);
    for (set, pointer) in sets.iter_mut().zip(pointers) {
        pointer.non_null().map_or(Ok(()), |pointer| task.memory.read_slice(pointer, set))?;
    }
    let (mut files, mut asked) = (Vec::new(), Vec::new());
    for index in 0..limit {
        let wanted = sets.each_ref().map(|set| set[index / 64] >> (index % 64) & 1 != 0);
        let interest: Events =
            SELECTED.into_iter().zip(wanted).filter_map(|(events, on)| on.then_some(events)).collect();
        if !interest.is_empty() {
            files.push(Polled { file: task.file(Fd::from_index(index))?, interest, ready: Events::empty() });
            asked.push((index, wanted));
        }
    }
    poll::wait(task, &mut files, timeout)?;
    let mut count = 0;
    for (which, (set, pointer)) in sets.iter_mut().zip(pointers).enumerate() {
        set.fill(0);
        for (polled, (index, wanted)) in files.iter().zip(&asked) {
            if wanted[which] && polled.ready.intersects(SELECTED[which]) {
                set[index / 64] |= 1 << (index % 64);
                count += 1;
            }
        }
        pointer.non_null().map_or(Ok(()), |pointer| task.memory.write_slice(pointer, set))?;
    }
    Ok(count)
}

fn sys_select(
    task: &Task,
    limit: i32,
    read: UserPtr<u64>,
    write: UserPtr<u64>,
    urgent: UserPtr<u64>,
    time: UserPtr<Timeval>,
) -> SysResult {
    // Alone among the calls, it lets the microseconds run past a second.
    let carry = |Timeval { seconds, microseconds }| Timeval {
        seconds: seconds.saturating_add(microseconds / 1_000_000),
        microseconds: microseconds % 1_000_000,
    };
    let timeout = task.memory.read_optional(time)?.map(|time| carry(time).to_duration()).transpose()?;
    counting_down(task, timeout, time, || select(task, limit, [read, write, urgent], timeout))
}

fn sys_pselect6(
    task: &Task,
    limit: i32,
    read: UserPtr<u64>,
    write: UserPtr<u64>,
    urgent: UserPtr<u64>,
    time: UserPtr<Timespec>,
    mask: UserPtr<[usize; 2]>,
) -> SysResult {
    let [mask, size] = task.memory.read_optional(mask)?.unwrap_or_default();
    let timeout = read_timeout(task, time)?;
    use_mask(task, UserPtr::new(mask), size)?;
    counting_down(task, timeout, time, || select(task, limit, [read, write, urgent], timeout))
}

fn sys_epoll_create(task: &Task, size: i32) -> SysResult {
    require(size > 0, Errno::EINVAL)?;
    sys_epoll_create1(task, 0)
}

fn sys_epoll_create1(task: &Task, flags: u32) -> SysResult {
    require(flags & !linux::EPOLL_CLOEXEC == 0, Errno::EINVAL)?;
    task.install(OpenFile::new(Epoll::default(), linux::O_RDWR), flags != 0)
}

fn sys_epoll_ctl(task: &Task, set: Fd, operation: u32, fd: Fd, request: UserPtr<Report>) -> SysResult {
    let request = if operation == linux::EPOLL_CTL_DEL { Report::default() } else { task.memory.read(request)? };
    let (set, file) = (task.file(set)?, task.file(fd)?);
    require(Epoll::accepts(&file), Errno::EPERM)?;
    let epoll = set.downcast::<Epoll>().filter(|_| !Arc::ptr_eq(&set, &file)).ok_or(Errno::EINVAL)?;
    if request.events & linux::EPOLLEXCLUSIVE != 0 {
        let allowed = (Events::IN | Events::OUT | Events::ALWAYS).bits() | linux::EPOLLWAKEUP | linux::EPOLLET;
        require(operation == linux::EPOLL_CTL_ADD && file.downcast::<Epoll>().is_none(), Errno::EINVAL)?;
        require(request.events & !allowed == linux::EPOLLEXCLUSIVE, Errno::EINVAL)?;
    }
    match operation {
        linux::EPOLL_CTL_ADD => epoll.add(task, &file, fd, request)?,
        linux::EPOLL_CTL_MOD => epoll.change(task, &file, fd, request)?,
        linux::EPOLL_CTL_DEL => epoll.remove(&file, fd)?,
        _ => return Err(Errno::EINVAL),
    }
    Ok(0)
}

fn epoll_wait(task: &Task, set: Fd, out: UserPtr<Report>, most: i32, timeout: Option<Duration>) -> SysResult {
    let set = task.file(set)?;
    let most = usize::try_from(most).unwrap_or(0);
    require(most > 0 && i32::try_from(most * size_of::<Report>()).is_ok(), Errno::EINVAL)?;
    task.memory.check_bounds(out.address(), most * size_of::<Report>())?;
    set.downcast::<Epoll>().ok_or(Errno::EINVAL)?.wait(task, out, most, timeout)
}

fn sys_epoll_wait(task: &Task, set: Fd, out: UserPtr<Report>, most: i32, timeout: i32) -> SysResult {
    epoll_wait(task, set, out, most, milliseconds(timeout))
}

fn sys_epoll_pwait(
    task: &Task,
    set: Fd,
    out: UserPtr<Report>,
    most: i32,
    timeout: i32,
    mask: UserPtr<SignalSet>,
    size: usize,
) -> SysResult {
    use_mask(task, mask, size)?;
    epoll_wait(task, set, out, most, milliseconds(timeout))
}

fn sys_epoll_pwait2(
    task: &Task,
    set: Fd,
    out: UserPtr<Report>,
    most: i32,
    time: UserPtr<Timespec>,
    mask: UserPtr<SignalSet>,
    size: usize,
) -> SysResult {
    let timeout = read_timeout(task, time)?;
    use_mask(task, mask, size)?;
    epoll_wait(task, set, out, most, timeout)
}
