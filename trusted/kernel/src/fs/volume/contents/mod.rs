//! A regular file's contents: what is in the cache, and behind that what the engine has.
//!
//! A write goes to the cache, once the engine has promised room for it. A dirty block leaves the cache only after the
//! engine has taken it, so a failure to write back loses nothing, and each later sync tries again.

mod mapped;
mod read;
mod reshape;
mod runs;
mod write;
mod write_back;

use core::ops::{Deref, DerefMut, Range};

use cloister_abi::Metadata;
use cloister_volume::Times;
use read::Fetch;
pub use read::Stream;
use runs::Runs;

use super::{BLOCK, System};
use crate::fs::regular;
use crate::memory::Paged;
use crate::prelude::*;

pub struct Contents {
    this: Weak<Self>,
    system: &'static System,
    inode: u64,
    /// Held throughout a write, a change of length, and the making of the first mapping.
    writer: Mutex<()>,
    /// Held while the engine is given a change, so that they reach it in order.
    lane: Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    size: u64,
    /// Those that the engine lacks.
    times: Times,
    /// Whether a read would leave the time of access as it is.
    is_read: bool,
    /// The bytes past the file's end are zeros.
    runs: Runs,
    /// The blocks that the engine lacks. Each has been promised room.
    dirty: BTreeSet<u64>,
    /// Those that the engine is being given. They too have been promised room.
    writing: Range<u64>,
    /// The gaps that are being filled.
    fetches: Vec<Fetch>,
    /// The blocks that a reader will soon want.
    ahead: Range<u64>,
    /// How it has been written lately.
    stream: Stream,
    pages: Weak<Paged>,
    /// How many blocks mappings can store to.
    storable: u64,
    /// Whether it is on the cache's clock, and on its list of files with changes.
    is_kept: bool,
    is_listed: bool,
}

fn overlap(first: &Range<u64>, second: &Range<u64>) -> bool {
    first.start.max(second.start) < first.end.min(second.end)
}

/// The blocks that a range of bytes touches.
fn blocks_of(bytes: Range<u64>) -> Range<u64> {
    bytes.start / BLOCK..bytes.end.div_ceil(BLOCK)
}

/// Whether some of `blocks` are only in the cache.
fn is_unsaved(dirty: &BTreeSet<u64>, writing: &Range<u64>, blocks: &Range<u64>) -> bool {
    overlap(writing, blocks) || dirty.range(blocks.clone()).next().is_some()
}

impl State {
    fn unsaved_blocks(&self) -> u64 {
        self.dirty.len() as u64 + self.writing.end - self.writing.start
    }

    /// What it adds to the cache's counts.
    fn weight(&self) -> (u64, u64) {
        (self.runs.cost(), self.unsaved_blocks())
    }

    /// Frees the run that holds a block, if the engine has all of it. A stream's blocks are seldom wanted again, and
    /// their memory serves the next ones while it is still in the processor's cache.
    fn drop_behind(&mut self, block: u64) {
        if let Some((blocks, _)) = self.runs.get(block)
            && !is_unsaved(&self.dirty, &self.writing, &blocks)
        {
            self.runs.remove(blocks.start);
        }
    }
}

/// A file's state, locked. As it is unlocked, it brings the cache's counts and lists up to date.
struct Locked<'a> {
    contents: &'a Contents,
    state: MutexGuard<'a, State>,
    weight: (u64, u64),
}

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let (Contents { this, system, inode, .. }, state) = (self.contents, &mut *self.state);
        system.cache.account(self.weight, state.weight());
        let has_changes = state.unsaved_blocks() > 0 || state.times != Times::default() || state.storable > 0;
        if core::mem::replace(&mut state.is_listed, has_changes) != has_changes {
            system.cache.set_dirty(*inode, this.upgrade().filter(|_| has_changes));
        }
        if state.runs.cost() > 0 && !core::mem::replace(&mut state.is_kept, true) {
            this.upgrade().into_iter().for_each(|this| system.cache.keep(this));
        }
    }
}

impl Contents {
    pub(super) fn new(system: &'static System, inode: u64, size: u64) -> Arc<Self> {
        let (writer, lane, state) = (Mutex::default(), Mutex::default(), State { size, ..State::default() });
        Arc::new_cyclic(|this| Self { this: this.clone(), system, inode, writer, lane, state: Mutex::new(state) })
    }

    fn lock(&self) -> Locked<'_> {
        let state = self.state.lock();
        Locked { contents: self, weight: state.weight(), state }
    }

    pub fn size(&self) -> u64 {
        self.state.lock().size
    }

    pub fn metadata(&self) -> Result<Metadata> {
        // The cache comes first, since what leaves it has reached the engine.
        let state = self.state.lock();
        let (size, times, unsaved) = (state.size, state.times, state.unsaved_blocks() + state.storable);
        drop(state);
        self.await_mappings();
        let mut file = self.system.stored_metadata(self.inode)?;
        times.apply([&mut file.accessed, &mut file.modified, &mut file.changed]);
        // Some of the unsaved blocks may replace stored ones. Copying tools skip what a low count calls holes.
        let blocks = file.blocks.saturating_add(unsaved * (BLOCK / 512)).min(size.div_ceil(BLOCK) * (BLOCK / 512));
        Ok(Metadata { size, blocks: blocks.max(file.blocks), ..file })
    }

    /// Says that the file has been opened. Whatever happened to its names meanwhile, the next read takes account of it.
    pub fn note_open(&self) {
        self.state.lock().is_read = false;
    }

    pub fn note_read(&self) {
        if self.system.origin.writable
            && !core::mem::replace(&mut self.state.lock().is_read, true)
            && self.metadata().is_ok_and(|file| regular::is_unread(file.accessed, file.modified, file.changed))
        {
            self.lock().times.accessed = Some(self.system.now());
        }
    }

    /// Records a change of contents.
    fn touch(&self, state: &mut State) {
        (state.times.modified, state.is_read) = (Some(self.system.now()), false);
    }

    /// Frees some blocks that have not been used lately. If none is left it says false, and leaves the cache's clock.
    pub(super) fn evict(&self) -> bool {
        let mut locked = self.lock();
        let State { runs, dirty, writing, is_kept, .. } = &mut *locked;
        runs.evict(|blocks| is_unsaved(dirty, writing, blocks));
        *is_kept = runs.cost() > 0;
        *is_kept
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        self.system.cache.forget(self.inode);
    }
}
