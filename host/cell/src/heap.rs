//! The heap, which every process shares.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_platform::sync::Mutex;
use rlsf::Tlsf;
use rustix::mm::{Advice, madvise};

/// Freeing a block this large gives its pages back to the host.
const RETURNED_SIZE: usize = 256 << 10;

pub struct Heap(Mutex<Tlsf<'static, u64, u16, 40, 16>>);

#[global_allocator]
pub static HEAP: Heap = Heap(Mutex::new(Tlsf::new()));

impl Heap {
    /// Gives the heap its memory.
    ///
    /// # Safety
    /// The range must be mapped for good in every process, and used for nothing else.
    pub unsafe fn set_area(&self, start: usize, length: usize) -> Result<(), Errno> {
        let area = NonNull::new(ptr::slice_from_raw_parts_mut(start as *mut u8, length)).ok_or(Errno::ENOMEM)?;
        // SAFETY: the caller gives us the area.
        unsafe { self.0.lock().insert_free_block_ptr(area) }.map(drop).ok_or(Errno::ENOMEM)
    }
}

// SAFETY: `Tlsf` hands out distinct blocks of the size and alignment asked for, and the lock keeps its lists whole.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.lock().allocate(layout).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if layout.size() >= RETURNED_SIZE {
            let (start, end) = (block.addr().next_multiple_of(PAGE_SIZE), block.addr() + layout.size());
            // SAFETY: the whole pages inside the block are still the caller's, who has finished with them.
            let _ = unsafe { madvise(start as *mut _, (end - start) / PAGE_SIZE * PAGE_SIZE, Advice::LinuxRemove) };
        }
        // SAFETY: the caller got this block, which is not null, from `alloc` with this layout.
        unsafe { self.0.lock().deallocate(NonNull::new_unchecked(block), layout.align()) }
    }
}
