//! Calls that say how mapped pages should be kept, or ask about them.

use core::ops::Range;

use cloister_platform::{Advice, Protection};

use super::{Memory, Region, Sizes, State, Traits, page_up};
use crate::prelude::*;

impl Memory {
    /// Applies `step` to each mapped part of a range, then fails with `ENOMEM` if the range had a hole.
    fn each_part(&self, range: Range<usize>, mut step: impl FnMut(&mut State, &Region) -> Result<()>) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        self.edit(|state| {
            state.regions.parts(&range).iter().try_for_each(|part| step(state, part))?;
            require(state.regions.mapped_until(&range) == range.end, Errno::ENOMEM)
        })
    }

    /// Does what `madvise` does.
    pub fn advise(&self, start: usize, length: usize, advice: u32) -> Result<()> {
        require(start.is_multiple_of(PAGE_SIZE), Errno::EINVAL)?;
        let range = start..page_up(length).and_then(|length| start.checked_add(length)).ok_or(Errno::EINVAL)?;
        let pass_on = |part: &Region, advice| self.space.advise(part.range.clone(), advice);
        let mark = |state: &mut State, part: &Region, flag, value| {
            state.regions.update(part.range.clone(), |region| region.traits.set(flag, value));
            Ok(())
        };
        match advice {
            linux::MADV_DONTNEED | linux::MADV_FREE => self.each_part(range, |_, part| {
                require(!part.traits.contains(Traits::LOCKED), Errno::EINVAL)?;
                require(advice == linux::MADV_DONTNEED || part.is_anonymous(), Errno::EINVAL)?;
                pass_on(part, Advice::Discard)
            }),
            linux::MADV_REMOVE => self.each_part(range, |_, part| {
                require(!part.is_anonymous() && !part.traits.contains(Traits::LOCKED), Errno::EINVAL)?;
                require(part.traits & (Traits::SHARED | Traits::NEVER_WRITABLE) == Traits::SHARED, Errno::EACCES)?;
                part.object.as_ref().ok_or(Errno::EOPNOTSUPP)?.discard(part.offset..part.offset_of(part.range.end))
            }),
            linux::MADV_DONTFORK | linux::MADV_DOFORK => self.each_part(range, |state, part| {
                // A domain's child could not lose part of a piece of code.
                if self.is_domain() && part.protection.contains(Protection::EXECUTE) {
                    return require(advice == linux::MADV_DOFORK, Errno::EINVAL);
                }
                mark(state, part, Traits::NOT_FORKED, advice == linux::MADV_DONTFORK)
            }),
            linux::MADV_WIPEONFORK | linux::MADV_KEEPONFORK => self.each_part(range, |state, part| {
                require(advice == linux::MADV_KEEPONFORK || part.is_anonymous(), Errno::EINVAL)?;
                mark(state, part, Traits::WIPED_ON_FORK, advice == linux::MADV_WIPEONFORK)
            }),
            linux::MADV_HUGEPAGE | linux::MADV_NOHUGEPAGE => {
                self.each_part(range, |_, part| pass_on(part, Advice::Huge(advice == linux::MADV_HUGEPAGE)))
            }
            linux::MADV_POPULATE_READ | linux::MADV_POPULATE_WRITE => {
                self.populate(range, advice == linux::MADV_POPULATE_WRITE)
            }
            // Hints that change nothing a program can see. There are no core dumps to leave pages out of.
            linux::MADV_NORMAL
            | linux::MADV_RANDOM
            | linux::MADV_SEQUENTIAL
            | linux::MADV_WILLNEED
            | linux::MADV_COLD
            | linux::MADV_PAGEOUT
            | linux::MADV_DONTDUMP
            | linux::MADV_DODUMP => self.each_part(range, |_, _| Ok(())),
            _ => Err(Errno::EINVAL),
        }
    }

    fn populate(&self, range: Range<usize>, writes: bool) -> Result<()> {
        let mut paged = Vec::new();
        let result = self.each_part(range, |_, part| {
            let needed = if writes { Protection::WRITE } else { Protection::READ };
            require(part.protection.contains(needed), Errno::EINVAL)?;
            if part.view.is_none() {
                return self.space.advise(part.range.clone(), Advice::Populate(writes));
            }
            paged.push(part.range.clone());
            Ok(())
        });
        let mut pages = paged.into_iter().flat_map(|range| range.step_by(PAGE_SIZE));
        pages.try_for_each(|page| self.load(UserPtr::new(page)).map(drop)).and(result)
    }

    /// How many bytes are locked outside `range`.
    pub fn locked_outside(&self, range: Range<usize>) -> usize {
        let state = self.state.lock();
        let inside = state.regions.overlapping(&range).map(|region| Sizes::of(region, region.overlap(&range)).locked);
        state.regions.sizes.locked - inside.sum::<usize>()
    }

    /// How many bytes are mapped.
    pub fn sizes(&self) -> Sizes {
        self.state.lock().regions.sizes
    }

    /// Does what `mlock` or `munlock` does.
    pub fn lock_pages(&self, range: Range<usize>, locked: bool) -> Result<()> {
        self.each_part(range, |state, part| self.lock_part(state, part, locked))
    }

    /// Locks or unlocks every page if `now` says which, and says whether new mappings are locked.
    pub fn lock_all(&self, now: Option<bool>, future: bool) -> Result<()> {
        self.edit(|state| {
            if let Some(locked) = now {
                state.regions.parts(&self.bounds).iter().try_for_each(|part| self.lock_part(state, part, locked))?;
            }
            state.locks_future = future;
            Ok(())
        })
    }

    /// Locks pages, and brings in those that can be. One past the end of a file cannot, and that is no failure.
    pub(super) fn pin(&self, range: Range<usize>, protection: Protection, traits: Traits) -> Result<()> {
        self.space.advise(range.clone(), Advice::Lock(true))?;
        let writes = protection.contains(Protection::WRITE) && !traits.contains(Traits::SHARED);
        let _ = self.space.advise(range, Advice::Populate(writes));
        Ok(())
    }

    fn lock_part(&self, state: &mut State, part: &Region, locked: bool) -> Result<()> {
        if part.traits.contains(Traits::LOCKED) == locked {
            return Ok(());
        }
        if locked {
            self.pin(part.range.clone(), part.protection, part.traits)?;
        } else {
            self.space.advise(part.range.clone(), Advice::Lock(false))?;
        }
        state.regions.update(part.range.clone(), |region| region.traits.set(Traits::LOCKED, locked));
        Ok(())
    }

    /// Does what `mincore` does.
    pub fn report_residency(&self, start: usize, length: usize, out: UserPtr<u8>) -> Result<()> {
        require(start.is_multiple_of(PAGE_SIZE), Errno::EINVAL)?;
        let range = self.pages_at(start, length).ok_or(Errno::ENOMEM)?;
        let mut answers = [0; PAGE_SIZE];
        for from in range.clone().step_by(answers.len() * PAGE_SIZE) {
            let answers = &mut answers[..PAGE_SIZE.min((range.end - from) / PAGE_SIZE)];
            self.each_part(from..from + answers.len() * PAGE_SIZE, |_, part| {
                let first = (part.range.start - from) / PAGE_SIZE;
                self.space.residency(part.range.start, &mut answers[first..][..part.range.len() / PAGE_SIZE])
            })?;
            self.write_slice(out.add((from - start) / PAGE_SIZE), answers)?;
        }
        Ok(())
    }
}

impl Task {
    /// Does what `msync` does. Shared mappings are always coherent with their files, so only `MS_SYNC` writes.
    pub fn sync_pages(&self, start: usize, length: usize, flags: u32) -> Result<()> {
        let end = page_up(length).and_then(|length| start.checked_add(length)).ok_or(Errno::ENOMEM)?;
        let mut files = Vec::new();
        let result = self.memory.each_part(start..end, |_, part| {
            require(flags & linux::MS_INVALIDATE == 0 || !part.traits.contains(Traits::LOCKED), Errno::EBUSY)?;
            let stores = part.protection.contains(Protection::WRITE);
            files.extend(part.label.as_ref().and_then(|label| Some((label.file.clone()?, stores))));
            Ok(())
        });
        files.iter().filter(|(_, stores)| *stores).for_each(|(file, _)| file.inner().note_mapping(file, true));
        files.retain(|_| flags & linux::MS_SYNC != 0);
        if !files.is_empty() {
            self.memory.close_written(&(start..end));
        }
        files.iter().try_for_each(|(file, _)| file.inner().sync(self, true)).and(result)
    }
}
