//! Showing patched code in an address space, and taking it away before a program could notice it.

use core::ops::Range;

use cloister_platform::{Backing, Protection};

use super::layout::STUB_DISTANCE;
use super::{Memory, Region, Role, State, Text, Traits};
use crate::prelude::*;

/// A [`Text`] at an address.
#[derive(Clone)]
pub(super) struct Patch {
    text: Arc<Text>,
    start: usize,
}

impl PartialEq for Patch {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.text, &other.text) && self.start == other.start
    }
}

impl Memory {
    /// Whether `text` can go at `start`. Only the stubs of earlier code may be in the way of its own.
    pub(super) fn may_show(&self, state: &State, start: usize, text: &Text) -> bool {
        let stubs = text.stubs_for(start);
        let has_room = stubs.end <= self.bounds.end
            && text.length <= STUB_DISTANCE
            && state.regions.overlapping(&stubs).all(|region| region.role == Role::Stubs);
        state.patching && (stubs.is_empty() || has_room)
    }

    /// Shows `text` in place of the file's code in `code`, which is all of its mapping, and maps its stubs. It [may](Self::may_show).
    pub(super) fn show(&self, state: &mut State, code: Region, text: &Arc<Text>) -> Result<()> {
        let (start, stubs) = (code.range.start, text.stubs_for(code.range.start));
        let patch = Some(Patch { text: text.clone(), start });
        let copy = |offset: usize| Backing::Object { object: &text.copy, offset: offset as u64, shared: false };
        if !stubs.is_empty() {
            let protection = Protection::READ | Protection::EXECUTE;
            self.unpatch_users_of_stubs(state, &stubs)?;
            self.space.map(stubs.clone(), protection, copy(text.copied.len()), false)?;
            let (traits, role, object) = (Traits::empty(), Role::Stubs, Some(text.copy.clone()));
            let (label, offset, patch, unpatched) = (None, 0, patch.clone(), None);
            state.regions.insert(Region {
                range: stubs,
                protection,
                traits,
                role,
                label,
                object,
                offset,
                patch,
                unpatched,
                view: None,
            });
        }
        // Other threads may be running this code. Both forms have the same instruction boundaries, and do the same.
        self.space.map(start + text.copied.start..start + text.copied.end, code.protection, copy(0), false)?;
        state.regions.insert(Region { patch, unpatched: None, ..code });
        Ok(())
    }

    /// Notes that a system call trapped just before `address`, and patches that code if it has done so often enough.
    pub fn note_trap(&self, task: &Task, address: usize) {
        let find = |state: &State| state.regions.at(address.wrapping_sub(1)).and_then(|code| code.unpatched.clone());
        let unpatched = find(&self.state.lock());
        let Some(unpatched) = unpatched.filter(|unpatched| unpatched.code.is_hot_after_trap()) else { return };
        let text = unpatched.patch(task);
        self.edit(|state| {
            let is_unchanged = |code: &&Region| code.unpatched.as_ref().is_some_and(|now| Arc::ptr_eq(now, &unpatched));
            let Some(code) = state.regions.at(address.wrapping_sub(1)).filter(is_unchanged) else { return };
            let code = Region { unpatched: None, ..code.clone() };
            state.regions.insert(code.clone());
            if let Some(text) = text
                && text.length == code.range.len()
                && !code.traits.contains(Traits::LOCKED)
                && self.may_show(state, code.range.start, &text)
            {
                // If this fails, the code goes on trapping.
                let _ = self.show(state, code, &text);
            }
        });
    }

    /// Puts the file's own code back in every patched region that touches `range`, and keeps it from being
    /// patched later. The stubs stay, since a thread may be in one.
    pub(super) fn unpatch(&self, state: &mut State, range: &Range<usize>) -> Result<()> {
        let waiting = state.regions.overlapping(range).filter(|code| code.unpatched.is_some());
        for code in waiting.cloned().collect::<Vec<_>>() {
            state.regions.insert(Region { unpatched: None, ..code });
        }
        let is_patched = |region: &&Region| region.patch.is_some() && region.role != Role::Stubs;
        let patches: Vec<_> =
            state.regions.overlapping(range).filter(is_patched).filter_map(|code| code.patch.clone()).collect();
        patches.iter().try_for_each(|patch| self.withdraw(state, patch))
    }

    /// Unpatches the code whose stubs touch `range`, which is about to change.
    pub(super) fn unpatch_users_of_stubs(&self, state: &mut State, range: &Range<usize>) -> Result<()> {
        let stubs = state.regions.overlapping(range).filter(|region| region.role == Role::Stubs);
        let patches: Vec<_> = stubs.filter_map(|stubs| stubs.patch.clone()).collect();
        patches.iter().try_for_each(|patch| self.withdraw(state, patch))
    }

    fn withdraw(&self, state: &mut State, patch: &Patch) -> Result<()> {
        let copied = patch.start + patch.text.copied.start..patch.start + patch.text.copied.end;
        for mut region in state.regions.parts(&(patch.start..patch.start + patch.text.length)) {
            if region.patch.take().as_ref() != Some(patch) {
                continue;
            }
            let changed = region.range.start.max(copied.start)..region.range.end.min(copied.end);
            if !changed.is_empty() {
                // Behind a view there must be the file itself, since the region may yet grow past the copy.
                let (object, offset) = match &region.view {
                    Some(view) => (view.object(), region.offset_of(changed.start)),
                    None => (patch.text.form(false)?, (changed.start - copied.start) as u64),
                };
                let backing = Backing::Object { object, offset, shared: false };
                self.space.map(changed, region.first_protection(), backing, false)?;
            }
            state.regions.insert(region);
        }
        Ok(())
    }

    /// Makes every system call in this address space trap from now on.
    pub fn unpatch_all(&self) -> Result<()> {
        self.edit(|state| {
            if state.patching {
                self.unpatch(state, &self.bounds)?;
                state.patching = false;
            }
            Ok(())
        })
    }

    /// The address in the program's own code that stands for `address`, which may be in a stub.
    pub fn original_address(&self, address: usize) -> usize {
        let state = self.state.lock();
        let patch = state
            .regions
            .at(address)
            .filter(|region| region.role == Role::Stubs)
            .and_then(|stubs| stubs.patch.as_ref());
        let translate = |patch: &Patch| {
            let offset = address.checked_sub(patch.start + STUB_DISTANCE)?;
            Some(patch.start + patch.text.origins.translate(offset)?)
        };
        patch.and_then(translate).unwrap_or(address)
    }
}
