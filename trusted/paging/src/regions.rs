//! What is mapped where. A region costs the same whatever its length.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use cloister_platform::Protection;

use crate::frame::overlap;
use crate::ledger::Book;

/// The memory object behind a region.
#[derive(Clone)]
pub struct Source {
    pub book: Arc<Book>,
    /// An offset in the object less the address that shows it, modulo 2^64.
    pub shift: usize,
    pub shared: bool,
}

impl Source {
    pub fn offset_of(&self, address: usize) -> usize {
        address.wrapping_add(self.shift)
    }

    pub fn offsets_of(&self, range: &Range<usize>) -> Range<usize> {
        self.offset_of(range.start)..self.offset_of(range.end)
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.book, &other.book) && (self.shift, self.shared) == (other.shift, other.shared)
    }
}

#[derive(Clone)]
pub struct Region {
    pub range: Range<usize>,
    /// If it allows anything, it allows reading.
    pub protection: Protection,
    /// Private zeros have none.
    pub source: Option<Source>,
}

impl Region {
    /// The part of it that lies in `range`.
    pub fn clip(&self, range: &Range<usize>) -> Self {
        Self { range: overlap(&self.range, range), ..self.clone() }
    }

    /// A region at `range` that starts with what this one has, or would have, at `address`.
    pub fn moved(&self, address: usize, range: Range<usize>) -> Self {
        let shifted = |source: Source| Source { shift: source.offset_of(address).wrapping_sub(range.start), ..source };
        Self { source: self.source.clone().map(shifted), protection: self.protection, range }
    }

    pub fn is_shared(&self) -> bool {
        self.source.as_ref().is_some_and(|source| source.shared)
    }

    fn continues(&self, before: &Self) -> bool {
        before.range.end == self.range.start && before.protection == self.protection && before.source == self.source
    }
}

/// Regions by their start. None is empty, and none overlaps or continues another.
#[derive(Clone, Default)]
pub struct Regions(BTreeMap<usize, Region>);

impl Regions {
    pub fn at(&self, address: usize) -> Option<&Region> {
        self.0.range(..=address).next_back().map(|(_, region)| region).filter(|region| address < region.range.end)
    }

    pub fn all(&self) -> impl Iterator<Item = &Region> {
        self.0.values()
    }

    /// The parts of regions that lie in `range`.
    pub fn parts(&self, range: &Range<usize>) -> Vec<Region> {
        let first = self.at(range.start).map_or(range.start, |region| region.range.start);
        let parts = self.0.range(first..range.end).map(|(_, region)| region.clip(range));
        parts.filter(|part| !part.range.is_empty()).collect()
    }

    pub fn remove(&mut self, range: &Range<usize>) {
        if !range.is_empty() {
            self.split(range.start);
            self.split(range.end);
            self.0.extract_if(range.clone(), |_, _| true).for_each(drop);
        }
    }

    /// Puts `region` in place of what was there.
    pub fn insert(&mut self, region: Region) {
        let range = region.range.clone();
        if !range.is_empty() {
            self.remove(&range);
            self.0.insert(range.start, region);
            self.join(range.end);
            self.join(range.start);
        }
    }

    fn split(&mut self, address: usize) {
        if let Some((_, region)) = self.0.range_mut(..address).next_back()
            && address < region.range.end
        {
            let rest = region.clip(&(address..usize::MAX));
            region.range.end = address;
            self.0.insert(address, rest);
        }
    }

    fn join(&mut self, address: usize) {
        let mut neighbours = self.0.range_mut(..=address).rev().map(|(_, region)| region);
        if let (Some(after), Some(before)) = (neighbours.next(), neighbours.next())
            && after.range.start == address
            && after.continues(before)
        {
            before.range.end = after.range.end;
            self.0.remove(&address);
        }
    }
}
