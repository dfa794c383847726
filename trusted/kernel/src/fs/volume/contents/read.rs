//! Reading through the cache, and ahead of a program that reads in order.

use core::ops::Range;

use cloister_volume::Error;

use super::super::BLOCK;
use super::super::buffers::RUN;
use super::super::workers::Job;
use super::runs::Bytes;
use super::{Contents, Locked, State, blocks_of, overlap};
use crate::file::Sink;
use crate::fs::regular::progress;
use crate::memory::Need;
use crate::prelude::*;

/// The helper reads ahead of a stream that has come this many blocks, and at most this far.
const HELPED_STREAM: u64 = 2 * RUN;
const WINDOW: u64 = 16 * RUN;

/// Transfers of which each began where the last ended.
#[derive(Default)]
pub struct Stream(Range<u64>);

impl Stream {
    /// Records a transfer, and says how many blocks the stream had come before it.
    pub fn advance(&mut self, offset: u64, length: usize) -> u64 {
        let start = if offset == self.0.end { self.0.start } else { offset };
        self.0 = start..offset.saturating_add(length as u64);
        (offset - start) / BLOCK
    }

    /// How many blocks it has come.
    pub(super) fn blocks(&self) -> u64 {
        (self.0.end - self.0.start) / BLOCK
    }
}

/// A gap that some thread is filling. If the gap changes meanwhile, this is taken off the list, and the thread drops
/// what it has read.
pub(super) struct Fetch {
    blocks: Range<u64>,
    /// Locked until the thread is done.
    gate: Arc<Mutex<()>>,
}

impl State {
    pub(super) fn spoil_fetches(&mut self, blocks: &Range<u64>) {
        self.fetches.retain(|fetch| !overlap(&fetch.blocks, blocks));
    }

    fn fetch_of(&self, block: u64) -> Option<&Fetch> {
        self.fetches.iter().find(|fetch| fetch.blocks.contains(&block))
    }

    /// As many of `blocks` as one fetch should take. The first lies in the file, and is neither here nor on its way.
    fn missing(&self, blocks: Range<u64>) -> Range<u64> {
        let fetches = self.fetches.iter().map(|fetch| fetch.blocks.start).filter(|&start| start > blocks.start);
        let end = fetches.fold(blocks.end.min(blocks.start + RUN).min(self.size.div_ceil(BLOCK)), u64::min);
        self.runs.gap(blocks.start..end)
    }

    /// The next blocks that a reader will soon want, and that no one is fetching.
    fn next_ahead(&mut self) -> Option<Range<u64>> {
        while self.ahead.start < self.ahead.end.min(self.size.div_ceil(BLOCK)) {
            let block = self.ahead.start;
            let coming = self.fetch_of(block).map(|fetch| fetch.blocks.end);
            match self.runs.get(block).map(|(blocks, _)| blocks.end).or(coming) {
                Some(end) => self.ahead.start = end,
                None => return Some(self.missing(block..u64::MAX)),
            }
        }
        None
    }
}

impl Contents {
    /// Reads for a program, whose reads in order have come `streamed` blocks.
    pub fn read(&self, task: &Task, offset: u64, streamed: u64, sink: &mut Sink<'_>) -> Result<usize> {
        if let Some(pages) = self.storable_pages() {
            return sink.fill(task, |done, buffer| pages.read_with_stores(offset + done as u64, buffer));
        }
        let before = sink.done();
        let result = self.copy_out(offset, streamed, sink, Need::Now);
        self.await_mappings();
        progress(sink.done() - before, result)
    }

    /// Fills `sink`, as far as the file goes.
    pub(super) fn copy_out(&self, start: u64, streamed: u64, sink: &mut Sink<'_>, need: Need) -> Result<()> {
        let mut offset = start;
        while sink.remaining() > 0 {
            let (wanted, streamed) = (offset..offset + sink.remaining() as u64, streamed + (offset - start) / BLOCK);
            let Some((bytes, part)) = self.take(wanted, streamed).map_err(|error| match need {
                Need::Now => self.system.report(error),
                Need::Perhaps => error.into(),
            })?
            else {
                break;
            };
            offset += sink.write_all(&bytes[part])? as u64;
            self.system.cache.trim();
        }
        Ok(())
    }

    /// The run that holds the start of `wanted`, and the part of it that is wanted. There is none at the file's end.
    fn take(&self, wanted: Range<u64>, streamed: u64) -> Result<Option<(Bytes, Range<usize>)>, Error> {
        let blocks = blocks_of(wanted.clone());
        loop {
            let mut state = self.lock();
            let size = state.size;
            if wanted.start >= size {
                return Ok(None);
            }
            let Some((run, bytes)) = state.runs.get(blocks.start) else {
                self.bring(state, blocks.start..blocks.end + streamed.min(RUN))?;
                continue;
            };
            let (start, end) = (run.start * BLOCK, wanted.end.min(size).min(run.end * BLOCK));
            let taken = (bytes.clone(), (wanted.start - start).widen()..(end - start).widen());
            if streamed >= HELPED_STREAM && end == run.end * BLOCK {
                self.move_on(state, run, streamed);
            }
            return Ok(Some(taken));
        }
    }

    /// Says that a stream has finished with a run.
    fn move_on(&self, mut state: Locked<'_>, run: Range<u64>, streamed: u64) {
        if state.size > self.system.cache.budget {
            state.drop_behind(run.start);
        }
        if self.system.kernel.machine.processors < 2 {
            return;
        }
        let window = streamed.min(WINDOW).min(self.system.cache.budget / 8 / BLOCK);
        state.ahead = run.end..run.end + window;
        // Waking the helper costs about as much as a run, so it waits until there are several.
        let is_short = state.next_ahead().is_some_and(|blocks| blocks.start <= run.end + window / 2);
        drop(state);
        if is_short {
            self.request(Job::ReadAhead);
        }
    }

    /// Takes a step towards having the first of `blocks`, which lies in the file and is not here, and perhaps the rest.
    pub(super) fn bring(&self, mut state: Locked<'_>, blocks: Range<u64>) -> Result<(), Error> {
        let Some(gate) = state.fetch_of(blocks.start).map(|fetch| fetch.gate.clone()) else {
            let missing = state.missing(blocks);
            return self.fetch(state, missing, Need::Now);
        };
        // While another thread fetches this run, this one can fetch a later one.
        match state.next_ahead() {
            Some(later) => drop(self.fetch(state, later, Need::Perhaps)),
            None => {
                drop(state);
                drop(gate.lock());
            }
        }
        Ok(())
    }

    /// Fills a gap from the engine. If the first block is needed, damage to a later one does not stop that.
    fn fetch(&self, mut state: Locked<'_>, blocks: Range<u64>, need: Need) -> Result<(), Error> {
        let gate = Arc::new(Mutex::new(()));
        let _closed = gate.lock();
        state.fetches.push(Fetch { blocks: blocks.clone(), gate: gate.clone() });
        drop(state);
        let read = |count| {
            let mut bytes = self.system.spares.take(count);
            let length = self.system.ask(|engine| engine.read(self.inode, blocks.start * BLOCK, &mut bytes))?;
            bytes[length..].fill(0);
            Ok(bytes)
        };
        let result: Result<_, Error> = match read(blocks.end - blocks.start) {
            Err(_) if need == Need::Now && blocks.end - blocks.start > 1 => read(1),
            result => result,
        };
        let mut state = self.lock();
        let Some(place) = state.fetches.iter().position(|fetch| Arc::ptr_eq(&fetch.gate, &gate)) else { return Ok(()) };
        state.fetches.swap_remove(place);
        let bytes = result.inspect_err(|_| state.ahead = 0..0)?;
        state.runs.insert(blocks.start, bytes);
        Ok(())
    }

    /// Fetches one run that a reader will soon want, and says whether there may be more. The helper calls it.
    pub fn read_ahead(&self) -> bool {
        let mut state = self.lock();
        state.next_ahead().is_some_and(|blocks| self.fetch(state, blocks, Need::Perhaps).is_ok())
    }

    pub(super) fn request(&self, job: Job) {
        self.this.upgrade().inspect(|this| self.system.workers.request(this, job));
    }
}
