//! What a cache of contents needs: room for the writes that it has accepted, and a way to make them later.

use cloister_abi::Timespec;

use crate::Volume;
use crate::prelude::*;
use crate::store::records::{Inode, MAX_SIZE};
use crate::store::{Growth, Transaction};

/// When a file was used in a cache. What is `None` stays as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    /// The last read.
    pub accessed: Option<Timespec>,
    /// The last write.
    pub modified: Option<Timespec>,
}

impl Times {
    /// Brings a file's times of access, modification and change up to date.
    pub fn apply(self, [accessed, modified, changed]: [&mut Timespec; 3]) {
        *accessed = self.accessed.unwrap_or(*accessed);
        *modified = self.modified.unwrap_or(*modified);
        *changed = self.modified.map_or(*changed, |modified| modified.max(*changed));
    }
}

impl Volume {
    /// Keeps room for writing back so many more blocks, until they are [withdrawn](Self::withdraw).
    pub fn promise(&self, blocks: u64) -> Result<()> {
        self.with_room(|store| store.promise(blocks, Growth::Grows))
    }

    /// The same, for blocks `within` a range of a file. If the file has all of that already, a full disk still has room
    /// for a few, which the caller must write back once it is refused more.
    pub fn promise_in(&self, inode: u64, within: Range<u64>, blocks: u64) -> Result<()> {
        self.with_room(|store| {
            // Only on a full disk does it matter whether the file has them already.
            store.promise(blocks, Growth::Grows).or_else(|error| {
                match Transaction::new(store, Timespec::default()).growth(inode, within.clone())? {
                    Growth::Replaces => store.promise(blocks, Growth::Replaces),
                    _ => Err(error),
                }
            })
        })
    }

    /// Makes a promise even if there is no room.
    pub fn overpromise(&self, blocks: u64) {
        self.store.lock().promised += blocks;
    }

    /// Says that blocks which were promised room need it no more.
    pub fn withdraw(&self, blocks: u64) {
        let mut store = self.store.lock();
        store.promised = store.promised.saturating_sub(blocks);
    }

    /// Writes whole blocks that were promised room, from block number `first`, in one transaction. It also sets the
    /// times, and makes the file at least `size` long. Afterwards `blocks` holds nothing of use.
    ///
    /// There may be no blocks. The last one starts before `size`, and has zeros from there on.
    pub fn write_back(&self, inode: u64, first: u64, blocks: &mut [u8], size: u64, times: Times) -> Result<()> {
        let end = first.saturating_add(blocks.len() as u64 / BLOCK);
        require(size <= MAX_SIZE, Errno::EFBIG)?;
        require(blocks.len().is_multiple_of(BLOCK_SIZE) && end <= size.div_ceil(BLOCK), Errno::EINVAL)?;
        self.with_new_blocks(blocks, Growth::Promised, |pointers| {
            let _file = self.lock_contents(inode)?;
            self.change(Growth::Promised, |transaction| {
                let old = transaction.regular(inode)?;
                let mut file = Inode { size: old.size.max(size), ..old };
                times.apply([&mut file.accessed, &mut file.modified, &mut file.changed]);
                transaction.set_pointers(&mut file, first, pointers)?;
                transaction.set_inode(&file)
            })
        })
    }
}
