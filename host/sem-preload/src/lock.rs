//! The library's one lock. Posts and waits take it only when they are the first to use something.
//!
//! Its holder has signals blocked, so a handler may take it. It is held across `fork`, and its holder may take it again,
//! since other libraries' handlers of `fork` then run.

use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use rustix::thread::futex::{self, Flags};

/// The holder's process, or zero. If it is another, that one forked without its handlers, and the holder is not here.
static PROCESS: AtomicU32 = AtomicU32::new(0);
/// The holder's `pthread_self`, which stays the same in a child.
static THREAD: AtomicU64 = AtomicU64::new(0);

/// Proves that the calling thread holds the lock.
pub struct Lock {
    is_outermost: bool,
    blocked_before: libc::sigset_t,
}

impl Lock {
    pub fn take() -> Self {
        let (mut all, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: Both are sets of our own, for which zeros are valid.
        let (thread, blocked_before) = unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), before.as_mut_ptr());
            (libc::pthread_self(), before.assume_init())
        };
        let is_outermost = THREAD.load(Relaxed) != thread;
        if is_outermost {
            let process = rustix::process::getpid().as_raw_pid().cast_unsigned();
            while PROCESS.swap(process, Acquire) == process {
                let _ = futex::wait(&PROCESS, Flags::PRIVATE, process, None);
            }
            THREAD.store(thread, Relaxed);
        }
        Self { is_outermost, blocked_before }
    }

    /// Whether the calling thread holds it.
    pub fn is_held() -> bool {
        let holder = THREAD.load(Relaxed);
        // SAFETY: It takes nothing.
        holder != 0 && holder == unsafe { libc::pthread_self() }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if self.is_outermost {
            THREAD.store(0, Relaxed);
            PROCESS.store(0, Release);
            let _ = futex::wake(&PROCESS, Flags::PRIVATE, 1);
        }
        // SAFETY: It reads a set that it wrote.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.blocked_before, core::ptr::null_mut()) };
    }
}

/// The value in `cell`, which `make` makes under the lock if there is none. After a failure the next call tries again.
pub fn lazily<T, E>(cell: &spin::Once<T>, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
    cell.get().map_or_else(
        || {
            let _lock = Lock::take();
            cell.try_call_once(make)
        },
        Ok,
    )
}
