//! The functions of `<semaphore.h>`. They check their arguments in glibc's order.
//!
//! # Safety
//! Each takes pointers that are valid for glibc's function of the same name.

use core::ffi::{CStr, c_char, c_int, c_uint};
use core::time::Duration;

use cloister_sem_client::{Clock, Creation, Deadline, Handle, Restart, Wait, limit};
use libc::{clockid_t, mode_t, sem_t, timespec};

use crate::named::Named;
use crate::service::client;
use crate::unnamed::Unnamed;
use crate::waiting::{self, Manner, pthread_testcancel};
use crate::{INVALID, Result, process, status};

/// What a `sem_t` is.
#[derive(Clone, Copy)]
enum Semaphore<'a> {
    Named(&'a Named),
    Unnamed(&'a Unnamed),
}

impl Semaphore<'_> {
    /// # Safety
    /// `pointer` leads to a `sem_t` that stays mapped while the result is in use.
    unsafe fn at(pointer: *mut sem_t) -> Self {
        // SAFETY: The two types have one size and alignment, and any bytes are valid for atomic integers.
        Named::at(pointer).map_or_else(|| Self::Unnamed(unsafe { &*pointer.cast() }), Self::Named)
    }

    fn handle(self) -> Result<Handle> {
        match self {
            Self::Named(named) => named.handle(),
            Self::Unnamed(unnamed) => unnamed.handle(),
        }
    }

    fn note(self, change: i32) {
        if let Self::Unnamed(unnamed) = self {
            unnamed.note(change);
        }
    }

    fn wait(self, deadline: Option<Deadline>) -> Result {
        // Linux restarts a futex wait after a handler only if it has no time limit.
        let restart = if deadline.is_none() { Restart::Yes } else { Restart::No };
        waiting::finish(client()?, Wait::take(self.handle()?), Manner { deadline, restart, is_cancellable: true })?;
        self.note(-1);
        Ok(())
    }
}

fn deadline(clock: clockid_t, time: &timespec) -> Result<Deadline> {
    let clock = match clock {
        libc::CLOCK_REALTIME => Clock::Realtime,
        libc::CLOCK_MONOTONIC => Clock::Monotonic,
        _ => return Err(INVALID),
    };
    Ok(Deadline { clock, time: duration(time)?.unwrap_or_default() })
}

/// There is none if it is negative.
pub fn duration(time: &timespec) -> Result<Option<Duration>> {
    let nanoseconds = u32::try_from(time.tv_nsec).ok().filter(|&count| count < 1_000_000_000).ok_or(INVALID)?;
    Ok(time.tv_sec.try_into().ok().map(|seconds| Duration::new(seconds, nanoseconds)))
}

/// On x86-64, optional arguments arrive as fixed ones do. Without `O_CREAT` the last two are junk.
pub unsafe extern "C" fn sem_open(name: *const c_char, flags: c_int, mode: mode_t, value: c_uint) -> *mut sem_t {
    let creation = (flags & libc::O_CREAT != 0).then(|| Creation {
        mode: mode & !process::umask(),
        value,
        is_exclusive: flags & libc::O_EXCL != 0,
    });
    if creation.is_some_and(|creation| creation.is_exclusive && value > limit::VALUE) {
        return INVALID.report(libc::SEM_FAILED);
    }
    // SAFETY: The caller gives a string.
    Named::open(unsafe { CStr::from_ptr(name) }.to_bytes(), creation).unwrap_or_else(|it| it.report(libc::SEM_FAILED))
}

pub unsafe extern "C" fn sem_close(semaphore: *mut sem_t) -> c_int {
    status(Named::at(semaphore).ok_or(INVALID).and_then(Named::close))
}

pub unsafe extern "C" fn sem_unlink(name: *const c_char) -> c_int {
    // SAFETY: The caller gives a string.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    status(client().and_then(|client| Ok(client.unlink(name)?)))
}

pub unsafe extern "C" fn sem_init(semaphore: *mut sem_t, is_shared: c_int, value: c_uint) -> c_int {
    // SAFETY: The caller gives a `sem_t`.
    status(match unsafe { Semaphore::at(semaphore) } {
        Semaphore::Named(_) => Err(INVALID),
        Semaphore::Unnamed(unnamed) => unnamed.initialise(value, is_shared != 0),
    })
}

pub unsafe extern "C" fn sem_destroy(semaphore: *mut sem_t) -> c_int {
    // SAFETY: The caller gives a `sem_t`.
    if let Semaphore::Unnamed(unnamed) = unsafe { Semaphore::at(semaphore) } {
        unnamed.destroy();
    }
    0
}

pub unsafe extern "C" fn sem_post(pointer: *mut sem_t) -> c_int {
    // SAFETY: The caller gives a `sem_t`. A waiter may unmap it as soon as the post is made, and it is not used after that.
    let semaphore = unsafe { Semaphore::at(pointer) };
    status(semaphore.handle().and_then(|handle| {
        let client = client()?;
        semaphore.note(1);
        Ok(client.post(handle).inspect_err(|_| semaphore.note(-1))?)
    }))
}

pub unsafe extern "C" fn sem_trywait(semaphore: *mut sem_t) -> c_int {
    // SAFETY: The caller gives a `sem_t`.
    let semaphore = unsafe { Semaphore::at(semaphore) };
    status(semaphore.handle().and_then(|handle| Ok(client()?.try_take(handle)?)).map(|()| semaphore.note(-1)))
}

pub unsafe extern "C" fn sem_wait(semaphore: *mut sem_t) -> c_int {
    pthread_testcancel();
    // SAFETY: The caller gives a `sem_t`.
    status(unsafe { Semaphore::at(semaphore) }.wait(None))
}

pub unsafe extern "C" fn sem_timedwait(semaphore: *mut sem_t, time: *const timespec) -> c_int {
    // SAFETY: The caller gives a `sem_t` and a time.
    let (semaphore, time) = unsafe { (Semaphore::at(semaphore), &*time) };
    status(deadline(libc::CLOCK_REALTIME, time).and_then(|deadline| {
        pthread_testcancel();
        semaphore.wait(Some(deadline))
    }))
}

/// glibc's acts on a cancellation only if it has to sleep.
pub unsafe extern "C" fn sem_clockwait(semaphore: *mut sem_t, clock: clockid_t, time: *const timespec) -> c_int {
    // SAFETY: The caller gives a `sem_t` and a time.
    let (semaphore, time) = unsafe { (Semaphore::at(semaphore), &*time) };
    status(deadline(clock, time).and_then(|deadline| semaphore.wait(Some(deadline))))
}

pub unsafe extern "C" fn sem_getvalue(semaphore: *mut sem_t, out: *mut c_int) -> c_int {
    // SAFETY: The caller gives a `sem_t`.
    let value = unsafe { Semaphore::at(semaphore) }.handle().and_then(|handle| Ok(client()?.value(handle)?));
    // SAFETY: The caller gives a place for the value.
    status(value.map(|value| unsafe { out.write(value.cast_signed()) }))
}
