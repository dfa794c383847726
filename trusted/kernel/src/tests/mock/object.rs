//! Memory objects, as sparse pages on the heap.

use std::ops::Range;

use cloister_platform::{Code, MemoryObject};

use crate::prelude::*;

pub type Page = Box<[u8; PAGE_SIZE]>;

pub fn blank_page() -> Page {
    Box::new([0; PAGE_SIZE])
}

/// Cuts `length` bytes from `start` at page boundaries. Gives each piece's start, and its place among the bytes.
pub fn pieces(start: usize, length: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (from, at) = (done, start.checked_add(done)?);
        done = length.min(done + PAGE_SIZE - at % PAGE_SIZE);
        (from < length).then_some((at, from..done))
    })
}

#[derive(Default)]
pub struct Contents {
    pub length: usize,
    /// By offset. A missing page holds zeros.
    pub pages: BTreeMap<usize, Page>,
}

impl Contents {
    fn zero(&mut self, range: Range<usize>) {
        for (&start, page) in self.pages.range_mut(range.start - range.start % PAGE_SIZE..range.end) {
            page[range.start.saturating_sub(start)..PAGE_SIZE.min(range.end - start)].fill(0);
        }
    }

    fn check(&self, offset: u64, length: usize) {
        assert!(offset.widen() + length <= self.length, "{length} bytes at {offset} lie past the object's end");
    }
}

/// Clones are the same object.
#[derive(Clone, Default)]
pub struct Object(pub Arc<Mutex<Contents>>);

impl Code for Object {
    fn length(&self) -> usize {
        self.0.lock().length
    }
}

impl MemoryObject for Object {
    fn resize(&self, length: u64) -> Result<()> {
        require(i64::try_from(length).is_ok(), Errno::EINVAL)?;
        let mut contents = self.0.lock();
        let kept = contents.length.min(length.widen());
        contents.zero(kept..usize::MAX);
        contents.length = length.widen();
        Ok(())
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let contents = self.0.lock();
        contents.check(offset, buffer.len());
        for (at, part) in pieces(offset.widen(), buffer.len()) {
            let page = contents.pages.get(&(at - at % PAGE_SIZE)).map_or(&[0; PAGE_SIZE], |page| page);
            buffer[part.clone()].copy_from_slice(&page[at % PAGE_SIZE..][..part.len()]);
        }
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let mut contents = self.0.lock();
        contents.check(offset, bytes.len());
        for (at, part) in pieces(offset.widen(), bytes.len()) {
            let page = contents.pages.entry(at - at % PAGE_SIZE).or_insert_with(blank_page);
            page[at % PAGE_SIZE..][..part.len()].copy_from_slice(&bytes[part]);
        }
        Ok(())
    }

    fn discard(&self, range: Range<u64>) -> Result<()> {
        self.0.lock().zero(range.start.widen()..range.end.widen());
        Ok(())
    }
}
