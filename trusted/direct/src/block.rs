//! The page of each thread's slot that the platform keeps for itself.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};

use cloister_cell::slot::{PRIVATE_SIZE, Slot};
use cloister_platform::{CpuFault, Registers};

/// What the gate and the signal handler know about a thread. GS points here. All zeros is a valid value.
///
/// Other threads touch only `selector` and `interrupted`.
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
    /// The guest's xmm0 to xmm15, while the kernel runs.
    pub vectors: UnsafeCell<[u128; 16]>,
    /// The last fault that ended a `run`.
    pub fault: UnsafeCell<CpuFault>,
}

impl Block {
    pub fn of(slot: Slot) -> &'static Self {
        const { assert!(size_of::<Self>() <= PRIVATE_SIZE) };
        // SAFETY: the place is aligned, mapped for good and set aside for this, and every field allows shared change.
        unsafe { &*slot.private().cast() }
    }
}
