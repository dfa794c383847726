//! The cached contents of all of a volume's files, and how much of them there may be.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::contents::Contents;
use super::{BLOCK, System};
use crate::prelude::*;

/// The cache takes this share of the application's memory, within these bounds.
const SHARE: u64 = 16;
const BOUNDS: (u64, u64) = (2 << 20, 128 << 20);

/// About what it costs to know a file, besides its blocks. So a million empty files fill the cache too.
const FILE_COST: u64 = 1024;

pub struct Cache {
    /// The bytes that it should hold at most.
    pub budget: u64,
    used: AtomicU64,
    dirty_blocks: AtomicU64,
    /// Every file that is in use or in one of the lists below.
    files: Mutex<BTreeMap<u64, Weak<Contents>>>,
    /// The files that may have blocks here, in the order in which they will be asked for some.
    clock: Mutex<VecDeque<Arc<Contents>>>,
    /// The files that may have changes which the engine lacks.
    dirty: Mutex<BTreeMap<u64, Arc<Contents>>>,
}

impl Cache {
    /// A cache for an application that may use `memory` bytes in all.
    pub fn new(memory: u64) -> Self {
        let (used, dirty_blocks, files, clock, dirty) = Default::default();
        Self { budget: (memory / SHARE).clamp(BOUNDS.0, BOUNDS.1), used, dirty_blocks, files, clock, dirty }
    }

    pub fn find(&self, inode: u64) -> Option<Arc<Contents>> {
        self.files.lock().get(&inode).and_then(Weak::upgrade)
    }

    pub fn find_or_add(&self, system: &'static System, inode: u64) -> Result<Arc<Contents>> {
        let mut files = self.files.lock();
        if let Some(contents) = files.get(&inode).and_then(Weak::upgrade) {
            return Ok(contents);
        }
        // Under the lock, so that no other cache of the file comes, changes the size and goes meanwhile.
        let contents = Contents::new(system, inode, system.stored_metadata(inode)?.size);
        files.insert(inode, Arc::downgrade(&contents));
        Ok(contents)
    }

    /// Says that a file's contents are being dropped.
    pub fn forget(&self, inode: u64) {
        let mut files = self.files.lock();
        if files.get(&inode).is_some_and(|contents| contents.strong_count() == 0) {
            files.remove(&inode);
        }
    }

    /// Records that a file's bytes here, and its dirty blocks, went from the first amounts to the second.
    pub fn account(&self, before: (u64, u64), after: (u64, u64)) {
        for (count, before, after) in [(&self.used, before.0, after.0), (&self.dirty_blocks, before.1, after.1)] {
            if before != after {
                count.fetch_add(after.wrapping_sub(before), Relaxed);
            }
        }
    }

    pub fn dirty_blocks(&self) -> u64 {
        self.dirty_blocks.load(Relaxed)
    }

    /// Whether more than one part in `parts` of the budget is dirty.
    pub fn is_dirtier_than(&self, parts: u64) -> bool {
        self.dirty_blocks() * BLOCK > self.budget / parts
    }

    /// Whether trimming has fallen far behind.
    pub fn is_overfull(&self) -> bool {
        self.used.load(Relaxed) > self.budget + self.budget / 4
    }

    /// Keeps a file that has just got its first blocks.
    pub fn keep(&self, contents: Arc<Contents>) {
        self.used.fetch_add(FILE_COST, Relaxed);
        self.clock.lock().push_back(contents);
    }

    /// Frees clean blocks, until the cache is within its budget or each file has been asked twice.
    pub fn trim(&self) {
        let is_over = || self.used.load(Relaxed) > self.budget;
        let turns = if is_over() { 2 * self.clock.lock().len() } else { 0 };
        for _ in (0..turns).take_while(|_| is_over()) {
            let Some(contents) = self.clock.lock().pop_front() else { return };
            if contents.evict() {
                self.clock.lock().push_back(contents);
            } else {
                self.used.fetch_sub(FILE_COST, Relaxed);
            }
        }
    }

    /// Puts a file on the list of those with changes, or takes it off. The caller has another reference to it.
    pub fn set_dirty(&self, inode: u64, contents: Option<Arc<Contents>>) {
        match contents {
            Some(contents) => self.dirty.lock().insert(inode, contents),
            None => self.dirty.lock().remove(&inode),
        };
    }

    /// Calls `step` for each file that has changes, whatever fails, and gives the first failure.
    pub fn each_dirty(&self, mut step: impl FnMut(&Arc<Contents>) -> Result<()>) -> Result<()> {
        let files: Vec<_> = self.dirty.lock().values().cloned().collect();
        files.iter().map(&mut step).fold(Ok(()), Result::and)
    }

    /// Writes back a file that is about to get a new name, so that no crash leaves the name without the contents.
    pub fn write_before_naming(&self, inode: u64) -> Result<()> {
        self.find(inode).map_or(Ok(()), |contents| contents.settle())
    }
}
