//! How files begin and end.
//!
//! Freeing a large file takes many transactions. The first leaves a note, and the next writer finishes whatever a crash
//! left noted, so no half-freed file is ever seen.

use cloister_abi::{FileKind, Metadata};

use super::{New, PERMISSIONS, TOP_FOLDER};
use crate::Volume;
use crate::prelude::*;
use crate::store::chunk::Chunk;
use crate::store::records::{self, Inode, Kind, Totals, VOLUME};
use crate::store::{Cursor, Growth, Transaction};

/// How many records one transaction removes. The room that is kept for deleting depends on it.
pub const STEP: usize = 8;
const MAX_TARGET: usize = 4095;

pub fn make_top_folder(transaction: &mut Transaction<'_>, new: New<'_>) -> Result<()> {
    require(new.kind == FileKind::Directory, Errno::ENOTDIR)?;
    let inode = transaction.make_inode(new)?;
    transaction.set_inode(&Inode { links: 2, parent: TOP_FOLDER, ..inode })
}

impl Transaction<'_> {
    fn edit_totals(&mut self, edit: impl FnOnce(&mut Totals) -> Option<()>) -> Result<Totals> {
        let key = Kind::Totals.key(VOLUME, &[]);
        let mut totals = self.record(&key)?.unwrap_or_default();
        edit(&mut totals).ok_or(Error::Damaged)?;
        self.set(key, totals.as_bytes());
        Ok(totals)
    }

    /// A file with no links, for the caller to store.
    pub(super) fn make_inode(&mut self, new: New<'_>) -> Result<Inode> {
        require(new.kind != FileKind::Anonymous, Errno::EINVAL)?;
        let totals = self.edit_totals(|totals| {
            totals.last_inode = totals.last_inode.get().checked_add(1)?.into();
            totals.files = totals.files.get().checked_add(1)?.into();
            Some(())
        })?;
        let mut inode = Inode {
            number: totals.last_inode.get(),
            mode: new.kind as u32 | new.mode & PERMISSIONS,
            uid: new.uid,
            gid: new.gid,
            accessed: self.now,
            born: self.now,
            ..Inode::default()
        };
        inode.touch(self.now);
        match new.kind {
            FileKind::CharDevice | FileKind::BlockDevice => inode.special = new.special,
            FileKind::Symlink => {
                require(!new.target.is_empty(), Errno::ENOENT)?;
                require(new.target.len() <= MAX_TARGET, Errno::ENAMETOOLONG)?;
                self.set_pieces(&Kind::Target.key(inode.number, &[]), new.target);
                inode.size = new.target.len() as u64;
            }
            _ => {}
        }
        Ok(inode)
    }

    /// Records the loss of a name. Returns the file if that was its last.
    pub(super) fn drop_link(&mut self, mut inode: Inode) -> Result<Option<u64>> {
        require(!inode.is_folder() || inode.size == 0, Errno::ENOTEMPTY)?;
        inode.links = if inode.is_folder() { 0 } else { inode.links.saturating_sub(1) };
        inode.changed = self.now;
        self.set_inode(&inode)?;
        if inode.links == 0 {
            self.set(Kind::Orphan.numbered(VOLUME, inode.number), &[]);
        }
        Ok((inode.links == 0).then_some(inode.number))
    }
}

impl Volume {
    /// Makes a regular file with no name, as `O_TMPFILE` does, and holds it once.
    pub fn create_unnamed(&self, new: New<'_>) -> Result<Metadata> {
        require(new.kind == FileKind::Regular, Errno::EINVAL)?;
        let inode = self.change(Growth::Grows, |transaction| {
            let inode = transaction.make_inode(new)?;
            transaction.set(Kind::Orphan.numbered(VOLUME, inode.number), &[]);
            transaction.set_inode(&inode).map(|()| inode)
        })?;
        self.store.lock().holds.insert(inode.number, 1);
        Ok(inode.metadata())
    }

    /// Keeps a file usable after it loses its last name, until as many calls of [`release`](Self::release).
    pub fn hold(&self, inode: u64) -> Result<()> {
        self.view(|view| {
            view.inode(inode)?;
            *view.store.holds.entry(inode).or_default() += 1;
            Ok(())
        })
    }

    /// Ends one hold. If it was the last on a file with no name, the file's space is freed.
    pub fn release(&self, inode: u64) {
        let mut store = self.store.lock();
        match store.holds.get_mut(&inode) {
            Some(holds @ 2..) => *holds -= 1,
            _ => {
                store.holds.remove(&inode);
                drop(store);
                self.reap(inode);
            }
        }
    }

    /// Frees a file, if it has neither a name nor a hold. After a failure its note stays, for the next writer.
    pub(super) fn reap(&self, inode: u64) {
        let note = Kind::Orphan.numbered(VOLUME, inode);
        if self.view(|view| Ok(!view.store.holds.contains_key(&inode) && view.get(&note)?.is_some())) == Ok(true) {
            let _file = self.lock_file(inode);
            let _ = self.remove_records(inode, &note);
        }
    }

    fn remove_records(&self, inode: u64, note: &[u8]) -> Result<()> {
        sound(inode != VOLUME)?;
        let mut cursor = Cursor::new(inode.to_be_bytes().to_vec());
        while cursor.from.is_some() {
            cursor = self.change(Growth::Shrinks, |transaction| {
                let mut cursor = cursor.clone();
                for (key, _) in transaction.store.scan(&mut cursor, STEP)? {
                    if Kind::Chunk.matches(&key) {
                        transaction.edit_chunk(key, |chunk| *chunk = Chunk::default())?;
                    } else {
                        transaction.remove(key);
                    }
                }
                // Two threads may both have found the file ready to go.
                if cursor.from.is_none() && transaction.get(note)?.is_some() {
                    transaction.remove(note.to_vec());
                    let cut = Kind::Cut.numbered(VOLUME, inode);
                    if transaction.get(&cut)?.is_some() {
                        transaction.remove(cut);
                    }
                    transaction.edit_totals(|totals| totals.files.get().checked_sub(1).map(|n| totals.files.set(n)))?;
                }
                Ok(cursor)
            })?;
        }
        Ok(())
    }

    /// Finishes what the last writer left noted. What is damaged stays, and harms nothing else.
    pub(crate) fn remove_leftovers(&self) {
        for kind in [Kind::Orphan, Kind::Cut] {
            let mut cursor = Cursor::new(kind.key(VOLUME, &[]));
            while let Some((key, _)) = self.view(|view| view.store.scan(&mut cursor, 1)).unwrap_or_default().pop() {
                match records::number(&key) {
                    Ok(inode) if kind == Kind::Orphan => self.reap(inode),
                    Ok(inode) => drop(self.lock_contents(inode)),
                    Err(_) => {}
                }
            }
        }
    }
}
