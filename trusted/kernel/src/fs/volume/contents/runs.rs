//! The blocks of one file that are in the cache.

use core::ops::Range;

use super::super::BLOCK;
use super::super::buffers::Buffer;
use crate::prelude::*;

/// About what a run costs besides its bytes.
const RUN_COST: u64 = 160;
/// How many runs one call of [`Runs::evict`] looks at.
const SWEEP: usize = 32;

/// A reader takes a reference and lets go of the lock, and a writer who finds one makes a copy.
pub type Bytes = Arc<Buffer>;

struct Run {
    bytes: Bytes,
    /// Whether it has been used since the clock's hand last passed.
    is_recent: bool,
}

impl Run {
    fn blocks(&self, first: u64) -> Range<u64> {
        first..first + self.bytes.len() as u64 / BLOCK
    }
}

/// Runs of blocks that do not overlap, by the number of their first.
#[derive(Default)]
pub struct Runs {
    runs: BTreeMap<u64, Run>,
    cost: u64,
    /// Where eviction goes on.
    hand: u64,
}

/// The length of some blocks, in bytes.
pub fn length_of(blocks: &Range<u64>) -> usize {
    ((blocks.end - blocks.start) * BLOCK).widen()
}

impl Runs {
    /// The memory that they take.
    pub fn cost(&self) -> u64 {
        self.cost
    }

    /// The run that holds a block, and its blocks.
    pub fn get(&mut self, block: u64) -> Option<(Range<u64>, &mut Bytes)> {
        let (&first, run) = self.runs.range_mut(..=block).next_back()?;
        let blocks = Some(run.blocks(first)).filter(|blocks| block < blocks.end)?;
        run.is_recent = true;
        Some((blocks, &mut run.bytes))
    }

    /// How far the gap at the start of `blocks` reaches into them.
    pub fn gap(&self, blocks: Range<u64>) -> Range<u64> {
        blocks.start..self.runs.range(blocks.clone()).next().map_or(blocks.end, |(&first, _)| first)
    }

    /// Fills a gap.
    pub fn insert(&mut self, first: u64, bytes: Buffer) {
        self.cost += bytes.len() as u64 + RUN_COST;
        self.runs.insert(first, Run { bytes: Arc::new(bytes), is_recent: true });
    }

    pub fn remove(&mut self, first: u64) {
        if let Some(run) = self.runs.remove(&first) {
            self.cost -= run.bytes.len() as u64 + RUN_COST;
        }
    }

    /// Stores the part `written` of `bytes`, which are whole blocks from `first`. A block that is not here is stored whole.
    pub fn write(&mut self, first: u64, bytes: Buffer, written: Range<usize>) {
        let (mut block, end) = (first, first + bytes.len() as u64 / BLOCK);
        let place = |block| length_of(&(first..block));
        while block < end {
            if let Some((blocks, run)) = self.get(block) {
                let part = place(block).max(written.start)..place(blocks.end).min(written.end);
                let start = length_of(&(blocks.start..block)) + part.start - place(block);
                Arc::make_mut(run)[start..][..part.len()].copy_from_slice(&bytes[part]);
                block = blocks.end;
                continue;
            }
            let gap = self.gap(block..end);
            if gap == (first..end) {
                return self.insert(first, bytes);
            }
            self.insert(block, bytes.part(place(block)..place(gap.end)));
            block = gap.end;
        }
    }

    /// Removes every run that has some of `blocks`.
    pub fn remove_touching(&mut self, blocks: Range<u64>) {
        let start = self.get(blocks.start).map_or(blocks.start, |(run, _)| run.start);
        while let Some((&first, _)) = self.runs.range(start..blocks.end).next() {
            self.remove(first);
        }
    }

    /// Moves the clock's hand on, and removes the runs that are neither recent nor `needed`.
    pub fn evict(&mut self, needed: impl Fn(&Range<u64>) -> bool) {
        let (mut idle, mut runs) = (Vec::new(), self.runs.range_mut(self.hand..));
        for (&first, run) in runs.by_ref().take(SWEEP) {
            if !core::mem::take(&mut run.is_recent) && !needed(&run.blocks(first)) {
                idle.push(first);
            }
        }
        self.hand = runs.next().map_or(0, |(&first, _)| first);
        idle.into_iter().for_each(|first| self.remove(first));
    }
}
