//! Which blocks may be written.
//!
//! This lives only in memory. A block is busy while a durable state may need it, or a writer has taken it.

use alloc::collections::VecDeque;

use crate::device::{ADDRESS_LIMIT, Device, follows};
use crate::prelude::*;

/// How many blocks one page of a bitmap covers.
pub const PAGE_BLOCKS: u64 = 1024;
/// Holes shorter than this are passed over for a while, so that transfers stay contiguous.
const GOOD_RUN: u64 = 16;
/// How many such holes one request passes over.
const PATIENCE: u32 = 64;
/// How many runs are remembered after they are freed.
const RECENT: usize = 256;
/// The least and the most that the disk is asked for beyond what is needed: 1 MiB and 64 MiB.
const GROWTH: (u64, u64) = (256, 16384);

pub type Page = [U64; 16];

/// A set of addresses.
#[derive(Default, PartialEq, Eq)]
pub struct Bitmap {
    pages: BTreeMap<u64, Page>,
    count: u64,
}

impl Bitmap {
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Adds an address that a volume names. It is damage if it is out of range, or was named before.
    pub fn claim(&mut self, address: u64) -> Result<()> {
        sound(address < ADDRESS_LIMIT && self.set(address, true))
    }

    /// Adds a page of addresses that a volume names, where there are none yet.
    pub fn claim_page(&mut self, number: u64, page: Page) -> Result<()> {
        sound(number < ADDRESS_LIMIT / PAGE_BLOCKS && self.pages.insert(number, page).is_none())?;
        self.count += page.iter().map(|word| u64::from(word.get().count_ones())).sum::<u64>();
        Ok(())
    }

    /// Returns whether that changed anything.
    fn set(&mut self, address: u64, present: bool) -> bool {
        let changed = set_bit(self.pages.entry(address / PAGE_BLOCKS).or_default(), address, present);
        if changed {
            self.count = if present { self.count + 1 } else { self.count - 1 };
        }
        changed
    }

    /// The first address in `range` that is present, or absent. If there is none, the range's end.
    fn find(&self, range: Range<u64>, present: bool) -> u64 {
        let mut at = range.start;
        while at < range.end {
            let page = self.pages.get(&(at / PAGE_BLOCKS)).copied().unwrap_or_default();
            for word in &page[index(at % PAGE_BLOCKS / 64)..] {
                let wanted = if present { word.get() } else { !word.get() } >> (at % 64);
                if wanted != 0 {
                    return range.end.min(at + u64::from(wanted.trailing_zeros()));
                }
                at = (at | 63) + 1;
            }
        }
        range.end
    }

    /// The address after the highest.
    fn end(&self) -> u64 {
        let words = self.pages.iter().flat_map(|(number, page)| {
            page.iter().enumerate().map(move |(at, word)| (number * PAGE_BLOCKS + at as u64 * 64, word.get()))
        });
        words.rev().find(|&(_, word)| word != 0).map_or(0, |(start, word)| start + u64::from(word.ilog2()) + 1)
    }
}

/// Sets the bit for `address` in its page, and returns whether that changed it.
pub fn set_bit(page: &mut Page, address: u64, present: bool) -> bool {
    let (word, bit) = (&mut page[index(address % PAGE_BLOCKS / 64)], 1 << (address % 64));
    let before = word.get();
    word.set(if present { before | bit } else { before & !bit });
    word.get() != before
}

#[derive(Default)]
pub struct Space {
    busy: Bitmap,
    /// The disk has set room aside for all blocks below this.
    end: u64,
    /// Where the search for free blocks goes on.
    cursor: u64,
    /// Where the runs that were freed last start. Small writes go there, since a host flushes a block that it has
    /// written before without touching its own journal.
    recent: VecDeque<u64>,
}

impl Space {
    pub fn new(busy: Bitmap) -> Self {
        Self { end: busy.end(), busy, ..Self::default() }
    }

    pub fn size(&self) -> u64 {
        self.end
    }

    pub fn free(&self) -> u64 {
        self.end - self.busy.count
    }

    /// Grows the disk, if that is what it takes to have `blocks` free.
    pub fn ensure(&mut self, device: &Device, blocks: u64) -> Result<()> {
        if blocks > self.free() {
            let least = self.end + blocks - self.free();
            let ample = least + (self.end / 8).clamp(GROWTH.0, GROWTH.1);
            let grow = |end| device.allocate(self.end..end).map(|()| end);
            self.end = grow(ample).or_else(|_| grow(least))?;
        }
        Ok(())
    }

    /// Takes `count` free blocks, in as few runs as are quick to find.
    pub fn take(&mut self, device: &Device, count: u64) -> Result<Vec<u64>> {
        self.ensure(device, count)?;
        while (1..GOOD_RUN).contains(&count)
            && let Some(start) = self.recent.pop_back()
        {
            if self.busy.find(start..self.end.min(start + count), true) == start + count {
                return Ok(self.occupy(start..start + count));
            }
        }
        let (mut taken, mut left, mut patience) = (Vec::new(), count, PATIENCE);
        while left > 0 {
            let start = self.busy.find(self.cursor..self.end, false);
            let run = start..self.busy.find(start..self.end.min(start + left), true);
            self.cursor = if run.end == self.end { 0 } else { run.end };
            if run.end - run.start < left.min(GOOD_RUN) && patience > 0 {
                patience -= 1;
                continue;
            }
            left -= run.end - run.start;
            taken.extend(self.occupy(run));
        }
        Ok(taken)
    }

    fn occupy(&mut self, run: Range<u64>) -> Vec<u64> {
        run.inspect(|&address| _ = self.busy.set(address, true)).collect()
    }

    pub fn release(&mut self, addresses: &[u64]) {
        for &address in addresses {
            self.busy.set(address, false);
        }
        let runs = addresses.chunk_by(|&first, &second| follows(first, second));
        self.recent.extend(runs.take(RECENT).map(|run| run[0]));
        self.recent.drain(..self.recent.len().saturating_sub(RECENT));
    }
}
