//! The pages of all files together: how many there may be, and which to fetch before they are touched.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::{Need, Paged, View};
use crate::fs::FileId;
use crate::prelude::*;

/// The most runs of blocks that wait to be read ahead.
const MAX_AHEAD: usize = 64;

/// The checked pages of an application.
pub struct PageCache {
    /// The bytes that it should hold at most.
    pub(super) budget: u64,
    used: AtomicU64,
    files: Mutex<BTreeMap<FileId, Weak<Paged>>>,
    /// The blocks to read ahead, in order.
    ahead: Mutex<VecDeque<(Weak<Paged>, Range<u64>)>>,
}

impl PageCache {
    /// A cache for an application that may use `memory` bytes in all.
    pub fn new(memory: u64) -> Self {
        Self { budget: memory / 2, used: AtomicU64::new(0), files: Mutex::default(), ahead: Mutex::default() }
    }

    /// The bytes that it holds.
    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub(super) fn count(&self, bytes: u64) {
        self.used.fetch_add(bytes, Relaxed);
    }

    pub(super) fn uncount(&self, bytes: u64) {
        self.used.fetch_sub(bytes, Relaxed);
    }

    pub(super) fn is_full(&self) -> bool {
        self.used() >= self.budget
    }

    pub(super) fn find_or_add(&self, id: FileId, make: impl FnOnce() -> Result<Paged>) -> Result<Arc<Paged>> {
        let mut files = self.files.lock();
        if let Some(file) = files.get(&id).and_then(Weak::upgrade) {
            return Ok(file);
        }
        let file = Arc::new(make()?);
        files.retain(|_, file| file.strong_count() > 0);
        files.insert(id, Arc::downgrade(&file));
        Ok(file)
    }

    /// Empties blocks that nothing holds, until a quarter of the budget is free.
    pub(super) fn trim(&self) {
        let files: Vec<_> = self.files.lock().values().filter_map(Weak::upgrade).collect();
        for file in files {
            file.evict(|| self.used() > self.budget / 4 * 3);
        }
    }

    /// Fetches one block that may soon be touched, and says whether there was one. The service thread calls it.
    pub fn read_ahead(&self) -> bool {
        let Some((file, block)) = self.next_ahead() else { return false };
        if self.is_full() || View::new(&file).fetch(block, Need::Perhaps).is_err() {
            self.ahead.lock().clear();
        }
        true
    }

    fn next_ahead(&self) -> Option<(Arc<Paged>, u64)> {
        loop {
            let (weak, mut blocks) = self.ahead.lock().pop_front()?;
            if let Some(file) = weak.upgrade()
                && let Some(block) = blocks.find(|&block| !file.is_full(block))
            {
                self.ahead.lock().push_front((weak, blocks));
                return Some((file, block));
            }
        }
    }
}

impl Paged {
    /// Has another processor fetch some blocks, if there is one.
    pub(super) fn expect(self: &Arc<Self>, blocks: Range<u64>) {
        if self.kernel.machine.processors < 2 || blocks.clone().all(|block| self.is_full(block)) {
            return;
        }
        let mut ahead = self.kernel.pages.ahead.lock();
        let was_idle = ahead.is_empty();
        ahead.push_front((Arc::downgrade(self), blocks));
        ahead.truncate(MAX_AHEAD);
        drop(ahead);
        if was_idle {
            self.kernel.service.wake();
        }
    }
}
