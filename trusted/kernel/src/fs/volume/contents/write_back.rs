//! Giving the engine what the cache has accepted.

use core::ops::Range;

use cloister_volume::{Error, Times, Volume};

use super::super::BLOCK;
use super::super::buffers::RUN;
use super::super::workers::Job;
use super::runs::length_of;
use super::{Contents, Locked, State};
use crate::prelude::*;

/// The helper starts on a stream that has this many dirty blocks, and the writer waits for it at this many.
const HELPED_STREAM: u64 = 8 * RUN;
const MAX_STREAM: u64 = 32 * RUN;
/// A stream of this many blocks leaves none in the cache.
const LONG_STREAM: u64 = 64 * RUN;
/// The helper starts on any file when one part in so many of the cache is dirty, and writers stop at one in so many.
const HELPED_PARTS: u64 = 4;
const MAX_PARTS: u64 = 2;

impl State {
    /// The first dirty blocks in `within` that follow each other, up to a run's worth.
    fn next_batch(&self, within: Range<u64>) -> Range<u64> {
        let Some(&first) = self.dirty.range(within.clone()).next() else { return 0..0 };
        let dirty = self.dirty.range(first..within.end).zip(first..first + RUN);
        first..first + dirty.take_while(|&(&block, expected)| block == expected).count() as u64
    }

    fn is_streaming_past(&self, blocks: u64) -> bool {
        (self.dirty.len() as u64).min(self.stream.blocks()) >= blocks
    }
}

impl Contents {
    /// Gives the engine the next dirty blocks in `within`, and the times. Returns which, and none once all are clean.
    /// The caller holds the lane.
    pub(super) fn write_batch(&self, within: Range<u64>) -> Result<Range<u64>> {
        let mut state = self.lock();
        let (batch, times) = (state.next_batch(within), state.times);
        if batch.is_empty() && times == Times::default() {
            return Ok(batch);
        }
        let (size, mut runs, mut block) = (state.size.min(batch.end * BLOCK), Vec::new(), batch.start);
        while block < batch.end {
            let (run, bytes) = state.runs.get(block).ok_or(Errno::EIO)?;
            runs.push((bytes.clone(), length_of(&(run.start..block))..length_of(&(run.start..run.end.min(batch.end)))));
            block = run.end;
        }
        batch.clone().for_each(|block| _ = state.dirty.remove(&block));
        state.writing = batch.clone();
        drop(state);

        let mut blocks = Vec::with_capacity(length_of(&batch));
        runs.into_iter().for_each(|(bytes, part)| blocks.extend_from_slice(&bytes[part]));
        let result = self.system.ask(|engine| engine.write_back(self.inode, batch.start, &mut blocks, size, times));
        self.finish_batch(times, result)?;
        Ok(batch)
    }

    fn finish_batch(&self, times: Times, result: Result<(), Error>) -> Result<()> {
        let mut state = self.lock();
        let (unsaved, batch) = (state.unsaved_blocks(), core::mem::take(&mut state.writing));
        // If the file has gone, no one is left to read it.
        let result = if result == Err(Error::Refused(Errno::ENOENT)) { Ok(()) } else { result };
        if result.is_err() {
            state.dirty.extend(batch);
        } else {
            state.times = if state.times == times { Times::default() } else { state.times };
            if state.stream.blocks() >= LONG_STREAM {
                batch.for_each(|block| state.drop_behind(block));
            }
        }
        let withdrawn = unsaved - state.unsaved_blocks();
        drop(state);
        self.withdraw(withdrawn);
        result.map_err(|error| self.system.report(error))
    }

    pub(super) fn withdraw(&self, blocks: u64) {
        if blocks > 0 {
            self.system.tell(|engine| engine.withdraw(blocks));
        }
    }

    /// Gives the engine all that was written before the call. It makes one pass, however fast others write.
    pub fn write_back(&self) -> Result<()> {
        let mut rest = 0..self.size().div_ceil(BLOCK);
        loop {
            let _lane = self.lane.lock();
            match self.write_batch(rest.clone())? {
                batch if batch.is_empty() => return Ok(()),
                batch => rest.start = batch.end,
            }
        }
    }

    /// The same, with what mappings have stored.
    pub fn settle(&self) -> Result<()> {
        self.storable_pages().map_or(Ok(()), |pages| pages.collect()).and(self.write_back())
    }

    /// Makes the file durable, and with it every change that the engine has.
    pub fn sync(&self) -> Result<()> {
        self.settle()?;
        self.system.call(Volume::sync)
    }

    /// Writes back one batch to make room, and says whether there is more worth writing.
    pub fn write_behind(&self) -> Result<bool> {
        let _lane = self.lane.lock();
        let batch = self.write_batch(0..u64::MAX)?;
        self.system.workers.note_written(batch.end - batch.start);
        // A stream's last block may be written again at once.
        let state = self.state.lock();
        Ok(state.is_streaming_past(RUN + 1) || !batch.is_empty() && self.system.cache.is_dirtier_than(HELPED_PARTS))
    }

    /// Holds a writer back while the engine lags too far behind. It fails if the engine takes nothing.
    pub(super) fn make_room(&self) -> Result<()> {
        let cache = &self.system.cache;
        if self.state.lock().is_streaming_past(MAX_STREAM) {
            self.write_behind()?;
        }
        // One dirty block keeps its whole run here, so a few can fill the cache.
        if cache.is_overfull() {
            let _ = cache.each_dirty(|contents| contents.write_back());
        }
        if cache.is_dirtier_than(MAX_PARTS) {
            let result = cache.each_dirty(|contents| {
                while cache.is_dirtier_than(HELPED_PARTS) && contents.write_behind()? {}
                Ok(())
            });
            return if cache.is_dirtier_than(MAX_PARTS) { result } else { Ok(()) };
        }
        Ok(())
    }

    pub(super) fn after_write(&self, state: Locked<'_>) {
        let is_streaming = state.is_streaming_past(HELPED_STREAM);
        drop(state);
        if is_streaming || self.system.cache.is_dirtier_than(HELPED_PARTS) {
            self.request(Job::WriteBehind);
        }
        self.system.cache.trim();
    }

    /// Says that the file has been closed. So that only open files wait in memory, it is written back now, unless it
    /// has no name, or a reader leaves that to a writer. What fails stays in the cache.
    pub fn note_close(&self, could_write: bool) {
        let state = self.state.lock();
        let is_due = state.is_listed && (could_write || state.unsaved_blocks() == 0);
        drop(state);
        if is_due && self.system.stored_metadata(self.inode).is_ok_and(|file| file.links > 0) {
            let _ = self.write_back();
        }
    }
}
