//! Changing a file's permissions, owner, times and length.

use cloister_abi::{Timespec, Timeval};

use super::{HERE, LOOKUP_FLAGS, PathPtr, with_file};
use crate::file::Fd;
use crate::fs::{self, Target, Update};
use crate::prelude::*;

const NOW: Timespec = Timespec { seconds: 0, nanoseconds: linux::UTIME_NOW as i64 };
const OMIT: i64 = linux::UTIME_OMIT as i64;

fn update(task: &Task, target: Target, update: Update) -> SysResult {
    target.update(task, update)?;
    Ok(0)
}

fn update_at(task: &Task, folder: Fd, path: PathPtr, flags: u32, change: Update) -> SysResult {
    require(flags & !LOOKUP_FLAGS == 0, Errno::EINVAL)?;
    with_file(task, folder, path, flags, |target| update(task, target, change))
}

pub fn sys_fchmodat2(task: &Task, folder: Fd, path: PathPtr, mode: u32, flags: u32) -> SysResult {
    update_at(task, folder, path, flags, Update::Mode(mode))
}

pub fn sys_fchmodat(task: &Task, folder: Fd, path: PathPtr, mode: u32) -> SysResult {
    sys_fchmodat2(task, folder, path, mode, 0)
}

pub fn sys_chmod(task: &Task, path: PathPtr, mode: u32) -> SysResult {
    sys_fchmodat2(task, HERE, path, mode, 0)
}

pub fn sys_fchmod(task: &Task, fd: Fd, mode: u32) -> SysResult {
    update(task, task.file(fd)?.into(), Update::Mode(mode))
}

fn owner(uid: u32, gid: u32) -> Update {
    let given = |id| (id != u32::MAX).then_some(id);
    Update::Owner(given(uid), given(gid))
}

pub fn sys_fchownat(task: &Task, folder: Fd, path: PathPtr, uid: u32, gid: u32, flags: u32) -> SysResult {
    update_at(task, folder, path, flags, owner(uid, gid))
}

pub fn sys_chown(task: &Task, path: PathPtr, uid: u32, gid: u32) -> SysResult {
    sys_fchownat(task, HERE, path, uid, gid, 0)
}

pub fn sys_lchown(task: &Task, path: PathPtr, uid: u32, gid: u32) -> SysResult {
    sys_fchownat(task, HERE, path, uid, gid, linux::AT_SYMLINK_NOFOLLOW)
}

pub fn sys_fchown(task: &Task, fd: Fd, uid: u32, gid: u32) -> SysResult {
    update(task, task.file(fd)?.into(), owner(uid, gid))
}

fn set_times(task: &Task, folder: Fd, path: PathPtr, times: Option<[Timespec; 2]>, flags: u32) -> SysResult {
    let by_descriptor = path.non_null().is_none() && folder != HERE;
    require(flags & !if by_descriptor { 0 } else { LOOKUP_FLAGS } == 0, Errno::EINVAL)?;
    let times = times.unwrap_or([NOW; 2]);
    let valid = |time: &Timespec| {
        (0..1_000_000_000).contains(&time.nanoseconds) || [NOW.nanoseconds, OMIT].contains(&time.nanoseconds)
    };
    let set = |target| {
        require(times.iter().all(valid), Errno::EINVAL)?;
        update(task, target, Update::Times(times[0], times[1]))
    };
    if by_descriptor { set(task.file(folder)?.into()) } else { with_file(task, folder, path, flags, set) }
}

pub fn sys_utimensat(task: &Task, folder: Fd, path: PathPtr, times: UserPtr<[Timespec; 2]>, flags: u32) -> SysResult {
    match task.memory.read_optional(times)? {
        Some(times) if times.iter().all(|time| time.nanoseconds == OMIT) => Ok(0),
        times => set_times(task, folder, path, times, flags),
    }
}

pub fn sys_futimesat(task: &Task, folder: Fd, path: PathPtr, times: UserPtr<[Timeval; 2]>) -> SysResult {
    let times = task.memory.read_optional(times)?;
    require(times.iter().flatten().all(|time| (0..1_000_000).contains(&time.microseconds)), Errno::EINVAL)?;
    let precise = |time: Timeval| Timespec { seconds: time.seconds, nanoseconds: time.microseconds * 1000 };
    set_times(task, folder, path, times.map(|times| times.map(precise)), 0)
}

pub fn sys_utimes(task: &Task, path: PathPtr, times: UserPtr<[Timeval; 2]>) -> SysResult {
    sys_futimesat(task, HERE, path, times)
}

pub fn sys_utime(task: &Task, path: PathPtr, times: UserPtr<[i64; 2]>) -> SysResult {
    let times = task.memory.read_optional(times)?;
    set_times(task, HERE, path, times.map(|times| times.map(|seconds| Timespec { seconds, nanoseconds: 0 })), 0)
}

fn length(value: i64) -> Result<u64> {
    value.try_into().map_err(|_| Errno::EINVAL)
}

pub fn sys_truncate(task: &Task, path: PathPtr, size: i64) -> SysResult {
    let size = length(size)?;
    with_file(task, HERE, path, 0, |target| target.into_location(Errno::EINVAL)?.truncate(task, size))?;
    Ok(0)
}

pub fn sys_ftruncate(task: &Task, fd: Fd, size: i64) -> SysResult {
    let size = length(size)?;
    fs::resize(task, &*task.file(fd)?, size)?;
    Ok(0)
}

pub fn sys_fallocate(task: &Task, fd: Fd, mode: u32, offset: i64, count: i64) -> SysResult {
    let (file, start, count) = (task.file(fd)?, length(offset)?, length(count)?);
    require(count > 0, Errno::EINVAL)?;
    fs::allocate(task, &file, mode, start..start + count)?;
    Ok(0)
}

pub fn sys_sync(task: &Task) -> SysResult {
    // This call has no way to report a failure.
    task.kernel.vfs.mapped_files.collect().ok();
    for mount in task.kernel.vfs.mounts().into_iter().filter(|mount| mount.writable) {
        mount.system.sync().ok();
    }
    Ok(0)
}

pub fn sys_syncfs(task: &Task, fd: Fd) -> SysResult {
    if let Some(location) = task.file(fd)?.location().filter(|location| location.mount.writable) {
        task.kernel.vfs.mapped_files.collect()?;
        location.mount.system.sync()?;
    }
    Ok(0)
}
