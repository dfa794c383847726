//! The heap, which starts empty and grows with SGX2.
//!
//! Small blocks share a pool that grows from the bottom of its range. A large block has pages of its own in the upper
//! half, which go back to the host when it is freed.
//!
//! Locks, from first taken to last: `GAPS`, then `POOL`.

use alloc::vec::Vec;
use core::alloc::{GlobalAlloc, Layout};
use core::ops::Range;
use core::ptr::{self, NonNull};

use cloister_platform::sync::Mutex;
use cloister_sgx_abi::PAGE_SIZE;
use rlsf::Tlsf;

use crate::{map, pages};

/// Each page costs an exception to add and an instruction to remove, so buffers that come and go must stay below this.
const LARGE: usize = 2 << 20;
/// The least and the most that the pool gains beyond what is needed. In between it is an eighth of its size.
const STEPS: [usize; 2] = [32 << 10, 1 << 20];

/// The allocator.
pub struct Heap;

struct Pool {
    blocks: Tlsf<'static, u64, u16, 40, 16>,
    size: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { blocks: Tlsf::new(), size: 0 });
static GAPS: Mutex<Option<Gaps>> = Mutex::new(None);

/// The ranges of the pool and of the large blocks.
fn halves() -> [Range<usize>; 2] {
    let heap = map().heap();
    let middle = heap.start + heap.len() / 2;
    [heap.start..middle, middle..heap.end]
}

impl Pool {
    fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        loop {
            if let Some(block) = self.blocks.allocate(layout) {
                return Some(block);
            }
            self.grow(layout.size())?;
        }
    }

    fn grow(&mut self, need: usize) -> Option<()> {
        let [room, _] = halves();
        let length = (need + (self.size / 8).clamp(STEPS[0], STEPS[1])).next_multiple_of(PAGE_SIZE);
        let start = Some(room.start + self.size).filter(|start| length <= room.end - start)?;
        let pages = NonNull::new(ptr::slice_from_raw_parts_mut(start as *mut u8, length))?;
        // SAFETY: the pages have never been added, are set aside for the pool, and follow those that it has.
        unsafe {
            pages::add_data(start..start + length);
            if self.size == 0 {
                self.blocks.insert_free_block_ptr(pages);
            } else {
                self.blocks.append_free_block_ptr(pages);
            }
        }
        self.size += length;
        Some(())
    }
}

/// The ranges that no large block has, in order.
struct Gaps(Vec<Range<usize>>);

impl Gaps {
    fn take(&mut self, length: usize) -> Option<Range<usize>> {
        let gap = self.0.iter_mut().find(|gap| gap.len() >= length)?;
        gap.start += length;
        Some(gap.start - length..gap.start)
    }

    fn give(&mut self, range: Range<usize>) {
        self.0.retain(|gap| !gap.is_empty());
        self.0.insert(self.0.partition_point(|gap| gap.start < range.start), range);
        self.0.dedup_by(|later, earlier| (earlier.end == later.start).then(|| earlier.end = later.end).is_some());
    }
}

fn with_gaps<T>(action: impl FnOnce(&mut Gaps) -> T) -> T {
    action(GAPS.lock().get_or_insert_with(|| Gaps(halves()[1..].to_vec())))
}

/// The length of a block's own pages, if it has any.
fn own_pages(layout: Layout) -> Option<usize> {
    (layout.size() >= LARGE && layout.align() <= PAGE_SIZE).then(|| layout.size().next_multiple_of(PAGE_SIZE))
}

// SAFETY: `Tlsf` and `Gaps` hand out distinct blocks of the size and alignment asked for, under their locks. The list of
// gaps is far too short to be a large block itself.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(length) = own_pages(layout) else {
            return POOL.lock().allocate(layout).map_or(ptr::null_mut(), NonNull::as_ptr);
        };
        let Some(range) = with_gaps(|gaps| gaps.take(length)) else { return ptr::null_mut() };
        // SAFETY: a gap has no pages.
        unsafe { pages::add_data(range.clone()) };
        range.start as *mut u8
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let Some(length) = own_pages(layout) else {
            // SAFETY: the caller got this block, which is not null, from the pool with this layout.
            return unsafe { POOL.lock().blocks.deallocate(NonNull::new_unchecked(block), layout.align()) };
        };
        let range = block.addr()..block.addr() + length;
        // SAFETY: `alloc` added these pages, and the caller has finished with them.
        unsafe { pages::remove(range.clone()) };
        with_gaps(|gaps| gaps.give(range));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_are_used_again_and_join_up() {
        let mut gaps = Gaps([0..10, 20..25].to_vec());
        let taken = [4, 4, 5, 2].map(|length| gaps.take(length).unwrap());
        assert_eq!((taken.clone(), gaps.take(1)), ([0..4, 4..8, 20..25, 8..10], None));
        for index in [3, 0, 2, 1] {
            gaps.give(taken[index].clone());
        }
        assert_eq!(gaps.0, [0..10, 20..25]);
    }
}
