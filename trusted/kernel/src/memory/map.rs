//! Adding and removing mappings, and changing their protection.

use core::ops::Range;

use cloister_platform::{Backing, Protection};

use super::layout::{LOW_ZONE, STACK_GUARD, STUB_DISTANCE};
use super::regions::Sizes;
use super::{Mapping, Memory, Pages, Placement, Region, Role, State, Traits, page_down, page_up};
use crate::prelude::*;

/// How much further than it must a stack grows, so that a deep recursion takes few faults.
const STACK_STEP: usize = 256 << 10;

/// Whether `protection` would let a region run anything that it cannot run already.
fn makes_code(old: &Region, protection: Protection) -> bool {
    protection.contains(Protection::EXECUTE)
        && (protection.contains(Protection::WRITE) || !old.protection.contains(Protection::EXECUTE))
}

impl Memory {
    /// The whole pages from `start`, if they lie within the address space.
    pub(super) fn pages_at(&self, start: usize, length: usize) -> Option<Range<usize>> {
        let end = start.checked_add(page_up(length)?)?;
        (end <= self.bounds.end).then_some(start..end)
    }

    /// Checks that the regions may come to `new`, and takes the memory for that.
    pub(super) fn check_limits(&self, state: &State, new: Sizes) -> Result<()> {
        let old = state.regions.sizes;
        let allowed = |old, new: usize, resource| new <= old || new as u64 <= self.limits.soft(resource);
        let within = allowed(old.total, new.total, linux::RLIMIT_AS) && allowed(old.data, new.data, linux::RLIMIT_DATA);
        require(within, Errno::ENOMEM)?;
        let mut charge = self.charge.lock();
        let more = ((new.committed / PAGE_SIZE) as u64).saturating_sub(charge.count());
        charge.grow(more).map_err(|_| Errno::ENOMEM)
    }

    pub(super) fn place(
        &self,
        state: &State,
        placement: Placement,
        length: usize,
        is_file: bool,
    ) -> Result<Range<usize>> {
        require(length <= self.bounds.end, Errno::ENOMEM)?;
        let hinted = |hint: usize, end: usize| {
            let range = self.pages_at(page_down(hint).max(self.bounds.start), length)?;
            (hint >= PAGE_SIZE && range.end <= end && state.regions.has_room(&range)).then_some(range.start)
        };
        let start = match placement {
            Placement::Near(hint) => {
                let may_be_code = is_file && length <= STUB_DISTANCE / 2;
                hinted(hint, self.bounds.end).or_else(|| state.regions.find(length, may_be_code))
            }
            Placement::Low(hint) => hinted(hint, LOW_ZONE.end).or_else(|| state.regions.find_low(length)),
            Placement::Over(start) | Placement::At(start) => Some(start),
        };
        let range = start.and_then(|start| self.pages_at(start, length)).ok_or(Errno::ENOMEM)?;
        require(range.start.is_multiple_of(PAGE_SIZE), Errno::EINVAL)?;
        require(range.start >= self.bounds.start, Errno::EPERM)?;
        require(!matches!(placement, Placement::At(_)) || state.regions.is_free(&range), Errno::EEXIST)?;
        Ok(range)
    }

    /// Free addresses for a program's loader or interpreter, which maps its pieces before any other thread can.
    pub fn find_room_for_code(&self, length: usize) -> Result<usize> {
        Ok(self.place(&self.state.lock(), Placement::Near(0), length, true)?.start)
    }

    /// Adds a mapping, and returns its address.
    pub fn map(&self, mapping: &Mapping, placement: Placement) -> Result<usize> {
        self.edit(|state| self.add(state, mapping, placement))
    }

    pub(super) fn add(&self, state: &mut State, mapping: &Mapping, placement: Placement) -> Result<usize> {
        let &Mapping { length, protection, mut traits, role, offset, .. } = mapping;
        let shared = traits.contains(Traits::SHARED);
        let is_unverified = protection.contains(Protection::EXECUTE) && !matches!(mapping.pages, Pages::Code(_));
        require(!(is_unverified && self.is_domain()), Errno::EACCES)?;
        let range = self.place(state, placement, length, !shared && (mapping.label.is_some() || role == Role::Vdso))?;
        if state.locks_future {
            traits |= Traits::LOCKED;
        }
        let (label, object) = (mapping.label.clone(), mapping.pages.object());
        let (patch, unpatched, view) = (None, mapping.unpatched.clone(), mapping.pages.view());
        let region =
            Region { range: range.clone(), protection, traits, role, label, object, offset, patch, unpatched, view };
        self.check_limits(state, state.regions.sizes_with(&region))?;

        self.unpatch_users_of_stubs(state, &range)?;
        // Linux would not join a block that it has reserved to its neighbours again.
        let reserve = !traits.contains(Traits::UNRESERVED) && region.view.is_none();
        let text = mapping.text.as_ref().filter(|text| self.may_show(state, range.start, text));
        if text.is_none_or(|text| text.copied != (0..length)) {
            self.space.map(range.clone(), region.first_protection(), mapping.pages.backing(offset, shared), reserve)?;
            state.regions.insert(region.clone());
        }
        text.map_or(Ok(()), |text| self.show(state, region, text))?;
        if traits.contains(Traits::LOCKED) && self.pin(range.clone(), protection, traits).is_err() {
            self.remove(state, range)?;
            return Err(Errno::EAGAIN);
        }
        Ok(range.start)
    }

    /// Removes whatever is mapped in some pages.
    pub fn unmap(&self, start: usize, length: usize) -> Result<()> {
        require(start.is_multiple_of(PAGE_SIZE) && length != 0, Errno::EINVAL)?;
        let range = self.pages_at(start, length).ok_or(Errno::EINVAL)?;
        self.edit(|state| self.remove(state, range.start.max(self.bounds.start)..range.end))
    }

    pub(super) fn remove(&self, state: &mut State, range: Range<usize>) -> Result<()> {
        if !range.is_empty() && !state.regions.is_free(&range) {
            self.unpatch_users_of_stubs(state, &range)?;
            self.space.unmap(range.clone())?;
            state.regions.remove(&range);
        }
        Ok(())
    }

    /// Changes the protection of some pages, up to the first that is missing or refuses it. With `downwards`, the change
    /// starts at the bottom of their stack. `admit` is asked about each region that would change.
    pub fn protect(
        &self,
        (start, length): (usize, usize),
        protection: Protection,
        downwards: bool,
        mut admit: impl FnMut(&Region) -> Result<()>,
    ) -> Result<()> {
        let mut range = self.pages_at(start, length).ok_or(Errno::ENOMEM)?;
        self.edit(|state| {
            if downwards {
                let stack = state.regions.overlapping(&range).next().ok_or(Errno::ENOMEM)?;
                require(stack.traits.contains(Traits::GROWS_DOWN), Errno::EINVAL)?;
                range.start = stack.range.start;
            }
            let mapped = range.start..state.regions.mapped_until(&range);
            require(!mapped.is_empty(), Errno::ENOMEM)?;
            let writable = protection.contains(Protection::WRITE);
            self.unpatch_users_of_stubs(state, &mapped)?;
            if writable {
                self.unpatch(state, &mapped)?;
            }
            for old in state.regions.parts(&mapped).into_iter().filter(|old| old.protection != protection) {
                require(!(writable && old.traits.contains(Traits::NEVER_WRITABLE)), Errno::EACCES)?;
                require(!(self.is_domain() && makes_code(&old, protection)), Errno::EACCES)?;
                admit(&old)?;
                let traits = if writable { old.traits - Traits::TRUSTED } else { old.traits };
                let new = Region { protection, traits, ..old };
                self.check_limits(state, state.regions.sizes_with(&new))?;
                self.space.protect(new.range.clone(), new.first_protection())?;
                state.regions.insert(new);
            }
            require(mapped == range, Errno::ENOMEM)
        })
    }

    /// Moves the program break if it can, and returns where the break is.
    pub fn set_break(&self, wanted: usize) -> usize {
        self.edit(|state| {
            if wanted >= state.heap.start && self.resize_heap(state, wanted).is_ok() {
                state.heap.end = wanted;
            }
            state.heap.end
        })
    }

    fn resize_heap(&self, state: &mut State, wanted: usize) -> Result<()> {
        let end_of = |address| self.pages_at(0, address).map(|pages| pages.end).ok_or(Errno::ENOMEM);
        let (old, new) = (end_of(state.heap.end)?, end_of(wanted)?);
        if new <= old {
            return self.remove(state, new..old);
        }
        require(state.regions.has_room(&(old..new + PAGE_SIZE)), Errno::ENOMEM)?;
        let mapping = Mapping { role: Role::Heap, ..Mapping::zeros(new - old, Protection::READ | Protection::WRITE) };
        self.add(state, &mapping, Placement::At(old)).map(drop)
    }

    /// Extends a stack down to `address`, if that is within its reach. Says whether a stack is there now.
    #[cold]
    pub fn grow_stack(&self, address: usize) -> bool {
        self.edit(|state| {
            let stack = state.regions.after(address).next()?.clone();
            let bottom = stack.range.start;
            stack.traits.contains(Traits::GROWS_DOWN).then_some(())?;
            if address >= bottom {
                // Another thread got here first.
                return Some(());
            }
            let by_limit = page_up(stack.range.end.saturating_sub(self.limits.soft(linux::RLIMIT_STACK).widen()))?;
            let by_neighbour = state.regions.before(bottom).map_or(self.bounds.start, |below| {
                let harmless = below.protection.is_empty() || below.traits.contains(Traits::GROWS_DOWN);
                below.range.end + if harmless { 0 } else { STACK_GUARD }
            });
            let floor = by_limit.max(by_neighbour);
            let step = if stack.role == Role::Stack { STACK_STEP } else { 0 };
            let range = (address >= floor).then(|| page_down(address).saturating_sub(step).max(floor)..bottom)?;
            self.check_limits(state, state.regions.sizes.plus(Sizes::of(&stack, range.len()))).ok()?;
            self.space.map(range.clone(), stack.protection, Backing::Zero, true).ok()?;
            state.regions.insert(Region { range, ..stack });
            Some(())
        })
        .is_some()
    }
}
