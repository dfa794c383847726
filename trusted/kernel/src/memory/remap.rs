//! Resizing and moving mappings.

use core::ops::Range;

use cloister_platform::Backing;

use cloister_platform::Protection;

use super::regions::Sizes;
use super::{Memory, Placement, Region, State, Traits, page_up};
use crate::prelude::*;

impl Memory {
    /// Does what `mremap` does, and returns the new address.
    pub fn remap(
        &self,
        start: usize,
        old_length: usize,
        new_length: usize,
        flags: u32,
        target: usize,
    ) -> Result<usize> {
        let [may_move, fixed, keeps] =
            [linux::MREMAP_MAYMOVE, linux::MREMAP_FIXED, linux::MREMAP_DONTUNMAP].map(|flag| flags & flag != 0);
        require(flags & !(linux::MREMAP_MAYMOVE | linux::MREMAP_FIXED | linux::MREMAP_DONTUNMAP) == 0, Errno::EINVAL)?;
        require(start.is_multiple_of(PAGE_SIZE) && (may_move || !(fixed || keeps)), Errno::EINVAL)?;
        require(!keeps || old_length == new_length, Errno::EINVAL)?;
        let new_length =
            page_up(new_length).filter(|length| (1..=self.bounds.end).contains(length)).ok_or(Errno::EINVAL)?;
        let old = self.pages_at(start, old_length).ok_or(Errno::EFAULT)?;
        if fixed || keeps {
            let new = self.pages_at(target, new_length).ok_or(Errno::EINVAL)?;
            require(target.is_multiple_of(PAGE_SIZE) && (new.end <= old.start || old.end <= new.start), Errno::EINVAL)?;
        }

        self.edit(|state| {
            let is_code = state.regions.at(start).ok_or(Errno::EFAULT)?.protection.contains(Protection::EXECUTE);
            // The platform would refuse to move it, but only after the target had been cleared.
            require(!(self.is_domain() && is_code && fixed), Errno::EACCES)?;
            let kept = start..start + old.len().min(new_length);
            self.remove(state, kept.end..old.end)?;
            if fixed && target == start {
                // Only an empty range gets here. Linux clears the target, and then finds nothing to move.
                self.remove(state, start..start + new_length)?;
                return Err(Errno::EFAULT);
            }
            if new_length <= old.len() && !fixed && !keeps {
                return Ok(start);
            }
            // Patched code works only at a fixed distance from its stubs.
            self.unpatch_users_of_stubs(state, &kept)?;
            self.unpatch(state, &kept)?;
            let region = state.regions.at(start).filter(|region| kept.end <= region.range.end).ok_or(Errno::EFAULT)?;
            let region = region.clip(&(start..region.range.end));
            // An old length of zero asks for a second view of the same pages.
            require(!kept.is_empty() || region.traits.contains(Traits::SHARED), Errno::EINVAL)?;
            require(!keeps || region.is_anonymous(), Errno::EINVAL)?;
            require(i64::try_from(region.offset + new_length as u64).is_ok(), Errno::EINVAL)?;
            let growth = Sizes::of(&region, if keeps { new_length } else { new_length - kept.len() });
            self.check_limits(state, state.regions.sizes.plus(growth))?;

            let in_place =
                self.pages_at(start, new_length).filter(|new| !keeps && state.regions.has_room(&(kept.end..new.end)));
            let new = match in_place {
                _ if fixed => self.place(state, Placement::Over(target), new_length, false)?,
                Some(new) => new,
                None if may_move => {
                    self.place(state, Placement::Near(if keeps { target } else { 0 }), new_length, false)?
                }
                None => return Err(Errno::ENOMEM),
            };
            self.relocate(state, &region, kept.clone(), new.clone())?;
            if keeps {
                self.space.map(kept.clone(), region.protection, Backing::Zero, false)?;
                state.regions.insert(Region { range: kept, ..region });
            }
            Ok(new.start)
        })
    }

    fn relocate(&self, state: &mut State, region: &Region, from: Range<usize>, to: Range<usize>) -> Result<()> {
        if to.start != from.start {
            self.remove(state, to.clone())?;
        }
        match &region.view {
            Some(view) => self.remap_closed((region, view), from.clone(), to.clone())?,
            None => self.space.remap(from.clone(), to.clone())?,
        }
        if !from.is_empty() {
            state.regions.remove(&from);
        }
        state.regions.insert(Region { range: to, ..region.clone() });
        Ok(())
    }
}
