//! Each thread's share of the image's memory. From the bottom: a guard page, its stack, its signal stack, and a page of data.

use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_hostcall::system::MAX_THREADS;
use cloister_platform::ThreadId;
use cloister_platform::sync::Mutex;

const STACK_SIZE: usize = 256 << 10;
/// Room for the largest frame that Linux pushes, which is 11 KiB with AMX, and for the handler.
const SIGNAL_STACK_SIZE: usize = 32 << 10;
const SLOT_SIZE: usize = PAGE_SIZE + STACK_SIZE + SIGNAL_STACK_SIZE + PAGE_SIZE;
/// The size of all slots together.
pub const AREA_SIZE: usize = MAX_THREADS * SLOT_SIZE;
/// The size of [`Slot::private`].
pub const PRIVATE_SIZE: usize = PAGE_SIZE / 2;
/// The size of [`Slot::heap_state`].
pub const HEAP_STATE_SIZE: usize = PAGE_SIZE / 4;

static AREA: AtomicUsize = AtomicUsize::new(0);

/// How many slots have ever been used, and those of them that have been given back.
static SLOTS: Mutex<(u32, Vec<ThreadId>)> = Mutex::new((0, Vec::new()));

/// Says where the slots are.
///
/// # Safety
/// [`AREA_SIZE`] bytes from `start` must be zeroed, mapped for good in every process, and used for nothing else.
pub unsafe fn set_area(start: usize) {
    AREA.store(start, Relaxed);
}

/// One slot.
#[derive(Clone, Copy)]
pub struct Slot {
    start: usize,
}

impl Slot {
    /// The slot of a thread.
    pub fn of(thread: ThreadId) -> Self {
        Self { start: AREA.load(Relaxed) + thread.0 as usize % MAX_THREADS * SLOT_SIZE }
    }

    /// The slot that an address lies in.
    pub fn holding(address: usize) -> Option<Self> {
        let offset = address.checked_sub(AREA.load(Relaxed)).filter(|&offset| offset < AREA_SIZE)?;
        Some(Self { start: address - offset % SLOT_SIZE })
    }

    /// The calling thread's slot. The keeper has none.
    #[inline]
    pub fn current() -> Option<Self> {
        let on_the_stack = 0_u8;
        Self::holding((&raw const on_the_stack).addr())
    }

    /// The name of its thread.
    #[inline]
    pub fn thread(self) -> ThreadId {
        ThreadId(u32::try_from((self.start - AREA.load(Relaxed)) / SLOT_SIZE).unwrap_or_default())
    }

    /// Takes a slot, and prefers one whose pages were in use lately.
    pub fn reserve() -> Result<ThreadId, Errno> {
        let (used, returned) = &mut *SLOTS.lock();
        let thread = match returned.iter().rposition(|&thread| !Self::of(thread).in_use().load(Acquire)) {
            Some(index) => returned.remove(index),
            None if *used as usize == MAX_THREADS => return Err(Errno::EAGAIN),
            None => ThreadId(core::mem::replace(used, *used + 1)),
        };
        Self::of(thread).in_use().store(true, Relaxed);
        Ok(thread)
    }

    /// Gives back the slot of a thread that never started.
    pub fn release(thread: ThreadId) {
        Self::of(thread).in_use().store(false, Release);
        Self::give_back(thread);
    }

    /// Gives a slot back. It is taken again only once `in_use` is clear.
    pub(crate) fn give_back(thread: ThreadId) {
        SLOTS.lock().1.push(thread);
    }

    pub(crate) fn guard(self) -> Range<usize> {
        self.start..self.start + PAGE_SIZE
    }

    pub(crate) fn stack_top(self) -> usize {
        self.guard().end + STACK_SIZE
    }

    pub(crate) fn signal_stack(self) -> Range<usize> {
        self.stack_top()..self.stack_top() + SIGNAL_STACK_SIZE
    }

    /// Memory that the image may use as it likes. It starts a page, and is zero until the slot's first thread writes to it.
    pub fn private(self) -> *mut u8 {
        self.signal_stack().end as *mut u8
    }

    /// The same, for the heap.
    pub fn heap_state(self) -> *mut u8 {
        self.private().wrapping_add(PRIVATE_SIZE)
    }

    /// Whether the slot is reserved, or its thread may still be on its stack.
    pub(crate) fn in_use(self) -> &'static AtomicBool {
        // SAFETY: the byte is mapped for good, starts as zero and is set aside for this.
        unsafe { AtomicBool::from_ptr(self.heap_state().add(HEAP_STATE_SIZE).cast()) }
    }
}
