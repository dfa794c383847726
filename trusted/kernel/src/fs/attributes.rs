//! Changing a file's owner, permissions, times and length.

use core::ops::Range;

use cloister_abi::{FileKind, Metadata, Timespec};
use cloister_hostcall::files::Change;
use cloister_hostcall::system::Clock;

use super::{Access, Inherited, Location, Ownership, Target, Update, notify, regular};
use crate::file::OpenFile;
use crate::prelude::*;
use crate::process::Credentials;

fn is(time: Timespec, special: u32) -> bool {
    time.nanoseconds == i64::from(special)
}

/// Fails unless `who` may make `update` to `file`. Otherwise it gives the changes that make it up.
fn plan(who: &Credentials, file: &Metadata, update: Update) -> Result<[Option<Update>; 2]> {
    let (kind, file) = (file.kind(), Ownership::from(file));
    let controls = require(file.is_controlled_by(who), Errno::EPERM);
    match update {
        Update::Mode(mode) => {
            require(kind != FileKind::Symlink, Errno::EOPNOTSUPP).and(controls)?;
            let allowed = if file.keeps_group_bit(who) { 0o7777 } else { 0o7777 & !linux::S_ISGID };
            return Ok([Some(Update::Mode(mode & allowed)), None]);
        }
        Update::Owner(uid, gid) => {
            let owns = file.uid == who.user.fs;
            let modest = uid.is_none_or(|uid| owns && uid == file.uid)
                && gid.is_none_or(|gid| owns && (gid == file.gid || who.in_group(gid)));
            require(modest || who.capable(linux::CAP_CHOWN), Errno::EPERM)?;
            let mode = file.unprivileged_mode(who);
            if mode != file.mode && kind != FileKind::Directory {
                return controls.map(|()| [Some(Update::Mode(mode)), Some(update)]);
            }
        }
        Update::Times(accessed, modified) if is(accessed, linux::UTIME_NOW) && is(modified, linux::UTIME_NOW) => {
            require(controls.is_ok() || file.allows(who, kind, Access::WRITE), Errno::EACCES)?;
        }
        Update::Times(..) => controls?,
    }
    Ok([Some(update), None])
}

/// Whether `update` gives a file the owners that it has, at the very time of its last change. SQLite does so to each journal,
/// and asking the host would take a trip to the broker. A program could lose its capabilities by it.
fn changes_nothing(task: &Task, file: &Metadata, update: Update) -> bool {
    let Update::Owner(uid, gid) = update else { return false };
    (uid.unwrap_or(file.uid), gid.unwrap_or(file.gid)) == (file.uid, file.gid)
        && file.mode & 0o7111 == 0
        && file.changed >= task.kernel.host.now(Clock::RealtimeCoarse).into()
}

impl Target {
    /// Changes attributes, if `task` may.
    pub fn update(&self, task: &Task, update: Update) -> Result<()> {
        let steps = || -> Result<_> {
            let file = self.stat(task)?;
            let steps = plan(&task.credentials(), &file, update)?.into_iter().flatten();
            Ok(steps.filter(move |&step| !changes_nothing(task, &file, step)))
        };
        match self {
            Self::Location(location) => {
                location.require_writable()?;
                let _same_file = location.hold(task)?;
                steps()?.try_for_each(|step| location.apply(task, step))?;
                let event = match update {
                    Update::Times(_, modified) if is(modified, linux::UTIME_OMIT) => linux::IN_ACCESS,
                    Update::Times(accessed, _) if is(accessed, linux::UTIME_OMIT) => linux::IN_MODIFY,
                    _ => linux::IN_ATTRIB,
                };
                notify::happened(location, event);
                Ok(())
            }
            Self::File(file) => {
                // A file that the application was given only to read is not its to change.
                let inherited = Inherited::of(task, file).filter(|_| file.writable()).ok_or(Errno::EPERM)?;
                steps()?.try_for_each(|step| inherited.change(task, step.into()))
            }
        }
    }
}

impl Location {
    /// Changes attributes, with no checks.
    pub(super) fn apply(&self, task: &Task, update: Update) -> Result<()> {
        self.entry.node.update(self.at(task), update)?;
        if !matches!(update, Update::Times(..)) {
            // The change is made even if the name has gone since.
            self.stat(task).inspect(|metadata| self.entry.observe(metadata)).ok();
            self.invalidate(task);
        }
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
    require(file.writable(), Errno::EINVAL)?;
    let Some(location) = file.location() else {
        let inherited = Inherited::of(task, file).ok_or(Errno::EINVAL)?;
        check_size(task, file, size)?;
        return inherited.change(task, Change::Size(size));
    };
    require(location.entry.kind == FileKind::Regular, Errno::EINVAL)?;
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
    match file.stat(task)?.kind() {
        FileKind::Regular => {}
        FileKind::Fifo => return Err(Errno::ESPIPE),
        _ => return Err(Errno::ENODEV),
    }
    require(range.end <= super::MAX_SIZE, Errno::EFBIG)?;
    if !keep_size {
        check_size(task, file, range.end)?;
    }
    let Some(location) = file.location() else {
        return Inherited::of(task, file).ok_or(Errno::EOPNOTSUPP)?.change(task, Change::Allocate(mode, range));
    };
    regular::drop_privileges(task, location)?;
    location.entry.node.allocate(location.at(task), file, mode, range)?;
    notify::happened(location, linux::IN_MODIFY);
    Ok(())
}
