//! What a slot remembers of a mapping.

use alloc::sync::Arc;
use core::ops::Range;

use cloister_platform::{Backing, Code, MemoryObject, Protection};
use rangemap::RangeMap;

/// Regions by offset. Equal neighbours are joined.
pub type Regions = RangeMap<usize, Region>;

/// What code runs with.
pub const RUNNABLE: Protection = Protection::READ.union(Protection::EXECUTE);
pub const WRITABLE: Protection = Protection::READ.union(Protection::WRITE);

/// Code that has passed the verifier. Its object is only ever mapped privately, and never leaves this crate.
pub struct Verified {
    pub object: Arc<dyn MemoryObject>,
    pub length: usize,
}

impl Code for Verified {
    fn length(&self) -> usize {
        self.length
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    Private,
    Shared,
    /// Private, and the whole of a [`Verified`]: a piece. Nothing else is executable.
    Code,
}

/// The object behind a region.
#[derive(Clone)]
pub struct Source {
    pub object: Arc<dyn MemoryObject>,
    /// What to add to an offset in the slot to get that in the object. All parts of one mapping have the same.
    pub shift: u64,
    pub sharing: Sharing,
    /// Whether the loader mapped it. Such pages may be copied early, and then miss a later change to the object.
    pub is_program: bool,
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        let facts = |source: &Self| (source.shift, source.sharing, source.is_program);
        Arc::ptr_eq(&self.object, &other.object) && facts(self) == facts(other)
    }
}

impl Eq for Source {}

#[derive(Clone, PartialEq, Eq)]
pub struct Region {
    /// With none, its pages start as zeros.
    pub source: Option<Source>,
    pub protection: Protection,
    pub is_reserved: bool,
    /// Whether it has ever allowed writing.
    pub was_writable: bool,
}

impl Region {
    pub fn new(source: Option<Source>, protection: Protection, is_reserved: bool) -> Self {
        Self { source, protection, is_reserved, was_writable: protection.contains(Protection::WRITE) }
    }

    /// A new mapping of the same backing, to which its changes could be copied.
    pub fn renewed(&self) -> Self {
        Self::new(self.source.clone(), if self.may_differ() { WRITABLE } else { self.protection }, self.is_reserved)
    }

    pub fn with_protection(&self, protection: Protection) -> Self {
        Self { protection, was_writable: self.was_writable || protection.contains(Protection::WRITE), ..self.clone() }
    }

    /// The same pages, once the offset `from` has become `to`.
    pub fn moved(mut self, from: usize, to: usize) -> Self {
        if let Some(source) = &mut self.source {
            source.shift = source.shift.wrapping_add(from.wrapping_sub(to) as u64);
        }
        self
    }

    pub fn sharing(&self) -> Sharing {
        self.source.as_ref().map_or(Sharing::Private, |source| source.sharing)
    }

    /// Whether its pages may differ from their backing.
    pub fn may_differ(&self) -> bool {
        self.was_writable && self.sharing() == Sharing::Private
    }

    pub fn backing_at(&self, start: usize) -> Backing<'_> {
        self.source.as_ref().map_or(Backing::Zero, |Source { object, shift, sharing, .. }| Backing::Object {
            object,
            offset: shift.wrapping_add(start as u64),
            shared: *sharing == Sharing::Shared,
        })
    }
}

/// The regions in `range`, cut to fit it.
pub fn parts<'a>(regions: &'a Regions, range: &'a Range<usize>) -> impl Iterator<Item = (Range<usize>, &'a Region)> {
    let cut = |whole: &Range<usize>| whole.start.max(range.start)..whole.end.min(range.end);
    regions.overlapping(range).map(move |(whole, region)| (cut(whole), region)).filter(|(part, _)| !part.is_empty())
}

pub fn is_covered(regions: &Regions, range: &Range<usize>) -> bool {
    regions.gaps(range).next().is_none()
}
