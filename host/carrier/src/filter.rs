//! Every system call that a holder may make once its enclave is built. Any other ends it.
//!
//! None makes a descriptor or a process, or names a path. A holder's only descriptors are its enclave's device and the pipe
//! for its last words.

use cloister_abi::Errno;
use cloister_abi::linux::general::*;
use cloister_abi::linux::prctl;
use cloister_linux::WAKE_SIGNAL;
use cloister_linux::filter::Test::{Is, Masked};
use cloister_linux::filter::{List, Otherwise};
use cloister_sgx_abi::linux::{ModifyTypes, RemovePages, Request, RestrictPermissions};
use cloister_sgx_model::ARCH_SET_CPUID;

/// Filters the calling process, which has one thread. On the model, it has a child that is its `processor`.
pub fn confine_holder(processor: Option<u32>) -> Result<(), Errno> {
    let mut list = for_both();
    // Its heap, and the parameter buffers.
    list.allow_with(__NR_madvise, 2, [MADV_DONTNEED, MADV_REMOVE]);
    // The end of a thread, and of the enclave.
    list.allow([__NR_gettid, __NR_sched_yield, __NR_exit, __NR_close]);
    match processor {
        None => list.allow_with(__NR_ioctl, 1, [RestrictPermissions::NUMBER, ModifyTypes::NUMBER, RemovePages::NUMBER]),
        Some(processor) => {
            list.allow_if(__NR_tgkill, [Is(0, processor), Is(2, WAKE_SIGNAL)]);
            list.allow_with(__NR_wait4, 0, [processor]);
        }
    }
    install(&list)
}

/// Filters the model's processor process, which is the caller and has one thread.
pub fn confine_processor() -> Result<(), Errno> {
    let mut list = for_both();
    // The file that holds the enclave's pages.
    list.allow([__NR_pread64, __NR_pwrite64, __NR_fallocate]);
    // Trapping the instructions that an enclave may not run.
    list.allow_with(__NR_prctl, 0, [prctl::PR_SET_SYSCALL_USER_DISPATCH, prctl::PR_SET_TSC]);
    list.allow_with(__NR_arch_prctl, 0, [ARCH_SET_CPUID]);
    // Linux, for an old program that jumps to the vsyscall page.
    list.allow([__NR_gettimeofday, __NR_time, __NR_getcpu]);
    install(&list)
}

fn for_both() -> List {
    let mut list = List::default();
    // Mapping the enclave, and guarding stacks.
    list.allow([__NR_mmap, __NR_mprotect, __NR_munmap]);
    // Threads, and their sleep.
    let thread = CLONE_VM | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM | CLONE_FILES | CLONE_FS;
    list.allow_with(__NR_clone, 0, [thread]);
    list.allow_with(__NR_futex, 1, [FUTEX_WAIT, FUTEX_WAKE]);
    list.allow([__NR_restart_syscall]);
    // Interrupting them.
    let own = rustix::process::getpid().as_raw_pid().unsigned_abs();
    list.allow([__NR_getpid, __NR_sigaltstack, __NR_rt_sigprocmask, __NR_rt_sigreturn]);
    list.allow_if(__NR_tgkill, [Is(0, own), Is(2, WAKE_SIGNAL)]);
    // The time, and the clocks of its own threads, whose ids are negative and end in 6.
    list.allow_with(__NR_clock_gettime, 0, [CLOCK_REALTIME, CLOCK_MONOTONIC]);
    list.allow_with(__NR_clock_gettime, 0, [CLOCK_REALTIME_COARSE, CLOCK_MONOTONIC_COARSE]);
    list.allow_if(__NR_clock_gettime, [Masked(0, 1 << 31 | 7, 1 << 31 | 6)]);
    // Saying why it ends.
    list.allow_with(__NR_write, 0, [STDERR_FILENO]);
    list.allow([__NR_exit_group]);
    list
}

fn install(list: &List) -> Result<(), Errno> {
    list.compile(Otherwise::Kill).map_err(|_| Errno::E2BIG)?.install()
}
