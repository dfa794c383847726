//! What the regular files of every file system have in common.

use cloister_abi::Timespec;
use cloister_hostcall::files::Extent;

use super::{Location, MAX_SIZE, Update, notify};
use crate::file::{OpenFile, Source, Transfer};
use crate::prelude::*;
use crate::signal::Signal;

/// The offset that lies `distance` from `base`.
pub fn advance(base: u64, distance: i64) -> Result<u64> {
    base.checked_add_signed(distance).filter(|&offset| offset <= MAX_SIZE).ok_or(Errno::EINVAL)
}

/// The offset that `lseek` leads to in a file with this `size`, whose data and holes `find` finds.
pub fn seek(
    (current, offset, whence): (u64, i64, u32),
    size: impl FnOnce() -> Result<u64>,
    find: impl FnOnce(Extent, u64) -> Result<u64>,
) -> Result<u64> {
    let start = u64::try_from(offset).map_err(|_| Errno::ENXIO);
    match whence {
        linux::SEEK_SET => advance(0, offset),
        linux::SEEK_CUR => advance(current, offset),
        linux::SEEK_END => advance(size()?, offset),
        linux::SEEK_DATA => find(Extent::Data, start?),
        linux::SEEK_HOLE => find(Extent::Hole, start?),
        _ => Err(Errno::EINVAL),
    }
}

/// The largest that `task` may make a file.
pub fn size_limit(task: &Task) -> u64 {
    task.process.limits.soft(linux::RLIMIT_FSIZE).min(MAX_SIZE)
}

/// Fails unless `task` may make a file as large as `size`.
pub fn check_growth(task: &Task, size: u64) -> Result<()> {
    if size > task.process.limits.soft(linux::RLIMIT_FSIZE) {
        task.raise(Signal::XFSZ);
        return Err(Errno::EFBIG);
    }
    require(size <= MAX_SIZE, Errno::EFBIG)
}

/// Cuts a write at `offset` short at the limit on a file's size, and fails if none of it fits.
pub fn limit_write(task: &Task, offset: u64, source: &mut Source<'_>) -> Result<()> {
    check_growth(task, offset.saturating_add(1))?;
    source.limit(size_limit(task).saturating_sub(offset).widen());
    Ok(())
}

/// Takes away the privileges that a program gives, before `task` changes its contents.
pub fn drop_privileges(task: &Task, location: &Location) -> Result<()> {
    let privileged = || location.entry.ownership().mode & (linux::S_ISUID | linux::S_ISGID) != 0;
    if !privileged() || task.credentials().capable(linux::CAP_FSETID) {
        return Ok(());
    }
    location.entry.observe(&location.stat(task)?);
    let ownership = location.entry.ownership();
    let mode = ownership.unprivileged_mode(&task.credentials());
    match if mode == ownership.mode { Ok(()) } else { location.apply(task, Update::Mode(mode)) } {
        // A host that refuses is not letting us write as root, and so clears the bits itself.
        Err(Errno::EPERM) => Ok(()),
        result => result,
    }
}

/// Whether a read of a file with these times is recorded. As with `relatime`, only the first after a change is.
pub fn is_unread(accessed: Timespec, modified: Timespec, changed: Timespec) -> bool {
    accessed <= modified.max(changed)
}

/// Does a read, and tells the file's watchers.
pub fn reading(file: &OpenFile, read: impl FnOnce() -> Result<usize>) -> Result<usize> {
    let count = read()?;
    if let Some(location) = file.location().filter(|_| count > 0) {
        notify::happened(location, linux::IN_ACCESS);
    }
    Ok(count)
}

/// Does a write that is not empty, and tells the file's watchers.
pub fn writing(
    transfer: &mut Transfer<'_>,
    source: &mut Source<'_>,
    write: impl FnOnce(&mut Transfer<'_>, &mut Source<'_>) -> Result<usize>,
) -> Result<usize> {
    let Some(location) = transfer.file.location().filter(|_| source.remaining() > 0) else { return Ok(0) };
    drop_privileges(transfer.task, location)?;
    let count = write(transfer, source)?;
    notify::happened(location, linux::IN_MODIFY);
    Ok(count)
}

/// The result of a transfer that moved `done` bytes and then ended with `result`.
pub fn progress(done: usize, result: Result<()>) -> Result<usize> {
    if done > 0 { Ok(done) } else { result.map(|()| 0) }
}
