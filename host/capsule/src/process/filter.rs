//! The cell's seccomp filter. Any other call ends the cell with `SIGSYS`, as does a 32-bit one.
//!
//! None of these makes a descriptor, a thread or a process, or names a path or another process. The cell's only
//! descriptors are /dev/null and the enclave's own device.

use std::collections::BTreeMap;

use cloister_sgx_abi::linux::{ModifyTypes, RemovePages, Request, RestrictPermissions};
use seccompiler::SeccompCmpArgLen::Dword;
use seccompiler::SeccompCmpOp::Eq;
use seccompiler::{BpfProgram, Error, SeccompAction, SeccompCondition, SeccompFilter, SeccompRule, TargetArch};

use crate::Platform;

const ALWAYS: [i64; 14] = [
    // The allocator, and the driver.
    libc::SYS_brk,
    libc::SYS_mmap,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_sched_yield,
    // Spinning, where the vDSO has no clock.
    libc::SYS_clock_gettime,
    // A wait that was stopped and continued.
    libc::SYS_restart_syscall,
    // Ending, or dying of a fault.
    libc::SYS_exit_group,
    libc::SYS_getpid,
    libc::SYS_gettid,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
];

/// The model's signal stack, its file of pages, and its last words.
const ON_THE_MODEL: [i64; 5] =
    [libc::SYS_sigaltstack, libc::SYS_pread64, libc::SYS_pwrite64, libc::SYS_fallocate, libc::SYS_write];

const PR_SET_SYSCALL_USER_DISPATCH: u32 = cloister_abi::linux::prctl::PR_SET_SYSCALL_USER_DISPATCH;

/// Filters every thread of the process.
pub fn install(platform: Platform) -> Result<(), Error> {
    let waits = [libc::FUTEX_WAIT, libc::FUTEX_WAKE, libc::FUTEX_WAIT_BITSET];
    let waits = waits.map(|it| [it, it | libc::FUTEX_PRIVATE_FLAG].map(i32::unsigned_abs));
    let mut calls = BTreeMap::from(ALWAYS.map(|call| (call, Vec::new())));
    calls.insert(libc::SYS_futex, one_of(1, waits.as_flattened())?);
    calls.insert(libc::SYS_madvise, one_of(2, &[libc::MADV_DONTNEED.unsigned_abs()])?);
    calls.insert(libc::SYS_tgkill, one_of(0, &[std::process::id()])?);
    match platform {
        Platform::Sgx => {
            let requests = [RestrictPermissions::NUMBER, ModifyTypes::NUMBER, RemovePages::NUMBER];
            calls.insert(libc::SYS_ioctl, one_of(1, &requests)?);
        }
        Platform::SgxModel => {
            calls.extend(ON_THE_MODEL.map(|call| (call, Vec::new())));
            calls.insert(libc::SYS_prctl, one_of(0, &[PR_SET_SYSCALL_USER_DISPATCH])?);
        }
    }
    let filter = SeccompFilter::new(calls, SeccompAction::KillProcess, SeccompAction::Allow, TargetArch::x86_64)?;
    seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?)
}

/// The rules that an argument, which is an `int`, has one of these values.
fn one_of(argument: u8, values: &[u32]) -> Result<Vec<SeccompRule>, Error> {
    let rule = |&value: &u32| SeccompRule::new(vec![SeccompCondition::new(argument, Dword, Eq, value.into())?]);
    Ok(values.iter().map(rule).collect::<Result<_, _>>()?)
}
