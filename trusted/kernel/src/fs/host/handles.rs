//! The bounded cache of handles that nothing but a lookup needs, and that can be opened again.

use cloister_abi::Metadata;
use cloister_hostcall::files::Place;

use super::readers::Readers;
use crate::fs::FileId;
use crate::host::{Host, OwnedHandle};
use crate::prelude::*;

/// The most that the cache holds, however many the host allows.
const MAX_CACHED: u64 = 1024;

/// The handles that were last opened for lookups, oldest first.
pub struct Handles {
    pub(super) host: Host,
    pub(super) readers: Readers,
    capacity: usize,
    cached: Mutex<VecDeque<Arc<OwnedHandle>>>,
}

impl Handles {
    /// A cache that takes a small share of the `allowed` handles.
    pub fn new(host: Host, allowed: u64) -> Self {
        let (capacity, readers) = ((allowed / 8).min(MAX_CACHED).widen(), Readers::new((allowed / 32).widen()));
        Self { host, readers, capacity, cached: Mutex::default() }
    }

    /// Closes what is kept for reading a file, so that its removal frees its blocks.
    pub fn release(&self, file: FileId) {
        self.readers.release(file);
    }

    /// Keeps `handle` open for a while.
    pub(super) fn keep(&self, handle: Arc<OwnedHandle>) {
        let mut cached = self.cached.lock();
        cached.push_back(handle);
        let oldest = (cached.len() > self.capacity).then(|| cached.pop_front());
        drop(cached);
        drop(oldest);
    }

    /// Opens a file, and empties the cache first if the host has no handle to spare.
    pub(super) fn open(&self, place: Place<'_>, flags: u32, mode: u32) -> Result<(OwnedHandle, Metadata)> {
        match self.host.open(place, flags, mode) {
            Err(Errno::EMFILE) => {
                self.cached.lock().clear();
                self.readers.clear();
                self.host.open(place, flags, mode)
            }
            result => result,
        }
    }
}
