//! Changes to records that take effect together or not at all.

use cloister_abi::Timespec;

use super::chunk::Chunk;
use super::records::{self, Inode, Kind, VOLUME};
use super::{Cursor, Growth, Store};
use crate::prelude::*;
use crate::space::{PAGE_BLOCKS, Page, set_bit};
use crate::tree::entry::{Changes, Entry};

pub struct Transaction<'a> {
    /// Its scans do not see this transaction's changes.
    pub store: &'a mut Store,
    pub now: Timespec,
    changes: Changes,
    /// The blocks that contents start and stop using.
    adopted: Vec<u64>,
    retired: Vec<u64>,
}

impl<'a> Transaction<'a> {
    pub fn new(store: &'a mut Store, now: Timespec) -> Self {
        Self { store, now, changes: Changes::new(), adopted: Vec::new(), retired: Vec::new() }
    }

    pub fn commit(mut self, growth: Growth) -> Result<()> {
        let retired = core::mem::take(&mut self.retired);
        for (addresses, used) in [(&core::mem::take(&mut self.adopted), true), (&retired, false)] {
            for group in addresses.chunk_by(|first, second| first / PAGE_BLOCKS == second / PAGE_BLOCKS) {
                let key = Kind::Used.numbered(VOLUME, group[0] / PAGE_BLOCKS);
                let mut page: Page = self.record(&key)?.unwrap_or_default();
                sound(group.iter().all(|&address| set_bit(&mut page, address, used)))?;
                self.changes.insert(key, (page != Page::default()).then(|| page.as_bytes().to_vec()));
            }
        }
        if self.changes.is_empty() { Ok(()) } else { self.store.apply(self.changes, retired, growth) }
    }

    pub fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.changes.get(key).map_or_else(|| self.store.get(key), |value| Ok(value.clone()))
    }

    pub fn record<T: FromBytes>(&mut self, key: &[u8]) -> Result<Option<T>> {
        self.get(key)?.map(|value| records::decode(&value)).transpose()
    }

    /// The records whose keys start with `prefix`, as they were before this transaction.
    pub fn all(&mut self, prefix: Vec<u8>) -> Result<Vec<Entry>> {
        let (mut cursor, mut entries) = (Cursor::new(prefix), Vec::new());
        while cursor.from.is_some() {
            entries.extend(self.store.scan(&mut cursor, usize::MAX)?);
        }
        Ok(entries)
    }

    pub fn set(&mut self, key: Vec<u8>, value: &[u8]) {
        self.changes.insert(key, Some(value.to_vec()));
    }

    pub fn remove(&mut self, key: Vec<u8>) {
        self.changes.insert(key, None);
    }

    /// A file that has a name or is held. Any other is gone, even while its records are still being removed.
    pub fn inode(&mut self, number: u64) -> Result<Inode> {
        let inode = self.get(&Kind::Inode.key(number, &[]))?.map(|value| Inode::decode(number, &value)).transpose()?;
        inode
            .filter(|inode| inode.links > 0 || self.store.holds.contains_key(&number))
            .ok_or(Error::Refused(Errno::ENOENT))
    }

    pub fn set_inode(&mut self, inode: &Inode) -> Result<()> {
        self.changes.insert(Kind::Inode.key(inode.number, &[]), Some(inode.encode()?));
        Ok(())
    }

    pub fn chunk(&mut self, key: &[u8]) -> Result<Chunk> {
        self.get(key)?.map_or_else(|| Ok(Chunk::default()), |value| Chunk::decode(&value))
    }

    /// Changes a chunk, and accounts for its blocks. Returns by how many they grew.
    pub fn edit_chunk(&mut self, key: Vec<u8>, edit: impl FnOnce(&mut Chunk)) -> Result<i64> {
        let old = self.chunk(&key)?;
        let mut new = old.clone();
        edit(&mut new);
        if new != old {
            self.adopted.extend(new.without(&old).map(|pointer| pointer.address.get()));
            self.retired.extend(old.without(&new).map(|pointer| pointer.address.get()));
            self.changes.insert(key, new.encode());
        }
        Ok(new.0.iter().zip(&old.0).map(|(new, old)| i64::from(new.is_some()) - i64::from(old.is_some())).sum())
    }
}
