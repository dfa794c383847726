//! The clocks that a program can name.

use cloister_hostcall::system::{Clock, Usage};

use super::Deadline;
use crate::prelude::*;
use crate::process::Pid;

/// The period of the coarse clocks, and the shortest time between two looks at a processor clock.
const TICK: Duration = Duration::from_millis(4);

/// Which processor time a clock counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// That in the program and in the host's kernel.
    All,
    /// That in the program.
    User,
}

/// A clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClockSource {
    /// One of the host's.
    Host(Clock),
    /// The processor time of a process.
    Process(Pid, Measure),
    /// The processor time of a thread.
    Thread(Pid, Measure),
}

impl ClockSource {
    /// The clock that a `clockid_t` names.
    pub fn find(task: &Task, id: i32) -> Result<Self> {
        let Ok(id) = u32::try_from(id) else { return Self::find_encoded(task, id) };
        Ok(match id {
            linux::CLOCK_REALTIME | linux::CLOCK_TAI => Self::Host(Clock::Realtime),
            linux::CLOCK_MONOTONIC | linux::CLOCK_MONOTONIC_RAW | linux::CLOCK_BOOTTIME => Self::Host(Clock::Monotonic),
            linux::CLOCK_REALTIME_COARSE => Self::Host(Clock::RealtimeCoarse),
            linux::CLOCK_MONOTONIC_COARSE => Self::Host(Clock::MonotonicCoarse),
            linux::CLOCK_PROCESS_CPUTIME_ID => Self::Process(task.process.id, Measure::All),
            linux::CLOCK_THREAD_CPUTIME_ID => Self::Thread(task.thread.id, Measure::All),
            _ => return Err(Errno::EINVAL),
        })
    }

    /// The clock that a `clockid_t` names, if sleeps and timers can use it.
    pub fn find_for_timer(task: &Task, id: i32) -> Result<Self> {
        let read_only = [linux::CLOCK_MONOTONIC_RAW, linux::CLOCK_REALTIME_COARSE, linux::CLOCK_MONOTONIC_COARSE];
        require(!read_only.contains(&id.cast_unsigned()), Errno::EOPNOTSUPP)?;
        Self::find(task, id)
    }

    /// A negative id holds the measure in two bits, then a bit for "thread", then the owner's number inverted.
    fn find_encoded(task: &Task, id: i32) -> Result<Self> {
        let measure = match id & 3 {
            0 | 2 => Measure::All,
            1 => Measure::User,
            _ => return Err(Errno::EINVAL),
        };
        let owner = !(id >> 3);
        let (process, thread) = task.target(owner).map_err(|_| Errno::EINVAL)?;
        if id & 4 != 0 {
            require(process.id == task.process.id, Errno::EINVAL)?;
            return Ok(Self::Thread(thread.id, measure));
        }
        require(thread.id == process.id || thread.id == task.thread.id, Errno::EINVAL)?;
        Ok(Self::Process(process.id, measure))
    }

    /// Its reading, unless its owner has gone.
    pub fn now(self, kernel: &Kernel) -> Option<Duration> {
        let count = |usage: Usage, measure| match measure {
            Measure::All => usage.user.saturating_add(usage.system),
            Measure::User => usage.user,
        };
        Some(match self {
            Self::Host(clock) => kernel.host.now(clock),
            Self::Process(id, measure) => count(kernel.processes.process(id)?.usage(kernel), measure),
            Self::Thread(id, measure) => count(kernel.processes.thread(id)?.usage(kernel), measure),
        })
    }

    /// The smallest step that it takes.
    pub fn resolution(self) -> Duration {
        match self {
            Self::Host(Clock::RealtimeCoarse | Clock::MonotonicCoarse) => TICK,
            _ => Duration::from_nanos(1),
        }
    }

    /// The clock on which to measure a length of time: setting the date does not change that.
    pub fn for_intervals(self) -> Self {
        if let Self::Host(_) = self { Self::Host(Clock::Monotonic) } else { self }
    }

    /// How long to sleep before looking whether it has advanced by `amount`.
    pub(super) fn real_time_for(self, kernel: &Kernel, amount: Duration) -> Duration {
        match self {
            Self::Host(_) => amount,
            Self::Process(..) => (amount / kernel.machine.processors.max(1)).max(TICK),
            Self::Thread(..) => amount.max(TICK),
        }
    }
}

impl Task {
    /// Sleeps until `clock` reads `time`. If a signal comes first, returns the time left.
    pub fn sleep_until(&self, clock: ClockSource, time: Duration) -> Result<Option<Duration>> {
        let mut interrupted = false;
        loop {
            let left = time.saturating_sub(clock.now(self.kernel).ok_or(Errno::EINVAL)?);
            if left.is_zero() {
                self.kernel.timers.catch_up(self.kernel);
                return Ok(None);
            }
            if interrupted {
                return Ok(Some(left));
            }
            let deadline = match clock {
                ClockSource::Host(clock) => Deadline { clock, time },
                _ => Deadline::after(self.kernel, clock.real_time_for(self.kernel, left)),
            };
            interrupted = self.park(Some(deadline), &mut []) == Err(Errno::ERESTARTSYS);
        }
    }
}
