//! A mapping's hold on the blocks that it may have opened.

use core::ops::Range;

use cloister_platform::MemoryObject;

use super::{Block, Need, Paged};
use crate::prelude::*;

/// How many full blocks on each side of a touched one are opened with it.
const AROUND: usize = 32;

/// Keeps blocks from being emptied, until it is dropped. The regions that come of one mapping share a view, in a forked
/// child too, and no page of theirs allows any access unless the view holds its block.
pub struct View {
    pub(super) file: Arc<Paged>,
    held: Mutex<BTreeSet<u64>>,
    /// Those of them that it may have opened for stores to the file.
    written: Mutex<BTreeSet<u64>>,
}

impl View {
    /// A view that holds nothing.
    pub fn new(file: &Arc<Paged>) -> Self {
        Self { file: file.clone(), held: Mutex::default(), written: Mutex::default() }
    }

    /// The memory object that its regions map.
    pub fn object(&self) -> &Arc<dyn MemoryObject> {
        &self.file.object
    }

    /// Holds a block, and fills it unless it is full.
    pub(super) fn fetch(&self, index: u64, need: Need) -> Result<()> {
        let (mut held, mut blocks) = (self.held.lock(), self.file.blocks.lock());
        let block = blocks.entry(index).or_default();
        block.holders += usize::from(held.insert(index));
        let is_full = block.is_full;
        drop((blocks, held));
        if is_full { Ok(()) } else { self.file.fill(index, need) }
    }

    /// Becomes a writer of a block that was fetched.
    pub(super) fn admit_store(&self, index: u64) -> Result<()> {
        self.file.admit_store(index, || self.written.lock().insert(index))
    }

    /// How many bytes a sync searches for its sake.
    pub(super) fn written_bytes(&self) -> u64 {
        self.written.lock().len() as u64 * self.file.block_size
    }

    /// Holds the run of full blocks around one that was fetched, as far as it lies `within`, and returns that run.
    pub(super) fn hold_around(&self, index: u64, within: Range<u64>) -> Range<u64> {
        let (mut held, mut blocks) = (self.held.lock(), self.file.blocks.lock());
        let mut hold = |index: &u64| {
            let block = blocks.get_mut(index).filter(|block| block.is_full);
            block.map(|block| block.holders += usize::from(held.insert(*index))).is_some()
        };
        let first = (within.start..index).rev().take(AROUND).take_while(&mut hold).last();
        let last = (index + 1..within.end).take(AROUND).take_while(&mut hold).last();
        first.unwrap_or(index)..last.unwrap_or(index) + 1
    }
}

impl Drop for View {
    fn drop(&mut self) {
        self.written.get_mut().iter().for_each(|&index| self.file.dismiss_writer(index));
        let mut blocks = self.file.blocks.lock();
        for index in self.held.get_mut().iter() {
            match blocks.get_mut(index) {
                Some(Block { holders: 1, is_full: false, .. }) => drop(blocks.remove(index)),
                Some(block) => block.holders -= 1,
                None => {}
            }
        }
    }
}
