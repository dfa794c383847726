//! The moment at which a wait gives up.

use cloister_hostcall::system::Clock;

use crate::prelude::*;

/// A moment on one of the host's clocks.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    /// The clock.
    pub clock: Clock,
    /// Its reading at that moment.
    pub time: Duration,
}

impl Deadline {
    /// The moment `timeout` from now.
    pub fn after(kernel: &Kernel, timeout: Duration) -> Self {
        Self { clock: Clock::Monotonic, time: kernel.host.now(Clock::Monotonic).saturating_add(timeout) }
    }

    /// The time left, which is zero once it has passed.
    pub fn remaining(self, kernel: &Kernel) -> Duration {
        self.time.saturating_sub(kernel.host.now(self.clock))
    }
}
