//! Mapping memory.

use core::ops::Range;

use cloister_platform::Protection;

use super::syscall_table;
use crate::file::Fd;
use crate::memory::{Mapping, Placement, Traits, page_down, page_up};
use crate::prelude::*;

syscall_table! {
    __NR_mmap => partial(sys_mmap, "`MAP_HUGETLB` gives ENOMEM, as on a machine with no huge pages set aside. In an enclave, a writable shared mapping of a standard stream that appends gives EPERM."),
    __NR_munmap => full(|task: &Task, start: usize, length: usize| task.memory.unmap(start, length).map(|()| 0)),
    __NR_mprotect => full(sys_mprotect),
    __NR_mremap => partial(sys_mremap, "`MREMAP_DONTUNMAP` takes only private anonymous memory. Once the code in a host file has been patched, its mapping cannot grow: the call gives EFAULT, or the new pages SIGBUS."),
    __NR_remap_file_pages => partial(sys_remap_file_pages, "The range must lie in one region."),
    __NR_brk => full(|task: &Task, wanted: usize| Ok(task.memory.set_break(wanted))),
    __NR_madvise => partial(sys_madvise, "Page merging and poisoning give EINVAL, and `MADV_REMOVE` on a host file EOPNOTSUPP."),
    __NR_msync => full(sys_msync),
    __NR_mincore => full(sys_mincore),
    __NR_mlock => full(|task: &Task, start: usize, length: usize| sys_mlock2(task, start, length, 0)),
    __NR_mlock2 => partial(sys_mlock2, "`MLOCK_ONFAULT` brings the pages in at once."),
    __NR_munlock => full(sys_munlock),
    __NR_mlockall => partial(sys_mlockall, "`MCL_ONFAULT` brings the pages in at once."),
    __NR_munlockall => full(|task: &Task| task.memory.lock_all(Some(false), false).map(|()| 0)),
}

/// The flags that `MAP_SHARED_VALIDATE` accepts.
const KNOWN_FLAGS: u32 = linux::MAP_TYPE
    | linux::MAP_FIXED
    | linux::MAP_ANONYMOUS
    | linux::MAP_32BIT
    | linux::MAP_GROWSDOWN
    | linux::MAP_DENYWRITE
    | linux::MAP_EXECUTABLE
    | linux::MAP_LOCKED
    | linux::MAP_NORESERVE
    | linux::MAP_POPULATE
    | linux::MAP_NONBLOCK
    | linux::MAP_STACK;

fn sys_mmap(task: &Task, address: usize, length: usize, protection: u32, flags: u32, fd: Fd, offset: u64) -> SysResult {
    let has = |flag| flags & flag != 0;
    require(offset.widen().is_multiple_of(PAGE_SIZE), Errno::EINVAL)?;
    let file = (!has(linux::MAP_ANONYMOUS)).then(|| task.file(fd)).transpose()?;
    require(length != 0 && !(has(linux::MAP_HUGETLB) && file.is_some()), Errno::EINVAL)?;
    let length = page_up(length).filter(|_| !has(linux::MAP_HUGETLB)).ok_or(Errno::ENOMEM)?;
    task.memory.check_bounds(0, length).map_err(|_| Errno::ENOMEM)?;
    let shared = match flags & linux::MAP_TYPE {
        linux::MAP_PRIVATE => false,
        linux::MAP_SHARED => true,
        linux::MAP_SHARED_VALIDATE if file.is_some() => {
            require(!has(!KNOWN_FLAGS), Errno::EOPNOTSUPP).map(|()| true)?
        }
        _ => return Err(Errno::EINVAL),
    };
    require(!has(linux::MAP_GROWSDOWN) || (file.is_none() && !shared), Errno::EINVAL)?;
    if has(linux::MAP_LOCKED) {
        check_lock_limit(task, length, 0..0)
            .map_err(|error| if error == Errno::ENOMEM { Errno::EAGAIN } else { error })?;
    }

    let protection = Protection::from_bits_truncate(protection);
    let mut mapping = match &file {
        Some(file) => Mapping::of_file(task, file, (offset, length), protection, shared)?,
        None if shared => Mapping::shared_zeros(task.kernel, length, protection)?,
        None => Mapping::zeros(length, protection),
    };
    task.kernel.policy.may_map(task, file.as_deref(), protection)?;
    mapping.traits.set(Traits::GROWS_DOWN, has(linux::MAP_GROWSDOWN));
    mapping.traits.set(Traits::LOCKED, has(linux::MAP_LOCKED));
    mapping.traits.set(Traits::UNRESERVED, has(linux::MAP_NORESERVE));
    let placement = match () {
        () if has(linux::MAP_FIXED_NOREPLACE) => Placement::At(address),
        () if has(linux::MAP_FIXED) => Placement::Over(address),
        () if has(linux::MAP_32BIT) => Placement::Low(address),
        () => Placement::Near(address),
    };
    let start = task.memory.map(&mapping, placement)?;
    if let Some(file) = &file {
        file.inner().note_mapping(file, shared && protection.contains(Protection::WRITE));
    }
    // Checking all of a large file would take long, and it may not fit.
    if has(linux::MAP_POPULATE) && !has(linux::MAP_NONBLOCK) && !mapping.is_paged() {
        let writes = !shared && protection.contains(Protection::WRITE);
        // The mapping stands even if its pages cannot be brought in.
        let _ = task.memory.advise(
            start,
            length,
            if writes { linux::MADV_POPULATE_WRITE } else { linux::MADV_POPULATE_READ },
        );
    }
    Ok(start)
}

fn sys_mprotect(task: &Task, start: usize, length: usize, protection: u64) -> SysResult {
    let extras = u64::from(linux::PROT_SEM | linux::PROT_GROWSDOWN);
    require(start.is_multiple_of(PAGE_SIZE), Errno::EINVAL)?;
    if length != 0 {
        let bits = u32::try_from(protection & !extras).ok().and_then(Protection::from_bits).ok_or(Errno::EINVAL)?;
        task.kernel.policy.protect(task, (start, length), bits, protection & u64::from(linux::PROT_GROWSDOWN) != 0)?;
    }
    Ok(0)
}

fn sys_mremap(task: &Task, start: usize, old_length: usize, new_length: usize, flags: u32, target: usize) -> SysResult {
    task.memory.remap(start, old_length, new_length, flags, target)
}

fn sys_remap_file_pages(task: &Task, start: usize, length: usize, protection: usize, page: u64) -> SysResult {
    let (start, length) = (page_down(start), page_down(length));
    require(protection == 0 && length != 0, Errno::EINVAL)?;
    let offset = page.checked_mul(PAGE_SIZE as u64).ok_or(Errno::EINVAL)?;
    task.memory.map(&Mapping::in_place_of(task, start, (offset, length))?, Placement::Over(start)).map(|_| 0)
}

fn sys_madvise(task: &Task, start: usize, length: usize, advice: u32) -> SysResult {
    task.memory.advise(start, length, advice).map(|()| 0)
}

fn sys_msync(task: &Task, start: usize, length: usize, flags: u32) -> SysResult {
    let mode = flags & !linux::MS_INVALIDATE;
    require(start.is_multiple_of(PAGE_SIZE) && matches!(mode, 0 | linux::MS_ASYNC | linux::MS_SYNC), Errno::EINVAL)?;
    task.sync_pages(start, length, flags).map(|()| 0)
}

fn sys_mincore(task: &Task, start: usize, length: usize, out: UserPtr<u8>) -> SysResult {
    task.memory.report_residency(start, length, out).map(|()| 0)
}

fn pages_around(start: usize, length: usize) -> Result<Range<usize>> {
    Ok(page_down(start)..start.checked_add(length).and_then(page_up).ok_or(Errno::EINVAL)?)
}

/// Checks that the process may lock `length` bytes, besides what it has locked outside `range`.
fn check_lock_limit(task: &Task, length: usize, range: Range<usize>) -> Result<()> {
    let limit = task.process.limits.soft(linux::RLIMIT_MEMLOCK).widen();
    let within = task.memory.locked_outside(range).saturating_add(length) <= limit;
    require(
        within || task.credentials().capable(linux::CAP_IPC_LOCK),
        if limit == 0 { Errno::EPERM } else { Errno::ENOMEM },
    )
}

fn sys_mlock2(task: &Task, start: usize, length: usize, flags: u32) -> SysResult {
    require(flags & !linux::MLOCK_ONFAULT == 0, Errno::EINVAL)?;
    let range = pages_around(start, length)?;
    check_lock_limit(task, range.len(), range.clone())?;
    task.memory.lock_pages(range, true).map(|()| 0)
}

fn sys_munlock(task: &Task, start: usize, length: usize) -> SysResult {
    task.memory.lock_pages(pages_around(start, length)?, false).map(|()| 0)
}

fn sys_mlockall(task: &Task, flags: u32) -> SysResult {
    let when = flags & !linux::MCL_ONFAULT;
    require(when != 0 && when & !(linux::MCL_CURRENT | linux::MCL_FUTURE) == 0, Errno::EINVAL)?;
    let now = when & linux::MCL_CURRENT != 0;
    check_lock_limit(task, if now { task.memory.sizes().total } else { 1 }, 0..usize::MAX)?;
    task.memory.lock_all(now.then_some(true), when & linux::MCL_FUTURE != 0).map(|()| 0)
}
