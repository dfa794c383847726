//! Replaces glibc's semaphore functions with ones that use the semaphore enclave. `docs/semaphore-library.md` describes it.
//!
//! It lives in other people's processes. So it has no heap, thread or signal handler, and changes `errno` only when a call
//! fails. Its system calls do not go through libc, where they would be cancellation points.

#![cfg(feature = "image")]
#![no_std]

mod lock;
mod named;
mod posix;
mod process;
mod runtime;
mod service;
mod sets;
mod settings;
mod symbols;
mod unnamed;
mod waiting;

use cloister_abi::Errno;
use cloister_sem_client::Error;

/// Why a call fails, as `errno` will have it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Failure(Errno);

type Result<T = ()> = core::result::Result<T, Failure>;

const INVALID: Failure = Failure(Errno::EINVAL);

impl From<Error> for Failure {
    /// A program has no words for the faults that glibc cannot have, so the user is told.
    fn from(error: Error) -> Self {
        if matches!(error.errno(), Errno::EIO | Errno::ENOMEM) || error == Error::NotAdmitted {
            runtime::say_once(error);
        }
        Self(error.errno())
    }
}

impl From<rustix::io::Errno> for Failure {
    fn from(error: rustix::io::Errno) -> Self {
        Self(Errno::from_raw(error.raw_os_error().cast_unsigned()))
    }
}

impl Failure {
    /// Sets `errno`, and gives the `value` with which the function fails.
    fn report<T>(self, value: T) -> T {
        // SAFETY: libc gives the calling thread's own variable.
        unsafe { *libc::__errno_location() = self.0.raw().cast_signed() };
        value
    }
}

/// What most functions return: 0, or -1 with `errno` set.
fn status(result: Result) -> libc::c_int {
    result.map_or_else(|failure| failure.report(-1), |()| 0)
}
