//! A sparse file's bytes in the kernel's heap.

use core::ops::Range;

use crate::file::{Sink, Source};
use crate::prelude::*;
use crate::quota::Share;

pub const PAGE: u64 = PAGE_SIZE as u64;

/// The most bytes in an extent. The heap gives allocations of this size back to the host when they are freed.
const CHUNK: u64 = 256 * 1024;

static ZEROS: [u8; PAGE_SIZE] = [0; PAGE_SIZE];

/// How many pages `length` bytes take.
pub fn pages(length: u64) -> u64 {
    length.div_ceil(PAGE)
}

/// The end of the last page of an extent.
fn page_end(start: u64, bytes: &[u8]) -> u64 {
    start + pages(bytes.len() as u64) * PAGE
}

/// Runs of bytes by their offsets, which are at most `i64::MAX`. Each starts on a page, is not empty, and stays within
/// one chunk. All other bytes are zero.
pub struct Extents {
    runs: BTreeMap<u64, Vec<u8>>,
    /// The pages that the runs touch.
    pub share: Share,
}

impl Extents {
    pub fn new(share: Share) -> Self {
        Self { runs: BTreeMap::new(), share }
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.runs.iter().map(|(&start, bytes)| (start, &bytes[..]))
    }

    /// Frees the bytes, and keeps the share.
    pub fn clear(&mut self) {
        self.runs.clear();
    }

    /// The runs whose pages end after `offset`.
    fn from(&self, offset: u64) -> impl Iterator<Item = (u64, &[u8])> {
        let first = self.runs.range(..=offset).next_back().filter(|&(&start, bytes)| page_end(start, bytes) > offset);
        let rest = self.runs.range(offset.saturating_add(1)..);
        first.into_iter().chain(rest).map(|(&start, bytes)| (start, &bytes[..]))
    }

    /// The first offset from `offset` on that is in a stored page.
    pub fn next_data(&self, offset: u64) -> Option<u64> {
        self.from(offset).next().map(|(start, _)| start.max(offset))
    }

    /// The first offset from `offset` on that is not.
    pub fn next_hole(&self, mut offset: u64) -> u64 {
        for (start, bytes) in self.from(offset) {
            if start > offset {
                break;
            }
            offset = page_end(start, bytes);
        }
        offset
    }

    /// Copies `range` into `sink`, which has room for it.
    pub fn read(&self, Range { start: mut offset, end }: Range<u64>, sink: &mut Sink<'_>) -> Result<()> {
        let mut runs = self.from(offset).peekable();
        while offset < end {
            let piece = match runs.next_if(|&(start, _)| start <= offset) {
                Some((start, bytes)) => bytes.get((offset - start).widen()..).unwrap_or_default(),
                None => &ZEROS[..runs.peek().map_or(PAGE, |&(start, _)| PAGE.min(start - offset)).widen()],
            };
            let piece = &piece[..piece.len().min((end - offset).widen())];
            require(sink.write(piece)? == piece.len(), Errno::EFAULT)?;
            offset += piece.len() as u64;
        }
        Ok(())
    }

    /// Makes a run hold the byte at `offset` and as many as it can up to `end`. Returns the run's start and old length,
    /// and those bytes.
    fn cover(&mut self, offset: u64, end: u64) -> Result<(u64, usize, &mut [u8])> {
        let (page, chunk) = (offset - offset % PAGE, offset - offset % CHUNK);
        let before = self.runs.range(..=offset).next_back().map(|(&start, bytes)| (start, bytes.len()));
        let reaches = |&(start, length): &(u64, usize)| start + pages(length as u64) * PAGE >= page;
        let (start, old) = before.filter(reaches).filter(|&(start, _)| start >= chunk).unwrap_or((page, 0));
        let mut length = (end.min(chunk + CHUNK) - start).widen();
        if length > old {
            let next = self.runs.range(offset + 1..).next().map_or(u64::MAX, |(&next, _)| next);
            let affordable = (pages(old as u64) + self.share.room()).saturating_mul(PAGE);
            length = length.min((next - start).min(affordable).widen());
            if start + length as u64 <= offset {
                return Err(self.share.refuse());
            }
        }
        let added = pages(length as u64).saturating_sub(pages(old as u64));
        self.share.grow(added)?;
        let bytes = self.runs.entry(start).or_default();
        if length > bytes.capacity() {
            // A file that has just filled one chunk will probably fill the next.
            let streaming = start == chunk && before.is_some_and(|run| run.1 as u64 == CHUNK && reaches(&run));
            let capacity =
                if streaming { CHUNK.widen() } else { length.max(2 * old).min((chunk + CHUNK - start).widen()) };
            if bytes.try_reserve_exact(capacity - old).is_err() {
                self.share.shrink(added);
                self.shorten(start, old);
                return Err(Errno::ENOSPC);
            }
        }
        let bytes = self.runs.entry(start).or_default();
        bytes.resize(length.max(old), 0);
        Ok((start, old, &mut bytes[(offset - start).widen()..length]))
    }

    /// Cuts the run at `start` down to at most `length` bytes.
    fn shorten(&mut self, start: u64, length: usize) {
        let Some(bytes) = self.runs.get_mut(&start) else { return };
        self.share.shrink(pages(bytes.len() as u64).saturating_sub(pages(length as u64)));
        bytes.truncate(length);
        if bytes.is_empty() {
            self.runs.remove(&start);
        } else if bytes.len() < bytes.capacity() / 2 {
            bytes.shrink_to_fit();
        }
    }

    /// Copies all of `source` to `offset`. If that fails, `source` tells how far it got.
    pub fn write(&mut self, mut offset: u64, source: &mut Source<'_>) -> Result<()> {
        while source.remaining() > 0 {
            let (start, old, room) = self.cover(offset, offset + source.remaining() as u64)?;
            let (wanted, count) = (room.len(), source.read(room).unwrap_or(0));
            offset += count as u64;
            if count < wanted {
                self.shorten(start, if count == 0 { old } else { old.max((offset - start).widen()) });
                return Err(Errno::EFAULT);
            }
        }
        Ok(())
    }

    /// Stores every page of `range`, unless they would not all fit.
    pub fn allocate(&mut self, range: Range<u64>) -> Result<()> {
        let (first, end) = (range.start - range.start % PAGE, pages(range.end) * PAGE);
        let runs = self.from(first).take_while(|&(start, _)| start < end);
        let stored: u64 = runs.map(|(start, bytes)| page_end(start, bytes).min(end) - start.max(first)).sum();
        if pages(end - first - stored) > self.share.room() {
            return Err(self.share.refuse());
        }
        let mut offset = range.start;
        while offset < range.end {
            offset += self.cover(offset, range.end)?.2.len() as u64;
        }
        Ok(())
    }

    /// Makes `range` read as zeros, and frees the pages that lie wholly inside it.
    pub fn discard(&mut self, range: Range<u64>) -> Result<()> {
        let starts: Vec<u64> =
            self.from(range.start).map(|(start, _)| start).take_while(|&start| start < range.end).collect();
        for start in starts {
            let Some(bytes) = self.runs.get_mut(&start) else { continue };
            let length = bytes.len();
            let [from, to] = [range.start, range.end].map(|offset| offset.saturating_sub(start).widen());
            let (hole_start, hole_end) = (from.next_multiple_of(PAGE_SIZE), to - to % PAGE_SIZE);
            if hole_end >= length {
                self.shorten(start, from);
            } else if hole_start >= hole_end {
                bytes[from.min(length)..to.min(length)].fill(0);
            } else {
                let mut tail = Vec::new();
                tail.try_reserve_exact(length - hole_end).map_err(|_| Errno::ENOMEM)?;
                bytes[hole_end..to.min(length)].fill(0);
                tail.extend(bytes.drain(hole_end..));
                self.runs.insert(start + hole_end as u64, tail);
                self.shorten(start, from);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quota::Quota;

    fn extents(limit: u64) -> Extents {
        Extents::new(Quota::new(limit).nothing())
    }

    #[test]
    fn behaves_like_a_flat_array() {
        const SIZE: u64 = 3 * CHUNK;
        let (mut sparse, mut flat) = (extents(u64::MAX / 2), vec![0; SIZE.widen()]);
        let mut seed = 1_u64;
        let mut random = |below: u64| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (seed >> 33) % below
        };
        for round in 0..2000_u32 {
            let grain = [1, PAGE, CHUNK][random(3).widen()];
            let start = random(SIZE / grain) * grain;
            let longest = [10, 3 * PAGE, 2 * CHUNK][random(3).widen()];
            let end = SIZE.min(start + (1 + random(longest)).next_multiple_of(grain));
            let part = &mut flat[start.widen()..end.widen()];
            match random(5) {
                0 | 1 => {
                    part.fill(round.to_le_bytes()[0] | 1);
                    sparse.write(start, &mut Source::kernel(&*part)).unwrap();
                    assert!(sparse.next_hole(start) >= end);
                }
                2 => sparse.allocate(start..end).unwrap(),
                _ => {
                    part.fill(0);
                    sparse.discard(start..end).unwrap();
                    let whole = start.next_multiple_of(PAGE);
                    assert!(sparse.next_data(whole).is_none_or(|data| data >= end - end % PAGE));
                }
            }
            let from = random(start + 1);
            let mut seen = vec![0xee; (SIZE - from).widen()];
            sparse.read(from..SIZE, &mut Sink::kernel(&mut seen[..])).unwrap();
            assert!(seen == flat[from.widen()..], "round {round}");
            assert_eq!(sparse.share.count(), sparse.iter().map(|(_, bytes)| pages(bytes.len() as u64)).sum());
        }
    }

    #[test]
    fn a_write_stops_at_the_limit() {
        let mut sparse = extents(2);
        let bytes = [1; 3 * PAGE_SIZE];
        let mut source = Source::kernel(&bytes[..]);
        assert_eq!(sparse.write(1, &mut source), Err(Errno::ENOSPC));
        assert_eq!(source.done(), 2 * PAGE_SIZE - 1);
        assert_eq!(sparse.allocate(CHUNK..CHUNK + 1), Err(Errno::ENOSPC));
        sparse.discard(0..PAGE).unwrap();
        assert_eq!(sparse.allocate(CHUNK..CHUNK + PAGE + 1), Err(Errno::ENOSPC));
        assert_eq!(sparse.allocate(CHUNK..CHUNK + PAGE), Ok(()));
    }
}
