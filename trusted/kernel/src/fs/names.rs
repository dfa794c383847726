//! Adding, removing and moving names. The order of the checks is Linux's, since programs can tell.

use cloister_abi::{FileKind, Metadata};
use cloister_boot::journal::{Manner, Purpose};

use super::walk::Last;
use super::{Access, Location, Move, New, Path, notify};
use crate::prelude::*;

/// Looks up a name that need not exist. The caller holds the folder's `changes`.
fn find(task: &Task, folder: &Location, last: Last<'_>) -> Result<Option<(Location, Metadata)>> {
    match folder.lookup(task, last.checked()?) {
        Err(Errno::ENOENT) => Ok(None),
        found => found.map(Some),
    }
}

/// Calls `action` with the folder and name of a path that must not exist yet, in a writable mount.
fn add_name(task: &Task, path: Path<'_>, folder: bool, action: impl Fn(&Location, &[u8]) -> Result<()>) -> Result<()> {
    path.in_parent(task, if folder { Purpose::CreateFolder } else { Purpose::Create }, |parent, last| {
        require(last.is_name(), Errno::EEXIST)?;
        let _changes = parent.entry.changes.lock();
        if let Some((file, _)) = find(task, parent, last)? {
            // A program that makes sure of a folder in this way needs it to be there.
            file.record(task, Manner::Found);
            return Err(Errno::EEXIST);
        }
        require(folder || !last.slash, Errno::ENOENT)?;
        parent.require_writable()?;
        action(parent, last.name)
    })
}

/// Makes a file. Of `new`'s ownership only the mode counts, and the mask applies to it.
pub fn create(task: &Task, path: Path<'_>, new: New<'_>) -> Result<()> {
    add_name(task, path, new.kind == FileKind::Directory, |folder, name| {
        folder.check_create(task)?;
        require(!new.is_real_device() || task.credentials().capable(linux::CAP_MKNOD), Errno::EPERM)?;
        let ownership = folder.entry.ownership().of_child(task, new.kind, new.ownership.mode);
        folder.entry.node.create(folder.at(task), name, New { ownership, ..new })?;
        notify::created(folder, name, new.kind);
        Ok(())
    })
}

/// Gives `file` another name.
pub fn link(task: &Task, file: &Location, path: Path<'_>) -> Result<()> {
    add_name(task, path, false, |folder, name| {
        require(folder.shares_mount(file), Errno::EXDEV)?;
        // As with Linux's `protected_hardlinks`, no one can pin down another's file that they could not change.
        let (ownership, who) = (file.entry.ownership(), task.credentials().clone());
        let harmless = file.entry.kind == FileKind::Regular
            && ownership.mode & linux::S_ISUID == 0
            && ownership.mode & (linux::S_ISGID | linux::S_IXGRP) != linux::S_ISGID | linux::S_IXGRP
            && ownership.allows(&who, FileKind::Regular, Access::READ | Access::WRITE);
        require(harmless || ownership.is_controlled_by(&who), Errno::EPERM)?;
        folder.check_create(task)?;
        require(!file.entry.is_folder(), Errno::EPERM)?;
        folder.entry.node.link(folder.at(task), name, &file.entry)?;
        notify::linked(folder, name, file);
        Ok(())
    })
}

fn remove(task: &Task, parent: &Location, last: Last<'_>, folder: bool) -> Result<()> {
    parent.require_writable()?;
    let _changes = parent.entry.changes.lock();
    let (file, metadata) = parent.lookup(task, last.checked()?)?;
    let wrong_kind = if file.entry.is_folder() { Errno::EISDIR } else { Errno::ENOTDIR };
    require(folder || !last.slash, wrong_kind)?;
    parent.check_remove(task, &metadata)?;
    require(file.entry.is_folder() == folder, wrong_kind)?;
    require(!file.entry.is_fixed(), Errno::EBUSY)?;
    parent.entry.node.remove(parent.at(task), last.name, folder)?;
    parent.entry.forget(last.name);
    file.invalidate(task);
    notify::removed(parent, last.name, &file, &metadata);
    Ok(())
}

/// Removes the name of anything but a folder.
pub fn remove_file(task: &Task, path: Path<'_>) -> Result<()> {
    path.in_parent(task, Purpose::Remove, |parent, last| {
        require(last.is_name(), Errno::EISDIR)?;
        remove(task, parent, last, false)
    })
}

/// Removes an empty folder.
pub fn remove_folder(task: &Task, path: Path<'_>) -> Result<()> {
    path.in_parent(task, Purpose::Remove, |parent, last| match last.name {
        b"" => Err(Errno::EBUSY),
        b"." => Err(Errno::EINVAL),
        b".." => Err(Errno::ENOTEMPTY),
        _ => remove(task, parent, last, true),
    })
}

/// Moves a name, with the flags of `renameat2`.
pub fn rename(task: &Task, from: Path<'_>, to: Path<'_>, flags: u32) -> Result<()> {
    require(matches!(flags, 0 | linux::RENAME_NOREPLACE | linux::RENAME_EXCHANGE), Errno::EINVAL)?;
    from.in_parent(task, Purpose::Remove, |old_folder, old| {
        to.in_parent(task, Purpose::Create, |new_folder, new| {
            require(old_folder.shares_mount(new_folder), Errno::EXDEV)?;
            require(old.is_name(), Errno::EBUSY)?;
            require(new.is_name(), if flags == linux::RENAME_NOREPLACE { Errno::EEXIST } else { Errno::EBUSY })?;
            old_folder.require_writable()?;
            let crossing = old_folder != new_folder;
            let _renames = crossing.then(|| task.kernel.vfs.renames.lock());
            let _changes = (old_folder.entry.changes.lock(), crossing.then(|| new_folder.entry.changes.lock()));
            let source = Side { folder: old_folder, last: old, file: find(task, old_folder, old)? };
            require(source.file.is_some(), Errno::ENOENT)?;
            let target = Side { folder: new_folder, last: new, file: find(task, new_folder, new)? };
            move_name(task, &source, &target, flags)
        })
    })
}

/// One of the two names in a rename, and the file that has it.
struct Side<'a> {
    folder: &'a Location,
    last: Last<'a>,
    file: Option<(Location, Metadata)>,
}

impl Side<'_> {
    fn is_folder(&self) -> bool {
        self.file.as_ref().is_some_and(|(file, _)| file.entry.is_folder())
    }

    /// Whether the other name lies inside this one's file.
    fn holds(&self, other: &Self) -> bool {
        let holds = |(file, _): &(Location, _)| other.folder.entry.is_within(&file.entry);
        self.is_folder() && self.folder != other.folder && self.file.as_ref().is_some_and(holds)
    }

    fn check_change(&self, task: &Task) -> Result<()> {
        match &self.file {
            Some((_, metadata)) => self.folder.check_remove(task, metadata),
            None => self.folder.check_create(task),
        }
    }

    /// Checks that the file can leave for `to`. A folder's `..` changes with its parent.
    fn check_departure(&self, task: &Task, to: Option<&Self>) -> Result<()> {
        let Some((file, _)) = &self.file else { return Ok(()) };
        if self.is_folder() && to.is_some_and(|to| to.folder != self.folder) {
            file.check(task, Access::WRITE)?;
        }
        require(!file.entry.is_fixed(), Errno::EBUSY)
    }
}

fn move_name(task: &Task, source: &Side<'_>, target: &Side<'_>, flags: u32) -> Result<()> {
    let exchange = flags == linux::RENAME_EXCHANGE;
    require(flags != linux::RENAME_NOREPLACE || target.file.is_none(), Errno::EEXIST)?;
    require(!exchange || target.file.is_some(), Errno::ENOENT)?;
    let target_ends_as_folder = if exchange { target.is_folder() } else { source.is_folder() };
    require(
        (source.is_folder() || !source.last.slash) && (target_ends_as_folder || !target.last.slash),
        Errno::ENOTDIR,
    )?;
    require(!source.holds(target), Errno::EINVAL)?;
    require(!target.holds(source), if exchange { Errno::EINVAL } else { Errno::ENOTEMPTY })?;
    let (file, _) = source.file.as_ref().ok_or(Errno::ENOENT)?;
    if target.file.as_ref().is_some_and(|(other, _)| other.entry.id == file.entry.id) {
        return Ok(());
    }
    source.check_change(task)?;
    target.check_change(task)?;
    if !exchange && target.file.is_some() && source.is_folder() != target.is_folder() {
        return Err(if source.is_folder() { Errno::ENOTDIR } else { Errno::EISDIR });
    }
    source.check_departure(task, Some(target))?;
    target.check_departure(task, exchange.then_some(source))?;

    let (old_folder, old_name) = (&source.folder.entry, source.last.name);
    let (new_folder, new_name) = (&target.folder.entry, target.last.name);
    old_folder.node.rename(source.folder.at(task), Move { name: old_name, folder: new_folder, new_name, flags })?;
    let moved = old_folder.take(old_name);
    if !exchange {
        new_folder.forget(new_name);
    } else if let Some(other) = new_folder.take(new_name) {
        old_folder.attach(old_name, &other);
    }
    if let Some(moved) = moved {
        new_folder.attach(new_name, &moved);
    }

    file.invalidate(task);
    notify::moved((source.folder, old_name), (target.folder, new_name), file);
    if let Some((other, metadata)) = &target.file {
        other.invalidate(task);
        if exchange {
            notify::moved((target.folder, new_name), (source.folder, old_name), other);
        } else {
            notify::unlinked(other, metadata);
        }
    }
    Ok(())
}
