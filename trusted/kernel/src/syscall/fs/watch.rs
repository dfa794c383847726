//! Locking whole files, and watching files for changes.

use super::{HERE, PathPtr, with_file};
use crate::file::{Fd, OpenFile};
use crate::fs::notify::Inotify;
use crate::fs::{Target, locks};
use crate::prelude::*;

/// The two flags that say what to do about an existing watch.
const EXISTING: u32 = linux::IN_MASK_ADD | linux::IN_MASK_CREATE;
const KNOWN_BITS: u32 = linux::IN_ALL_EVENTS
    | EXISTING
    | linux::IN_UNMOUNT
    | linux::IN_Q_OVERFLOW
    | linux::IN_IGNORED
    | linux::IN_ONLYDIR
    | linux::IN_DONT_FOLLOW
    | linux::IN_EXCL_UNLINK
    | linux::IN_ISDIR
    | linux::IN_ONESHOT;

pub fn sys_flock(task: &Task, fd: Fd, operation: u32) -> SysResult {
    locks::flock(task, &*task.file(fd)?, operation)
}

pub fn sys_inotify_init1(task: &Task, flags: u32) -> SysResult {
    require(flags & !(linux::O_CLOEXEC | linux::O_NONBLOCK) == 0, Errno::EINVAL)?;
    task.install(OpenFile::new(Inotify::new(task.kernel), flags & linux::O_NONBLOCK), flags & linux::O_CLOEXEC != 0)
}

pub fn sys_inotify_init(task: &Task) -> SysResult {
    sys_inotify_init1(task, 0)
}

pub fn sys_inotify_add_watch(task: &Task, fd: Fd, path: PathPtr, mask: u32) -> SysResult {
    require(mask != 0 && mask & !KNOWN_BITS == 0, Errno::EINVAL)?;
    let file = task.file(fd)?;
    let instance = file.downcast::<Inotify>().filter(|_| mask & EXISTING != EXISTING).ok_or(Errno::EINVAL)?;
    let flags = if mask & linux::IN_DONT_FOLLOW != 0 { linux::AT_SYMLINK_NOFOLLOW } else { 0 };
    let add = |file: Target| instance.add(task, &file.into_location(Errno::EACCES)?, mask);
    Ok(with_file(task, HERE, path, flags, add)?.cast_unsigned().widen())
}

pub fn sys_inotify_rm_watch(task: &Task, fd: Fd, watch: i32) -> SysResult {
    task.file(fd)?.downcast::<Inotify>().ok_or(Errno::EINVAL)?.remove(watch)?;
    Ok(0)
}
