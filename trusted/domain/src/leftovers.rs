//! Keeping a program's mappings for the slot's next tenant, which is often the same program.
//!
//! Making mappings and faulting their pages in is most of what starting a process costs. So a program that leaves is put back
//! as it was first mapped, with all that it wrote wiped. The next one takes over each mapping that is just what it asks for,
//! and the rest go before it can look.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use cloister_abi::Errno;
use cloister_domain_abi::GUEST;
use cloister_platform::Advice;

use crate::region::{Region, Regions, Sharing, is_covered, parts};
use crate::table::Table;
use crate::window::ZEROS;

/// Up to this size, writing zeros costs less than giving the pages up and faulting them in again.
const MOST_WIPED: usize = 128 << 10;

fn is_small(range: &Range<usize>) -> bool {
    range.len() <= MOST_WIPED
}

impl Table {
    /// Makes a leftover serve as a new mapping, if one is there that can.
    pub fn take_over(&self, range: &Range<usize>, region: &Region) -> bool {
        let left = self.leftovers.get_key_value(&range.start);
        left.is_some_and(|(whole, left)| range.end <= whole.end && left == region)
            && self.refill(range, region).is_some()
    }

    /// Copies an object's bytes into pages that were wiped. That waits until now, since the object may have changed.
    fn refill(&self, range: &Range<usize>, region: &Region) -> Option<()> {
        let Some(source) = region.source.as_ref().filter(|_| region.may_differ()) else { return Some(()) };
        let mut bytes = (source.is_program && is_small(range)).then(|| vec![0; range.len()])?;
        source.object.read(source.shift.wrapping_add(range.start as u64), &mut bytes).ok()?;
        (self.window.copy_out(range.start, &bytes) == bytes.len()).then_some(())
    }

    pub fn clear_leftovers(&mut self) -> Result<(), Errno> {
        while let Some((range, _)) = self.leftovers.first_range_value() {
            self.unmap(range.clone())?;
        }
        Ok(())
    }

    /// Makes the slot fit to run in.
    pub fn open(&mut self) -> Result<(), Errno> {
        self.clear_leftovers()?;
        self.opening.get_or_insert_with(|| self.regions.clone());
        Ok(())
    }

    /// Whether [`Table::vacate`] has anything to do.
    pub fn is_occupied(&self) -> bool {
        !self.regions.is_empty() || self.opening.is_some() || self.is_spoilt
    }

    /// Takes out every region, and with `keeps` leaves behind those that it can. No thread may be running.
    pub fn vacate(&mut self, keeps: bool) -> Result<(), Errno> {
        let opening = self.opening.take().filter(|_| keeps && !self.is_spoilt);
        let kept = opening
            .into_iter()
            .flatten()
            .filter_map(|(range, first)| Some((range.clone(), self.renew(&range, &first)?)));
        let kept = Regions::from_iter(kept);
        let is_used = |gap: &Range<usize>| kept.is_empty() || self.regions.overlaps(gap);
        let rest: Vec<_> = kept.gaps(&GUEST).filter(is_used).collect();
        self.note(rest.iter().try_for_each(|gap| self.window.unmap(gap)))?;
        *self = Self { leftovers: kept, ..Self::new(self.window) };
        Ok(())
    }

    /// Makes `range` fit to be taken over as `first`, if it still has that backing.
    fn renew(&self, range: &Range<usize>, first: &Region) -> Option<Region> {
        let now = || parts(&self.regions, range).map(|(_, region)| region);
        let is_same = now().all(|region| region.source == first.source && region.is_reserved == first.is_reserved);
        if !is_same || !is_covered(&self.regions, range) || first.sharing() == Sharing::Shared {
            return None;
        }
        let renewed = first.renewed();
        if now().any(|region| region.protection != renewed.protection) {
            self.window.protect(range, renewed.protection).ok()?;
        }
        if now().any(Region::may_differ) {
            if first.may_differ() && is_small(range) {
                self.wipe(range)
            } else {
                self.window.advise(range, Advice::Discard).ok()
            }?;
        }
        Some(renewed)
    }

    fn wipe(&self, range: &Range<usize>) -> Option<()> {
        range.clone().step_by(ZEROS.len()).try_for_each(|start| {
            let zeros = &ZEROS[..ZEROS.len().min(range.end - start)];
            (self.window.copy_out(start, zeros) == zeros.len()).then_some(())
        })
    }
}
