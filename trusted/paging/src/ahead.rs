//! Choosing how many pages a fault brings in. A fault costs as much as tens of pages do.

use core::ops::Range;

use cloister_abi::PAGE_SIZE;

/// How many sweeps through memory are followed at once.
const SWEEPS: usize = 8;
/// A shorter run of faults is taken for chance.
pub const SHORTEST_SWEEP: usize = 4 * PAGE_SIZE;
const LONGEST_STEP: usize = 256 * PAGE_SIZE;

/// The ranges that the latest runs of neighbouring faults have brought in, the latest first.
#[derive(Default)]
pub struct Sweeps([Range<usize>; SWEEPS]);

impl Sweeps {
    /// The pages worth bringing in with `page`. A sweep doubles, upwards or downwards. Any other fault gets the aligned
    /// block of `block` pages.
    pub fn window(&self, page: usize, block: usize) -> Range<usize> {
        let (next, block) = (page + PAGE_SIZE, block * PAGE_SIZE);
        let step = |sweep: &Range<usize>| sweep.len().clamp(block, LONGEST_STEP);
        match self.0.iter().find(|sweep| sweep.len() >= SHORTEST_SWEEP && (sweep.end == page || sweep.start == next)) {
            Some(sweep) if sweep.end == page => page..page + step(sweep),
            Some(sweep) => next.saturating_sub(step(sweep))..next,
            None => page - page % block..page - page % block + block,
        }
    }

    /// Notes what a fault brought in.
    pub fn note(&mut self, pages: Range<usize>) {
        let index = self.0.iter().position(|sweep| sweep.end == pages.start || sweep.start == pages.end);
        self.0[..=index.unwrap_or(SWEEPS - 1)].rotate_right(1);
        let latest = &mut self.0[0];
        *latest = if index.is_some() { latest.start.min(pages.start)..latest.end.max(pages.end) } else { pages };
    }
}
