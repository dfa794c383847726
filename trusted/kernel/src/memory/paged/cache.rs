//! The pages of all files together, and how many there may be.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::Paged;
use super::ahead::Ahead;
use crate::fs::FileId;
use crate::prelude::*;

/// The checked pages of an application.
pub struct PageCache {
    /// The bytes that it should hold at most.
    pub(super) budget: u64,
    used: AtomicU64,
    files: Mutex<BTreeMap<FileId, Weak<Paged>>>,
    pub(super) ahead: Ahead,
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
}
