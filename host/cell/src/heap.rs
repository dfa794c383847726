//! The heap, which every process shares unless the image lives apart.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_platform::sync::Mutex;
use rlsf::Tlsf;
use rustix::mm::{Advice, madvise};

use crate::slot::Slot;

/// Freeing a block this large gives its pages back to the host.
const RETURNED_SIZE: usize = 256 << 10;

/// Small blocks come in multiples of this, up to so many times it, and all have one alignment.
const STEP: usize = 32;
const SIZES: usize = 64;
const SMALL_ALIGNMENT: usize = 16;

/// Free small blocks of one size, by address.
struct Shelf {
    count: usize,
    blocks: [usize; 14],
}

/// Threads mostly get back the small blocks that they freed themselves. That is quicker than the heap proper, and spares
/// processors from passing its lock and lists to and fro.
static SHELVES: [[Mutex<Shelf>; SIZES]; 8] =
    [const { [const { Mutex::new(Shelf { count: 0, blocks: [0; _] }) }; _] }; _];

/// The caller's shelf for a small block, and the layout of all that lie on it. Several threads may have the same.
fn shelf_for(layout: Layout) -> Option<(&'static Mutex<Shelf>, Layout)> {
    let size = layout.size().div_ceil(STEP);
    let thread = Slot::holding((&raw const size).addr()).map_or(0, Slot::rank);
    let shelf = SHELVES[thread % SHELVES.len()].get(size).filter(|_| layout.align() <= SMALL_ALIGNMENT)?;
    Some((shelf, Layout::from_size_align(size * STEP, SMALL_ALIGNMENT).ok()?))
}

impl Shelf {
    fn take(&mut self) -> Option<*mut u8> {
        self.count = self.count.checked_sub(1)?;
        Some(ptr::with_exposed_provenance_mut(self.blocks[self.count]))
    }

    fn put(&mut self, block: *mut u8) -> Option<()> {
        *self.blocks.get_mut(self.count)? = block.expose_provenance();
        self.count += 1;
        Some(())
    }
}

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

// SAFETY: `Tlsf` hands out distinct blocks of the size and alignment asked for, and the lock keeps its lists whole. A
// block on a shelf is free, is on no other, and has that shelf's layout, which is at least what its takers ask for.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let small = shelf_for(layout);
        if let Some(block) = small.and_then(|(shelf, _)| shelf.lock().take()) {
            return block;
        }
        self.0.lock().allocate(small.map_or(layout, |(_, layout)| layout)).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let small = shelf_for(layout);
        if small.and_then(|(shelf, _)| shelf.lock().put(block)).is_some() {
            return;
        }
        let layout = small.map_or(layout, |(_, layout)| layout);
        if layout.size() >= RETURNED_SIZE {
            let (start, end) = (block.addr().next_multiple_of(PAGE_SIZE), block.addr() + layout.size());
            let advice = if crate::is_apart() { Advice::LinuxDontNeed } else { Advice::LinuxRemove };
            // SAFETY: the whole pages inside the block are still the caller's, who has finished with them.
            let _ = unsafe { madvise(start as *mut _, (end - start) / PAGE_SIZE * PAGE_SIZE, advice) };
        }
        // SAFETY: this block, which is not null, came from `allocate` with this layout.
        unsafe { self.0.lock().deallocate(NonNull::new_unchecked(block), layout.align()) }
    }
}
