//! The changes that go straight to the engine: of length, holes and attributes.

use core::ops::Range;

use cloister_hostcall::files::Extent;
use cloister_volume::{Error, Times, Update, Volume};

use super::super::BLOCK;
use super::super::buffers::RUN;
use super::{Contents, State, blocks_of};
use crate::prelude::*;

impl State {
    /// Forgets `blocks`, and the clean blocks that share a run with them. Returns how many were dirty.
    fn forget(&mut self, blocks: Range<u64>) -> u64 {
        let dirty = self.dirty.extract_if(blocks.clone(), |_| true).count() as u64;
        self.spoil_fetches(&blocks);
        self.runs.remove_touching(blocks);
        dirty
    }
}

impl Contents {
    /// Has the engine turn `zeroed` into zeros, or cut it off, and give the file the length `size`. The caller holds
    /// `writer`.
    fn reshape(&self, zeroed: Range<u64>, size: u64, change: impl FnOnce(&Volume) -> Result<(), Error>) -> Result<()> {
        let apply = || {
            let _lane = self.lane.lock();
            // The runs at the edges are about to be forgotten, and the engine needs the blocks that it zeroes in part.
            let (blocks, inner) = (blocks_of(zeroed.clone()), zeroed.start.div_ceil(BLOCK)..zeroed.end / BLOCK);
            if !zeroed.is_empty() {
                for edge in [blocks.start.saturating_sub(RUN)..inner.start, inner.end..blocks.end + RUN] {
                    while !self.write_batch(edge.clone())?.is_empty() {}
                }
            }
            let mut state = self.lock();
            self.system.call(change)?;
            let forgotten = if zeroed.is_empty() { 0 } else { state.forget(blocks) };
            (state.size, state.times.modified, state.is_read) = (size, None, false);
            drop(state);
            self.withdraw(forgotten);
            Ok(())
        };
        match self.mapped_pages() {
            Some(pages) => pages.reshape(zeroed.clone(), size, apply),
            None => apply(),
        }
    }

    /// Sets the length.
    pub fn resize(&self, size: u64) -> Result<()> {
        let _writer = self.writer.lock();
        let end = self.size().next_multiple_of(BLOCK);
        let mut late_error = None;
        self.reshape(size..if size < self.size() { end } else { size }, size, |engine| {
            match engine.resize(self.inode, size) {
                // The engine sets the length before it frees the blocks, and the cache must follow it even if that fails.
                Err(error) if engine.stat(self.inode).is_ok_and(|file| file.size == size) => late_error = Some(error),
                result => result?,
            }
            Ok(())
        })?;
        late_error.map_or(Ok(()), |error| Err(self.system.report(error)))
    }

    /// Sets room aside for `bytes`, and makes the file at least `size` long.
    pub fn allocate(&self, bytes: Range<u64>, size: u64) -> Result<()> {
        let _writer = self.writer.lock();
        self.system.call(|engine| engine.allocate(self.inode, bytes))?;
        self.reshape(0..0, size.max(self.size()), |engine| engine.extend(self.inode, size))
    }

    pub fn punch_hole(&self, bytes: Range<u64>) -> Result<()> {
        let _writer = self.writer.lock();
        let size = self.size();
        let zeroed = if bytes.start < size { bytes.start..bytes.end.min(size.next_multiple_of(BLOCK)) } else { 0..0 };
        self.reshape(zeroed.clone(), size, |engine| {
            // The blocks that made the file this long may be among those that go.
            engine.extend(self.inode, size)?;
            engine.punch_hole(self.inode, zeroed)
        })
    }

    /// Calls `store`, which gives the engine `update`, in such a way that no time in the cache undoes it later.
    pub fn update(&self, update: Update, store: impl FnOnce() -> Result<()>) -> Result<()> {
        if let Some(pages) = self.storable_pages().filter(|_| update.modified.is_some()) {
            pages.collect()?;
        }
        let (_lane, mut state) = (self.lane.lock(), self.lock());
        store()?;
        let Times { accessed, modified } = state.times;
        state.times = Times {
            accessed: accessed.filter(|_| update.accessed.is_none()),
            modified: modified.filter(|_| update.modified.is_none()),
        };
        state.is_read = false;
        Ok(())
    }

    /// Where the next data or hole starts.
    pub fn find(&self, extent: Extent, from: u64) -> Result<u64> {
        self.settle()?;
        self.system.call(|engine| match extent {
            Extent::Data => engine.next_data(self.inode, from),
            Extent::Hole => engine.next_hole(self.inode, from),
        })
    }

    /// Empties the cache of a file that has gone.
    pub fn abandon(&self) {
        let (_lane, mut state) = (self.lane.lock(), self.lock());
        let forgotten = state.forget(0..u64::MAX);
        state.times = Times::default();
        drop(state);
        self.withdraw(forgotten);
    }
}
