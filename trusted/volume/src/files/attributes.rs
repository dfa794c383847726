//! What a file has besides names and contents.

use cloister_abi::{FileKind, Metadata, Timespec};

use super::PERMISSIONS;
use crate::Volume;
use crate::prelude::*;
use crate::store::records::{self, Kind};
use crate::store::{Growth, Transaction};
use crate::tree::entry::MAX_VALUE;

/// Linux's limits on an extended attribute.
const MAX_ATTRIBUTE_NAME: usize = 255;
const MAX_ATTRIBUTE_VALUE: usize = 65536;

/// A change to a file's attributes. What is `None` stays as it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Update {
    /// The permission bits.
    pub mode: Option<u32>,
    /// The owner.
    pub uid: Option<u32>,
    /// The group.
    pub gid: Option<u32>,
    /// The last read.
    pub accessed: Option<Timespec>,
    /// The last change of contents.
    pub modified: Option<Timespec>,
}

/// Whether an extended attribute must exist before it is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttributeMode {
    /// It may.
    Any,
    /// It must not.
    Create,
    /// It must.
    Replace,
}

/// What the keys of an extended attribute's pieces start with.
fn attribute_prefix(inode: u64, name: &[u8]) -> Result<Vec<u8>> {
    require((1..=MAX_ATTRIBUTE_NAME).contains(&name.len()), Errno::ERANGE)?;
    require(!name.contains(&0), Errno::EINVAL)?;
    Ok(Kind::Attribute.key(inode, &[name, &[0]].concat()))
}

impl Transaction<'_> {
    /// Stores a value that may be too long for one record. Even an empty one has a piece.
    pub(super) fn set_pieces(&mut self, prefix: &[u8], value: &[u8]) {
        for (piece, number) in value.chunks(MAX_VALUE).chain(value.is_empty().then_some(value)).zip(0..=u8::MAX) {
            self.set([prefix, &[number]].concat(), piece);
        }
    }

    fn pieces(&mut self, prefix: Vec<u8>) -> Result<Option<Vec<u8>>> {
        let pieces = self.all(prefix)?;
        Ok((!pieces.is_empty()).then(|| pieces.into_iter().flat_map(|(_, piece)| piece).collect()))
    }

    /// Returns whether the attribute was there.
    fn clear_attribute(&mut self, inode: u64, prefix: Vec<u8>) -> Result<bool> {
        let (file, pieces) = (self.inode(inode)?, self.all(prefix)?);
        self.set_inode(&records::Inode { changed: self.now, ..file })?;
        let existed = !pieces.is_empty();
        pieces.into_iter().for_each(|(key, _)| self.remove(key));
        Ok(existed)
    }
}

impl Volume {
    /// A file's attributes. The device is the caller's to fill in.
    pub fn stat(&self, inode: u64) -> Result<Metadata> {
        self.view(|view| Ok(view.inode(inode)?.metadata()))
    }

    /// Changes a file's attributes.
    pub fn update(&self, inode: u64, update: Update) -> Result<Metadata> {
        self.change(Growth::Shrinks, |transaction| {
            let mut file = transaction.inode(inode)?;
            file.mode = update.mode.map_or(file.mode, |mode| file.mode & !PERMISSIONS | mode & PERMISSIONS);
            file.uid = update.uid.unwrap_or(file.uid);
            file.gid = update.gid.unwrap_or(file.gid);
            file.accessed = update.accessed.unwrap_or(file.accessed);
            file.modified = update.modified.unwrap_or(file.modified);
            file.changed = transaction.now;
            transaction.set_inode(&file).map(|()| file.metadata())
        })
    }

    /// The target of a symbolic link.
    pub fn read_link(&self, inode: u64) -> Result<Vec<u8>> {
        self.view(|view| {
            require(view.inode(inode)?.kind() == FileKind::Symlink, Errno::EINVAL)?;
            view.pieces(Kind::Target.key(inode, &[]))?.ok_or(Error::Damaged)
        })
    }

    /// The value of an extended attribute.
    pub fn attribute(&self, inode: u64, name: &[u8]) -> Result<Vec<u8>> {
        self.view(|view| {
            view.inode(inode)?;
            view.pieces(attribute_prefix(inode, name)?)?.ok_or(Error::Refused(Errno::ENODATA))
        })
    }

    /// The names of a file's extended attributes, in order, each followed by a NUL.
    pub fn attribute_names(&self, inode: u64) -> Result<Vec<u8>> {
        let pieces = self.view(|view| view.inode(inode).and_then(|_| view.all(Kind::Attribute.key(inode, &[]))))?;
        let first_pieces = pieces.iter().filter_map(|(key, _)| records::suffix(key).strip_suffix(&[0]));
        Ok(first_pieces.flatten().copied().collect())
    }

    /// Sets an extended attribute.
    pub fn set_attribute(&self, inode: u64, name: &[u8], value: &[u8], mode: AttributeMode) -> Result<()> {
        let prefix = attribute_prefix(inode, name)?;
        require(value.len() <= MAX_ATTRIBUTE_VALUE, Errno::E2BIG)?;
        self.change(Growth::Grows, |transaction| {
            let existed = transaction.clear_attribute(inode, prefix.clone())?;
            require(!existed || mode != AttributeMode::Create, Errno::EEXIST)?;
            require(existed || mode != AttributeMode::Replace, Errno::ENODATA)?;
            transaction.set_pieces(&prefix, value);
            Ok(())
        })
    }

    /// Removes an extended attribute.
    pub fn remove_attribute(&self, inode: u64, name: &[u8]) -> Result<()> {
        let prefix = attribute_prefix(inode, name)?;
        self.change(Growth::Shrinks, |transaction| {
            require(transaction.clear_attribute(inode, prefix.clone())?, Errno::ENODATA)
        })
    }
}
