//! The calls that change a process's regions. Linux chooses addresses, and the Guardian checks each.
//!
//! What a call takes away goes before Linux sees the call, and what it adds comes with the result. So the regions are
//! never more than Linux's, and another thread's honest result cannot collide with them. There are two exceptions: the
//! room that the first stack has to grow, and what Linux drops in a `MAP_FIXED` that then fails.

use alloc::vec::Vec;
use core::ops::Range;

use cloister_abi::Errno;
use cloister_abi::linux::general::*;
use cloister_abi::syscalls::low;
use cloister_guardian_format::{PAGE, Rights, USER_END};

use super::regions::{Backing, LOWEST, Placement, Region, Target, pages};
use super::switch::Outcome;
use super::syscall::{Call, Early, Sequel};
use crate::memory::Version;
use crate::{Guardian, Machine, Refused};

// From `linux/shm.h`.
const SHM_RDONLY: u32 = 0o10_000;
const SHM_REMAP: u32 = 0o40_000;
const SHM_EXEC: u32 = 0o100_000;

/// What to do with a call's result.
pub enum Change {
    Map(Placement),
    /// The same, but Linux may say that it is larger.
    Attach(Placement),
    /// With `has_gap`, the call fails once it has changed the range.
    Protect {
        range: Range<usize>,
        rights: Rights,
        has_gap: bool,
    },
    Break(usize),
    /// The pages have left `from`, and go back there if the call fails. With `stays`, an empty region is left there. With
    /// `is_cut`, the pages after them are gone, so it must not fail.
    Move {
        from: Range<usize>,
        pages: Vec<(usize, Version)>,
        to: Placement,
        stays: bool,
        is_cut: bool,
    },
    /// The region at `start` grows by `more`.
    Resize {
        start: usize,
        more: Range<usize>,
        region: Region,
    },
    /// The range had these frames.
    Discard(Range<usize>, Vec<usize>),
    /// Advice about forks.
    Bequeath(Range<usize>, u32),
}

impl Change {
    /// Where Linux is about to drop or replace pages. Until the call ends, none is woken there.
    fn frozen(&self) -> Option<Range<usize>> {
        match self {
            Self::Map(Placement { target: Target::Replacing(start), size, .. })
            | Self::Move { to: Placement { target: Target::Replacing(start), size, .. }, .. } => pages(*start, *size),
            Self::Discard(range, _) => Some(range.clone()),
            _ => None,
        }
    }
}

impl<M: Machine> Guardian<M> {
    /// Prepares a call, if it is one that changes regions.
    pub(super) fn prepare_change(&mut self, root: usize, call: &mut Call) -> Result<(), Early> {
        let ([start, size, third, fourth, ..], space) = (call.arguments, self.space(root)?);
        call.sequel = match call.signature.name {
            "mmap" => {
                let is_taken = pages(start - start % PAGE, size).is_some_and(|range| space.regions.overlaps(&range));
                match low(fourth) & (MAP_FIXED | MAP_FIXED_NOREPLACE) {
                    0 if is_taken || start < LOWEST => call.arguments[0] = 0,
                    0 | MAP_FIXED => (),
                    _ if is_taken && start.is_multiple_of(PAGE) => return Err(Errno::EEXIST.into()),
                    _ => (),
                }
                match core::mem::replace(&mut call.sequel, Sequel::Return) {
                    Sequel::Return => Sequel::Map(map(call.arguments, None)?),
                    for_the_linker => for_the_linker,
                }
            }
            "munmap" => self.unmap(root, pages(start, size).ok_or(Errno::EINVAL)?).map(|()| Sequel::Decided(0))?,
            "mprotect" if size != 0 => Sequel::Map(self.protect(root, start, size, third)?),
            "mremap" => self.remap(root, call.arguments)?,
            "madvise" if let Some(range) = pages(start, size) => self.advise(root, range, call)?,
            "shmat" => Sequel::Map(attach(size, space.objects.segment_size(start), low(third))?),
            "shmdt" => {
                let parts = space.ranges(|region| region.backing == Backing::Segment { start });
                parts.first().ok_or(Errno::EINVAL)?;
                parts.into_iter().try_for_each(|part| self.unmap(root, part)).map(|()| Sequel::Decided(0))?
            }
            "brk" => match space.heap.clone() {
                Some(heap) if heap.contains(&start) => self.move_break(root, heap, start).map(Sequel::Decided)?,
                Some(_) => Sequel::Map(Change::Break(start)),
                None => {
                    // The first call only asks where the heap is.
                    call.arguments[0] = 0;
                    Sequel::Map(Change::Break(0))
                }
            },
            _ => return Ok(()),
        };
        if let Sequel::Map(change) = &call.sequel
            && let Some(range) = change.frozen()
        {
            self.put_range_to_sleep(root, &range);
            self.space(root)?.frozen.push(range);
        }
        Ok(())
    }

    fn protect(&mut self, root: usize, start: usize, size: usize, prot: usize) -> Result<Change, Early> {
        let known = PROT_READ | PROT_WRITE | PROT_EXEC | PROT_SEM | PROT_GROWSDOWN;
        if !start.is_multiple_of(PAGE) || prot & !(known as usize) != 0 {
            return Err(Errno::EINVAL.into());
        }
        let (mut range, rights) = (pages(start, size).ok_or(Errno::ENOMEM)?, Rights::from_prot(prot));
        let regions = &self.space(root)?.regions;
        let (first, _) = regions.get_key_value(&start).ok_or(Errno::ENOMEM)?;
        // Linux refuses this flag for anything but the first stack.
        if low(prot) & PROT_GROWSDOWN != 0 {
            range.start = first.start;
        }
        let gap = regions.gaps(&range).next();
        range.end = gap.as_ref().map_or(range.end, |gap| gap.start);
        if rights.allow(Rights::EXECUTE) && regions.overlapping(&range).any(|(_, region)| region.backing.is_input()) {
            return Err(Errno::EACCES.into());
        }
        Ok(Change::Protect { range, rights, has_gap: gap.is_some() })
    }

    fn remap(&mut self, root: usize, [start, old_size, size, flags, to, _]: [usize; 6]) -> Result<Sequel, Early> {
        let flags =
            u32::try_from(flags).ok().filter(|flags| flags & !(MREMAP_FIXED | MREMAP_DONTUNMAP) <= MREMAP_MAYMOVE);
        let flags = flags.filter(|&flags| flags == 0 || flags & MREMAP_MAYMOVE != 0).ok_or(Errno::EINVAL)?;
        let (old, new) = pages(start, old_size.max(1)).zip(pages(0, size)).ok_or(Errno::EINVAL)?;
        let (kept, size, stays) = (start..old.end.min(start + new.end), new.end, flags & MREMAP_DONTUNMAP != 0);
        let whole = self.space(root)?.regions.get_key_value(&start).map(|(range, region)| (range.end, *region));
        let (end, region) = whole.ok_or(Errno::EFAULT)?;
        let target = if flags & MREMAP_FIXED != 0 {
            pages(to, size).filter(|new| new.end <= old.start || old.end <= new.start).ok_or(Errno::EINVAL)?;
            Some(Target::Replacing(to))
        } else {
            Some(Target::AnyFree).filter(|_| flags != 0 && (stays || size > old.len() || old_size == 0))
        };
        let to = target.map(|target| Placement { region, origin: start, size, target });
        if old_size == 0 {
            // This asks for a second mapping of shared memory.
            let is_shared = matches!(region.backing, Backing::Shared | Backing::Segment { .. });
            return Ok(Sequel::Map(Change::Map(to.filter(|_| is_shared).ok_or(Errno::EINVAL)?)));
        }
        if stays && size != old.len() {
            return Err(Errno::EINVAL.into());
        }
        if end < kept.end && (to.is_some() || size > old.len()) {
            return Err(Errno::EFAULT.into());
        }
        self.unmap(root, kept.end..old.end)?;
        let Some(to) = to else {
            let more = kept.end..start + size;
            return Ok(if more.is_empty() {
                Sequel::Decided(start)
            } else {
                Sequel::Map(Change::Resize { start, more, region })
            });
        };

        self.put_range_to_sleep(root, &kept);
        let space = self.space(root)?;
        space.regions.remove(kept.clone());
        let pages = space.absent.extract_if(kept.clone(), |_, _| true).collect();
        Ok(Sequel::Map(Change::Move { is_cut: kept != old, from: kept, pages, to, stays }))
    }

    fn advise(&mut self, root: usize, range: Range<usize>, call: &mut Call) -> Result<Sequel, Early> {
        call.most = 0;
        Ok(match low(call.arguments[2]) {
            MADV_DONTNEED | MADV_DONTNEED_LOCKED => {
                Sequel::Map(Change::Discard(range.clone(), self.put_range_to_sleep(root, &range)))
            }
            // Linux would choose whether each page is kept. Keeping all is one of its choices, and this has the same errors.
            MADV_FREE => {
                let regions = &self.space(root)?.regions;
                if regions.overlapping(&range).any(|(_, region)| region.backing != Backing::Zeros) {
                    return Err(Errno::EINVAL.into());
                }
                call.arguments[2] = MADV_COLD as usize;
                Sequel::Return
            }
            advice @ (MADV_DONTFORK | MADV_DOFORK | MADV_WIPEONFORK | MADV_KEEPONFORK) => {
                Sequel::Map(Change::Bequeath(range, advice))
            }
            _ => Sequel::Return,
        })
    }

    pub(super) fn thaw(&mut self, root: usize, change: &Change) -> Result<(), Refused> {
        let (range, frozen) = (change.frozen(), &mut self.space(root)?.frozen);
        if let Some(index) = frozen.iter().position(|other| Some(other) == range.as_ref()) {
            frozen.swap_remove(index);
        }
        Ok(())
    }

    /// Gives the result for the thread.
    pub(super) fn settle_change(&mut self, root: usize, change: Change, outcome: Outcome) -> Result<usize, Refused> {
        self.thaw(root, &change)?;
        self.apply(root, change, outcome)
            .map_err(|Refused| self.stop(root, "Linux returned an address that overlaps others, or was not asked for"))
    }

    fn apply(&mut self, root: usize, change: Change, outcome: Outcome) -> Result<usize, Refused> {
        // Advice holds for the regions of a range that has gaps too.
        let is_advised = outcome.result() == Some(0) || outcome.is(Errno::ENOMEM);
        match (change, outcome.result()) {
            (Change::Map(placement), Some(start)) => self.place(root, start, placement)?,
            (Change::Attach(placement), Some(start)) => {
                self.place(root, start, Placement { size: outcome.x8.max(placement.size), ..placement })?;
            }
            (Change::Protect { range, rights, has_gap }, result) if result == Some(0) || has_gap && is_advised => {
                self.put_range_to_sleep(root, &range);
                // Another thread may have mapped a file here since the call began.
                let suits = |region: &Region| !region.backing.is_input() || !rights.allow(Rights::EXECUTE);
                self.space(root)?.update(&range, |it| it.rights = if suits(it) { rights } else { it.rights });
            }
            (Change::Break(wanted), _) => return self.settle_break(root, wanted, outcome.x0),
            (Change::Move { is_cut: true, .. }, None) => return Err(Refused),
            (Change::Move { from, pages, to, stays, .. }, result) => {
                if result.is_none() || stays {
                    self.restore(root, from.clone(), to.region)?;
                }
                result.map(|start| self.place(root, start, to)).transpose()?;
                let start = result.unwrap_or(from.start);
                let moved = pages.into_iter().map(|(address, version)| (address - from.start + start, version));
                self.space(root)?.absent.extend(moved);
            }
            (Change::Resize { start, more, region }, Some(at)) if at == start => self.restore(root, more, region)?,
            (Change::Discard(range, frames), _) if is_advised => {
                self.discard(root, &range);
                frames.into_iter().for_each(|frame| self.wipe_if_unused(frame));
            }
            (Change::Bequeath(range, advice), _) if is_advised => self.space(root)?.update(&range, |it| match advice {
                MADV_DONTFORK | MADV_DOFORK => it.dont_fork = advice == MADV_DONTFORK,
                _ => it.wipe_on_fork = advice == MADV_WIPEONFORK,
            }),
            (Change::Protect { .. } | Change::Resize { .. }, Some(_)) => return Err(Refused),
            (Change::Map(_) | Change::Attach(_) | Change::Protect { .. } | Change::Resize { .. }, None)
            | (Change::Discard(..) | Change::Bequeath(..), _) => (),
        }
        Ok(outcome.x0)
    }

    /// Gives the new break. Anything but the one that was wanted is a refusal.
    fn settle_break(&mut self, root: usize, wanted: usize, given: usize) -> Result<usize, Refused> {
        match self.space(root)?.heap.clone() {
            Some(heap) if given == wanted && (heap.start..USER_END).contains(&given) => {
                self.move_break(root, heap, given)
            }
            Some(heap) => Ok(heap.end),
            None => pages(given, PAGE).ok_or(Refused).and_then(|_| self.move_break(root, given..given, given)),
        }
    }

    fn move_break(&mut self, root: usize, heap: Range<usize>, to: usize) -> Result<usize, Refused> {
        self.space(root)?.heap = Some(heap.start..to);
        let (old, new) = (heap.end.next_multiple_of(PAGE), to.next_multiple_of(PAGE));
        self.unmap(root, new..old)?;
        self.restore(root, old..new, Region::new(Rights::WRITE, Backing::Zeros)).map(|()| to)
    }
}

/// Prepares an `mmap`. If it is of the adapted file, `index` is that of its first page.
pub fn map([start, size, prot, flags, ..]: [usize; 6], index: Option<usize>) -> Result<Change, Errno> {
    let (rights, flags) = (Rights::from_prot(prot), low(flags));
    let backing = match (flags & MAP_TYPE, index) {
        (MAP_PRIVATE, _) if flags & MAP_ANONYMOUS != 0 => Backing::Zeros,
        (MAP_PRIVATE, Some(index)) => Backing::adapted(index, 0),
        (MAP_PRIVATE, None) => Backing::File,
        _ => Backing::Shared,
    };
    // Only a loader sets MAP_DENYWRITE. A library with no code of its own could still have others' code run.
    if backing.is_input() && (rights.allow(Rights::EXECUTE) || flags & MAP_DENYWRITE != 0) {
        return Err(Errno::EPERM);
    }
    let target = match flags {
        _ if flags & MAP_GROWSDOWN != 0 => return Err(Errno::EINVAL),
        _ if flags & MAP_FIXED_NOREPLACE != 0 => Target::Free(start),
        _ if flags & MAP_FIXED != 0 => Target::Replacing(start),
        _ => Target::AnyFree,
    };
    if start < LOWEST && start.is_multiple_of(PAGE) && !matches!(target, Target::AnyFree) {
        return Err(Errno::EPERM);
    }
    Ok(Change::Map(Placement { region: Region::new(rights, backing), origin: 0, size, target }))
}

fn attach(start: usize, size: usize, flags: u32) -> Result<Change, Errno> {
    if flags & SHM_EXEC != 0 {
        return Err(Errno::EACCES);
    }
    // Linux says how large the segment is, so it would choose how much is replaced.
    if flags & SHM_REMAP != 0 || (1..LOWEST).contains(&start) {
        return Err(Errno::EINVAL);
    }
    let rights = Rights::new(flags & SHM_RDONLY == 0, false);
    let target = if start == 0 { Target::AnyFree } else { Target::Free(start - start % PAGE) };
    Ok(Change::Attach(Placement {
        region: Region::new(rights, Backing::Segment { start: 0 }),
        origin: 0,
        size,
        target,
    }))
}
