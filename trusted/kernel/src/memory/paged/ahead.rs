//! Fetching blocks on a second processor before they are touched. A program that gets there first never waits for it.

use core::ops::Range;

use cloister_platform::Protection;

use super::{Need, PageCache, Paged, View};
use crate::prelude::*;

/// The most runs that wait.
const MAX_RUNS: usize = 64;
/// A program that starts touches much of its code and data, and little of its large constant tables. These are the
/// longest mappings of each kind that are fetched whole.
const MAX_CODE_OR_DATA: u64 = 4 << 20;
const MAX_CONSTANT: u64 = 256 << 10;
/// How many blocks ahead of a program that reads in order the second processor works.
const LEAD: u64 = 4;

/// Runs of blocks that may soon be touched, longest first. The shortest is fetched first, as the likeliest to be used.
pub(super) type Ahead = Mutex<Vec<(Weak<Paged>, Range<u64>)>>;

impl PageCache {
    /// Fetches one block that may soon be touched, and says whether there was one. The service thread calls it.
    pub fn read_ahead(&self) -> bool {
        let Some((file, block)) = self.next_ahead() else { return false };
        if self.is_full() || View::new(&file).fetch(block, Need::Perhaps).is_err() {
            self.ahead.lock().clear();
        }
        true
    }

    fn next_ahead(&self) -> Option<(Arc<Paged>, u64)> {
        let mut ahead = self.ahead.lock();
        loop {
            let (file, blocks) = ahead.last_mut()?;
            if let Some(file) = file.upgrade()
                && let Some(block) = blocks.find(|&block| !file.is_begun(block))
            {
                return Some((file, block));
            }
            ahead.pop();
        }
    }
}

impl Paged {
    /// Notes that `bytes` of the file are being mapped.
    pub(in crate::memory) fn note_mapping(self: &Arc<Self>, bytes: Range<u64>, protection: Protection) {
        let is_constant = protection == Protection::READ;
        if !protection.is_empty()
            && bytes.end - bytes.start <= if is_constant { MAX_CONSTANT } else { MAX_CODE_OR_DATA }
        {
            self.expect(self.blocks_in(bytes));
        }
    }

    /// Notes that a block was touched. If the program reads in order, each processor gets half of the blocks.
    pub(super) fn note_touch(self: &Arc<Self>, block: u64) {
        if block.checked_sub(1).is_some_and(|before| self.is_begun(before)) {
            self.expect(block + LEAD..self.blocks_in(0..self.size()).end.min(block + LEAD + 1));
        }
    }

    /// Whether a block is full, or some thread has set out to fill it.
    fn is_begun(&self, block: u64) -> bool {
        self.blocks.lock().contains_key(&block)
    }

    fn expect(self: &Arc<Self>, blocks: Range<u64>) {
        if self.kernel.machine.processors < 2 || blocks.clone().all(|block| self.is_begun(block)) {
            return;
        }
        let mut ahead = self.kernel.pages.ahead.lock();
        let was_idle = ahead.is_empty();
        let place = ahead.partition_point(|(_, other)| other.end - other.start >= blocks.end - blocks.start);
        ahead.insert(place, (Arc::downgrade(self), blocks));
        if ahead.len() > MAX_RUNS {
            ahead.remove(0);
        }
        drop(ahead);
        if was_idle {
            self.kernel.service.wake();
        }
    }
}
