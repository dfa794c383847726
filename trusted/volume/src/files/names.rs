//! Folders and the names in them.

use cloister_abi::{FileKind, Metadata};

use super::{New, TOP_FOLDER};
use crate::Volume;
use crate::prelude::*;
use crate::store::records::{self, Inode, Kind, Name, VOLUME};
use crate::store::{Cursor, Growth, Transaction};

const MAX_NAME: usize = 255;
/// The position of a folder's first name. Later names get lower ones, so that a listing under way never meets a name
/// again after a rename.
const FIRST_POSITION: u64 = 1 << 62;
/// The most names that one call lists.
const LISTING: usize = 128;

/// One name in a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    /// The name. It is never empty, `.` or `..`, and holds no `/` or NUL.
    pub name: Vec<u8>,
    /// The file's number.
    pub inode: u64,
    /// The file's type.
    pub kind: FileKind,
    /// The position from which the listing goes on. It stays good while other names come and go.
    pub next: u64,
}

/// What a rename does if the new name exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rename {
    /// Takes it over.
    Replace,
    /// Fails.
    NoReplace,
    /// Swaps the two files. It must exist.
    Exchange,
}

fn check_name(name: &[u8]) -> Result<()> {
    require(name.len() <= MAX_NAME, Errno::ENAMETOOLONG)?;
    require(!matches!(name, b"" | b"." | b"..") && !name.contains(&b'/') && !name.contains(&0), Errno::EINVAL)
}

impl Transaction<'_> {
    /// A folder that has not been removed.
    fn folder(&mut self, number: u64) -> Result<Inode> {
        let folder = self.inode(number)?;
        require(folder.is_folder(), Errno::ENOTDIR)?;
        require(folder.links > 0, Errno::ENOENT).map(|()| folder)
    }

    fn name(&mut self, folder: u64, name: &[u8]) -> Result<Option<Name>> {
        check_name(name)?;
        self.record(&Kind::Name.key(folder, name))
    }

    fn find(&mut self, folder: u64, name: &[u8]) -> Result<Option<Inode>> {
        self.folder(folder)?;
        self.name(folder, name)?.map(|found| self.inode(found.inode.get())).transpose()
    }

    fn existing(&mut self, folder: u64, name: &[u8]) -> Result<Inode> {
        self.find(folder, name)?.ok_or(Error::Refused(Errno::ENOENT))
    }

    /// Makes a name lead to `file`, or to nothing, and keeps the folder's counts. A name that exists keeps its position.
    fn set_name(&mut self, folder: u64, name: &[u8], file: Option<&Inode>) -> Result<()> {
        let (mut folder, old) = (self.folder(folder)?, self.name(folder, name)?);
        let position = match old {
            Some(old) => old.position.get(),
            None => FIRST_POSITION.checked_sub(folder.added).ok_or(Error::Damaged)?,
        };
        let keys = (Kind::Name.key(folder.number, name), Kind::Position.numbered(folder.number, position));
        if let Some(file) = file {
            let entry =
                Name { inode: file.number.into(), position: position.into(), kind: (file.kind() as u32).into() };
            self.set(keys.0, entry.as_bytes());
            self.set(keys.1, &[entry.as_bytes(), name].concat());
        } else {
            self.remove(keys.0);
            self.remove(keys.1);
        }
        let gained = u32::from(file.is_some_and(Inode::is_folder));
        let lost = u32::from(old.is_some_and(|old| old.kind == FileKind::Directory as u32));
        folder.links = folder.links.saturating_sub(lost).checked_add(gained).ok_or(Error::Refused(Errno::EMLINK))?;
        folder.size = (folder.size + u64::from(file.is_some())).saturating_sub(old.is_some().into());
        folder.added += u64::from(old.is_none());
        folder.touch(self.now);
        self.set_inode(&folder)
    }

    /// Gives a file a name in a folder, and stores it.
    fn place(&mut self, mut file: Inode, folder: u64, name: &[u8]) -> Result<Metadata> {
        file.parent = if file.is_folder() { folder } else { 0 };
        file.changed = self.now;
        self.set_inode(&file)?;
        self.set_name(folder, name, Some(&file)).map(|()| file.metadata())
    }

    fn add_link(&mut self, file: Inode, folder: u64, name: &[u8]) -> Result<Metadata> {
        require(!file.is_folder(), Errno::EPERM)?;
        if file.links == 0 {
            self.remove(Kind::Orphan.numbered(VOLUME, file.number));
        }
        let links = file.links.checked_add(1).ok_or(Error::Refused(Errno::EMLINK))?;
        self.place(Inode { links, ..file }, folder, name)
    }

    /// Whether `folder` is `file`, or lies somewhere below it.
    fn is_within(&mut self, mut folder: u64, file: &Inode) -> Result<bool> {
        let mut seen = BTreeSet::new();
        while file.is_folder() && folder != file.number && folder != TOP_FOLDER {
            sound(seen.insert(folder))?;
            folder = self.inode(folder)?.parent;
        }
        Ok(folder == file.number)
    }
}

impl Volume {
    /// Finds a name in a folder.
    pub fn lookup(&self, folder: u64, name: &[u8]) -> Result<Metadata> {
        self.view(|view| Ok(view.existing(folder, name)?.metadata()))
    }

    /// The folder that holds a folder. The top folder holds itself.
    pub fn parent(&self, folder: u64) -> Result<u64> {
        self.view(|view| Ok(view.folder(folder)?.parent))
    }

    /// The next few names in a folder, from a position, where 0 is the start. There are none only at the end.
    pub fn list(&self, folder: u64, from: u64) -> Result<Vec<Listed>> {
        let entries = self.view(|view| {
            view.folder(folder)?;
            view.store.scan(&mut Cursor::numbered(Kind::Position, folder, from), LISTING)
        })?;
        let decode = |(key, value): (Vec<u8>, Vec<u8>)| {
            let (entry, name) = Name::read_from_prefix(&value).ok().filter(|(_, name)| check_name(name).is_ok())?;
            let (kind, next) = (FileKind::from_mode(entry.kind.get())?, records::number(&key).ok()?.checked_add(1)?);
            Some(Listed { name: name.to_vec(), inode: entry.inode.get(), kind, next })
        };
        entries.into_iter().map(decode).collect::<Option<_>>().ok_or(Error::Damaged)
    }

    /// The next few names in a folder that sort after `after`, byte by byte. There are none only at the end.
    pub fn names_after(&self, folder: u64, after: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut cursor = Cursor::new(Kind::Name.key(folder, &[]));
        cursor.from = Some(Kind::Name.key(folder, &[after, &[0]].concat()));
        let entries = self.view(|view| view.folder(folder).and_then(|_| view.store.scan(&mut cursor, LISTING)))?;
        let names = entries.iter().map(|(key, _)| records::suffix(key));
        names.map(|name| sound(check_name(name).is_ok()).map(|()| name.to_vec())).collect()
    }

    /// Makes a file in a folder.
    pub fn make(&self, folder: u64, name: &[u8], new: New<'_>) -> Result<Metadata> {
        self.change(Growth::Grows, |transaction| {
            require(transaction.find(folder, name)?.is_none(), Errno::EEXIST)?;
            let file = transaction.make_inode(new)?;
            transaction.place(Inode { links: if file.is_folder() { 2 } else { 1 }, ..file }, folder, name)
        })
    }

    /// Gives a file that is not a folder another name, or a held file with no name its first.
    pub fn link(&self, inode: u64, folder: u64, name: &[u8]) -> Result<Metadata> {
        self.change(Growth::Grows, |transaction| {
            let file = transaction.inode(inode)?;
            require(transaction.find(folder, name)?.is_none(), Errno::EEXIST)?;
            transaction.add_link(file, folder, name)
        })
    }

    /// As [`link`](Self::link), but takes the name over from any other file that is not a folder.
    pub fn link_over(&self, inode: u64, folder: u64, name: &[u8]) -> Result<()> {
        let orphan = self.change(Growth::Grows, |transaction| {
            let (file, other) = (transaction.inode(inode)?, transaction.find(folder, name)?);
            if file.is_folder() || other.is_none_or(|other| other.number != inode) {
                transaction.add_link(file, folder, name)?;
            }
            let Some(other) = other.filter(|other| other.number != inode) else { return Ok(None) };
            require(!other.is_folder(), Errno::EISDIR)?;
            transaction.drop_link(other)
        })?;
        orphan.into_iter().for_each(|inode| self.reap(inode));
        Ok(())
    }

    /// Removes the name of an empty folder, as `rmdir` does, or of any other file, as `unlink` does.
    pub fn remove(&self, folder: u64, name: &[u8], is_folder: bool) -> Result<()> {
        let orphan = self.change(Growth::Shrinks, |transaction| {
            let file = transaction.existing(folder, name)?;
            require(file.is_folder() == is_folder, if is_folder { Errno::ENOTDIR } else { Errno::EISDIR })?;
            transaction.set_name(folder, name, None)?;
            transaction.drop_link(file)
        })?;
        orphan.into_iter().for_each(|inode| self.reap(inode));
        Ok(())
    }

    /// Moves a name. Each side is a folder and a name in it.
    pub fn rename(&self, from: (u64, &[u8]), to: (u64, &[u8]), how: Rename) -> Result<()> {
        let orphan = self.change(Growth::Grows, |transaction| {
            let (file, other) = (transaction.existing(from.0, from.1)?, transaction.find(to.0, to.1)?);
            require(how != Rename::NoReplace || other.is_none(), Errno::EEXIST)?;
            require(how != Rename::Exchange || other.is_some(), Errno::ENOENT)?;
            require(!transaction.is_within(to.0, &file)?, Errno::EINVAL)?;
            let mut orphan = None;
            match other {
                Some(other) if other.number == file.number => return Ok(None),
                Some(other) if how == Rename::Exchange => {
                    require(!transaction.is_within(from.0, &other)?, Errno::EINVAL)?;
                    transaction.place(other, from.0, from.1)?;
                }
                Some(other) => {
                    require(!transaction.is_within(from.0, &other)?, Errno::ENOTEMPTY)?;
                    let mismatch = if file.is_folder() { Errno::ENOTDIR } else { Errno::EISDIR };
                    require(file.is_folder() == other.is_folder(), mismatch)?;
                    orphan = transaction.drop_link(other)?;
                    transaction.set_name(from.0, from.1, None)?;
                }
                None => transaction.set_name(from.0, from.1, None)?,
            }
            transaction.place(file, to.0, to.1).map(|_| orphan)
        })?;
        orphan.into_iter().for_each(|inode| self.reap(inode));
        Ok(())
    }
}
