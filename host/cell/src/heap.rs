//! The heap, which every process shares unless the image lives apart.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_platform::sync::Mutex;
use rlsf::Tlsf;
use rustix::mm::{Advice, madvise};

use crate::slot::{HEAP_STATE_SIZE, Slot};

/// Freeing a block this large gives its pages back to the host.
const RETURNED_SIZE: usize = 256 << 10;

/// Small blocks come in multiples of this, up to so many times it, and all have one alignment.
const STEP: usize = 32;
const SIZES: usize = 64;
const SMALL_ALIGNMENT: usize = 16;

/// The most bytes that one thread keeps to itself.
const MOST_SHELVED: usize = 32 << 10;

/// A thread's free small blocks. It mostly gets back those that it freed itself, which takes no lock. All zeros is empty.
struct Shelves {
    bytes: usize,
    /// For each size, the first block of a list. Each starts with the address of the next.
    first: [*mut u8; SIZES],
}

const _: () = assert!(size_of::<Shelves>() <= HEAP_STATE_SIZE);

/// For a small block, its size in steps, and the layout of all such blocks.
fn small(layout: Layout) -> Option<(usize, Layout)> {
    let steps =
        Some(layout.size().div_ceil(STEP)).filter(|&steps| steps < SIZES && layout.align() <= SMALL_ALIGNMENT)?;
    Some((steps, Layout::from_size_align(steps * STEP, SMALL_ALIGNMENT).ok()?))
}

impl Shelves {
    /// The calling thread's, unless it has no slot.
    ///
    /// # Safety
    /// The caller has no other reference to them. No signal handler allocates while it has interrupted the heap.
    unsafe fn own() -> Option<&'static mut Self> {
        // SAFETY: the place is aligned and set aside for this, and a slot has one thread at a time.
        Slot::current().map(|slot| unsafe { &mut *slot.heap_state().cast() })
    }

    fn take(&mut self, steps: usize) -> Option<*mut u8> {
        let block = NonNull::new(self.first[steps])?;
        // SAFETY: `put` stored an address there.
        self.first[steps] = unsafe { block.cast().read() };
        self.bytes -= steps * STEP;
        Some(block.as_ptr())
    }

    /// # Safety
    /// `block` is free, and has the layout for `steps`, which is not zero.
    unsafe fn put(&mut self, steps: usize, block: *mut u8) -> Option<()> {
        self.bytes = Some(self.bytes + steps * STEP).filter(|&bytes| bytes <= MOST_SHELVED)?;
        // SAFETY: the block is ours, aligned and long enough.
        unsafe { block.cast::<*mut u8>().write(self.first[steps]) };
        self.first[steps] = block;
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
        let small = small(layout);
        // SAFETY: the reference ends here.
        if let Some(block) = small.and_then(|(steps, _)| unsafe { Shelves::own() }?.take(steps)) {
            return block;
        }
        self.0.lock().allocate(small.map_or(layout, |(_, layout)| layout)).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let small = small(layout);
        // SAFETY: the reference ends here, and the caller gives up a block that was made for that many steps.
        if small.and_then(|(steps, _)| unsafe { Shelves::own()?.put(steps, block) }).is_some() {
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
