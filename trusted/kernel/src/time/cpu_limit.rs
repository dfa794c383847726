//! `RLIMIT_CPU`.

use super::clock::Measure;
use super::countdown::Countdown;
use super::queue::Alarm;
use super::{ClockSource, Setting};
use crate::prelude::*;
use crate::process::{Limit, Process};
use crate::signal::Signal;

/// Watches for one process to reach its soft limit, which is never above the hard one.
pub(super) struct CpuLimit {
    process: Weak<Process>,
    countdown: Mutex<Countdown>,
}

impl CpuLimit {
    /// Starts to watch, if the process has a limit.
    pub fn watch(kernel: &'static Kernel, process: &Arc<Process>) -> Option<Arc<Self>> {
        (process.limits.soft(linux::RLIMIT_CPU) != u64::MAX).then(|| {
            let countdown = Mutex::new(Countdown::new(kernel, clock(process)));
            let watcher = Arc::new(Self { process: Arc::downgrade(process), countdown });
            watcher.aim(&mut watcher.countdown.lock(), process);
            watcher
        })
    }

    fn aim(self: &Arc<Self>, countdown: &mut Countdown, process: &Process) {
        let value = Duration::new(process.limits.soft(linux::RLIMIT_CPU), 1);
        countdown.set(clock(process), Setting { value, ..Setting::default() }, true);
        countdown.book(self, Duration::ZERO);
    }
}

fn clock(process: &Process) -> ClockSource {
    ClockSource::Process(process.id, Measure::All)
}

impl Alarm for CpuLimit {
    fn ring(self: Arc<Self>) {
        let Some(process) = self.process.upgrade() else { return };
        let mut countdown = self.countdown.lock();
        if !countdown.is_due() {
            return countdown.book(&self, Duration::ZERO);
        }
        // As on Linux, the soft limit moves on by a second with each warning, until it meets the hard one.
        let warned = process.limits.swap(linux::RLIMIT_CPU, None, false).is_ok_and(|limit| {
            let raised = Limit { soft: limit.soft.saturating_add(1), ..limit };
            process.limits.swap(linux::RLIMIT_CPU, Some(raised), false).is_ok()
        });
        process.notify(countdown.kernel, if warned { Signal::XCPU } else { Signal::KILL });
        if warned {
            self.aim(&mut countdown, &process);
        }
    }
}
