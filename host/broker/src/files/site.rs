//! The calls on one file or name, each behind the check that it needs.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use cloister_abi::linux::general as linux;
use cloister_abi::{Errno, Metadata, Timespec};
use cloister_hostcall::files::{Change, Detail};
use cloister_linux::names::{AT_NAME, Name, call};
use rustix::fs::{self, AtFlags, CWD, Mode, OFlags};

use super::layout::Layout;
use super::special::{path_of, reopen};
use super::{Held, Rights};
use crate::require;

/// The flags with which opening a file can change something.
const WRITING: u32 = linux::O_ACCMODE | linux::O_CREAT | linux::O_TRUNC | linux::__O_TMPFILE;

/// A held file, or one name in a held folder. Its attributes may be read; anything else needs a check.
pub struct Site<'a> {
    pub(super) held: Arc<Held>,
    name: &'a [u8],
}

impl<'a> Site<'a> {
    pub(super) fn new(held: Arc<Held>, name: &'a [u8]) -> Result<Self, Errno> {
        require(held.only.as_ref().is_none_or(|only| only == name), Errno::EACCES)?;
        require(held.rights > Rights::Stat || name.is_empty(), Errno::EACCES)?;
        Name::new(held.file.as_fd(), name)?;
        Ok(Self { held, name })
    }

    fn unchecked(&self) -> Result<Name<'_>, Errno> {
        Name::new(self.held.file.as_fd(), self.name)
    }

    fn is_held_file(&self) -> bool {
        matches!(self.name, b"" | b".")
    }

    /// The entries of the tree that are at or below the file.
    pub(super) fn layout(&self) -> Option<Arc<Layout>> {
        let layout = self.held.layout.as_ref()?;
        if self.is_held_file() { Some(layout.clone()) } else { layout.of(self.held.file.as_fd(), self.name) }
    }

    fn is_hidden(&self) -> bool {
        !self.is_held_file() && self.layout().is_some_and(|layout| layout.is_entry)
    }

    /// The file, if it may be used with these rights. One that another entry hides is reached only through that entry.
    fn file(&self, needed: Rights) -> Result<Name<'_>, Errno> {
        require(self.held.rights > Rights::Stat, Errno::EPERM)?;
        require(self.held.rights >= needed, Errno::EROFS)?;
        require(!self.is_hidden(), Errno::EACCES)?;
        self.unchecked()
    }

    /// The name, if it may be added to its folder.
    fn new_entry(&self) -> Result<Name<'_>, Errno> {
        require(self.held.only.is_none() && self.layout().is_none(), Errno::EBUSY)?;
        self.file(Rights::Write)
    }

    /// The name, if it may be added to its folder or taken away.
    ///
    /// In a namespace the kernel does that itself. Linux would let us, who are outside, remove its mount points.
    pub fn entry(&self) -> Result<Name<'_>, Errno> {
        require(self.held.is_kept, Errno::EPERM)?;
        self.new_entry()
    }

    /// Calls `action` with a path of the file.
    fn by_path<T>(&self, needed: Rights, mut action: impl FnMut(&str) -> rustix::io::Result<T>) -> Result<T, Errno> {
        let file = self.file(needed)?;
        let named = (!self.name.is_empty()).then(|| file.open(OFlags::PATH, 0)).transpose()?;
        let path = path_of(named.as_ref().unwrap_or(&self.held.file).as_fd());
        call(|| action(&path))
    }

    /// Of a hidden file it tells only what the kernel needs to mount something there.
    pub fn stat(&self) -> Result<Metadata, Errno> {
        let whole @ Metadata { device, inode, mode, block_size, .. } = self.unchecked()?.stat()?;
        let blank = Metadata { device, inode, mode: mode & linux::S_IFMT, links: 1, block_size, ..Metadata::default() };
        Ok(if self.is_hidden() { blank } else { whole })
    }

    pub(super) fn open(&self, flags: OFlags, mode: u32) -> Result<OwnedFd, Errno> {
        let file = self.file(if flags.bits() & WRITING == 0 { Rights::Read } else { Rights::Write })?;
        let reopen = |file: &OwnedFd| reopen(file.as_fd(), flags, mode, self.held.has_devices);
        if flags.contains(OFlags::CREATE) {
            // What is there already could be of any kind.
            self.entry()?.open(flags | OFlags::EXCL, mode)
        } else if self.name.is_empty() {
            reopen(&self.held.file)
        } else if flags.intersects(OFlags::PATH | OFlags::DIRECTORY) {
            file.open(flags, mode)
        } else {
            reopen(&file.open(OFlags::PATH, 0)?)
        }
    }

    pub fn inspect(&self, detail: Detail<'_>, buffer: &mut [u8]) -> Result<usize, Errno> {
        match detail {
            Detail::Target => self.file(Rights::Read)?.target(buffer),
            Detail::Attribute(name) => self.by_path(Rights::Read, |path| fs::getxattr(path, name, &mut *buffer)),
            Detail::AttributeNames => self.by_path(Rights::Read, |path| fs::listxattr(path, &mut *buffer)),
        }
    }

    /// Makes this a name of `file`. That must be writable already, since it will be through the new name.
    pub fn link(&self, file: &Site<'_>) -> Result<(), Errno> {
        let (folder, name) = self.new_entry()?.parts();
        require(file.held.rights == Rights::Write, Errno::EXDEV)?;
        file.by_path(Rights::Write, |path| fs::linkat(CWD, path, folder, name, AtFlags::SYMLINK_FOLLOW))
    }

    pub fn change(&self, change: &Change<'_>) -> Result<(), Errno> {
        let time = |time: Timespec| fs::Timespec { tv_sec: time.seconds, tv_nsec: time.nanoseconds };
        match *change {
            Change::Mode(mode) => self.by_path(Rights::Write, |path| fs::chmod(path, Mode::from_raw_mode(mode))),
            Change::Owner(user, group) => {
                let (folder, name) = self.file(Rights::Write)?.parts();
                let (user, group) = (user.map(fs::Uid::from_raw_unchecked), group.map(fs::Gid::from_raw_unchecked));
                call(|| fs::chownat(folder, name, user, group, AT_NAME))
            }
            Change::Times(accessed, modified) => {
                let (folder, name) = self.file(Rights::Write)?.parts();
                let times = fs::Timestamps { last_access: time(accessed), last_modification: time(modified) };
                call(|| fs::utimensat(folder, name, &times, AT_NAME))
            }
            Change::SetAttribute { name, value, flags } => {
                let flags = fs::XattrFlags::from_bits_retain(flags);
                self.by_path(Rights::Write, |path| fs::setxattr(path, name, value, flags))
            }
            Change::RemoveAttribute(name) => self.by_path(Rights::Write, |path| fs::removexattr(path, name)),
            // The kernel does these itself, with a file that is open for writing.
            Change::Size(_) | Change::Allocate(..) => Err(Errno::EINVAL),
        }
    }
}
