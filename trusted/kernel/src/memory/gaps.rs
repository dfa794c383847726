//! The free addresses of one zone, indexed so that finding room does not depend on how many mappings there are.

use core::cmp::Reverse;
use core::ops::Range;

use crate::prelude::*;

#[derive(Clone)]
pub struct Gaps {
    zone: Range<usize>,
    /// The start of each gap, by its end. No two gaps touch.
    starts: BTreeMap<usize, usize>,
    /// The length and end of each gap.
    by_length: BTreeSet<(usize, Reverse<usize>)>,
}

impl Gaps {
    /// A zone that is all free.
    pub fn new(zone: Range<usize>) -> Self {
        let mut gaps = Self { zone: zone.clone(), starts: BTreeMap::new(), by_length: BTreeSet::new() };
        gaps.add(zone);
        gaps
    }

    /// An aligned address at the top of the smallest gap that is sure to have room.
    pub fn find(&self, length: usize, alignment: usize) -> Option<usize> {
        let needed = length.checked_add(alignment - PAGE_SIZE)?;
        let &(_, Reverse(end)) = self.by_length.range((needed, Reverse(usize::MAX))..).next()?;
        Some((end - length) / alignment * alignment)
    }

    /// Marks addresses as used.
    pub fn take(&mut self, range: &Range<usize>) {
        if let Some((range, around)) = self.lift(range) {
            self.add(around.start..range.start);
            self.add(range.end..around.end);
        }
    }

    /// Marks addresses as free.
    pub fn give(&mut self, range: &Range<usize>) {
        if let Some((_, around)) = self.lift(range) {
            self.add(around);
        }
    }

    /// Takes out the gaps that touch the part of `range` in the zone. Returns that part, and its union with them.
    fn lift(&mut self, range: &Range<usize>) -> Option<(Range<usize>, Range<usize>)> {
        let range = range.start.max(self.zone.start)..range.end.min(self.zone.end);
        if range.is_empty() {
            return None;
        }
        let mut around = range.clone();
        while let Some((&end, &start)) = self.starts.range(range.start..).next().filter(|gap| *gap.1 <= range.end) {
            self.starts.remove(&end);
            self.by_length.remove(&(end - start, Reverse(end)));
            around = around.start.min(start)..around.end.max(end);
        }
        Some((range, around))
    }

    fn add(&mut self, gap: Range<usize>) {
        if !gap.is_empty() {
            self.starts.insert(gap.end, gap.start);
            self.by_length.insert((gap.len(), Reverse(gap.end)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pages(range: Range<usize>) -> Range<usize> {
        range.start * PAGE_SIZE..range.end * PAGE_SIZE
    }

    #[test]
    fn the_smallest_gap_with_room_is_used_and_freed_gaps_join() {
        let mut gaps = Gaps::new(pages(10..100));
        gaps.take(&pages(0..20));
        gaps.take(&pages(24..90));
        assert_eq!(gaps.find(4 * PAGE_SIZE, PAGE_SIZE), Some(20 * PAGE_SIZE));
        assert_eq!(gaps.find(5 * PAGE_SIZE, PAGE_SIZE), Some(95 * PAGE_SIZE));
        assert_eq!(gaps.find(PAGE_SIZE, 8 * PAGE_SIZE), Some(96 * PAGE_SIZE));
        assert_eq!(gaps.find(11 * PAGE_SIZE, PAGE_SIZE), None);
        gaps.give(&pages(24..90));
        assert_eq!(gaps.find(80 * PAGE_SIZE, PAGE_SIZE), Some(20 * PAGE_SIZE));
        assert_eq!(gaps.find(81 * PAGE_SIZE, PAGE_SIZE), None);
    }
}
