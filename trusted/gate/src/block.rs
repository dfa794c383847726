//! What the gate and a platform's handler know about a thread.

use core::arch::asm;
use core::cell::UnsafeCell;
use core::mem::offset_of;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};

use cloister_bare::image;
use cloister_domain_abi::{FS_GATE, FS_SLOT_BASE, FS_THREAD_POINTER};
use cloister_platform::{CpuFault, GATE_FLAG, Registers};

use crate::crossing::{self, Cause, PLAIN_FLAGS, address};

/// All that a domain can read outside its slot. FS points here while the thread serves domains.
#[repr(C)]
pub(crate) struct View {
    /// What the program set as the base of FS.
    pub thread_pointer: AtomicUsize,
    /// The start of the slot, or zero in a thread that runs ordinary code.
    pub base: AtomicUsize,
    /// Where the domain jumps for a system call.
    pub gate: AtomicUsize,
}

const _: () = assert!(
    offset_of!(View, thread_pointer) == FS_THREAD_POINTER as usize
        && offset_of!(View, base) == FS_SLOT_BASE as usize
        && offset_of!(View, gate) == FS_GATE as usize
);

/// One thread's state. GS points here, unless the thread serves domains. All zeros is a valid value.
///
/// Other threads may only [interrupt](Self::interrupt) it.
#[repr(C, align(64))]
pub struct Block {
    /// Where patched code jumps to. It is first, as [`cloister_platform::GATE_JUMP`] requires.
    pub(crate) gate: AtomicUsize,
    /// Whether `run` must return.
    pub(crate) interrupted: AtomicBool,
    /// The block's own address.
    pub(crate) this: AtomicUsize,
    /// The registers that the current `run` was given.
    pub(crate) registers: UnsafeCell<*mut Registers>,
    /// The kernel's stack pointer while the guest runs.
    pub(crate) kernel_stack: AtomicUsize,
    /// Where the guest goes on.
    pub(crate) resume: AtomicUsize,
    /// The guest's base for GS, or zero while it leaves GS to us.
    pub(crate) guest_gs: AtomicUsize,
    /// The code of the platform's [`Detour`](crate::Detour).
    pub(crate) detour: AtomicUsize,
    /// 1 while the guest runs, and otherwise 0.
    pub(crate) selector: AtomicU8,
    pub(crate) view: View,
    /// The guest's xmm0 to xmm15, while the kernel runs.
    pub(crate) vectors: UnsafeCell<[u128; 16]>,
    /// The last fault that ended a `run`.
    pub(crate) fault: UnsafeCell<CpuFault>,
}

const _: () = assert!(offset_of!(Block, interrupted) == GATE_FLAG as usize);

/// Where a thread was stopped, if it was not in the kernel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// On its way to the guest, whose registers are still whole in memory.
    Entering,
    /// The same, at the instruction of [`Detour::Trap`](crate::Detour::Trap).
    Trap,
    /// In the guest.
    Guest,
}

impl Block {
    /// Makes the current or next run return. If this says that the guest is running, the caller must also stop the thread.
    pub fn interrupt(&self) -> bool {
        self.interrupted.store(true, SeqCst);
        self.selector.load(SeqCst) != 0
    }

    /// Whether the current run must return.
    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(SeqCst)
    }

    /// The byte that is 1 while the guest runs, as Linux's syscall user dispatch wants it.
    pub fn selector(&self) -> *const u8 {
        self.selector.as_ptr()
    }

    /// The base of GS that the gate relies on: this block, or a domain's slot.
    pub fn kernel_gs(&self) -> usize {
        Some(self.view.base.load(Relaxed)).filter(|&base| base != 0).unwrap_or((&raw const *self).addr())
    }

    /// Gives the calling thread [that base](Self::kernel_gs).
    pub fn claim_gs(&self) {
        // SAFETY: the launcher has checked for FSGSBASE, the address is canonical, and only the gate uses GS.
        unsafe { asm!("wrgsbase {}", in(reg) self.kernel_gs(), options(nostack, preserves_flags)) };
    }

    /// Where this block's thread is, if it stopped at `rip`.
    pub fn place(&self, rip: usize) -> Option<Place> {
        let is_between = |start, end| (address(start)..address(end)).contains(&rip);
        if rip == address(crossing::gate_by_trap) {
            Some(Place::Trap)
        } else if is_between(crossing::gate_entering, crossing::gate_entered)
            || is_between(crossing::domain_entering, crossing::domain_entered)
        {
            Some(Place::Entering)
        } else if rip == address(crossing::domain_syscall) {
            // Nothing has been saved yet. A domain that had contrived to set TF would trap here.
            Some(Place::Guest)
        } else {
            (self.selector.load(Relaxed) != 0 && !image::code().contains(&rip)).then_some(Place::Guest)
        }
    }

    /// Ends the current run. The thread must go on with the registers that this returns, and with [`Block::kernel_gs`].
    ///
    /// # Safety
    /// The caller is this block's thread, and it stopped at `place` with the registers `stopped`.
    pub unsafe fn divert(&self, place: Place, stopped: &Registers, cause: Cause, fault: CpuFault) -> Registers {
        // SAFETY: the thread is inside `run`, which lent the block its registers and reads neither until it returns.
        unsafe {
            *self.fault.get() = fault;
            if place == Place::Guest {
                **self.registers.get() = *stopped;
            }
        }
        Registers {
            rip: address(if place == Place::Guest { crossing::gate_leave } else { crossing::gate_back_out }),
            rsp: self.kernel_stack.load(Relaxed),
            rdi: self.this.load(Relaxed),
            rax: cause as usize,
            rflags: PLAIN_FLAGS,
            ..Registers::default()
        }
    }

    /// The registers and the base of GS that the guest must go on with.
    ///
    /// # Safety
    /// The caller is this block's thread, and it stopped at [`Place::Trap`].
    pub unsafe fn destination(&self) -> (Registers, usize) {
        let gs = Some(self.guest_gs.load(Relaxed)).filter(|&gs| gs != 0).unwrap_or(self.this.load(Relaxed));
        // SAFETY: as in `divert`.
        (unsafe { **self.registers.get() }, gs)
    }
}
