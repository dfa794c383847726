//! Open folders.

use cloister_abi::{FileKind, Metadata};
use cloister_boot::journal::{Manner, Purpose};

use super::host::HostFolder;
use super::{Listed, Location, Visitor, notify};
use crate::file::{File, OpenFile, Sink, Transfer};
use crate::prelude::*;

/// The positions that `.` and `..` take up before a node's own.
const DOTS: u64 = 2;

/// An open folder whose node lists it.
pub struct Folder(Location);

impl Folder {
    pub fn new(location: Location) -> Self {
        Self(location)
    }

    fn list(&self, task: &Task, from: u64, visit: &mut Visitor<'_>) -> Result<()> {
        let entry = &self.0.entry;
        require(!entry.is_removed(), Errno::ENOENT)?;
        let dots = [(&b"."[..], entry.id), (b"..", entry.parent().map_or(entry.id, |parent| parent.id))];
        for ((name, id), next) in dots.into_iter().zip(1..) {
            if from < next && !visit(Listed { name, inode: id.inode, kind: FileKind::Directory, next }) {
                return Ok(());
            }
        }
        let mut shifted = |name: Listed<'_>| visit(Listed { next: name.next.saturating_add(DOTS), ..name });
        entry.node.list(self.0.at(task), from.saturating_sub(DOTS), &mut shifted)
    }
}

/// The position that `lseek` leads to in a folder.
pub(super) fn seek(current: u64, offset: i64, whence: u32) -> Result<u64> {
    require(matches!(whence, linux::SEEK_SET | linux::SEEK_CUR), Errno::EINVAL)?;
    super::regular::advance(if whence == linux::SEEK_CUR { current } else { 0 }, offset)
}

impl File for Folder {
    fn stat(&self, task: &Task) -> Result<Metadata> {
        self.0.stat(task)
    }

    fn read(&self, _: &mut Transfer<'_>, _: &mut Sink<'_>) -> Result<usize> {
        Err(Errno::EISDIR)
    }

    fn seekable(&self) -> bool {
        true
    }

    fn seek(&self, _: &Task, current: u64, offset: i64, whence: u32) -> Result<u64> {
        seek(current, offset, whence)
    }

    fn sync(&self, _: &Task, _data_only: bool) -> Result<()> {
        self.0.mount.system.sync()
    }
}

/// Shows `visit` the next names in an open folder, and moves past those that it takes. It has room for about `room`
/// bytes of `struct linux_dirent64`.
pub fn list(task: &Task, file: &OpenFile, room: usize, visit: &mut Visitor<'_>) -> Result<()> {
    let location = file.location().filter(|location| location.entry.is_folder()).ok_or(Errno::ENOTDIR)?;
    let mut position = file.offset();
    let from = *position;
    let mut advancing = |name: Listed<'_>| {
        let taken = visit(name);
        if taken {
            *position = name.next;
        }
        taken
    };
    match (file.downcast::<HostFolder>(), file.downcast::<Folder>()) {
        (Some(folder), _) => folder.list(task, from, room, &mut advancing)?,
        (_, Some(folder)) => folder.list(task, from, &mut advancing)?,
        (None, None) => return Err(Errno::ENOTDIR),
    }
    if from == 0 {
        location.record(task, Manner::Listed);
        if location.mount.may_hide_files() {
            location.deny(task, b"", Purpose::List);
        }
    }
    notify::happened(location, linux::IN_ACCESS);
    Ok(())
}
