//! Switches a core between Linux's view and a protected thread's.
//!
//! In the thread's view the upper half of the address space holds the secure vectors and nothing else, so Linux has no
//! say in where an exception goes.

use cloister_guardian_core::{Exception, Handover, Registers, VECTORS, View};
use cloister_guardian_format::board::CORES;

use crate::registers::{read, write};
use crate::table::Table;
use crate::trap::General;

/// EL1 on its own stack, with every interrupt masked.
pub const KERNEL_MODE: usize = 0x3c5;
/// The offset of the vector for what a 64-bit process does itself.
const SYNCHRONOUS: usize = 0x400;
/// A page that only EL1 can read and run: valid, read-only, shared, accessed, and not global.
const VECTORS_PAGE: usize = 3 | 1 << 7 | 3 << 8 | 1 << 10 | 1 << 11 | 1 << 54;

unsafe extern "C" {
    safe static secure_vectors: u8;
    safe fn save_vectors(vectors: &mut [u128; 32], status_and_control: &mut [usize; 2]);
    safe fn load_vectors(vectors: &[u128; 32], status: usize, control: usize);
}

/// What Linux had in the registers that a thread's view replaces.
#[derive(Clone, Copy, Default)]
struct Linux {
    ttbr0: usize,
    ttbr1: usize,
    vectors: usize,
    debug: usize,
}

pub struct Views {
    /// The root of the upper half in a thread's view.
    upper: usize,
    linux: [Linux; CORES],
}

impl Views {
    pub fn new() -> Self {
        let root = Table::new();
        let pages = root.branch(VECTORS >> 30).branch(VECTORS >> 21);
        pages.set(VECTORS >> 12, (&raw const secure_vectors).addr() | VECTORS_PAGE);
        Self { upper: root.address(), linux: Default::default() }
    }

    pub fn enter(&mut self, core: usize, View { root, asid }: View, kernel_stack: usize) {
        self.linux[core] = Linux {
            ttbr0: read!(ttbr0_el1),
            ttbr1: read!(ttbr1_el1),
            vectors: read!(vbar_el1),
            debug: read!(mdscr_el1),
        };
        // SAFETY: these do not affect the monitor. From here to `leave`, EL1 runs only the secure vectors.
        unsafe {
            finish_walks();
            write!(ttbr1_el1, self.upper | usize::from(asid) << 48);
            write!(ttbr0_el1, root);
            write!(vbar_el1, VECTORS);
            // No stepping, breakpoints or watchpoints.
            write!(mdscr_el1, 0);
            write!(sp_el1, kernel_stack);
        }
    }

    /// Makes it look to Linux as if a thread with scrubbed registers had taken the exception.
    pub fn leave(&self, core: usize, vector: usize, handover: &Handover, general: &mut General) {
        *general = [0; _];
        general[..6].copy_from_slice(&handover.arguments);
        (general[8], general[Handover::NAME_REGISTER]) = (handover.number, handover.name);
        load_vectors(&[0; _], 0, 0);
        let (vector, syndrome, address) = match handover.exception {
            Exception::Synchronous { syndrome, address } => (SYNCHRONOUS, syndrome, address),
            Exception::Asynchronous => (vector, 0, 0),
        };
        let linux = self.linux[core];
        // SAFETY: these do not affect the monitor, and Linux gets back the translation that the Guardian allowed it.
        unsafe {
            write!(sp_el0, 0);
            write!(tpidr_el0, 0);
            write!(elr_el1, Handover::PC);
            write!(spsr_el1, 0);
            write!(esr_el1, syndrome);
            write!(far_el1, address);
            finish_walks();
            write!(ttbr0_el1, linux.ttbr0);
            write!(ttbr1_el1, linux.ttbr1);
            write!(vbar_el1, linux.vectors);
            write!(mdscr_el1, linux.debug);
            write!(spsr_el2, KERNEL_MODE);
            write!(elr_el2, linux.vectors.wrapping_add(vector));
        }
    }
}

/// A walk that began in one view must not end in the other, and be cached under its identifier.
fn finish_walks() {
    // SAFETY: a barrier changes nothing.
    unsafe { core::arch::asm!("dsb nsh", options(nostack)) }
}

/// Stores the registers of a thread that has just reached a secure vector. Gives that vector's offset, and the cause.
pub fn save_thread(registers: &mut Registers, general: &General) -> (usize, Exception) {
    let mut floating = [0; 2];
    save_vectors(&mut registers.vectors, &mut floating);
    [registers.fp_status, registers.fp_control] = floating;
    registers.general = *general;
    (registers.sp, registers.tls) = (read!(sp_el0), read!(tpidr_el0));
    (registers.pc, registers.flags) = (read!(elr_el1), read!(spsr_el1) & Registers::FLAGS);
    match read!(elr_el2) & 0x780 {
        SYNCHRONOUS => (SYNCHRONOUS, Exception::Synchronous { syndrome: read!(esr_el1), address: read!(far_el1) }),
        vector => (vector, Exception::Asynchronous),
    }
}

/// Makes the next `eret` run a thread.
pub fn load_thread(registers: &Registers, general: &mut General) {
    *general = registers.general;
    load_vectors(&registers.vectors, registers.fp_status, registers.fp_control);
    // SAFETY: with no bits but the flags, the mode is EL0.
    unsafe {
        write!(sp_el0, registers.sp);
        write!(tpidr_el0, registers.tls);
        write!(spsr_el2, registers.flags & Registers::FLAGS);
        write!(elr_el2, registers.pc);
    }
}
