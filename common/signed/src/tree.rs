//! A file's hash tree.
//!
//! Level 0 has a hash for each chunk. Each level above has a hash for each block of the one below, up to a level with
//! one hash: the top. The levels under the top lie in the heap one after another, lowest first. So a file of one chunk
//! takes no room there.

use alloc::vec;
use alloc::vec::Vec;
use core::iter;

use serde::{Deserialize, Serialize};

use crate::hash::{hash_block, hash_file};
use crate::{Error, Hash, Heap, hash_chunk};

/// The bytes that are checked at a time: one page. A file's last chunk may be shorter, and an empty file has an empty one.
pub const CHUNK: usize = 4096;
/// The hashes in a full block.
pub(crate) const BLOCK: u64 = 128;
/// The bytes in a hash.
pub(crate) const HASH: u64 = size_of::<Hash>() as u64;

/// What a regular file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    /// The length in bytes.
    pub size: u64,
    /// Where its tree starts in the heap.
    pub offset: u64,
    /// The hash of the size and the top of the tree. It depends on nothing but the file's bytes.
    pub hash: Hash,
}

impl Contents {
    /// The bytes that its tree takes in the heap.
    pub fn tree_length(&self) -> u64 {
        widths(self.size).sum::<u64>() * HASH
    }
}

/// The number of hashes in each stored level of the tree for a file of `size` bytes.
pub(crate) fn widths(size: u64) -> impl Iterator<Item = u64> {
    iter::successors(Some(size.div_ceil(CHUNK as u64)), |width| Some(width.div_ceil(BLOCK)))
        .take_while(|&width| width > 1)
}

/// Checks parts of one file. It keeps the last block that it used from each level, so nearby chunks need no more reads.
#[derive(Clone, Debug)]
pub struct Tree {
    contents: Contents,
    levels: Vec<Level>,
}

#[derive(Clone, Debug)]
struct Level {
    /// Where it starts, counted from the start of the tree.
    start: u64,
    width: u64,
    /// The index and the hashes of a block that has been checked.
    block: Option<(u64, Vec<Hash>)>,
}

impl Tree {
    /// A checker that has read nothing yet.
    pub fn new(contents: Contents) -> Self {
        let mut end = 0;
        let level = |width| {
            let start = end;
            end += width * HASH;
            Level { start, width, block: None }
        };
        Self { contents, levels: widths(contents.size).map(level).collect() }
    }

    /// Checks that the file holds `bytes` at `offset`. Anything but a run of whole chunks of it is [`Error::Changed`].
    pub fn check(&mut self, heap: &(impl Heap + ?Sized), offset: u64, bytes: &[u8]) -> Result<(), Error> {
        if !offset.is_multiple_of(CHUNK as u64) || offset.saturating_add(bytes.len() as u64) > self.contents.size {
            return Err(Error::Changed);
        }
        for (index, chunk) in (offset / CHUNK as u64..).zip(bytes.chunks(CHUNK)) {
            if !self.holds(heap, 0, index, &hash_chunk(chunk))? {
                return Err(Error::Changed);
            }
        }
        Ok(())
    }

    /// Checks every block of the tree, which needs none of the file's bytes.
    pub fn check_blocks(&mut self, heap: &(impl Heap + ?Sized)) -> Result<(), Error> {
        let blocks = self.levels.first().map_or(0, |lowest| lowest.width.div_ceil(BLOCK));
        (0..blocks).try_for_each(|block| self.load(heap, 0, block).map(drop))
    }

    /// Whether `hash` is the one at `index` of `level`.
    fn holds(&mut self, heap: &(impl Heap + ?Sized), level: usize, index: u64, hash: &Hash) -> Result<bool, Error> {
        if level == self.levels.len() {
            return Ok(hash_file(self.contents.size, hash) == self.contents.hash);
        }
        Ok(self.load(heap, level, index / BLOCK)?.get((index % BLOCK) as usize) == Some(hash))
    }

    /// The checked hashes of a block.
    fn load(&mut self, heap: &(impl Heap + ?Sized), level: usize, block: u64) -> Result<&[Hash], Error> {
        let hashes = match self.levels[level].block.take() {
            Some((kept, hashes)) if kept == block => hashes,
            _ => {
                let (Level { start, width, .. }, first) = (&self.levels[level], block * BLOCK);
                let offset = self.contents.offset.checked_add(start + first * HASH).ok_or(Error::Malformed)?;
                let mut hashes = vec![Hash::default(); (width - first).min(BLOCK) as usize];
                heap.read(offset, hashes.as_flattened_mut())?;
                if !self.holds(heap, level + 1, block, &hash_block(&hashes))? {
                    return Err(Error::Damaged);
                }
                hashes
            }
        };
        Ok(&self.levels[level].block.insert((block, hashes)).1)
    }
}
