//! Copying a slot. A program sees only offsets, so the copy works as it is.

use alloc::vec;
use core::ops::Range;

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_platform::Protection;

use crate::Arena;
use crate::region::{Region, WRITABLE};
use crate::table::Table;
use crate::window::ZEROS;

/// How many pages one question about residency covers.
const BATCH: usize = 1 << 14;
/// Reading this many pages costs less than asking which of them are there.
const FEW: usize = 4;

impl Table {
    /// Fills an empty table with a copy of one in which no thread is running.
    pub fn inherit(&mut self, parent: &mut Self, arena: &dyn Arena) -> Result<(), Errno> {
        // Asked on both sides of each question about residency, since another process can move pages in between.
        let was_swapping = arena.is_swapping();
        let is_swapping = || was_swapping || arena.is_swapping();
        for (range, region) in parent.regions.clone() {
            self.map(range.clone(), region.renewed())?;
            if !region.may_differ() {
                continue;
            }
            let is_unreadable = region.protection.is_empty();
            if is_unreadable {
                parent.protect(range.clone(), Protection::READ)?;
            }
            let copied = self.copy_changes(parent, &range, &region, is_swapping);
            if is_unreadable {
                parent.protect(range.clone(), region.protection)?;
            }
            copied?;
            if region.protection != WRITABLE {
                self.protect(range, region.protection)?;
            }
        }
        Ok(())
    }

    /// Copies the pages that differ from the region's backing, which is what this table has there so far.
    fn copy_changes(
        &self,
        parent: &Self,
        range: &Range<usize>,
        region: &Region,
        is_swapping: impl Fn() -> bool,
    ) -> Result<(), Errno> {
        let (mut theirs, mut ours) = ([0; PAGE_SIZE], [0; PAGE_SIZE]);
        for start in range.clone().step_by(BATCH * PAGE_SIZE) {
            let mut may_differ = vec![1; BATCH.min((range.end - start) / PAGE_SIZE)];
            if may_differ.len() > FEW {
                parent.window.residency(start, &mut may_differ)?;
                if may_differ.contains(&0) && is_swapping() {
                    may_differ.fill(1);
                }
            }
            let pages = (start..).step_by(PAGE_SIZE).zip(may_differ).filter(|&(_, flag)| flag != 0);
            for (page, _) in pages {
                // Only a page past the end of its object cannot be read.
                if parent.window.copy_in(page, &mut theirs) < PAGE_SIZE {
                    continue;
                }
                let is_same = match region.source {
                    None => theirs == ZEROS[..PAGE_SIZE],
                    Some(_) => self.window.copy_in(page, &mut ours) < PAGE_SIZE || theirs == ours,
                };
                if !is_same && self.window.copy_out(page, &theirs) < PAGE_SIZE {
                    return Err(Errno::ENOMEM);
                }
            }
        }
        Ok(())
    }
}
