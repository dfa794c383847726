//! Locks that work between all of an application's processes.
//!
//! A thread that cannot get a lock sleeps, so it is safe to hold one over a guest copy or a host call.

use core::hint::spin_loop;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub use spin::Once;

/// A lock around a value.
pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;
/// Proof that a [`Mutex`] is held.
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawMutex, T>;

/// How a platform puts a thread to sleep on a contended lock.
pub trait Sleep: Sync {
    /// Sleeps if `word` holds `expected`. It may return for no reason.
    fn wait(&self, word: &AtomicU32, expected: u32);

    /// Wakes one thread that sleeps on `word`.
    fn wake(&self, word: &AtomicU32);
}

static SLEEP: Once<&'static dyn Sleep> = Once::new();

/// Says how locks sleep. A platform calls it before it starts a second thread; until then, locks spin.
pub fn set_sleep(sleep: &'static dyn Sleep) {
    SLEEP.call_once(|| sleep);
}

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;

/// About as many tries as a short critical section lasts.
const SPINS: usize = 100;

/// The word behind a [`Mutex`].
pub struct RawMutex(AtomicU32);

impl RawMutex {
    #[cold]
    fn lock_contended(&self) {
        for _ in 0..SPINS {
            if self.0.load(Relaxed) == FREE && lock_api::RawMutex::try_lock(self) {
                return;
            }
            spin_loop();
        }
        while self.0.swap(CONTENDED, Acquire) != FREE {
            if let Some(sleep) = SLEEP.get() {
                sleep.wait(&self.0, CONTENDED);
            }
        }
    }

    #[cold]
    fn wake(&self) {
        if let Some(sleep) = SLEEP.get() {
            sleep.wake(&self.0);
        }
    }
}

// SAFETY: a thread gets the lock only by an acquiring exchange that finds `FREE`, and only the holder's releasing
// exchange stores `FREE`. How waiters sleep has no bearing on that.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self(AtomicU32::new(FREE));
    type GuardMarker = lock_api::GuardSend;

    #[inline]
    fn lock(&self) {
        if !self.try_lock() {
            self.lock_contended();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.0.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
    }

    #[inline]
    unsafe fn unlock(&self) {
        if self.0.swap(FREE, Release) == CONTENDED {
            self.wake();
        }
    }
}
