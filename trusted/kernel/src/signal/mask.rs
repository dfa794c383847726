//! Blocking signals, and taking blocked ones without a handler.

use super::{SigInfo, SignalSet};
use crate::prelude::*;
use crate::process::Crew;
use crate::time::Deadline;

impl Crew {
    /// Takes the next signal in `wanted` that is pending for `task`.
    pub(super) fn take(&mut self, task: &Task, wanted: SignalSet) -> Option<SigInfo> {
        self.members.get_mut(&task.thread.id)?.pending.take(wanted).or_else(|| self.pending.take(wanted))
    }
}

impl Task {
    /// Sets this thread's mask.
    pub fn set_blocked(&self, set: SignalSet) {
        let (old, new) = (self.thread.blocked(), set & !SignalSet::UNBLOCKABLE);
        if new != old {
            let crew = self.process.crew.lock();
            self.thread.store_blocked(new);
            // This thread may have been chosen for a signal that it now refuses.
            crew.dispatch(self.kernel, new & !old);
            crew.review(&self.thread);
        }
    }

    /// Sets the mask until the end of this system call or, if a signal interrupts it, of that signal's handler.
    pub fn set_temporary_mask(&self, set: SignalSet) {
        self.signals.saved_mask.set(Some(self.thread.blocked()));
        self.set_blocked(set);
    }

    /// Undoes [`Task::set_temporary_mask`], if it was called.
    pub fn restore_mask(&self) {
        if let Some(mask) = self.signals.saved_mask.take() {
            self.set_blocked(mask);
        }
    }

    /// The signals pending for this thread or its process.
    pub fn pending_signals(&self) -> SignalSet {
        let crew = self.process.crew.lock();
        crew.members.get(&self.thread.id).map_or(SignalSet::default(), |member| member.pending.set())
            | crew.pending.set()
    }

    /// Takes a pending signal that is in `wanted`, so that it is not delivered.
    pub fn take_signal(&self, wanted: SignalSet) -> Option<SigInfo> {
        let mut crew = self.process.crew.lock();
        let info = crew.take(self, wanted & !SignalSet::UNBLOCKABLE);
        crew.review(&self.thread);
        drop(crew);
        info.map(|info| self.process.timers.signal_taken(info))
    }

    /// Waits for a signal in `wanted`, and takes it. Fails as [`Task::park`] does.
    pub fn await_signal(&self, wanted: SignalSet, deadline: Option<Deadline>) -> Result<SigInfo> {
        self.set_awaited(wanted);
        let mut failure = None;
        let result = loop {
            match (self.take_signal(wanted), failure) {
                (Some(info), _) => break Ok(info),
                (None, Some(error)) => break Err(error),
                (None, None) => failure = self.park(deadline, &mut []).err(),
            }
        };
        self.set_awaited(SignalSet::default());
        result
    }

    fn set_awaited(&self, set: SignalSet) {
        let mut crew = self.process.crew.lock();
        let Some(member) = crew.members.get_mut(&self.thread.id) else { return };
        let given_up = core::mem::replace(&mut member.awaited, set);
        crew.dispatch(self.kernel, given_up);
    }
}
