//! Host signals: trapped system calls, faults and interrupts.
//!
//! The handler runs no kernel code. It saves the guest's registers and returns into the gate, as if patched code had
//! jumped there. So `rt_sigreturn` puts the guest's extended state back in the processor, where the kernel expects it.

use cloister_abi::linux::auxvec::AT_SYSINFO_EHDR;
use cloister_abi::linux::general as linux;
use cloister_abi::{Errno, signal_name};
use cloister_bare::vdso::Vdso;
use cloister_bare::{bytes, image};
use cloister_cell::signals::{self, Context, Info};
use cloister_cell::slot::Slot;
use cloister_cell::{auxiliary_value, fail};
use cloister_gate::{CODE_SELECTOR, Cause, STACK_SELECTOR};
use cloister_linux::WAKE_SIGNAL;
use cloister_platform::CpuFault;

use crate::thread;

const HANDLED: [u32; 7] =
    [linux::SIGSYS, linux::SIGSEGV, linux::SIGBUS, linux::SIGILL, linux::SIGFPE, linux::SIGTRAP, WAKE_SIGNAL];
/// `AUDIT_ARCH_X86_64`.
const NATIVE_CALL: u32 = 0xc000_003e;

/// Installs the handler, and blocks every other signal: the launcher passes those on.
pub fn install() -> Result<(), Errno> {
    signals::install(&HANDLED, handle)
}

/// The host's vDSO, which guests reach through the kernel's.
pub fn host_vdso() -> Option<Vdso> {
    // SAFETY: that is this process's value, and every other process is a copy of the keeper.
    unsafe { Vdso::at(auxiliary_value(AT_SYSINFO_EHDR)?) }
}

extern "C" fn handle(signal: u32, info: &Info, context: &mut Context) {
    let rip = context.registers.rip;
    // A code of zero or less means that a process sent it, so it is no fault, whatever its number.
    let cause = match signal {
        _ if signal == WAKE_SIGNAL || info.code <= 0 => Cause::Interrupted,
        linux::SIGSYS if info.architecture == NATIVE_CALL => Cause::TrappedSyscall,
        linux::SIGSYS => Cause::ForeignSyscall,
        _ => Cause::Fault,
    };
    if cause == Cause::Interrupted && host_vdso().is_some_and(|vdso| vdso.holds(rip)) {
        return;
    }
    // Linux put the context on this thread's signal stack. Only the keeper has none.
    let block = Slot::holding(&raw const *context as usize).map(thread::block);
    if let Some((block, place)) = block.and_then(|block| Some((block, block.place(rip)?))) {
        let fault =
            CpuFault { signal, code: info.code, address: info.address, vector: context.vector, error: context.error };
        // SAFETY: the block is this thread's, and Linux gave the context at which it stopped.
        context.registers = unsafe { block.divert(place, &context.registers, cause, fault) };
        context.selectors = [CODE_SELECTOR, 0, 0, STACK_SELECTOR];
        block.claim_gs();
    } else if cause != Cause::Interrupted {
        context.registers.rip = bytes::resume_after_fault(rip).unwrap_or_else(|| {
            fail(format_args!(
                "the kernel got {} at offset {:#x}, for address {:#x}. Either the program overwrote the kernel, or this \
                 is a bug in Cloister; please report it.",
                signal_name(signal).unwrap_or("a signal"),
                rip.wrapping_sub(image::code().start),
                info.address,
            ))
        });
    }
}
