//! The few system calls for which rustix has no stable interface.

use core::arch::asm;

use cloister_abi::Errno;
use cloister_abi::linux::general as linux;

/// Makes a system call. Arguments that are left out are zero.
///
/// # Safety
/// The call must do nothing that Rust forbids, with these arguments.
pub unsafe fn syscall<const COUNT: usize>(number: u32, arguments: [usize; COUNT]) -> Result<usize, Errno> {
    let argument = |index| arguments.get(index).copied().unwrap_or(0);
    let result;
    // SAFETY: this is Linux's convention, and the caller answers for the effect.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number as usize => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    Errno::from_register(result).map_or(Ok(result), Err)
}

/// Starts a thread or a process that shares our descriptors and calls `run` with `arguments`, and gives its id.
///
/// # Safety
/// Nothing else uses the stack that ends at `top`, and `run` is safe to call there with these arguments.
pub unsafe fn clone<A>(
    flags: u32,
    top: usize,
    run: extern "C" fn(A, usize) -> !,
    arguments: [usize; 2],
) -> Result<u32, Errno> {
    // SAFETY: the caller's promise.
    unsafe { clone_with(flags | linux::CLONE_FILES | linux::CLONE_FS, top, run, arguments) }
}

/// The same, but it shares only what `flags` say.
///
/// # Safety
/// As for [`clone`].
pub unsafe fn clone_with<A>(
    flags: u32,
    top: usize,
    run: extern "C" fn(A, usize) -> !,
    arguments: [usize; 2],
) -> Result<u32, Errno> {
    let result: usize;
    // SAFETY: the child never comes back to this frame.
    unsafe {
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r12",
            "mov rsi, r13",
            "call r14",
            "2:",
            inlateout("rax") linux::__NR_clone as usize => result,
            in("rdi") flags as usize,
            in("rsi") top,
            in("r12") arguments[0], in("r13") arguments[1], in("r14") run,
            lateout("rcx") _, lateout("r11") _,
        );
    }
    Errno::from_register(result).map_or_else(|| u32::try_from(result).map_err(|_| Errno::EINVAL), Err)
}

/// Sends a signal to one thread.
pub fn signal_thread(process: u32, thread: u32, signal: u32) -> Result<(), Errno> {
    // SAFETY: the call touches no memory.
    unsafe { syscall(linux::__NR_tgkill, [process, thread, signal].map(|value| value as usize)) }.map(drop)
}

/// Ends the calling process.
pub fn exit_process(status: u8) -> ! {
    // SAFETY: the call touches no memory, and does not return.
    unsafe {
        asm!("syscall", in("eax") linux::__NR_exit_group, in("edi") u32::from(status), options(noreturn, nostack))
    }
}
