//! Sending signals, and choosing the thread that takes each.

use super::{Action, Effect, SigInfo, Signal, SignalSet};
use crate::prelude::*;
use crate::process::{Change, Crew, Pid, Process, Status, Thread};

/// Which thread a signal is for.
#[derive(Clone, Copy)]
enum Aim {
    /// This one alone.
    Only(Pid),
    /// Any, and this one if it will take it.
    Rather(Pid),
}

impl Crew {
    /// Works out again whether the calling thread, `thread`, has anything to attend to.
    pub fn review(&self, thread: &Thread) {
        let Some(member) = self.members.get(&thread.id) else { return };
        let deliverable = (member.pending.set() | self.pending.set()) & !thread.blocked();
        thread.set_attention(!deliverable.is_empty() || self.stop.is_some() || self.must_leave(thread));
    }

    /// Alerts threads so that each pending signal of `signals` has one that will take it, if any can.
    pub fn dispatch(&self, kernel: &Kernel, signals: SignalSet) {
        self.dispatch_from(kernel, signals, self.leader.id);
    }

    fn dispatch_from(&self, kernel: &Kernel, signals: SignalSet, preferred: Pid) {
        let mut unclaimed = signals & self.pending.set();
        for member in self.members.get(&preferred).into_iter().chain(self.members.values()) {
            if unclaimed.is_empty() {
                break;
            }
            let still_unclaimed = unclaimed & member.thread.blocked() & !member.awaited;
            if still_unclaimed != unclaimed {
                member.thread.alert(kernel);
            }
            unclaimed = still_unclaimed;
        }
    }

    /// A thread that is using the processor, taking each such in turn, or else the leader.
    fn next_busy(&mut self) -> Pid {
        let in_turn = self.members.range(self.last_sampled + 1..).chain(self.members.range(..=self.last_sampled));
        let mut busy = in_turn.filter(|(_, member)| !member.thread.is_asleep());
        self.last_sampled = busy.next().map_or(self.leader.id, |(&id, _)| id);
        self.last_sampled
    }

    fn discard(&mut self, signals: SignalSet) {
        self.pending.discard(signals);
        self.members.values_mut().for_each(|member| member.pending.discard(signals));
    }

    /// Does what `SIGCONT` does as it is sent, whatever its action.
    fn resume(&mut self, process: &Process) {
        self.discard(SignalSet::STOPPING);
        self.stop_is_cancelled = true;
        if self.stop.take().is_some() {
            self.members.values_mut().for_each(|member| member.stopped = false);
            self.change = Some(Change::Continued);
            self.unannounced = true;
            process.crew_changed.wake_all();
        }
    }
}

impl Process {
    /// Sends a signal to whichever thread will take it. Only a real-time signal can fail, with `EAGAIN`.
    pub fn send(&self, kernel: &Kernel, info: SigInfo) -> Result<()> {
        // A profiler wants to interrupt whatever used the time.
        let is_sample = matches!(info.signal, Signal::PROF | Signal::VTALRM);
        self.send_by_way_of(kernel, if is_sample { self.crew.lock().next_busy() } else { self.id }, info)
    }

    /// The same, to `thread` if it will take it. That thread's mask says whether an ignored signal is kept.
    pub fn send_by_way_of(&self, kernel: &Kernel, thread: Pid, info: SigInfo) -> Result<()> {
        self.post(kernel, Aim::Rather(thread), info)
    }

    /// Sends a signal to one thread.
    pub fn send_to_thread(&self, kernel: &Kernel, thread: Pid, info: SigInfo) -> Result<()> {
        self.post(kernel, Aim::Only(thread), info)
    }

    /// Sends a standard signal from the kernel, which cannot fail.
    pub fn notify(&self, kernel: &Kernel, signal: Signal) {
        let _ = self.send(kernel, SigInfo::kernel(signal));
    }

    fn post(&self, kernel: &Kernel, aim: Aim, info: SigInfo) -> Result<()> {
        let (signal, Aim::Only(id) | Aim::Rather(id)) = (info.signal, aim);
        let crew = &mut *self.crew.lock();
        if matches!(aim, Aim::Only(_)) && !crew.members.contains_key(&id) {
            // A leader that has exited keeps its number until the process is waited for.
            return require(id == self.id, Errno::ESRCH);
        }
        if crew.exit.is_some() || crew.members.is_empty() {
            return Ok(());
        }
        if signal == Signal::CONT {
            crew.resume(self);
        } else if SignalSet::STOPPING.contains(signal) {
            crew.discard(Signal::CONT.into());
        }

        let accepts = |thread: &Thread| !thread.blocked().contains(signal);
        let named_accepts = accepts(crew.members.get(&id).map_or(&crew.leader, |member| &member.thread));
        let some_accepts = || match aim {
            Aim::Only(_) => named_accepts,
            Aim::Rather(_) => crew.members.values().any(|member| accepts(&member.thread)),
        };
        let effect = crew.actions.lock().get(signal).effect(signal);
        match effect {
            // A blocked signal is kept even if it is ignored: the action may change before it is unblocked.
            Effect::Ignore if named_accepts => return Ok(()),
            // The end is settled now, so that nothing which the process does next can change its status.
            Effect::Terminate if signal == Signal::KILL || (crew.stop.is_none() && some_accepts()) => {
                self.end(kernel, crew, Status::Killed(signal));
                return Ok(());
            }
            _ => {}
        }
        let limit = self.limits.soft(linux::RLIMIT_SIGPENDING);
        if let (Aim::Only(_), Some(member)) = (aim, crew.members.get_mut(&id)) {
            member.pending.push(info, limit)?;
            if named_accepts || member.awaited.contains(signal) {
                member.thread.alert(kernel);
            }
        } else {
            crew.pending.push(info, limit)?;
            crew.dispatch_from(kernel, signal.into(), id);
        }
        self.signal_arrived.wake(Events::READABLE);
        Ok(())
    }

    /// Returns the action for `signal`, and replaces it with `new`.
    pub fn swap_action(&self, signal: Signal, new: Option<Action>) -> Action {
        let mut crew = self.crew.lock();
        let old = crew.actions.lock().get(signal);
        if let Some(new) = new {
            crew.actions.lock().set(signal, new);
            if new.effect(signal) == Effect::Ignore {
                crew.discard(signal.into());
            }
        }
        old
    }
}

impl Kernel {
    /// Sends a standard signal from the kernel to each process in a group.
    pub fn signal_group(&self, group: Pid, signal: Signal) {
        self.processes.each(Some(group), |process| process.notify(self, signal));
    }
}

impl Task {
    /// What a signal that this task sends says about it.
    pub fn sender_info(&self, signal: Signal, code: i32) -> SigInfo {
        SigInfo::sender(signal, code, self.process.id, self.credentials().user.real)
    }

    /// Sends a standard signal to this thread, as if by `kill`.
    pub fn raise(&self, signal: Signal) {
        let info = self.sender_info(signal, linux::SI_USER.cast_signed());
        let _ = self.process.send_to_thread(self.kernel, self.thread.id, info);
    }

    /// Sends this thread a signal that it cannot go on without. If it is blocked or ignored, it ends the process.
    pub fn force(&self, info: SigInfo) {
        if self.ignores_or_blocks(info.signal) {
            self.process.crew.lock().actions.lock().reset(info.signal);
            self.set_blocked(self.thread.blocked() & !SignalSet::from(info.signal));
        }
        let _ = self.process.send_to_thread(self.kernel, self.thread.id, info);
    }

    /// Whether this thread blocks `signal`, or its action is `SIG_IGN`.
    pub fn ignores_or_blocks(&self, signal: Signal) -> bool {
        self.thread.blocked().contains(signal) || self.process.swap_action(signal, None).is_ignore()
    }

    /// Checks that this task may send `signal` to `target`, a thread of `process`.
    pub fn may_signal(&self, process: &Process, target: &Thread, signal: Option<Signal>) -> Result<()> {
        if process.id == self.process.id {
            return Ok(());
        }
        let (own, other) = (self.credentials(), target.credentials().user);
        let same_user = own.user.may_signal(other);
        let job_control = signal == Some(Signal::CONT) && process.session() == self.process.session();
        require(same_user || job_control || own.capable(linux::CAP_KILL), Errno::EPERM)
    }
}
