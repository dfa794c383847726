//! Changing a file's owner, permissions, times and length.

use core::ops::Range;

use cloister_abi::{FileKind, Timespec};

use super::{Access, Location, Ownership, Update, notify, regular};
use crate::file::OpenFile;
use crate::prelude::*;

impl Location {
    /// Changes attributes, if `task` may.
    pub fn update(&self, task: &Task, update: Update) -> Result<()> {
        self.require_writable()?;
        let (file, who) = (Ownership::from(&self.stat(task)?), task.credentials().clone());
        let mut event = linux::IN_ATTRIB;
        match update {
            Update::Mode(mode) => {
                require(self.entry.kind != FileKind::Symlink, Errno::EOPNOTSUPP)?;
                require(file.is_controlled_by(&who), Errno::EPERM)?;
                let allowed = if file.keeps_group_bit(&who) { 0o7777 } else { 0o7777 & !linux::S_ISGID };
                self.apply(task, Update::Mode(mode & allowed))?;
            }
            Update::Owner(uid, gid) => {
                let owns = file.uid == who.user.fs;
                let modest = uid.is_none_or(|uid| owns && uid == file.uid)
                    && gid.is_none_or(|gid| owns && (gid == file.gid || who.in_group(gid)));
                require(modest || who.capable(linux::CAP_CHOWN), Errno::EPERM)?;
                let mode = if self.entry.is_folder() { file.mode } else { file.unprivileged_mode(&who) };
                if mode != file.mode {
                    require(file.is_controlled_by(&who), Errno::EPERM)?;
                    self.apply(task, Update::Mode(mode))?;
                }
                self.apply(task, update)?;
            }
            Update::Times(accessed, modified) => {
                let is = |time: Timespec, special: u32| time.nanoseconds == i64::from(special);
                if !file.is_controlled_by(&who) {
                    require(is(accessed, linux::UTIME_NOW) && is(modified, linux::UTIME_NOW), Errno::EPERM)?;
                    require(file.allows(&who, self.entry.kind, Access::WRITE), Errno::EACCES)?;
                }
                self.entry.node.update(self.at(task), update)?;
                if is(modified, linux::UTIME_OMIT) {
                    event = linux::IN_ACCESS;
                } else if is(accessed, linux::UTIME_OMIT) {
                    event = linux::IN_MODIFY;
                }
            }
        }
        notify::happened(self, event);
        Ok(())
    }

    /// Changes the owner or the permissions, with no checks.
    pub(super) fn apply(&self, task: &Task, update: Update) -> Result<()> {
        self.entry.node.update(self.at(task), update)?;
        self.entry.observe(&self.stat(task)?);
        self.invalidate(task);
        Ok(())
    }

    /// Sets the length of a regular file, if `task` may write it.
    pub fn truncate(&self, task: &Task, size: u64) -> Result<()> {
        require(!self.entry.is_folder(), Errno::EISDIR)?;
        require(self.entry.kind == FileKind::Regular, Errno::EINVAL)?;
        resize(task, &*self.open(task, linux::O_WRONLY | super::usage::UNSEEN)?, size)
    }
}

/// Fails if reaching `size` would make a file grow past the caller's limit.
fn check_size(task: &Task, file: &OpenFile, size: u64) -> Result<()> {
    if size > regular::size_limit(task) && size > file.stat(task)?.size {
        regular::check_growth(task, size)
    } else {
        Ok(())
    }
}

/// Sets the length of an open file.
pub fn resize(task: &Task, file: &OpenFile, size: u64) -> Result<()> {
    let location = file.location().filter(|location| location.entry.kind == FileKind::Regular && file.writable());
    let location = location.ok_or(Errno::EINVAL)?;
    check_size(task, file, size)?;
    regular::drop_privileges(task, location)?;
    location.entry.node.resize(location.at(task), file, size)?;
    notify::happened(location, linux::IN_MODIFY);
    Ok(())
}

/// Does what `fallocate` does.
pub fn allocate(task: &Task, file: &OpenFile, mode: u32, range: Range<u64>) -> Result<()> {
    let keep_size = mode & linux::FALLOC_FL_KEEP_SIZE != 0;
    let known = match mode & !linux::FALLOC_FL_KEEP_SIZE {
        0 | linux::FALLOC_FL_ZERO_RANGE | linux::FALLOC_FL_UNSHARE_RANGE => true,
        linux::FALLOC_FL_PUNCH_HOLE => keep_size,
        linux::FALLOC_FL_COLLAPSE_RANGE | linux::FALLOC_FL_INSERT_RANGE => !keep_size,
        _ => false,
    };
    require(known, Errno::EOPNOTSUPP)?;
    require(file.writable(), Errno::EBADF)?;
    let location = match (file.stat(task)?.kind(), file.location()) {
        (FileKind::Regular, Some(location)) => location,
        (FileKind::Regular, None) => return Err(Errno::EOPNOTSUPP),
        (FileKind::Fifo, _) => return Err(Errno::ESPIPE),
        _ => return Err(Errno::ENODEV),
    };
    require(range.end <= super::MAX_SIZE, Errno::EFBIG)?;
    if !keep_size {
        check_size(task, file, range.end)?;
    }
    regular::drop_privileges(task, location)?;
    location.entry.node.allocate(location.at(task), file, mode, range)?;
    notify::happened(location, linux::IN_MODIFY);
    Ok(())
}
