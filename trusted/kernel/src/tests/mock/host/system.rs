//! Sleeping, clocks and the end of the application.

use std::sync::PoisonError;
use std::thread;

use cloister_abi::Timespec;
use cloister_hostcall::system::{Account, Clock, System, ThreadId, Usage, Watched};
use cloister_hostcall::{Reply, Untrusted};

use super::{Forgeable, Guard, Lie, MockHost, State};
use crate::prelude::*;
use crate::tests::mock::halt;

/// What each clock shows when the host starts.
const REALTIME: Duration = Duration::from_secs(1_700_000_000);
const MONOTONIC: Duration = Duration::from_secs(1000);

#[derive(Default)]
pub(super) struct Sleeper {
    parked: bool,
    unparked: bool,
    interrupted: bool,
}

impl State {
    fn sleeper(&mut self, thread: ThreadId) -> &mut Sleeper {
        self.threads.entry(thread.0).or_default()
    }

    /// Once the application is over, its threads unwind.
    fn halt_if_over(&self) {
        if self.outcome.is_some() && !thread::panicking() {
            halt();
        }
    }
}

impl Forgeable for Usage {
    fn forge(&mut self, lie: Lie) -> bool {
        let Lie::Number(number) = lie else { return false };
        let (user, system) = (Duration::from_secs(number), Duration::from_secs(number));
        let [peak_memory, minor_faults, major_faults, sleeps, preemptions] = [number; 5];
        *self = Self { user, system, peak_memory, minor_faults, major_faults, sleeps, preemptions };
        true
    }
}

impl MockHost {
    /// Ends the application with a status or a failure, unless it is over.
    pub fn end(&self, outcome: Result<u8, &'static str>) {
        self.state().outcome.get_or_insert(outcome);
        self.changed.notify_all();
    }

    /// How the application ended, if it does so within `patience`.
    pub fn outcome(&self, patience: Duration) -> Option<Result<u8, &'static str>> {
        self.wait(self.state(), patience, |_| false).outcome
    }

    /// The platform's interrupt, which the host cannot drop.
    pub fn interrupt(&self, thread: ThreadId) {
        *self.state().sleeper(thread) = Sleeper { parked: false, unparked: true, interrupted: true };
        self.changed.notify_all();
    }

    /// Whether `thread` has been interrupted since it last asked.
    pub fn take_interrupt(&self, thread: ThreadId) -> bool {
        let mut state = self.state();
        state.halt_if_over();
        std::mem::take(&mut state.sleeper(thread).interrupted)
    }

    /// Whether `thread` is parked, with nothing on its way to wake it.
    pub fn is_asleep(&self, thread: ThreadId) -> bool {
        matches!(self.state().sleeper(thread), Sleeper { parked: true, unparked: false, .. })
    }

    /// Waits until `thread` is interrupted.
    pub fn await_interrupt(&self, thread: ThreadId) {
        drop(self.wait(self.state(), Duration::MAX, |state| state.sleeper(thread).interrupted));
    }

    fn wait<'a>(&self, state: Guard<'a>, timeout: Duration, mut done: impl FnMut(&mut State) -> bool) -> Guard<'a> {
        let waited = self.changed.wait_timeout_while(state, timeout, |state| state.outcome.is_none() && !done(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

impl System for MockHost {
    fn park(&self, thread: ThreadId, timeout: Option<Duration>, watched: &mut [Watched]) {
        let mut state = self.state();
        let false_events = match state.enter("park") {
            Some(Lie::Idle) => Some(Events::empty()),
            Some(Lie::Events(events)) if !watched.is_empty() => Some(events),
            _ => None,
        };
        let ready = |state: &mut State, one: &Watched| state.readiness(one.handle) & (one.interest | Events::ALWAYS);
        if false_events.is_some() || timeout == Some(Duration::ZERO) {
            drop(state);
            thread::yield_now();
            state = self.state();
        } else {
            state.sleeper(thread).parked = true;
            state = self.wait(state, timeout.unwrap_or(Duration::MAX), |state| {
                std::mem::take(&mut state.sleeper(thread).unparked)
                    || watched.iter().any(|one| !ready(state, one).is_empty())
            });
            state.sleeper(thread).parked = false;
        }
        state.halt_if_over();
        state.lies_told += usize::from(false_events.is_some());
        for one in watched {
            one.ready = Untrusted::new(ready(&mut state, one) | false_events.unwrap_or_default());
        }
    }

    fn unpark(&self, thread: ThreadId) {
        let mut state = self.state();
        if !state.ignores("unpark") {
            state.sleeper(thread).unparked = true;
            self.changed.notify_all();
        }
    }

    fn clock(&self, clock: Clock) -> Untrusted<Timespec> {
        let mut state = self.state();
        if let Some(Lie::Time(time)) = state.enter("clock") {
            state.lies_told += 1;
            return Untrusted::new(time);
        }
        let start = if matches!(clock, Clock::Realtime | Clock::RealtimeCoarse) { REALTIME } else { MONOTONIC };
        Untrusted::new((start + self.started.elapsed()).into())
    }

    fn usage(&self, _: Account) -> Reply<Usage> {
        self.reply("usage", |_| Ok(Usage::default()))
    }

    fn exit(&self, status: u8) {
        let is_ignored = self.state().ignores("exit");
        if !is_ignored {
            self.end(Ok(status));
        }
    }
}
