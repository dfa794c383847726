//! What a process has mapped, as it asked for it.

use alloc::vec::Vec;
use core::ops::Range;

use cloister_guardian_format::{PAGE, Rights, USER_END};

use super::Space;
use crate::{Guardian, Machine, Refused};

/// No region starts below this, so a null pointer or a small number always faults.
pub const LOWEST: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub rights: Rights,
    pub backing: Backing,
    /// Whether a fork leaves it out of the child.
    pub dont_fork: bool,
    /// Whether a fork gives the child zeros.
    pub wipe_on_fork: bool,
}

impl Region {
    pub fn new(rights: Rights, backing: Backing) -> Self {
        Self { rights, backing, dont_fork: false, wipe_on_fork: false }
    }
}

/// What a page holds until the process writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    Zeros,
    /// The page of the adapted file whose index is the page's own number plus `shift`.
    Adapted {
        shift: usize,
    },
    /// Whatever Linux says that some file holds. It becomes private when it is written.
    File,
    /// Whatever Linux says. It is never private.
    Shared,
    /// The same, in the System V segment that was attached at `start`.
    Segment {
        start: usize,
    },
}

impl Backing {
    /// The body from the page with this index on, mapped at `start`.
    pub fn adapted(index: usize, start: usize) -> Self {
        Self::Adapted { shift: index.wrapping_sub(start / PAGE) }
    }

    /// The same contents, once they have moved from one address to another.
    fn moved(self, from: usize, to: usize) -> Self {
        match self {
            Self::Adapted { shift } => Self::adapted((from / PAGE).wrapping_add(shift), to),
            Self::Segment { start } => Self::Segment { start: start.wrapping_add(to).wrapping_sub(from) },
            Self::Zeros | Self::File | Self::Shared => self,
        }
    }

    /// Whether Linux supplies the contents, which therefore must never run.
    pub fn is_input(self) -> bool {
        !matches!(self, Self::Zeros | Self::Adapted { .. })
    }
}

/// A region that Linux is to find room for.
#[derive(Clone, Copy)]
pub struct Placement {
    /// As it would be at `origin`.
    pub region: Region,
    pub origin: usize,
    pub size: usize,
    pub target: Target,
}

/// Where a new region may be.
#[derive(Clone, Copy)]
pub enum Target {
    AnyFree,
    Free(usize),
    Replacing(usize),
}

/// The pages of a range that starts at a page and is not empty.
pub fn pages(start: usize, size: usize) -> Option<Range<usize>> {
    let end = start.checked_add(size.checked_next_multiple_of(PAGE)?)?;
    Some(start..end).filter(|_| start.is_multiple_of(PAGE) && start < end && end <= USER_END)
}

impl Space {
    /// Changes whatever regions a range has.
    pub(super) fn update(&mut self, range: &Range<usize>, change: impl Fn(&mut Region)) {
        let parts: Vec<_> = self.regions.overlapping(range).map(|(part, region)| (part.clone(), *region)).collect();
        for (part, mut region) in parts {
            change(&mut region);
            self.regions.insert(part.start.max(range.start)..part.end.min(range.end), region);
        }
    }

    /// The ranges of some of its regions.
    pub(super) fn ranges(&self, wanted: impl Fn(&Region) -> bool) -> Vec<Range<usize>> {
        self.regions.iter().filter(|(_, region)| wanted(region)).map(|(range, _)| range.clone()).collect()
    }
}

impl<M: Machine> Guardian<M> {
    /// Adds a region where Linux says, if it may be there.
    pub(super) fn place(&mut self, root: usize, start: usize, placement: Placement) -> Result<(), Refused> {
        let Placement { region, origin, size, target } = placement;
        let range = pages(start, size).filter(|_| start >= LOWEST).ok_or(Refused)?;
        match target {
            Target::Free(wanted) | Target::Replacing(wanted) if wanted != start => return Err(Refused),
            Target::Replacing(_) => self.unmap(root, range.clone())?,
            Target::AnyFree | Target::Free(_) => (),
        }
        let regions = &mut self.space(root)?.regions;
        if regions.overlaps(&range) {
            return Err(Refused);
        }
        regions.insert(range, Region { backing: region.backing.moved(origin, start), ..region });
        Ok(())
    }

    /// Adds a region where it already is, if nothing else is there.
    pub(super) fn restore(&mut self, root: usize, range: Range<usize>, region: Region) -> Result<(), Refused> {
        let placement = Placement { region, origin: range.start, size: range.len(), target: Target::AnyFree };
        if range.is_empty() { Ok(()) } else { self.place(root, range.start, placement) }
    }

    pub(super) fn unmap(&mut self, root: usize, range: Range<usize>) -> Result<(), Refused> {
        if !range.is_empty() {
            self.discard(root, &range);
            self.space(root)?.regions.remove(range);
        }
        Ok(())
    }
}
