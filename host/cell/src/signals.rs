//! Host signals.

use core::arch::naked_asm;
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::Errno;
use cloister_abi::linux::general as linux;
use cloister_linux::raw;
use cloister_platform::Registers;

/// The start of `siginfo_t`, for a fault or `SIGSYS`.
#[repr(C)]
#[expect(missing_docs, reason = "Linux's headers name them")]
pub struct Info {
    pub signal: u32,
    pub errno: i32,
    pub code: i32,
    pub address: usize,
    pub call: u32,
    pub architecture: u32,
}

/// The start of `struct ucontext`.
#[repr(C)]
#[expect(missing_docs, reason = "Linux's headers name them")]
pub struct Context {
    pub flags_link_and_stack: [usize; 5],
    pub registers: Registers,
    pub selectors: [u16; 4],
    pub error: usize,
    pub vector: usize,
}

static HANDLER: AtomicUsize = AtomicUsize::new(0);

fn bit(signal: u32) -> u64 {
    1 << (signal - 1)
}

/// Has `handler` take these signals on the slot's signal stack, and blocks every other: the launcher passes those on.
pub fn install(handled: &[u32], handler: extern "C" fn(u32, &Info, &mut Context)) -> Result<(), Errno> {
    let flags = (linux::SA_SIGINFO | linux::SA_ONSTACK | linux::SA_RESTORER | linux::SA_RESTART) as usize;
    HANDLER.store(handler as usize, Relaxed);
    let action = [entry as *const () as usize, flags, restorer as *const () as usize, usize::MAX];
    for &signal in handled {
        // SAFETY: Linux reads a `struct sigaction`, whose handler and restorer keep to its conventions.
        unsafe {
            raw::syscall(linux::__NR_rt_sigaction, [signal as usize, action.as_ptr() as usize, 0, size_of::<u64>()])
        }?;
    }
    set_mask(!handled.iter().copied().map(bit).sum::<u64>());
    Ok(())
}

/// Blocks all signals in the calling thread.
pub(crate) fn block_all() {
    set_mask(u64::MAX);
}

fn set_mask(mask: u64) {
    let arguments = [linux::SIG_SETMASK as usize, &raw const mask as usize, 0, size_of::<u64>()];
    // SAFETY: Linux reads the mask. With these arguments the call cannot fail.
    let _ = unsafe { raw::syscall(linux::__NR_rt_sigprocmask, arguments) };
}

/// Sleeps until a blocked signal is pending, and takes it. It may return early.
pub(crate) fn wait_for(signal: u32) {
    let set = bit(signal);
    // SAFETY: Linux only reads the set.
    let _ = unsafe { raw::syscall(linux::__NR_rt_sigtimedwait, [&raw const set as usize, 0, 0, size_of::<u64>()]) };
}

/// Sets the calling thread's signal stack to that of its slot.
pub(crate) fn use_stack(stack: Range<usize>) -> Result<(), Errno> {
    let description = [stack.start, 0, stack.len()];
    // SAFETY: Linux reads a `stack_t`. The memory that it names is set aside for this thread's handler.
    unsafe { raw::syscall(linux::__NR_sigaltstack, [description.as_ptr() as usize]) }.map(drop)
}

/// Linux leaves the alignment check on if the program had set it.
#[unsafe(naked)]
extern "C" fn entry() {
    naked_asm!("push 0", "popfq", "jmp [rip + {}]", sym HANDLER)
}

#[unsafe(naked)]
extern "C" fn restorer() {
    naked_asm!("mov eax, {}", "syscall", const linux::__NR_rt_sigreturn)
}
