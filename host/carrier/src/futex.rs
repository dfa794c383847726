//! Sleeping on words that other processes can reach, and the time.

use core::sync::atomic::{AtomicU32, AtomicU64};
use core::time::Duration;

use cloister_relay::Sleep;
use rustix::thread::futex;
use rustix::time::{ClockId, clock_gettime};

/// Sleeps if `word` holds `expected`, until a wake, a signal or the timeout. Without a timeout Linux would go back to
/// sleep after a signal, so there is always one.
pub fn wait(word: &AtomicU32, expected: u32, timeout: Duration) {
    let timeout = futex::Timespec::try_from(timeout).unwrap_or(futex::Timespec { tv_sec: i64::MAX, tv_nsec: 0 });
    let _ = futex::wait(word, futex::Flags::empty(), expected, Some(&timeout));
}

/// The same for a sleep that no signal need end, which spares Linux a timer.
pub fn wait_for_ever(word: &AtomicU32, expected: u32) {
    let _ = futex::wait(word, futex::Flags::empty(), expected, None);
}

/// Wakes up to `count` threads that sleep on `word`.
pub fn wake(word: &AtomicU32, count: usize) {
    let _ = futex::wake(word, futex::Flags::empty(), i32::try_from(count).unwrap_or(i32::MAX).cast_unsigned());
}

/// Monotonic time.
pub fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

/// All that, for the queue.
pub struct Futexes;

fn low_half(word: &AtomicU64) -> &AtomicU32 {
    // SAFETY: only Linux looks at it, as a futex.
    unsafe { AtomicU32::from_ptr(word.as_ptr().cast()) }
}

impl Sleep for Futexes {
    fn now(&self) -> Duration {
        now()
    }

    fn wait(&self, word: &AtomicU64, expected: u32) {
        wait_for_ever(low_half(word), expected);
    }

    fn wake(&self, word: &AtomicU64) {
        wake(low_half(word), 1);
    }
}
