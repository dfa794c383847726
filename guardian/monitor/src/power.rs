//! PSCI: starting cores, and turning the machine off.

use core::arch::asm;
use core::fmt;

use cloister_guardian_format::board::CORES;

use crate::console;

const VERSION: usize = 0x8400_0000;
const SYSTEM_OFF: usize = 0x8400_0008;
const SYSTEM_RESET: usize = 0x8400_0009;
const CPU_ON: usize = 0xc400_0003;
const NOT_SUPPORTED: usize = usize::MAX;

unsafe extern "C" {
    safe static start_other_core: u8;
}

/// Answers Linux's `smc`.
///
/// A core starts or wakes with translation off, so none may once the machine is sealed. A reset would keep memory.
pub fn serve([function, core, entry]: [usize; 3], sealed: bool) -> usize {
    match function {
        VERSION => firmware(VERSION, [0; 3]),
        CPU_ON if !sealed && core < CORES => firmware(CPU_ON, [core, (&raw const start_other_core).addr(), entry]),
        SYSTEM_OFF | SYSTEM_RESET => firmware(SYSTEM_OFF, [0; 3]),
        _ => NOT_SUPPORTED,
    }
}

/// Says why, and turns the machine off.
pub fn halt(reason: fmt::Arguments<'_>) -> ! {
    console::report(format_args!("halted: {reason}"));
    loop {
        firmware(SYSTEM_OFF, [0; 3]);
    }
}

fn firmware(function: usize, [a, b, c]: [usize; 3]) -> usize {
    let result;
    // SAFETY: the functions that this file calls touch none of our memory, and a core that they start enters the monitor.
    unsafe { asm!("smc #0", inout("x0") function => result, in("x1") a, in("x2") b, in("x3") c, clobber_abi("C")) };
    result
}
