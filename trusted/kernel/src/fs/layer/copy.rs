//! Copying a file up. The copy is made whole in a workshop, and one rename then puts it in the tree.
//!
//! That takes no flush: a volume keeps its changes in order, and stores a file's contents before it renames the file.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::{FileKind, Metadata};

use super::lower::Lower;
use super::marks::{self, Origin};
use super::node::LayerNode;
use super::optional;
use super::upper::Upper;
use crate::file::{OpenFile, Options, Source};
use crate::fs::{Location, New, Update};
use crate::prelude::*;

/// The workshop's name in the volume.
const WORK: &[u8] = b"work";
/// How many bytes are copied at a time.
const PIECE: u64 = 128 << 10;

/// Whether a copy needs the contents of a regular file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    Keep,
    /// It is about to be emptied.
    Discard,
}

/// The folder of copies that are not whole yet.
pub struct Workshop {
    folder: Upper,
    /// How many have been begun.
    count: AtomicU64,
}

impl Workshop {
    /// Makes the folder, or clears out what a crash left in it.
    pub fn new(task: &Task, top: &Upper) -> Result<Self> {
        if top.child(task, WORK)?.is_none() {
            top.entry.node.create(top.at(task), WORK, New::plain(FileKind::Directory, 0o700))?;
        }
        let (folder, _) = top.child(task, WORK)?.ok_or(Errno::EIO)?;
        folder.visit_names(task, 0, |name, _| {
            let (left, _) = folder.child(task, &name)?.ok_or(Errno::EIO)?;
            folder.remove(task, &name, left.entry.is_folder()).map(|()| true)
        })?;
        Ok(Self { folder, count: AtomicU64::new(0) })
    }

    /// Makes an empty file, and has `finish` fill it and move it out. What is left behind is removed.
    fn make(&self, task: &Task, new: New<'_>, finish: impl FnOnce(Upper, &[u8]) -> Result<()>) -> Result<()> {
        let (folder, name) = (&self.folder, format!("{}", self.count.fetch_add(1, Relaxed)).into_bytes());
        self.change(|| folder.entry.node.create(folder.at(task), &name, new))?;
        let result = folder.child(task, &name).and_then(|made| finish(made.ok_or(Errno::EIO)?.0, &name));
        // If it is there and cannot be removed, the next run tries again.
        self.change(|| folder.remove(task, &name, new.kind == FileKind::Directory)).ok();
        result
    }

    fn change(&self, change: impl FnOnce() -> Result<()>) -> Result<()> {
        let _changes = self.folder.entry.changes.lock();
        change()
    }
}

impl LayerNode {
    /// The upper file, ready to be changed. It is copied up if it has to be, after the folders above it.
    pub fn raise(&self, task: &Task, contents: Contents) -> Result<&Upper> {
        let waiting = core::iter::successors(Some(self), |node| match node.upper.get() {
            None => node.home.as_ref().map(|home| &*home.folder),
            Some(_) => None,
        });
        for node in waiting.collect::<Vec<_>>().into_iter().rev() {
            node.raise_alone(task, contents)?;
        }
        self.upper.get().ok_or(Errno::EIO)
    }

    fn raise_alone(&self, task: &Task, contents: Contents) -> Result<()> {
        let _copying = self.copying.lock();
        let Some(lower) = self.lower().filter(|_| !self.origin.is_completed()) else { return Ok(()) };
        let origin = Origin { number: self.number, path: lower.path.clone() };
        match self.upper.get() {
            // The lower tree has gained a folder where the program had made one. From now on the two move together.
            Some(upper) => marks::set_origin(task, upper, &origin)?,
            None => self.copy_up(task, &lower, &origin, contents)?,
        }
        self.origin.call_once(|| origin.path);
        Ok(())
    }

    fn copy_up(&self, task: &Task, Lower { location, .. }: &Lower, origin: &Origin, contents: Contents) -> Result<()> {
        let has_contents = self.kind == FileKind::Regular && contents == Contents::Keep;
        let source = has_contents.then(|| location.open_unseen(task, linux::O_RDONLY)).transpose()?;
        let metadata = source.as_ref().map_or_else(|| location.stat(task), |source| source.stat(task))?;
        let target = if self.kind == FileKind::Symlink { location.read_link(task)? } else { Arc::default() };
        let new = New { kind: self.kind, ownership: (&metadata).into(), special: metadata.special, target: &target };
        self.layer.workshop.make(task, new, |copy, name| {
            if let Some(source) = source.filter(|_| metadata.size > 0) {
                copy_contents(task, &source, &copy, &metadata)?;
            }
            copy_attributes(task, location, &copy)?;
            marks::set_origin(task, &copy, origin)?;
            copy.update(task, Update::Times(metadata.accessed, metadata.modified))?;
            self.publish(task, copy, name)
        })
    }

    /// Moves a whole copy from the workshop to the file's name, if the file still has one.
    fn publish(&self, task: &Task, copy: Upper, name: &[u8]) -> Result<()> {
        let (workshop, home) = (&self.layer.workshop, self.home.as_ref().ok_or(Errno::EIO)?);
        let (folder, _names) = (home.folder.upper.get().ok_or(Errno::EIO)?, home.folder.names.lock());
        if !self.is_removed() {
            let before = folder.stat(task)?;
            let place = (folder, &*home.name);
            let moved = workshop.change(|| workshop.folder.rename(task, name, place, linux::RENAME_NOREPLACE));
            // The host has put another kind of file at the name, and that one was copied.
            optional(moved, Errno::EEXIST)?.ok_or(Errno::ESTALE)?;
            // Nothing depends on these. With the whiteout in place, deleting the copy from a full disk takes no room.
            folder.update(task, Update::Times(before.accessed, before.modified)).ok();
            marks::add_whiteout(task, folder, &home.name).ok();
        }
        self.upper.call_once(|| copy);
        Ok(())
    }
}

/// Copies all but the holes.
fn copy_contents(task: &Task, source: &OpenFile, copy: &Upper, metadata: &Metadata) -> Result<()> {
    let (file, size) = (copy.open_unseen(task, linux::O_WRONLY)?, metadata.size);
    let find = |from: u64, whence| -> Result<u64> {
        let found = optional(source.inner().seek(task, 0, from.cast_signed(), whence), Errno::ENXIO)?;
        Ok(found.map_or(size, |offset| offset.clamp(from, size)))
    };
    let (mut buffer, mut offset, mut hole) = (vec![0; size.min(PIECE).widen()], 0, 0);
    while offset < size {
        if offset == hole {
            offset = find(offset, linux::SEEK_DATA)?;
            hole = find(offset, linux::SEEK_HOLE)?;
        }
        let count = source.read_at(task, offset, &mut buffer[..(hole - offset).min(PIECE).widen()])?;
        // Short of the end, that means that the host is changing the file.
        require(count > 0 || offset == size, Errno::ESTALE)?;
        let mut piece = Source::kernel(&buffer[..count]);
        while piece.remaining() > 0 {
            let written = file.write(task, &mut piece, Options::at(offset))?;
            require(written > 0, Errno::EIO)?;
            offset += written as u64;
        }
    }
    copy.entry.node.resize(copy.at(task), &file, size)?;
    // Writing has taken these bits away, unless the caller is root.
    if metadata.mode & (linux::S_ISUID | linux::S_ISGID) != 0 {
        copy.update(task, Update::Mode(metadata.mode & 0o7777))?;
    }
    Ok(())
}

/// Copies the extended attributes, but for access control lists, which no volume keeps.
fn copy_attributes(task: &Task, source: &Location, copy: &Upper) -> Result<()> {
    let names = optional(source.entry.node.attribute_names(source.at(task)), Errno::EOPNOTSUPP)?.unwrap_or_default();
    let is_kept = |name: &&[u8]| !name.is_empty() && !name.starts_with(b"system.") && !marks::is_mark(name);
    for name in names.split(|&byte| byte == 0).filter(is_kept) {
        if let Some(value) = optional(source.entry.node.attribute(source.at(task), name), Errno::ENODATA)? {
            copy.entry.node.set_attribute(copy.at(task), name, Some(&value), 0)?;
        }
    }
    Ok(())
}
