//! The heap: the monitor's memory after its image.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use cloister_guardian_format::board::GUARDIAN;
use rlsf::{GRANULARITY, Tlsf};
use spin::mutex::SpinMutex;

unsafe extern "C" {
    static mut image_end: u8;
}

struct Pool {
    blocks: Tlsf<'static, u32, u16, 24, 16>,
    spare: usize,
}

struct Heap(SpinMutex<Pool>);

#[global_allocator]
static HEAP: Heap = Heap(SpinMutex::new(Pool { blocks: Tlsf::new(), spare: 0 }));

/// Gives the heap its memory.
///
/// # Safety
/// It must be called only once.
pub unsafe fn open() {
    let (start, mut pool) = (&raw mut image_end, HEAP.0.lock());
    let size = GUARDIAN.end - start.addr();
    if let Some(area) = NonNull::new(ptr::slice_from_raw_parts_mut(start, size)) {
        // SAFETY: nothing else uses the memory after the image, and it is given only once.
        unsafe { pool.blocks.insert_free_block_ptr(area) };
        pool.spare = size;
    }
}

/// How many bytes are free, at least.
pub fn spare() -> usize {
    HEAP.0.lock().spare
}

/// The most that a block takes.
fn cost(layout: Layout) -> usize {
    layout.size() + layout.align().max(GRANULARITY) + GRANULARITY
}

// SAFETY: `Tlsf` hands out distinct blocks of the size and alignment asked for, and the lock keeps its lists whole.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut pool = self.0.lock();
        let Some(spare) = pool.spare.checked_sub(cost(layout)).filter(|&spare| spare > 0) else {
            return ptr::null_mut();
        };
        let Some(block) = pool.blocks.allocate(layout) else { return ptr::null_mut() };
        pool.spare = spare;
        block.as_ptr()
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let mut pool = self.0.lock();
        // SAFETY: the caller had this block from `alloc`, with this layout.
        unsafe { pool.blocks.deallocate(NonNull::new_unchecked(block), layout.align()) };
        pool.spare += cost(layout);
    }
}
