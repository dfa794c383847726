//! The end of a thread and of a process, and telling the parent.

use core::sync::atomic::Ordering::Relaxed;

use cloister_boot::Report;

use super::table::{Node, Tree};
use super::{Change, FIRST_PID, INIT_PID, Pid, Process, Status, Thread, ticks};
use crate::prelude::*;
use crate::signal::{Action, SigInfo, Signal, SignalSet};

impl Process {
    /// What a signal or `waitid` says about `change`.
    pub fn change_info(&self, kernel: &Kernel, signal: Signal, change: Change) -> SigInfo {
        let (usage, (code, status)) = (self.usage(kernel), change.code_and_status());
        let uid = self.leader().credentials().user.real;
        SigInfo::child(signal, code, self.id, uid, status, [ticks(usage.user), ticks(usage.system)])
    }
}

impl Tree {
    /// Tells the parent that `process` has ended, or reaps it if the parent has no interest.
    fn announce_end(&mut self, kernel: &Kernel, process: &Process) {
        let Some(&Node { exit_signal: signal, parent_thread, .. }) = self.nodes.get(&process.id) else { return };
        let change = process.crew.lock().change;
        let Some((node, change)) = self.nodes.get_mut(&process.parent()).zip(change) else {
            return self.remove(process);
        };
        node.zombies.insert(process.id);
        let parent = node.process.clone();
        let action =
            if signal == Some(Signal::CHLD) { parent.swap_action(Signal::CHLD, None) } else { Action::default() };
        if let Some(signal) = signal.filter(|_| !action.is_ignore()) {
            let _ = parent.send_by_way_of(kernel, parent_thread, process.change_info(kernel, signal, change));
        }
        if action.is_ignore() || action.has(linux::SA_NOCLDWAIT) {
            self.remove(process);
        }
        parent.children_ended.fetch_add(1, Relaxed);
        parent.child_changed.wake_all();
    }

    /// The nearest ancestor that adopts orphans, and one of its threads.
    fn reaper_for(&self, process: &Process) -> (Pid, Pid) {
        core::iter::successors(self.process(process.parent()), |ancestor| self.process(ancestor.parent()))
            .filter(|ancestor| ancestor.subreaper.load(Relaxed))
            .find_map(|ancestor| Some((ancestor.id, *ancestor.crew.lock().members.keys().next()?)))
            .unwrap_or((INIT_PID, INIT_PID))
    }

    /// Gives a child whose parent thread has exited a new one, and sends the signals that it asked for.
    fn bereave(&mut self, kernel: &Kernel, child: &Process, heir: (Pid, Pid)) {
        let dead = child.parent();
        self.adopt(child.id, heir);
        for signal in child.threads().iter().filter_map(|thread| thread.settings.lock().parent_death_signal) {
            let _ = child.send(kernel, SigInfo::sender(signal, linux::SI_USER.cast_signed(), dead, 0));
        }
    }

    fn give_away_children(&mut self, kernel: &Kernel, process: &Process) {
        let Some(node) = self.nodes.get_mut(&process.id).filter(|node| !node.children.is_empty()) else { return };
        let (children, zombies) = (core::mem::take(&mut node.children), core::mem::take(&mut node.zombies));
        let reaper = self.reaper_for(process);
        for id in children {
            let Some(node) = self.nodes.get_mut(&id) else { continue };
            node.exit_signal = Some(Signal::CHLD);
            let child = node.process.clone();
            self.bereave(kernel, &child, reaper);
            self.hang_up_if_orphaned(kernel, process, &child);
            if zombies.contains(&id) {
                self.announce_end(kernel, &child);
            }
        }
    }
}

impl Kernel {
    /// Tells the parent of a stop or continuation that it has not heard of.
    pub fn announce_change(&self, process: &Process) {
        let tree = self.processes.tree.lock();
        let mut crew = process.crew.lock();
        let Some(change) = core::mem::take(&mut crew.unannounced).then_some(crew.change) else { return };
        drop(crew);
        // A continuation may have been waited for already, and is still announced.
        let change = change.unwrap_or(Change::Continued);
        if let Some((parent, node)) = tree.process(process.parent()).zip(tree.nodes.get(&process.id)) {
            let action = parent.swap_action(Signal::CHLD, None);
            if !action.is_ignore() && !action.has(linux::SA_NOCLDSTOP) {
                let _ =
                    parent.send_by_way_of(self, node.parent_thread, process.change_info(self, Signal::CHLD, change));
            }
            parent.child_changed.wake_all();
        } else if process.id == FIRST_PID && matches!(change, Change::Stopped(_)) {
            self.report(Report::Stopped);
        }
    }

    /// Takes a thread that has let go of its resources out of its process. The last one ends the process, with `code`
    /// unless it was told to end with another status.
    pub fn remove_thread(&self, process: &Process, thread: &Thread, code: u8) {
        let mut tree = self.processes.tree.lock();
        if thread.id != process.id {
            tree.threads.remove(&thread.id);
        }
        let heir = process.crew.lock().members.keys().copied().find(|&id| id != thread.id);
        if let Some(heir) = heir {
            let children: Vec<_> = tree.broods.of(thread.id).filter_map(|id| tree.process(id).cloned()).collect();
            children.iter().for_each(|child| tree.bereave(self, child, (process.id, heir)));
        }
        let mut crew = process.crew.lock();
        drop(tree);
        if crew.members.len() == 1 {
            crew.close_account(self);
        }
        crew.members.remove(&thread.id);
        if crew.members.is_empty() {
            let status = *crew.exit.get_or_insert(Status::Exited(code));
            drop(crew);
            return self.end_process(process, status);
        }
        // This thread may have been chosen for a signal, or be the last that had yet to stop.
        crew.dispatch(self, !SignalSet::default());
        crew.check_stop();
        let unannounced = crew.unannounced;
        drop(crew);
        process.crew_changed.wake_all();
        if unannounced {
            self.announce_change(process);
        }
    }

    fn end_process(&self, process: &Process, status: Status) {
        if process.id == FIRST_PID {
            self.journal.close(self.host, status.for_shell());
            return self.end(status.for_shell());
        }
        self.tell_client(process.id, status.for_shell());
        process.timers.exit(self);
        if process.session() == process.id {
            self.terminals.session_ended(self, process.id);
        }
        let mut tree = self.processes.tree.lock();
        let mut crew = process.crew.lock();
        (crew.change, crew.unannounced, crew.stop) = (Some(Change::Ended(status)), false, None);
        drop(crew);
        tree.give_away_children(self, process);
        if let Some(parent) = tree.process(process.parent()) {
            tree.hang_up_if_orphaned(self, parent, process);
        }
        tree.announce_end(self, process);
        drop(tree);
        process.crew_changed.wake_all();
    }
}
