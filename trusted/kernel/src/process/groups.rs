//! Process groups and sessions.

use core::sync::atomic::Ordering::Relaxed;

use super::table::Tree;
use super::{FIRST_PID, Pid, Process, ProcessTable};
use crate::prelude::*;
use crate::signal::Signal;

impl Tree {
    /// Whether no live member has a parent in another group of the same session, which could continue it. The user's
    /// shell is such a parent for the first process.
    fn is_orphaned(&self, group: Pid) -> bool {
        let has_keeper = |member: &Process| match self.process(member.parent()) {
            Some(parent) => parent.group() != group && parent.session() == member.session(),
            None => member.id == FIRST_PID,
        };
        // When a whole group is killed its oldest members end first, so a search from there would pass every zombie.
        !self.group(group).rev().any(|member| has_keeper(member) && !member.crew.lock().is_zombie())
    }

    /// Call when the tie between `parent` and `child` has ended. If that orphaned a group with a stopped member, nobody
    /// would continue it, so it gets `SIGHUP` and `SIGCONT`.
    pub(super) fn hang_up_if_orphaned(&self, kernel: &Kernel, parent: &Process, child: &Process) {
        let group = child.group();
        if parent.group() != group
            && parent.session() == child.session()
            && self.is_orphaned(group)
            && self.group(group).any(|member| member.crew.lock().is_stopped())
        {
            for signal in [Signal::HUP, Signal::CONT] {
                self.group(group).for_each(|member| member.notify(kernel, signal));
            }
        }
    }

    fn move_to_group(&mut self, process: &Process, group: Pid) {
        self.groups.leave(process.group.swap(group, Relaxed), process.id);
        self.groups.join(group, process.id);
    }
}

impl ProcessTable {
    /// Whether a process group is orphaned, in POSIX's sense.
    pub fn is_orphaned(&self, group: Pid) -> bool {
        self.tree.lock().is_orphaned(group)
    }

    /// Has `caller` move itself or a child into `group`.
    pub fn set_group(&self, caller: &Process, id: Pid, group: Pid) -> Result<()> {
        let mut tree = self.tree.lock();
        let error = if tree.threads.contains_key(&id) { Errno::EINVAL } else { Errno::ESRCH };
        let process = tree.process(id).ok_or(error)?.clone();
        if process.id != caller.id {
            require(process.parent() == caller.id, Errno::ESRCH)?;
            require(process.session() == caller.session(), Errno::EPERM)?;
            require(process.crew.lock().programs == 0, Errno::EACCES)?;
        }
        require(process.session() != id, Errno::EPERM)?;
        require(group == id || tree.group(group).any(|member| member.session() == caller.session()), Errno::EPERM)?;
        tree.move_to_group(&process, group);
        Ok(())
    }

    /// Makes `process` the leader of a new session and group.
    pub fn start_session(&self, process: &Process) -> Result<()> {
        let mut tree = self.tree.lock();
        require(!tree.groups.exists(process.id), Errno::EPERM)?;
        tree.move_to_group(process, process.id);
        tree.sessions.leave(process.session.swap(process.id, Relaxed), process.id);
        tree.sessions.join(process.id, process.id);
        Ok(())
    }
}
