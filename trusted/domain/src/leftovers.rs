//! Keeping a program's mappings for the slot's next tenant, which is often the same program.
//!
//! Making mappings and faulting their pages in is most of what starting a process costs. So a program that leaves is put back
//! as it was first mapped, with all that it wrote wiped. The next one takes over each mapping that is just what it asks for,
//! and the rest go before it can look.

use alloc::vec::Vec;
use core::ops::Range;

use cloister_abi::Errno;
use cloister_domain_abi::GUEST;
use cloister_platform::{Advice, Protection};

use crate::region::{Region, Regions, Sharing, is_covered, parts};
use crate::table::Table;
use crate::window::ZEROS;

/// Up to this size, writing zeros costs less than giving the pages up and faulting them in again.
const MOST_WIPED: usize = 128 << 10;

impl Table {
    pub fn is_left_over(&self, range: &Range<usize>, region: &Region) -> bool {
        self.leftovers.get_key_value(&range.start).is_some_and(|(whole, left)| range.end <= whole.end && left == region)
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

    /// Makes `range` as mapping `first` there would, if it still has that backing.
    fn renew(&self, range: &Range<usize>, first: &Region) -> Option<Region> {
        let now = || parts(&self.regions, range).map(|(_, region)| region);
        let is_same = now().all(|region| region.source == first.source && region.is_reserved == first.is_reserved);
        if !is_same || !is_covered(&self.regions, range) || first.sharing() == Sharing::Shared {
            return None;
        }
        if now().any(|region| region.protection != first.protection) {
            self.window.protect(range, first.protection).ok()?;
        }
        if now().any(Region::may_differ) {
            let is_small =
                first.source.is_none() && first.protection.contains(Protection::WRITE) && range.len() <= MOST_WIPED;
            if is_small { self.wipe(range) } else { self.window.advise(range, Advice::Discard).ok() }?;
        }
        Some(first.renewed())
    }

    fn wipe(&self, range: &Range<usize>) -> Option<()> {
        range.clone().step_by(ZEROS.len()).try_for_each(|start| {
            let zeros = &ZEROS[..ZEROS.len().min(range.end - start)];
            (self.window.copy_out(start, zeros) == zeros.len()).then_some(())
        })
    }
}
