//! Timers that are read as files.

use cloister_abi::Metadata;

use super::countdown::Countdown;
use super::queue::Alarm;
use super::{ClockSource, Setting};
use crate::file::{File, Notifier, Sink, Transfer, anonymous_metadata};
use crate::prelude::*;
use crate::wait::WaitQueue;

struct Shared {
    countdown: Mutex<Countdown>,
    queue: WaitQueue,
}

/// What `timerfd_create` makes.
pub struct TimerFile {
    clock: ClockSource,
    shared: Arc<Shared>,
}

impl Alarm for Shared {
    /// Once it is readable, nothing more is booked until it has been read.
    fn ring(self: Arc<Self>) {
        let mut countdown = self.countdown.lock();
        if countdown.is_due() {
            drop(countdown);
            self.queue.wake(Events::READABLE);
        } else {
            countdown.book(&self, Duration::ZERO);
        }
    }
}

impl TimerFile {
    /// A timer that is not running.
    pub fn new(kernel: &'static Kernel, clock: ClockSource) -> Self {
        let countdown = Mutex::new(Countdown::new(kernel, clock));
        Self { clock, shared: Arc::new(Shared { countdown, queue: WaitQueue::default() }) }
    }

    /// The period, and the time until the next expiry.
    pub fn setting(&self) -> Setting {
        self.shared.countdown.lock().setting()
    }

    /// Starts afresh, and returns the old setting.
    pub fn set(&self, setting: Setting, absolute: bool) -> Setting {
        let mut countdown = self.shared.countdown.lock();
        let old = countdown.setting();
        countdown.set(self.clock, setting, absolute);
        countdown.book(&self.shared, Duration::ZERO);
        old
    }
}

impl File for TimerFile {
    fn stat(&self, _: &Task) -> Result<Metadata> {
        Ok(anonymous_metadata())
    }

    fn read(&self, _: &mut Transfer<'_>, sink: &mut Sink<'_>) -> SysResult {
        require(sink.remaining() >= size_of::<u64>(), Errno::EINVAL)?;
        let mut countdown = self.shared.countdown.lock();
        let expiries = countdown.take_expiries();
        require(expiries > 0, Errno::EAGAIN)?;
        countdown.book(&self.shared, Duration::ZERO);
        sink.write_all(expiries.as_bytes())
    }

    fn seek(&self, _: &Task, _: u64, _: i64, _: u32) -> Result<u64> {
        Ok(0)
    }

    fn readiness(&self, _: &Task) -> Events {
        if self.shared.countdown.lock().is_due() { Events::IN } else { Events::empty() }
    }

    fn notifiers(&self, visit: &mut dyn FnMut(Notifier<'_>)) {
        visit(Notifier::Queue(&self.shared.queue));
    }

    fn describe(&self) -> String {
        String::from("anon_inode:[timerfd]")
    }
}
