//! Timers that send signals: those of `setitimer` and `timer_create`.
//!
//! A timer has at most one signal outstanding. Expiries that come before a thread takes it are overruns.

use super::countdown::Countdown;
use super::queue::Alarm;
use super::{ClockSource, Setting};
use crate::prelude::*;
use crate::process::{Pid, Process};
use crate::signal::{SigInfo, Signal};

/// The least time between a signal's delivery and the next, which leaves the program time to run.
const MIN_PAUSE: Duration = Duration::from_micros(50);
/// Nobody tells a timer that its signal was ignored or thrown away. So it looks, less and less often, down to this.
const MAX_PAUSE: Duration = Duration::from_millis(250);

/// What a POSIX timer does when it expires.
#[derive(Clone, Copy, Debug)]
pub struct Notification {
    /// The signal.
    pub signal: Signal,
    /// What it carries, if not the timer's number.
    pub value: Option<u64>,
    /// The thread that gets it, if not the whole process.
    pub thread: Option<Pid>,
}

pub(super) struct SignalTimer {
    process: Weak<Process>,
    clock: ClockSource,
    /// What it sends, and to which thread.
    message: Option<(SigInfo, Option<Pid>)>,
    state: Mutex<State>,
}

struct State {
    countdown: Countdown,
    /// The overruns of the outstanding signal, if there is one.
    outstanding: Option<u64>,
    /// The overruns of the signal that was last taken.
    overruns: i32,
    pause: Duration,
}

impl SignalTimer {
    pub fn new(task: &Task, clock: ClockSource, message: Option<(SigInfo, Option<Pid>)>) -> Arc<Self> {
        let countdown = Countdown::new(task.kernel, clock);
        let state = Mutex::new(State { countdown, outstanding: None, overruns: 0, pause: MIN_PAUSE });
        Arc::new(Self { process: Arc::downgrade(&task.process), clock, message, state })
    }

    pub fn setting(&self) -> Setting {
        let state = self.state.lock();
        let mut setting = state.countdown.setting();
        // Zero would say that the signal has been sent.
        if self.message.is_some() && state.countdown.is_due() {
            setting.value = setting.value.max(Duration::from_micros(1));
        }
        setting
    }

    pub fn overruns(&self) -> i32 {
        self.state.lock().overruns
    }

    /// Starts afresh, and returns the old setting.
    pub fn set(self: &Arc<Self>, mut setting: Setting, absolute: bool) -> Setting {
        let mut state = self.state.lock();
        // An expiry that has come counts, even if the service thread is late.
        self.expire(&mut state);
        let old = state.countdown.setting();
        if setting.value.is_zero() {
            setting.interval = Duration::ZERO;
        }
        state.countdown.set(self.clock, setting, absolute);
        (state.outstanding, state.overruns, state.pause) = (state.outstanding.and(Some(0)), 0, MIN_PAUSE);
        self.expire(&mut state);
        self.book(&mut state);
        old
    }

    /// Notes that a thread has taken the signal, and returns its overruns.
    pub fn signal_taken(self: &Arc<Self>) -> i32 {
        let mut state = self.state.lock();
        if let Some(mut overruns) = state.outstanding.take() {
            if !state.countdown.setting().interval.is_zero() {
                overruns = overruns.saturating_add(state.countdown.take_expiries());
            }
            (state.overruns, state.pause) = (i32::try_from(overruns).unwrap_or(i32::MAX), MIN_PAUSE);
            self.book(&mut state);
        }
        state.overruns
    }

    fn book(self: &Arc<Self>, state: &mut State) {
        if self.message.is_some() {
            state.countdown.book(self, state.pause);
        }
    }

    fn expire(&self, state: &mut State) {
        let (Some((info, thread)), Some(process)) = (self.message, self.process.upgrade()) else { return };
        let Some(extra) = state.countdown.take_expiries().checked_sub(1) else { return };
        state.pause = (state.pause * 2).min(MAX_PAUSE);
        if let Some(overruns) = state.outstanding.as_mut().filter(|_| process.has_pending(info.signal, thread)) {
            *overruns = overruns.saturating_add(extra + 1);
            return;
        }
        let kernel = state.countdown.kernel;
        let sent = match thread {
            Some(thread) => process.send_to_thread(kernel, thread, info),
            None => process.send(kernel, info),
        };
        state.outstanding = sent.is_ok().then_some(extra);
    }
}

impl Alarm for SignalTimer {
    fn ring(self: Arc<Self>) {
        let mut state = self.state.lock();
        self.expire(&mut state);
        self.book(&mut state);
    }
}

impl Process {
    /// Whether `signal` is pending for one thread or, with none, for the process.
    fn has_pending(&self, signal: Signal, thread: Option<Pid>) -> bool {
        let crew = self.crew.lock();
        let pending = thread.map_or(Some(&crew.pending), |id| crew.members.get(&id).map(|member| &member.pending));
        pending.is_some_and(|pending| pending.set().contains(signal))
    }
}
