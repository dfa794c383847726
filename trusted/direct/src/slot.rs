//! Each thread's share of the kernel's memory. From the bottom: a guard page, its stack, its signal stack, its block.

use alloc::vec::Vec;
use core::cell::UnsafeCell;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_linux::MAX_THREADS;
use cloister_platform::sync::Mutex;
use cloister_platform::{CpuFault, Registers, ThreadId};

const STACK_SIZE: usize = 256 << 10;
/// Room for the largest frame that Linux pushes, which is 11 KiB with AMX, and for the handler.
const SIGNAL_STACK_SIZE: usize = 32 << 10;
const SLOT_SIZE: usize = PAGE_SIZE + STACK_SIZE + SIGNAL_STACK_SIZE + PAGE_SIZE;
/// The size of all slots together.
pub const AREA_SIZE: usize = MAX_THREADS * SLOT_SIZE;

/// What the gate and the signal handler know about a thread. GS points here. All zeros is a valid value.
///
/// Other threads touch only `selector`, `interrupted` and `in_use`.
#[repr(C, align(64))]
pub struct Block {
    /// Where patched code jumps to. It is first, as [`cloister_platform::GATE_JUMP`] requires.
    pub gate: AtomicUsize,
    /// The block's own address.
    pub this: AtomicUsize,
    /// The registers that the current `run` was given.
    pub registers: UnsafeCell<*mut Registers>,
    /// The kernel's stack pointer while the guest runs.
    pub kernel_stack: AtomicUsize,
    /// Where the guest goes on.
    pub resume: AtomicUsize,
    /// The guest's base for GS, or zero while it leaves GS to us.
    pub guest_gs: AtomicUsize,
    /// 1 while the guest runs, which makes Linux trap its system calls, and otherwise 0.
    pub selector: AtomicU8,
    /// Whether `run` must return.
    pub interrupted: AtomicBool,
    /// Whether the slot is reserved, or its thread may still be on its stack.
    pub in_use: AtomicBool,
    /// The guest's xmm0 to xmm15, while the kernel runs.
    pub vectors: UnsafeCell<[u128; 16]>,
    /// The last fault that ended a `run`.
    pub fault: UnsafeCell<CpuFault>,
}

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

    /// Takes a slot, and prefers one whose pages were in use lately.
    pub fn reserve() -> Result<ThreadId, Errno> {
        let (used, returned) = &mut *SLOTS.lock();
        let thread = match returned.iter().rposition(|&thread| !Self::of(thread).block().in_use.load(Acquire)) {
            Some(index) => returned.remove(index),
            None if *used as usize == MAX_THREADS => return Err(Errno::EAGAIN),
            None => ThreadId(core::mem::replace(used, *used + 1)),
        };
        Self::of(thread).block().in_use.store(true, Relaxed);
        Ok(thread)
    }

    /// Gives a slot back. It is taken again only once `in_use` is clear.
    pub fn give_back(thread: ThreadId) {
        SLOTS.lock().1.push(thread);
    }

    pub fn guard(self) -> Range<usize> {
        self.start..self.start + PAGE_SIZE
    }

    pub fn stack_top(self) -> usize {
        self.guard().end + STACK_SIZE
    }

    pub fn signal_stack(self) -> Range<usize> {
        self.stack_top()..self.stack_top() + SIGNAL_STACK_SIZE
    }

    pub fn block(self) -> &'static Block {
        // SAFETY: the page is aligned, mapped for good and set aside for this, and every field allows shared change.
        unsafe { &*(self.signal_stack().end as *const Block) }
    }
}
