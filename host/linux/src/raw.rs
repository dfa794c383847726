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
