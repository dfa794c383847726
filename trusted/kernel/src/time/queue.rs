//! The moments at which the service thread has something to do.

use cloister_hostcall::system::Clock;

use super::Deadline;
use crate::prelude::*;

/// Something that is called at a booked time.
pub(super) trait Alarm: Send + Sync {
    /// The time has come. The booking may have been cancelled a moment ago.
    fn ring(self: Arc<Self>);
}

/// A monotonic time, and a number that makes it unique.
type Ticket = (Duration, u64);

#[derive(Default)]
struct Queue {
    alarms: BTreeMap<Ticket, Weak<dyn Alarm>>,
    issued: u64,
    /// When the service thread will next look, if it plans to.
    next_look: Option<Duration>,
}

/// The application's booked alarms.
#[derive(Default)]
pub struct Timers {
    /// Held while alarms ring, so that whoever takes it next knows that those which have left the queue have rung.
    ringer: Mutex<()>,
    queue: Mutex<Queue>,
}

/// A place among the [`Timers`], given up when it is dropped.
pub(super) struct Booking {
    timers: &'static Timers,
    ticket: Ticket,
}

impl Booking {
    /// Has `alarm` ring after `delay`.
    pub fn new<A: Alarm + 'static>(kernel: &'static Kernel, alarm: &Arc<A>, delay: Duration) -> Self {
        let time = Deadline::after(kernel, delay).time;
        let mut queue = kernel.timers.queue.lock();
        queue.issued += 1;
        let ticket = (time, queue.issued);
        queue.alarms.insert(ticket, Arc::<A>::downgrade(alarm));
        if queue.next_look.is_none_or(|look| time < look) {
            queue.next_look = Some(time);
            drop(queue);
            kernel.service.wake();
        }
        Self { timers: &kernel.timers, ticket }
    }
}

impl Drop for Booking {
    fn drop(&mut self) {
        self.timers.queue.lock().alarms.remove(&self.ticket);
    }
}

impl Timers {
    /// For the service thread: rings the alarms that are due, and returns the time until the next.
    pub fn run_due(&self, kernel: &Kernel) -> Option<Duration> {
        // Nobody need wake a thread that is awake.
        self.queue.lock().next_look = Some(Duration::ZERO);
        let ringer = self.ringer.lock();
        let mut queue = self.ring_until(&ringer, kernel.host.now(Clock::Monotonic));
        queue.next_look = queue.alarms.first_key_value().map(|(ticket, _)| ticket.0);
        Some(queue.next_look?.saturating_sub(kernel.host.now(Clock::Monotonic)))
    }

    /// For a thread whose sleep has run out: returns once every alarm that was set for an earlier time has rung, however
    /// late the service thread is.
    pub fn catch_up(&self, kernel: &Kernel) {
        let Some(next_look) = self.queue.lock().next_look else { return };
        let now = kernel.host.now(Clock::Monotonic);
        if next_look <= now {
            drop(self.ring_until(&self.ringer.lock(), now));
        }
    }

    fn ring_until(&self, _ringer: &MutexGuard<'_, ()>, now: Duration) -> MutexGuard<'_, Queue> {
        let mut queue = self.queue.lock();
        while let Some(due) = queue.alarms.first_entry().filter(|entry| entry.key().0 <= now) {
            let alarm = due.remove();
            MutexGuard::unlocked(&mut queue, || alarm.upgrade().map(Alarm::ring));
        }
        queue
    }
}
