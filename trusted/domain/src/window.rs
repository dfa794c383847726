//! The arena, seen through one slot. Every offset becomes a real address here, and nowhere else but in a thread's context.

use core::ops::Range;

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_domain_abi::GUEST;
use cloister_platform::{AddressSpace, Advice, Fault, Protection};

use crate::region::Region;

pub static ZEROS: [u8; 16 * PAGE_SIZE] = [0; _];

/// Checks for some whole pages that the guest may use.
pub fn check_pages(range: &Range<usize>) -> Result<(), Errno> {
    let is_inside = GUEST.start <= range.start && range.start < range.end && range.end <= GUEST.end;
    (is_inside && (range.start | range.end).is_multiple_of(PAGE_SIZE)).then_some(()).ok_or(Errno::EINVAL)
}

#[derive(Clone, Copy)]
pub struct Window {
    pub space: &'static dyn AddressSpace,
    pub base: usize,
}

impl Window {
    fn pages(self, range: &Range<usize>) -> Result<Range<usize>, Errno> {
        check_pages(range).map(|()| self.base + range.start..self.base + range.end)
    }

    /// The real address of an offset, and how many of `length` bytes from it are the guest's.
    fn bytes(self, offset: usize, length: usize) -> Option<(usize, usize)> {
        GUEST.contains(&offset).then(|| (self.base + offset, length.min(GUEST.end - offset)))
    }

    fn word(self, offset: usize) -> Result<usize, Fault> {
        self.bytes(offset, 0).filter(|_| offset.is_multiple_of(size_of::<u32>())).map(|found| found.0).ok_or(Fault)
    }

    pub fn map(self, range: &Range<usize>, region: &Region) -> Result<(), Errno> {
        self.space.map(self.pages(range)?, region.protection, region.backing_at(range.start), region.is_reserved)
    }

    pub fn unmap(self, range: &Range<usize>) -> Result<(), Errno> {
        self.space.unmap(self.pages(range)?)
    }

    pub fn protect(self, range: &Range<usize>, protection: Protection) -> Result<(), Errno> {
        self.space.protect(self.pages(range)?, protection)
    }

    pub fn remap(self, from: &Range<usize>, to: &Range<usize>) -> Result<(), Errno> {
        let start = self.pages(&(from.start..from.end.max(from.start.saturating_add(PAGE_SIZE))))?.start;
        self.space.remap(start..start + from.len(), self.pages(to)?)
    }

    pub fn advise(self, range: &Range<usize>, advice: Advice) -> Result<(), Errno> {
        self.space.advise(self.pages(range)?, advice)
    }

    pub fn residency(self, start: usize, pages: &mut [u8]) -> Result<(), Errno> {
        let end = start.saturating_add(pages.len().saturating_mul(PAGE_SIZE));
        self.space.residency(self.pages(&(start..end))?.start, pages)
    }

    pub fn copy_in(self, offset: usize, buffer: &mut [u8]) -> usize {
        self.bytes(offset, buffer.len()).map_or(0, |(address, reach)| self.space.copy_in(address, &mut buffer[..reach]))
    }

    pub fn copy_out(self, offset: usize, bytes: &[u8]) -> usize {
        self.bytes(offset, bytes.len()).map_or(0, |(address, reach)| self.space.copy_out(address, &bytes[..reach]))
    }

    pub fn load(self, offset: usize) -> Result<u32, Fault> {
        self.space.load(self.word(offset)?)
    }

    pub fn compare_exchange(self, offset: usize, expected: u32, new: u32) -> Result<u32, Fault> {
        self.space.compare_exchange(self.word(offset)?, expected, new)
    }
}
