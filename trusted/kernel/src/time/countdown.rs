//! What every kind of timer has: a next expiry and a period, on some clock.
//!
//! Expiries are counted by arithmetic when someone looks, so a tiny period costs no more than a long one.

use super::ClockSource;
use super::queue::{Alarm, Booking};
use crate::prelude::*;

/// The longest that a processor clock goes unwatched because it has been standing still.
const MAX_IDLE_PAUSE: Duration = Duration::from_millis(250);

/// A timer's setting, as programs see it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Setting {
    /// The period, or zero for one expiry.
    pub interval: Duration,
    /// The first expiry, or zero for none.
    pub value: Duration,
}

pub(super) struct Countdown {
    pub kernel: &'static Kernel,
    clock: ClockSource,
    next: Option<Duration>,
    interval: Duration,
    booking: Option<Booking>,
    /// The clock's reading at the last booking, and that booking's delay.
    last_look: (Duration, Duration),
}

/// How many expiries have come by `now`, and the first that is still to come.
fn count(next: Duration, interval: Duration, now: Duration) -> (u64, Option<Duration>) {
    let Some(late) = now.checked_sub(next) else { return (0, Some(next)) };
    let Some(missed) = late.as_nanos().checked_div(interval.as_nanos()) else { return (1, None) };
    let into_period = Duration::from_nanos_u128(late.as_nanos() % interval.as_nanos());
    (u64::try_from(missed + 1).unwrap_or(u64::MAX), Some(now.saturating_add(interval - into_period)))
}

impl Countdown {
    /// One that is not running.
    pub fn new(kernel: &'static Kernel, clock: ClockSource) -> Self {
        Self { kernel, clock, next: None, interval: Duration::ZERO, booking: None, last_look: Default::default() }
    }

    /// Starts afresh. With `absolute`, the value is a reading of `clock`.
    pub fn set(&mut self, clock: ClockSource, setting: Setting, absolute: bool) {
        *self = Self::new(self.kernel, if absolute { clock } else { clock.for_intervals() });
        self.interval = setting.interval;
        if !setting.value.is_zero() {
            let start = if absolute { Some(Duration::ZERO) } else { self.clock.now(self.kernel) };
            self.next = start.map(|start| start.saturating_add(setting.value));
        }
    }

    /// The period, and the time until the next expiry.
    pub fn setting(&self) -> Setting {
        let left = self.look().and_then(|(next, now)| Some(count(next, self.interval, now).1? - now));
        Setting { interval: self.interval, value: left.unwrap_or_default() }
    }

    /// Whether an expiry has come that [`Countdown::take_expiries`] has not counted.
    pub fn is_due(&self) -> bool {
        self.look().is_some_and(|(next, now)| next <= now)
    }

    /// How many expiries have come since the last call.
    pub fn take_expiries(&mut self) -> u64 {
        let (expiries, next) = self.look().map_or((0, None), |(next, now)| count(next, self.interval, now));
        self.next = next;
        expiries
    }

    /// Has `alarm` ring when the next expiry may have come, but not within `pause`.
    pub fn book<A: Alarm + 'static>(&mut self, alarm: &Arc<A>, pause: Duration) {
        self.booking = self.look().map(|(next, now)| {
            let mut delay = self.clock.real_time_for(self.kernel, next.saturating_sub(now)).max(pause);
            if !matches!(self.clock, ClockSource::Host(_)) && self.last_look.0 == now {
                delay = delay.max(self.last_look.1.saturating_mul(2).min(MAX_IDLE_PAUSE));
            }
            self.last_look = (now, delay);
            Booking::new(self.kernel, alarm, delay)
        });
    }

    /// The next expiry and the clock's reading.
    fn look(&self) -> Option<(Duration, Duration)> {
        Some((self.next?, self.clock.now(self.kernel)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expiries_are_counted_without_drift_or_overflow() {
        let time = Duration::from_nanos;
        assert_eq!(count(time(10), time(4), time(9)), (0, Some(time(10))));
        assert_eq!(count(time(10), time(4), time(10)), (1, Some(time(14))));
        assert_eq!(count(time(10), time(4), time(21)), (3, Some(time(22))));
        assert_eq!(count(time(10), time(0), time(21)), (1, None));
        assert_eq!(count(time(10), Duration::MAX, time(21)), (1, Some(Duration::MAX)));
        assert_eq!(count(time(1), time(1), Duration::MAX).0, u64::MAX);
    }
}
