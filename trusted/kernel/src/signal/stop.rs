//! Stopping a process. The kernel asks each thread to stop, and the last one to do so tells the parent.

use super::Signal;
use crate::prelude::*;
use crate::process::{Change, Crew};

impl Crew {
    /// Whether the process has stopped completely.
    pub fn is_stopped(&self) -> bool {
        self.stop.is_some() && self.members.values().all(|member| member.stopped)
    }

    /// Records the stop for `wait`, if the change that the caller just made completed it.
    pub fn check_stop(&mut self) {
        if let Some(signal) = self.stop.filter(|_| self.is_stopped() && self.exit.is_none()) {
            self.change = Some(Change::Stopped(signal));
            self.unannounced = true;
        }
    }
}

impl Task {
    pub(super) fn begin_stop(&self, signal: Signal) {
        // No shell is left to continue an orphaned group, so the terminal's signals do not stop it.
        if signal != Signal::STOP && self.kernel.processes.is_orphaned(self.process.group()) {
            return;
        }
        let mut crew = self.process.crew.lock();
        if !crew.stop_is_cancelled && crew.stop.is_none() {
            crew.stop = Some(signal);
            crew.alert_all(self.kernel);
        }
    }

    pub(super) fn stay_stopped(&self) {
        self.wait_uninterrupted(&self.process.crew_changed, || {
            let mut crew = self.process.crew.lock();
            let over = crew.stop.is_none() || crew.must_leave(&self.thread);
            let member = crew.members.get_mut(&self.thread.id);
            if member.is_some_and(|member| !core::mem::replace(&mut member.stopped, !over)) {
                crew.check_stop();
            }
            drop(crew);
            self.kernel.announce_change(&self.process);
            over
        });
    }
}
