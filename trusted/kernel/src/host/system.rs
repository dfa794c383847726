//! Checks on the calls about the machine as a whole.

use core::sync::atomic::Ordering::Relaxed;

use cloister_hostcall::system::{Account, Clock, Usage, Watched};
use cloister_platform::Platform;
use cloister_platform::ThreadId;

use super::Host;
use crate::prelude::*;

/// More time than any account can honestly hold, and little enough that sums of them cannot overflow.
const MAX_USAGE: Duration = Duration::from_secs(1 << 32);

impl Host {
    /// Sleeps. The caller must look again at whatever it waits for.
    pub fn park(self, thread: ThreadId, timeout: Option<Duration>, watched: &mut [Watched]) {
        self.calls.park(thread, timeout, watched);
    }

    /// The events that a park saw on a handle, less any that were not asked for.
    pub fn ready(watched: &Watched) -> Events {
        watched.ready.check(|ready| Some(ready & (watched.interest | Events::ALWAYS))).unwrap_or_default()
    }

    /// Reads a clock. The time fits in 63 bits of nanoseconds, and neither monotonic clock ever goes backwards.
    pub fn now(self, clock: Clock) -> Duration {
        let reading = self.calls.clock(clock).check(|time| i64::try_from(time.to_duration().ok()?.as_nanos()).ok());
        let nanoseconds = reading.unwrap_or(0).cast_unsigned();
        let [precise, coarse] = self.latest;
        Duration::from_nanos(match clock {
            Clock::Monotonic => precise.fetch_max(nanoseconds, Relaxed).max(nanoseconds),
            Clock::MonotonicCoarse => coarse.fetch_max(nanoseconds, Relaxed).max(nanoseconds),
            Clock::Realtime | Clock::RealtimeCoarse => nanoseconds,
        })
    }

    /// Use of the machine, or none if the host cannot say.
    pub fn usage(platform: &dyn Platform, account: Account) -> Usage {
        let plausible = |usage: &Usage| usage.user < MAX_USAGE && usage.system < MAX_USAGE;
        platform.usage(account).accept(&[], |usage| Some(usage).filter(plausible)).unwrap_or_default()
    }

    /// Ends the application.
    pub fn exit(self, status: u8) {
        self.calls.exit(status);
    }
}
