//! Deciding whether to spin before sleeping.
//!
//! Sleeping costs each side an exit from its enclave. Spinning is much cheaper if the peer is running on another
//! processor and answers soon, and is wasted otherwise. So each failure doubles the number of waits that do not try it.

use core::hint::spin_loop;

/// About 20 to 50 microseconds, which is what a sleep and a wake-up cost.
const SPINS: u32 = 1000;
/// On a busy machine, one wait in this many still spins.
const MOST_SKIPPED: u32 = 64;

/// What recent waits say about the next.
#[derive(Default)]
pub struct Patience {
    /// How many waits the next failure skips.
    penalty: u32,
    to_skip: u32,
}

impl Patience {
    /// Whether the next wait goes straight to sleep.
    pub fn is_exhausted(&self) -> bool {
        self.to_skip > 0
    }

    /// Waits briefly, if that has been paying off, and says whether `is_ready` became true.
    pub fn spin(&mut self, is_ready: impl Fn() -> bool) -> bool {
        if self.is_exhausted() {
            self.to_skip -= 1;
            return false;
        }
        for _ in 0..SPINS {
            if is_ready() {
                self.penalty /= 4;
                return true;
            }
            spin_loop();
        }
        self.to_skip = self.penalty;
        self.penalty = (2 * self.penalty + 1).min(MOST_SKIPPED);
        false
    }
}
