//! Pages in the kernel's heap, and arithmetic on pages.

use alloc::vec::Vec;
use core::ops::Range;

use cloister_abi::{Errno, PAGE_SIZE};

/// How many pages are copied into or out of an enclave in one call.
pub const BATCH: usize = 64;

pub static ZEROS: [u8; PAGE_SIZE] = [0; PAGE_SIZE];

/// One page's bytes.
pub type Frame = Vec<u8>;

/// A copy of `page`, unless the heap is full.
pub fn try_frame(page: &[u8]) -> Result<Frame, Errno> {
    let mut frame = Vec::new();
    frame.try_reserve_exact(PAGE_SIZE).map_err(|_| Errno::ENOMEM)?;
    frame.extend_from_slice(page);
    Ok(frame)
}

pub fn page_down(position: usize) -> usize {
    position - position % PAGE_SIZE
}

pub fn page_up(position: usize) -> usize {
    page_down(position.saturating_add(PAGE_SIZE - 1))
}

/// The start of each page that `range` touches.
pub fn pages_in(range: Range<usize>) -> impl Iterator<Item = usize> {
    (page_down(range.start)..range.end).step_by(PAGE_SIZE)
}

/// `range` in pieces of a [`BATCH`].
pub fn batches(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(BATCH * PAGE_SIZE).map(move |start| start..range.end.min(start + BATCH * PAGE_SIZE))
}

/// Joins ascending pages into ranges.
pub fn runs(pages: impl IntoIterator<Item = usize>) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for page in pages {
        match runs.last_mut() {
            Some(run) if run.end == page => run.end += PAGE_SIZE,
            _ => runs.push(page..page + PAGE_SIZE),
        }
    }
    runs
}

/// The run of pages around `page`, and `within`, whose others all pass `test`.
pub fn run_around(page: usize, within: &Range<usize>, test: impl Fn(usize) -> bool) -> Range<usize> {
    let first = (within.start..page).step_by(PAGE_SIZE).rev().take_while(|&page| test(page)).last();
    let last = pages_in(page + PAGE_SIZE..within.end).take_while(|&page| test(page)).last();
    first.unwrap_or(page)..last.unwrap_or(page) + PAGE_SIZE
}

pub fn overlap(one: &Range<usize>, other: &Range<usize>) -> Range<usize> {
    let start = one.start.max(other.start);
    start..one.end.min(other.end).max(start)
}

/// An offset in a memory object.
pub fn position(offset: u64) -> Result<usize, Errno> {
    i64::try_from(offset).ok().and_then(|offset| offset.try_into().ok()).ok_or(Errno::EINVAL)
}
