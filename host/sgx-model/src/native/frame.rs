//! Signals, which are how enclave code comes back to the model.

use core::arch::asm;

use cloister_abi::Errno;
use cloister_abi::linux::general as linux;
use cloister_sgx_abi::{GprSgx, vector};
use cloister_sgx_driver::signals::{Context, Info};

use super::execute::Trap;
use super::link::INTERRUPT;
use super::process::crash;
use crate::processor::Cpu;
use crate::word;

/// CS, GS, FS and SS in a 64-bit process.
const SELECTORS: [u16; 4] = [0x33, 0, 0, 0x2b];
/// NT and ID, which Linux does not take from a signal frame.
const UNRESTORED_FLAGS: u64 = 1 << 14 | 1 << 21;

/// Copies the registers that a signal frame and an SGX frame both have.
macro_rules! convert {
    ($from:expr, $to:expr, $change:expr) => {
        convert!($from, $to, $change; rax rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15 rflags rip)
    };
    ($from:expr, $to:expr, $change:expr; $($name:ident)*) => { $($to.$name = $change($from.$name);)* };
}

/// What a signal that came in enclave code stands for.
pub fn trap(signal: u32, info: &Info, context: &Context) -> Trap {
    let exception = context.exception(info);
    match (signal, exception.vector) {
        _ if signal == INTERRUPT || info.was_sent() => Trap::Interrupt,
        (linux::SIGSYS, _) => Trap::SystemCall,
        (linux::SIGBUS, vector::PAGE) => crash("fill a page", Errno::ENOMEM),
        (linux::SIGTRAP, vector::DEBUG) if info.code.unsigned_abs() == linux::TRAP_TRACE => Trap::Step,
        _ => Trap::Exception(exception),
    }
}

/// Lets `change` alter the registers with which the thread goes on. `size` is that of the model's XSAVE area.
///
/// # Safety
/// The caller handles the signal that has this context, and uses neither FS nor GS afterwards.
pub unsafe fn edit(context: &mut Context, size: usize, change: impl FnOnce(&mut Cpu<'_>)) {
    // SAFETY: Linux saved at least those components there, in the standard format.
    let extended = unsafe { core::slice::from_raw_parts_mut(context.extended, size) };
    let mut cpu = Cpu { registers: GprSgx::default(), extended };
    let registers = &mut cpu.registers;
    convert!(context.registers, registers, |value| value as u64);
    // SAFETY: these only read. Cloister needs FSGSBASE on every platform.
    unsafe {
        asm!("rdfsbase {}", "rdgsbase {}", out(reg) registers.fs_base, out(reg) registers.gs_base, options(nostack))
    };

    change(&mut cpu);

    convert!(cpu.registers, context.registers, word);
    context.selectors = SELECTORS;
    // SAFETY: the bases were checked at the entry, or read above, so they are canonical. We use neither.
    unsafe {
        asm!("wrfsbase {}", "wrgsbase {}", in(reg) cpu.registers.fs_base, in(reg) cpu.registers.gs_base, options(nostack))
    };
    // SAFETY: neither flag matters to us, and `rt_sigreturn` leaves both as it finds them.
    unsafe { asm!("push {}", "popfq", in(reg) cpu.registers.rflags & UNRESTORED_FLAGS) };
}
