//! Reads a file a piece at a time.

use alloc::vec::Vec;
use core::ops::Range;

use object::pod::{self, Pod};

use crate::Source;

/// How much to read when the next use is likely to follow on. It fits in the processor's cache.
pub const LONG_READ: usize = 64 << 10;
/// How much to read when the next use may be far away.
const SHORT_READ: usize = 4 << 10;

/// A source and its length.
#[derive(Clone, Copy)]
pub struct File<'a> {
    pub source: &'a dyn Source,
    pub len: u64,
}

impl<'a> File<'a> {
    /// A reader for scattered pieces.
    pub fn window(self) -> Window<'a> {
        Window { file: self, start: 0, bytes: Vec::new(), least: SHORT_READ }
    }

    /// A reader for going through `offsets` in order.
    pub fn stream(self, offsets: &Range<u64>) -> Window<'a> {
        let len = usize::try_from(offsets.end.saturating_sub(offsets.start));
        Window { least: len.unwrap_or(LONG_READ).min(LONG_READ), ..self.window() }
    }

    /// The records at `offsets`, up to the first that cannot be read.
    pub fn table<T: Pod>(self, offsets: Range<u64>) -> impl Iterator<Item = T> {
        let mut window = self.stream(&offsets);
        offsets.step_by(size_of::<T>()).map_while(move |offset| window.record(offset))
    }
}

/// Keeps the piece that it read last.
pub struct Window<'a> {
    file: File<'a>,
    start: u64,
    bytes: Vec<u8>,
    least: usize,
}

impl Window<'_> {
    /// The `len` bytes at `offset`. The caller bounds `len`.
    pub fn get(&mut self, offset: u64, len: usize) -> Option<&[u8]> {
        let skip = offset.checked_sub(self.start).and_then(|skip| usize::try_from(skip).ok());
        if let Some(skip) = skip.filter(|skip| skip.saturating_add(len) <= self.bytes.len()) {
            return self.bytes.get(skip..skip + len);
        }
        let left = usize::try_from(self.file.len.checked_sub(offset)?).ok().filter(|&left| left >= len)?;
        self.start = offset;
        self.bytes.resize(len.max(self.least).min(left), 0);
        if self.file.source.read_at(offset, &mut self.bytes).is_none() {
            self.bytes.clear();
        }
        self.bytes.get(..len)
    }

    /// The record at `offset`.
    pub fn record<T: Pod>(&mut self, offset: u64) -> Option<T> {
        pod::from_bytes(self.get(offset, size_of::<T>())?).ok().map(|(record, _)| *record)
    }
}

/// The `len` offsets from `start`, cut short where they would overflow.
pub fn span(start: u64, len: u64) -> Range<u64> {
    start..start.saturating_add(len)
}
