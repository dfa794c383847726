//! Opening files.

use cloister_abi::{FileKind, Metadata};
use cloister_boot::journal::{Manner, Purpose};

use super::entry::Link;
use super::folder::Folder;
use super::locks::leases;
use super::usage::{RUNNING, UNSEEN, Usage};
use super::walk::{Last, Walk};
use super::{Access, Entry, Follow, Hold, Jump, Location, Path, Target, notify};
use crate::device;
use crate::file::{Fd, File, OpenFile};
use crate::prelude::*;

/// How to open a file.
#[derive(Clone, Copy, Debug)]
pub struct How {
    /// The flags of `open`, which the caller has checked against each other.
    pub flags: u32,
    /// The permission bits of a new file.
    pub mode: u32,
}

impl How {
    fn has(self, flags: u32) -> bool {
        self.flags & flags != 0
    }

    fn is_exclusive(self) -> bool {
        self.has(linux::O_CREAT) && self.has(linux::O_EXCL)
    }

    fn follow(self) -> Follow {
        if self.has(linux::O_NOFOLLOW) { Follow::No } else { Follow::Yes }
    }

    fn access(self) -> Access {
        let access = match self.flags & linux::O_ACCMODE {
            linux::O_RDONLY => Access::READ,
            linux::O_WRONLY => Access::WRITE,
            _ => Access::READ | Access::WRITE,
        };
        if self.has(linux::O_TRUNC) { access | Access::WRITE } else { access }
    }

    fn purpose(self) -> Purpose {
        match (self.has(linux::O_CREAT), self.access().contains(Access::WRITE)) {
            (true, _) => Purpose::Create,
            (false, true) => Purpose::Write,
            (false, false) => Purpose::Read,
        }
    }

    /// Fails unless `task` may open an existing file in this way.
    fn check(self, task: &Task, location: &Location) -> Result<()> {
        let (kind, access) = (location.entry.kind, self.access());
        require(!self.is_exclusive(), Errno::EEXIST)?;
        require(kind == FileKind::Directory || !self.has(linux::O_DIRECTORY), Errno::ENOTDIR)?;
        match kind {
            FileKind::Directory => require(access == Access::READ && !self.has(linux::O_CREAT), Errno::EISDIR)?,
            FileKind::Symlink => return Err(Errno::ELOOP),
            FileKind::Regular if access.contains(Access::WRITE) => location.require_writable()?,
            _ => {}
        }
        location.check(task, access)?;
        require(
            !self.has(linux::O_NOATIME) || location.entry.ownership().is_controlled_by(&task.credentials()),
            Errno::EPERM,
        )
    }
}

/// A file opened with `O_PATH`.
struct Bookmark {
    location: Location,
    _hold: Hold,
}

impl File for Bookmark {
    fn stat(&self, task: &Task) -> Result<Metadata> {
        self.location.stat(task)
    }
}

/// The same for a file with no path. A reference to that would keep it open, and could start a chain of any length.
struct Likeness(Metadata, String);

impl File for Likeness {
    fn stat(&self, _: &Task) -> Result<Metadata> {
        Ok(self.0)
    }

    fn describe(&self) -> String {
        self.1.clone()
    }
}

/// Opens or creates a file.
pub fn open(task: &Task, path: Path<'_>, how: How) -> Result<Arc<OpenFile>> {
    path.walk(task, how.purpose(), |walk, start| {
        if how.has(linux::O_PATH) {
            bookmark(task, walk.resolve(start, path.text, how.follow(), false)?, how)
        } else if how.has(linux::__O_TMPFILE) {
            create_unnamed(
                task,
                &walk.resolve(start, path.text, how.follow(), false)?.into_location(Errno::ENOTDIR)?,
                how,
            )
        } else {
            let file = open_path(walk, start, path.text, false, how)?;
            file.location().inspect(|location| location.record(task, Manner::Opened));
            Ok(file)
        }
    })
}

fn bookmark(task: &Task, target: Target, how: How) -> Result<Arc<OpenFile>> {
    let is_folder = matches!(&target, Target::Location(location) if location.entry.is_folder());
    require(is_folder || !how.has(linux::O_DIRECTORY), Errno::ENOTDIR)?;
    let location = match target {
        Target::Location(location) => location,
        Target::File(file) => return Ok(OpenFile::new(Likeness(file.stat(task)?, file.inner().describe()), how.flags)),
    };
    let file = Bookmark { _hold: location.hold(task)?, location: location.clone() };
    Ok(OpenFile::at(location, Box::new(file), how.flags))
}

fn create_unnamed(task: &Task, folder: &Location, how: How) -> Result<Arc<OpenFile>> {
    require(folder.entry.is_folder(), Errno::ENOTDIR)?;
    folder.check_create(task)?;
    let ownership = folder.entry.ownership().of_child(task, FileKind::Regular, how.mode);
    let (found, file) = folder.entry.node.create_open(folder.at(task), None, ownership, how.flags)?;
    let name = format!("#{}", found.metadata.inode).as_bytes().into();
    let entry = Entry::new(found, Link { parent: Some(folder.entry.clone()), name, removed: true });
    wrap(task.kernel, folder.with(entry), file, how.flags)
}

/// Opens what `path` leads to. `slash` says that it is the target of a link which a slash came after.
fn open_path(walk: &mut Walk, start: &Location, path: &[u8], slash: bool, how: How) -> Result<Arc<OpenFile>> {
    let task = walk.task;
    let (folder, mut last) = walk.parent(start, path)?;
    last.slash |= slash;
    require(!(last.slash && last.is_name() && how.has(linux::O_CREAT)), Errno::EISDIR)?;
    if !last.slash
        && Walk::is_plain(&folder, last)
        && let Some(file) = open_directly(task, &folder, last, how)?
    {
        return Ok(file);
    }
    let child = walk.step(&folder, last.name, false).map_err(|error| match error {
        // The name was there a moment ago.
        Errno::ENOENT if how.has(linux::O_CREAT) => Errno::ESTALE,
        error => error,
    })?;
    let follow = last.slash || (how.follow() == Follow::Yes && !how.is_exclusive());
    let target = match child.entry.kind {
        FileKind::Symlink if follow => match walk.jump(&child)? {
            Jump::Path(path) => return open_path(walk, &folder, &path, last.slash, how),
            Jump::To(target) => target,
        },
        _ => Target::Location(child),
    };
    match target {
        Target::Location(location) => {
            require(location.entry.is_folder() || !last.slash, Errno::ENOTDIR)?;
            how.check(task, &location)?;
            let file = open_node(task, &location, how.flags)?;
            finish(task, location, file, how)
        }
        Target::File(file) => {
            require(!last.slash && !how.has(linux::O_DIRECTORY), Errno::ENOTDIR)?;
            file.reopen(task, how.flags)
        }
    }
}

/// Opens a name in one step if its file system can, or creates it if it is missing. Otherwise it gives `None`.
fn open_directly(task: &Task, folder: &Location, last: Last<'_>, how: How) -> Result<Option<Arc<OpenFile>>> {
    let (node, at, name) = (&folder.entry.node, folder.at(task), last.name);
    let changes = folder.entry.changes.lock();
    let shortcut = !how.is_exclusive() && (folder.mount.writable || how.access() == Access::READ);
    let missing = match if shortcut { node.open_name(at, name, how.flags) } else { Ok(None) } {
        Ok(Some((found, file))) => {
            let location = folder.admit(task, name, found);
            drop(changes);
            how.check(task, &location)?;
            return finish(task, location, file, how).map(Some);
        }
        Ok(None) => how.has(linux::O_CREAT) && node.stat_name(at, name) == Err(Errno::ENOENT),
        Err(Errno::ENOENT) if how.has(linux::O_CREAT) => true,
        Err(error) => return Err(error),
    };
    if !missing {
        return Ok(None);
    }
    folder.check_create(task)?;
    let ownership = folder.entry.ownership().of_child(task, FileKind::Regular, how.mode);
    match node.create_open(at, Some(name), ownership, how.flags) {
        Ok((found, file)) => {
            notify::created(folder, name, FileKind::Regular);
            wrap(task.kernel, folder.admit(task, name, found), file, how.flags).map(Some)
        }
        // Someone outside made it first.
        Err(Errno::EEXIST) => Ok(None),
        Err(error) => Err(error),
    }
}

fn open_node(task: &Task, location: &Location, flags: u32) -> Result<Box<dyn File>> {
    match (location.entry.node.clone().open(location.at(task), flags)?, location.entry.kind) {
        (Some(file), _) => Ok(file),
        (None, FileKind::Directory) => Ok(Box::new(Folder::new(location.clone()))),
        (None, FileKind::CharDevice) => device::open(task, location.stat(task)?.special, flags),
        (None, _) => Err(Errno::ENXIO),
    }
}

/// Completes the opening of a file that already existed.
fn finish(task: &Task, location: Location, file: Box<dyn File>, how: How) -> Result<Arc<OpenFile>> {
    let file = wrap(task.kernel, location, file, how.flags)?;
    let location = file.location().ok_or(Errno::EBADF)?;
    leases::make_way(task, &file)?;
    location.entry.node.complete_open(location.at(task), &file)?;
    if how.has(linux::O_TRUNC) && location.entry.kind == FileKind::Regular {
        if file.writable() { super::resize(task, &file, 0) } else { location.truncate(task, 0) }?;
    }
    Ok(file)
}

/// Makes the open file, and counts it among the file's users.
pub(super) fn wrap(kernel: &Kernel, location: Location, file: Box<dyn File>, flags: u32) -> Result<Arc<OpenFile>> {
    Usage::begin(&location, flags)?;
    if flags & linux::O_ACCMODE != linux::O_RDONLY {
        // The file's times need not show a change: a store to a mapping leaves them, and the clock is the host's.
        kernel.code.forget(location.entry.id);
        kernel.texts.forget(location.entry.id);
    }
    if flags & UNSEEN == 0 {
        notify::happened(&location, linux::IN_OPEN);
    }
    Ok(OpenFile::at(location, file, flags))
}

impl Location {
    /// Opens the file, as `open` would.
    pub fn open(&self, task: &Task, flags: u32) -> Result<Arc<OpenFile>> {
        let how = How { flags, mode: 0 };
        how.check(task, self)?;
        finish(task, self.clone(), open_node(task, self, flags)?, how)
    }

    /// Opens the file for the kernel itself, with no checks.
    pub(super) fn open_unseen(&self, task: &Task, flags: u32) -> Result<Arc<OpenFile>> {
        self.wrap_unseen(task, open_node(task, self, flags)?, flags)
    }

    /// The same, for a file that its node has already opened.
    pub(super) fn wrap_unseen(&self, task: &Task, file: Box<dyn File>, flags: u32) -> Result<Arc<OpenFile>> {
        wrap(task.kernel, self.clone(), file, flags | UNSEEN)
    }
}

/// Opens a program for `execve`. No one can write it for as long as the result stays open.
pub fn open_executable(task: &Task, folder: Fd, path: &[u8], at_flags: u32) -> Result<Arc<OpenFile>> {
    Path::at(folder, path, at_flags).with(task, Follow::from_flags(at_flags), |target| {
        let location = target.into_location(Errno::EACCES)?;
        require(location.entry.kind != FileKind::Symlink, Errno::ELOOP)?;
        require(location.entry.kind == FileKind::Regular, Errno::EACCES)?;
        location.check(task, Access::EXECUTE)?;
        let file = open_node(task, &location, linux::O_RDONLY)?;
        let file = wrap(task.kernel, location, file, linux::O_RDONLY | RUNNING)?;
        leases::make_way(task, &file).map(|()| file)
    })
}

/// Undoes what [`wrap`] did, at the last close.
pub(super) fn closed(file: &OpenFile) {
    let Some(location) = file.location().filter(|_| !file.is_path()) else { return };
    Usage::end(location, file.flags());
    // That takes in any request that was made after another thread closed its descriptor.
    notify::signals::withdraw(file, None);
    if file.flags() & UNSEEN == 0 {
        notify::happened(location, if file.writable() { linux::IN_CLOSE_WRITE } else { linux::IN_CLOSE_NOWRITE });
    }
}
