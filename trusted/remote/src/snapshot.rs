//! Copies of guest memory that were made before the kernel asked for them.

use alloc::vec::Vec;
use core::ops::Range;

use serde::{Deserialize, Serialize};

/// Some ranges of guest memory, as they were at one time.
#[derive(Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// Each range, and where in `bytes` it starts.
    pieces: Vec<(Range<usize>, usize)>,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

impl Snapshot {
    /// How many ranges and how many bytes it holds.
    pub fn size(&self) -> (usize, usize) {
        (self.pieces.len(), self.bytes.len())
    }

    /// Adds as many of the `length` bytes at `address` as `read` says that it gave, and returns them.
    pub fn add(&mut self, address: usize, length: usize, read: impl FnOnce(&mut [u8]) -> usize) -> &[u8] {
        let start = self.bytes.len();
        self.bytes.resize(start + length, 0);
        let count = read(&mut self.bytes[start..]);
        self.bytes.truncate(start + count);
        self.pieces.extend((count != 0).then(|| (address..address + count, start)));
        &self.bytes[start..]
    }

    /// Fills as much of the start of `buffer` as it can from `address`, and returns how much that was.
    pub fn read(&self, address: usize, buffer: &mut [u8]) -> usize {
        let holders = self.pieces.iter().filter(|(range, _)| range.contains(&address));
        let Some((range, start)) = holders.max_by_key(|(range, _)| range.end) else { return 0 };
        let count = buffer.len().min(range.end - address);
        buffer[..count].copy_from_slice(&self.bytes[start + (address - range.start)..][..count]);
        count
    }

    /// Forgets every range that overlaps the `length` bytes at `address`.
    pub fn forget(&mut self, address: usize, length: usize) {
        self.pieces.retain(|(range, _)| range.end <= address || address.saturating_add(length) <= range.start);
    }
}
