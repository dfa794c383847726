//! The timers that belong to a process.

use cloister_hostcall::system::Clock;

use super::clock::Measure;
use super::cpu_limit::CpuLimit;
use super::signal_timer::SignalTimer;
use super::{ClockSource, Notification, Setting};
use crate::prelude::*;
use crate::process::Process;
use crate::signal::{SigInfo, Signal};

/// The signals of `ITIMER_REAL`, `ITIMER_VIRTUAL` and `ITIMER_PROF`.
const INTERVAL_SIGNALS: [Signal; 3] = [Signal::ALRM, Signal::VTALRM, Signal::PROF];

#[derive(Default)]
struct State {
    interval: [Option<Arc<SignalTimer>>; 3],
    posix: BTreeMap<i32, Arc<SignalTimer>>,
    next_id: i32,
    cpu_limit: Option<Arc<CpuLimit>>,
}

/// One process's timers. A child starts with none.
#[derive(Default)]
pub struct ProcessTimers {
    state: Mutex<State>,
}

impl ProcessTimers {
    /// Deletes the timers that do not survive `execve`.
    pub fn exec(&self, _: &Kernel) {
        self.state.lock().posix.clear();
    }

    /// Deletes every timer.
    pub fn exit(&self, _: &Kernel) {
        *self.state.lock() = State::default();
    }

    /// The setting of an `ITIMER_*` timer.
    pub fn interval(&self, which: u32) -> Result<Setting> {
        let state = self.state.lock();
        let timer = state.interval.get(which.widen()).ok_or(Errno::EINVAL)?;
        Ok(timer.as_ref().map(|timer| timer.setting()).unwrap_or_default())
    }

    /// Sets one of the task's `ITIMER_*` timers, and returns the old setting.
    pub fn set_interval(&self, task: &Task, which: u32, setting: Setting) -> Result<Setting> {
        let clock = match which {
            linux::ITIMER_REAL => ClockSource::Host(Clock::Monotonic),
            linux::ITIMER_VIRTUAL => ClockSource::Process(task.process.id, Measure::User),
            linux::ITIMER_PROF => ClockSource::Process(task.process.id, Measure::All),
            _ => return Err(Errno::EINVAL),
        };
        let message = Some((SigInfo::kernel(INTERVAL_SIGNALS[which.widen()]), None));
        let timer = &mut self.state.lock().interval[which.widen()];
        Ok(timer.get_or_insert_with(|| SignalTimer::new(task, clock, message)).set(setting, false))
    }

    /// Makes a POSIX timer for the task's process, and returns its number.
    pub fn create(&self, task: &Task, clock: ClockSource, notification: Option<Notification>) -> Result<i32> {
        /// It bounds the kernel's memory when the limit on signals does not.
        const MOST: u64 = 1 << 20;
        let mut state = self.state.lock();
        let limit = task.process.limits.soft(linux::RLIMIT_SIGPENDING).min(MOST);
        require((state.posix.len() as u64) < limit, Errno::EAGAIN)?;
        let mut ids = (state.next_id..i32::MAX).chain(0..state.next_id);
        let id = ids.find(|id| !state.posix.contains_key(id)).ok_or(Errno::EAGAIN)?;
        state.next_id = id + 1;
        let message = notification.map(|Notification { signal, value, thread }| {
            (SigInfo::timer(signal, id, 0, value.unwrap_or(id.cast_unsigned().into())), thread)
        });
        state.posix.insert(id, SignalTimer::new(task, clock, message));
        Ok(id)
    }

    /// Deletes a POSIX timer.
    pub fn delete(&self, id: i32) -> Result<()> {
        self.state.lock().posix.remove(&id).map(drop).ok_or(Errno::EINVAL)
    }

    /// A POSIX timer's setting.
    pub fn setting(&self, id: i32) -> Result<Setting> {
        Ok(self.posix(id)?.setting())
    }

    /// Sets a POSIX timer, and returns the old setting.
    pub fn set(&self, id: i32, setting: Setting, absolute: bool) -> Result<Setting> {
        Ok(self.posix(id)?.set(setting, absolute))
    }

    /// How many expiries a POSIX timer's last signal stood for, beyond one.
    pub fn overruns(&self, id: i32) -> Result<i32> {
        Ok(self.posix(id)?.overruns())
    }

    /// Call with each signal that a thread takes, and with no lock held. A timer's is completed with its overruns.
    pub fn signal_taken(&self, info: SigInfo) -> SigInfo {
        if info.code == linux::SI_TIMER {
            let [id, _]: [i32; 2] = zerocopy::transmute!(info.fields[0]);
            if let Ok(timer) = self.posix(id) {
                return SigInfo::timer(info.signal, id, timer.signal_taken(), info.fields[1]);
            }
        } else if let Some(which) = INTERVAL_SIGNALS.iter().position(|&signal| signal == info.signal) {
            self.state.lock().interval[which].as_ref().map(SignalTimer::signal_taken);
        }
        info
    }

    fn posix(&self, id: i32) -> Result<Arc<SignalTimer>> {
        self.state.lock().posix.get(&id).cloned().ok_or(Errno::EINVAL)
    }
}

impl Process {
    /// Call once the process is in the table, and whenever its `RLIMIT_CPU` changes.
    pub fn enforce_cpu_limit(self: &Arc<Self>, kernel: &'static Kernel) {
        let mut state = self.timers.state.lock();
        state.cpu_limit = CpuLimit::watch(kernel, self);
    }
}
