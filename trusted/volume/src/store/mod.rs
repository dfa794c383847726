//! The file system's records: the tree, and above it the changes that have not been merged into it.
//!
//! A change is accepted only when the disk has set aside the room to merge it. So a full disk refuses a change at once,
//! and never fails the commit of one that was accepted.

pub mod chunk;
mod merge;
pub mod records;
mod transaction;

use core::ops::Bound;

use records::{Kind, VOLUME};
pub use transaction::Transaction;

use crate::device::Device;
use crate::prelude::*;
use crate::space::{Bitmap, Space};
use crate::tree::entry::{self, Changes, Entry};
use crate::tree::{Tree, blocks_to_merge};

/// About what the map of changes spends on each, besides its bytes.
const CHANGE_OVERHEAD: usize = 128;

/// How much of the room that is kept free a change may use. Each may use more than the one before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Growth {
    Grows,
    /// It writes over contents, so the room that it takes comes back with the next commit.
    Replaces,
    /// It grows into room that was promised to it.
    Promised,
    Shrinks,
}

/// A place in a scan of the records whose keys start in some way. It stays good while records come and go.
#[derive(Clone)]
pub struct Cursor {
    prefix: Vec<u8>,
    /// The lowest key that has not been seen, until the end is reached.
    pub from: Option<Vec<u8>>,
}

impl Cursor {
    pub fn new(prefix: Vec<u8>) -> Self {
        Self { from: Some(prefix.clone()), prefix }
    }

    /// A file's records of one kind, starting at a number.
    pub fn numbered(kind: Kind, inode: u64, from: u64) -> Self {
        Self { prefix: kind.key(inode, &[]), from: Some(kind.numbered(inode, from)) }
    }
}

pub struct Store {
    device: Arc<Device>,
    pub tree: Tree,
    pub space: Space,
    changes: Changes,
    change_bytes: usize,
    /// The earlier changes that are being merged now, and the blocks that this may still take.
    merging: Arc<Changes>,
    merging_room: u64,
    /// The nodes that merging the changes will replace, by the address of their first copies.
    touched: BTreeSet<u64>,
    /// The keys that have changed since the last commit began.
    unlogged: BTreeSet<Vec<u8>>,
    /// Blocks that are no longer used, but that the last durable state may need.
    pub retired: Vec<u64>,
    /// How many of the first of them the commit that is under way will free.
    releasing: usize,
    /// How many transactions there have been since the volume was opened.
    pub sequence: u64,
    /// How many times each file is held.
    pub holds: BTreeMap<u64, u64>,
    /// How many blocks of contents a cache has been promised room for.
    pub promised: u64,
    /// Why no change is accepted.
    pub refusal: Option<Error>,
}

impl Store {
    /// A store that accepts no changes yet.
    pub fn new(device: Arc<Device>, tree: Tree) -> Self {
        Self {
            device,
            tree,
            space: Space::default(),
            changes: Changes::new(),
            change_bytes: 0,
            merging: Arc::default(),
            merging_room: 0,
            touched: BTreeSet::new(),
            unlogged: BTreeSet::new(),
            retired: Vec::new(),
            releasing: 0,
            sequence: 0,
            holds: BTreeMap::new(),
            promised: 0,
            refusal: Some(Error::Refused(Errno::EROFS)),
        }
    }

    /// Finds out which blocks are free, and accepts changes from then on. `fixed` has the headers and the log.
    pub fn start_writing(&mut self, fixed: impl Iterator<Item = u64>) -> Result<()> {
        let mut busy = self.used_by_contents()?;
        fixed.into_iter().try_for_each(|address| busy.claim(address))?;
        self.tree.walk(&self.device, &mut |link| {
            link.iter().try_for_each(|copy| busy.claim(copy.address.get())).map(|()| true)
        })?;
        self.find_touched()?;
        (self.space, self.refusal) = (Space::new(busy), None);
        Ok(())
    }

    /// The blocks that are recorded as holding contents.
    pub fn used_by_contents(&mut self) -> Result<Bitmap> {
        let (mut used, mut cursor) = (Bitmap::default(), Cursor::new(Kind::Used.key(VOLUME, &[])));
        while cursor.from.is_some() {
            for (key, value) in self.scan(&mut cursor, usize::MAX)? {
                used.claim_page(records::number(&key)?, records::decode(&value)?)?;
            }
        }
        Ok(used)
    }

    pub fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let changed = self.changes.get(key).or_else(|| self.merging.get(key));
        changed.map_or_else(|| self.tree.get(&self.device, key), |value| Ok(value.clone()))
    }

    /// The next few records, at most `limit`. There are none only at the end. After a failure the cursor is where the
    /// damage starts.
    pub fn scan(&mut self, cursor: &mut Cursor, limit: usize) -> Result<Vec<Entry>> {
        while let Some(from) = cursor.from.as_deref() {
            let place = self.tree.locate(&self.device, from, |_| {});
            let (leaf, until) = (place.leaf.clone()?, place.until());
            let wanted = |key: &[u8]| key.starts_with(&cursor.prefix) && until.is_none_or(|until| key < until);
            let [merging, changes] = [&*self.merging, &self.changes].map(|changes| {
                changes.range::<[u8], _>((Bound::Included(from), Bound::Unbounded)).take_while(|(key, _)| wanted(key))
            });
            let stored = entry::borrowed(&leaf.entries[leaf.below(from)..]);
            let entries = entry::overlay(entry::overlay(stored, merging), changes);
            let entries: Vec<Entry> =
                entries.take_while(|(key, _)| wanted(key)).take(limit).map(entry::owned).collect();
            cursor.from = match entries.last() {
                Some((last, _)) if entries.len() == limit => Some([last, &[0][..]].concat()),
                _ => until.filter(|until| until.starts_with(&cursor.prefix)).map(<[u8]>::to_vec),
            };
            if !entries.is_empty() {
                return Ok(entries);
            }
        }
        Ok(Vec::new())
    }

    /// The first key after the leaf, or the damage, where `key` lies.
    pub fn skip(&mut self, key: &[u8]) -> Option<Vec<u8>> {
        self.tree.locate(&self.device, key, |_| {}).until().map(<[u8]>::to_vec)
    }

    /// Takes in changes that are already in the log, or are about to be.
    pub fn absorb(&mut self, changes: impl IntoIterator<Item = entry::Change>) {
        for (key, value) in changes {
            self.change_bytes += entry::size(&key, value.as_deref());
            if let Some(old) = self.changes.get(&key) {
                self.change_bytes -= entry::size(&key, old.as_deref());
            }
            self.changes.insert(key, value);
        }
    }

    /// Applies all of a transaction's changes, or none.
    fn apply(&mut self, changes: Changes, retired: Vec<u64>, growth: Growth) -> Result<()> {
        let mut touched = BTreeSet::new();
        for key in changes.keys().filter(|key| !self.changes.contains_key(*key)) {
            // This also refuses a change that could not be merged because its leaf is damaged.
            self.tree.locate(&self.device, key, |link| _ = touched.insert(link[0].address.get())).leaf?;
        }
        touched.retain(|address| !self.touched.contains(address));
        let bytes: usize = changes.iter().map(|(key, value)| entry::size(key, value.as_deref())).sum();
        let to_merge = blocks_to_merge(self.nodes_to_merge(touched.len(), changes.len()), self.change_bytes + bytes);
        self.space.ensure(&self.device, self.merging_room + to_merge + self.reserve(growth))?;

        self.touched.extend(touched);
        self.unlogged.extend(changes.keys().cloned());
        self.absorb(changes);
        self.retired.extend(retired);
        self.sequence += 1;
        Ok(())
    }

    /// The blocks that a change must leave free, so that deleting and writing over contents work on a full disk.
    fn reserve(&self, growth: Growth) -> u64 {
        // In a larger volume, a step's blocks can be spread over more pages of the bitmap.
        let to_delete = 256 + (self.space.size() / 256).min(2048);
        // Promised blocks need records too, and room to merge those.
        let promised = self.promised + self.promised / 8 + if self.promised > 0 { 128 } else { 0 };
        // One transfer with its records, and what records gain for good as scattered writes split their runs.
        let to_replace = 512 + self.space.size() / 64;
        match growth {
            Growth::Grows => to_delete + promised + to_replace,
            Growth::Replaces => to_delete + promised,
            Growth::Promised => to_delete,
            Growth::Shrinks => 0,
        }
    }

    /// Keeps room for so many more blocks of contents.
    pub fn promise(&mut self, blocks: u64, growth: Growth) -> Result<()> {
        self.promised += blocks;
        let needed = self.room_to_merge() + self.reserve(growth);
        self.space.ensure(&self.device, needed).inspect_err(|_| self.promised -= blocks)
    }

    /// Takes free blocks for contents.
    pub fn take_blocks(&mut self, count: u64, growth: Growth) -> Result<Vec<u64>> {
        self.space.ensure(&self.device, count + self.room_to_merge() + self.reserve(growth))?;
        self.space.take(&self.device, count)
    }

    /// Whether there is anything to merge.
    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty() || !self.merging.is_empty()
    }

    /// Whether the changes, or merging them, take more than `memory`, or so many blocks wait for a commit that the disk
    /// would grow for no good reason.
    pub fn is_due(&self, memory: usize) -> bool {
        self.change_bytes + self.changes.len() * CHANGE_OVERHEAD + self.nodes_to_merge(0, 0) * BLOCK_SIZE > memory
            || (self.retired.len() - self.releasing) as u64 > (self.space.size() / 8).clamp(2048, 65536)
    }

    /// Begins a commit, and returns the changes since the last one began, for the log.
    pub fn take_unlogged(&mut self) -> Vec<u8> {
        self.releasing = self.retired.len();
        let mut record = Vec::new();
        for key in core::mem::take(&mut self.unlogged) {
            entry::encode(&mut record, &key, self.changes.get(&key).and_then(Option::as_deref));
        }
        record
    }

    /// Frees the blocks that were retired before the commit began, now that it has made a state without them durable.
    pub fn release_retired(&mut self) {
        self.space.release(&self.retired[..self.releasing]);
        self.retired.drain(..core::mem::take(&mut self.releasing));
    }
}
