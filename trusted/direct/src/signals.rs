//! Host signals: trapped system calls, faults and interrupts.
//!
//! The handler runs no kernel code. It saves the guest's registers and returns into the gate, as if patched code had
//! jumped there. So `rt_sigreturn` puts the guest's extended state back in the processor, where the kernel expects it.

use core::arch::naked_asm;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::linux::general as linux;
use cloister_abi::{Errno, signal_name};
use cloister_linux::{WAKE_SIGNAL, raw};
use cloister_platform::{CpuFault, Registers};

use crate::gate::{self, Cause, address};
use crate::slot::{Block, Slot};
use crate::{bytes, cpu, fail, image};

const HANDLED: [u32; 7] =
    [linux::SIGSYS, linux::SIGSEGV, linux::SIGBUS, linux::SIGILL, linux::SIGFPE, linux::SIGTRAP, WAKE_SIGNAL];
/// `AUDIT_ARCH_X86_64`.
const NATIVE_CALL: u32 = 0xc000_003e;

/// The start of `siginfo_t`, for a fault or `SIGSYS`.
#[repr(C)]
struct Info {
    signal: u32,
    errno: i32,
    code: i32,
    address: usize,
    call: u32,
    architecture: u32,
}

/// The start of `struct ucontext`.
#[repr(C)]
struct Context {
    flags_link_and_stack: [usize; 5],
    registers: Registers,
    selectors: [u16; 4],
    error: usize,
    vector: usize,
}

fn bit(signal: u32) -> u64 {
    1 << (signal - 1)
}

/// Installs the handler, and blocks every other signal: the launcher passes those on.
pub fn install() -> Result<(), Errno> {
    let flags = (linux::SA_SIGINFO | linux::SA_ONSTACK | linux::SA_RESTORER | linux::SA_RESTART) as usize;
    let action = [entry as *const () as usize, flags, restorer as *const () as usize, usize::MAX];
    for signal in HANDLED {
        // SAFETY: Linux reads a `struct sigaction`, whose handler and restorer keep to its conventions.
        unsafe {
            raw::syscall(linux::__NR_rt_sigaction, [signal as usize, action.as_ptr() as usize, 0, size_of::<u64>()])
        }?;
    }
    set_mask(!HANDLED.into_iter().map(bit).sum::<u64>());
    Ok(())
}

/// Blocks all signals in the calling thread.
pub fn block_all() {
    set_mask(u64::MAX);
}

fn set_mask(mask: u64) {
    let arguments = [linux::SIG_SETMASK as usize, &raw const mask as usize, 0, size_of::<u64>()];
    // SAFETY: Linux reads the mask. With these arguments the call cannot fail.
    let _ = unsafe { raw::syscall(linux::__NR_rt_sigprocmask, arguments) };
}

/// Sleeps until a blocked signal is pending, and takes it. It may return early.
pub fn wait_for(signal: u32) {
    let set = bit(signal);
    // SAFETY: Linux only reads the set.
    let _ = unsafe { raw::syscall(linux::__NR_rt_sigtimedwait, [&raw const set as usize, 0, 0, size_of::<u64>()]) };
}

/// Sets the calling thread's signal stack to that of its slot.
pub fn use_stack(stack: Range<usize>) -> Result<(), Errno> {
    let description = [stack.start, 0, stack.len()];
    // SAFETY: Linux reads a `stack_t`. The memory that it names is set aside for this thread's handler.
    unsafe { raw::syscall(linux::__NR_sigaltstack, [description.as_ptr() as usize]) }.map(drop)
}

/// Linux leaves the alignment check on if the guest had set it.
#[unsafe(naked)]
extern "C" fn entry() {
    naked_asm!("push {}", "popfq", "jmp {}", const gate::PLAIN_FLAGS, sym handle)
}

#[unsafe(naked)]
extern "C" fn restorer() {
    naked_asm!("mov eax, {}", "syscall", const linux::__NR_rt_sigreturn)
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
    // Linux put the context on this thread's signal stack. Only the keeper has none.
    let block = Slot::holding(&raw const *context as usize).map(Slot::block);
    let entering = (address(gate::gate_entering)..address(gate::gate_entered)).contains(&rip);
    let in_guest = |block: &&Block| block.selector.load(Relaxed) != 0 && !image::code().contains(&rip);

    if let Some(block) = block.filter(|block| entering || in_guest(block)) {
        let fault =
            CpuFault { signal, code: info.code, address: info.address, vector: context.vector, error: context.error };
        // SAFETY: this thread is inside `run`, which lent the block these registers and reads neither until it returns.
        unsafe {
            *block.fault.get() = fault;
            if !entering {
                **block.registers.get() = context.registers;
            }
        }
        return_to_kernel(block, context, if entering { gate::gate_back_out } else { gate::gate_leave }, cause);
    } else if !matches!(cause, Cause::Interrupted) {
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

fn return_to_kernel(block: &Block, context: &mut Context, label: unsafe extern "sysv64" fn(), cause: Cause) {
    cpu::claim_gs(block);
    context.selectors = [gate::CODE_SELECTOR, 0, 0, gate::STACK_SELECTOR];
    context.registers = Registers {
        rip: address(label),
        rsp: block.kernel_stack.load(Relaxed),
        rdi: block.this.load(Relaxed),
        rax: cause as usize,
        rflags: gate::PLAIN_FLAGS,
        ..Registers::default()
    };
}
