//! Host calls that rustix does not offer, or offers for only some signals.

use std::ffi::CStr;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::{io, ptr};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;

/// A set of signals as Linux stores it: bit 0 is signal 1. Unlike libc's, it can hold all 64.
pub(crate) type Signals = u64;

/// The set that holds only `signal`, which is from 1 to 64.
pub(crate) const fn only(signal: i32) -> Signals {
    1 << (signal - 1)
}

/// Reads `errno` if a libc call returned -1.
pub(crate) fn checked<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Blocks exactly `signals` in this thread.
pub(crate) fn block(signals: Signals) -> io::Result<()> {
    let (no_old, size) = (ptr::null_mut::<Signals>(), size_of::<Signals>());
    // SAFETY: Linux reads `size` bytes of `signals` and writes nothing.
    checked(unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const signals, no_old, size) })
        .map(drop)
}

/// The blocked signals that wait to be taken.
pub(crate) fn pending() -> io::Result<Signals> {
    let mut signals: Signals = 0;
    // SAFETY: Linux writes the stated number of bytes to `signals`.
    checked(unsafe { libc::syscall(libc::SYS_rt_sigpending, &raw mut signals, size_of::<Signals>()) })?;
    Ok(signals)
}

/// A non-blocking descriptor from which every blocked signal can be read.
pub(crate) fn signal_queue() -> io::Result<OwnedFd> {
    let (all, flags) = (Signals::MAX, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK);
    // SAFETY: Linux reads the stated number of bytes of `all`.
    let queue =
        checked(unsafe { libc::syscall(libc::SYS_signalfd4, -1, &raw const all, size_of::<Signals>(), flags) })?;
    let queue = RawFd::try_from(queue).map_err(io::Error::other)?;
    // SAFETY: The descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(queue) })
}

/// Gives `signal` its default action.
pub(crate) fn reset_action(signal: i32) {
    // SAFETY: The default action runs none of our code.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// An empty file in memory that may be executed.
pub(crate) fn executable_memory_file() -> io::Result<OwnedFd> {
    match memfd_create(c"cloister", MemfdFlags::CLOEXEC | MemfdFlags::EXEC) {
        // Before Linux 6.3 every such file is executable, and the flag is unknown.
        Err(Errno::INVAL) => Ok(memfd_create(c"cloister", MemfdFlags::CLOEXEC)?),
        result => Ok(result?),
    }
}

/// The version of Landlock's interface.
pub(crate) fn landlock_version() -> io::Result<i64> {
    const CREATE_RULESET_VERSION: u32 = 1;
    // SAFETY: With this flag the call reads no memory and makes nothing.
    checked(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_u64, 0_u64, CREATE_RULESET_VERSION) })
}

/// Executes `file` with no variables, and returns only the reason why that failed. It allocates nothing.
///
/// `password` is for the seccomp filter alone.
pub(crate) fn execute(file: RawFd, argument: Option<&CStr>, password: u64) -> io::Error {
    let arguments = [c"cloister".as_ptr(), argument.map_or(ptr::null(), CStr::as_ptr), ptr::null()];
    let variables = [ptr::null::<libc::c_char>()];
    // SAFETY: The path is a C string, and both lists hold C strings and end with a null pointer.
    unsafe {
        libc::syscall(
            libc::SYS_execveat,
            file,
            c"".as_ptr(),
            arguments.as_ptr(),
            variables.as_ptr(),
            libc::AT_EMPTY_PATH,
            password,
        )
    };
    io::Error::last_os_error()
}
