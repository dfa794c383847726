//! Every process and thread, by number, and how processes are related.

use core::sync::atomic::Ordering::Relaxed;

use super::{Credentials, Limits, Pid, Process, Settings, Thread};
use crate::prelude::*;
use crate::signal::{Actions, Signal, SignalSet};

/// The parent of the first process and of orphans. It never runs: its children are reaped as they end.
pub const INIT_PID: Pid = 1;
/// The first process. The application ends with it.
pub const FIRST_PID: Pid = 2;
/// Linux's own largest `pid_max`.
pub const PID_LIMIT: Pid = 1 << 22;

pub(super) struct Node {
    pub process: Arc<Process>,
    /// What the parent is sent when it ends.
    pub exit_signal: Option<Signal>,
    /// The thread of the parent that made or adopted it.
    pub parent_thread: Pid,
    pub children: BTreeSet<Pid>,
    /// The children that have ended.
    pub zombies: BTreeSet<Pid>,
}

/// Sets of processes, by the number of a group, session or thread. No set is empty.
#[derive(Default)]
pub(super) struct Memberships(BTreeMap<Pid, BTreeSet<Pid>>);

impl Memberships {
    pub fn of(&self, set: Pid) -> impl DoubleEndedIterator<Item = Pid> {
        self.0.get(&set).into_iter().flatten().copied()
    }

    pub fn exists(&self, set: Pid) -> bool {
        self.0.contains_key(&set)
    }

    pub fn join(&mut self, set: Pid, process: Pid) {
        self.0.entry(set).or_default().insert(process);
    }

    pub fn leave(&mut self, set: Pid, process: Pid) {
        if self.0.get_mut(&set).is_some_and(|members| members.remove(&process) && members.is_empty()) {
            self.0.remove(&set);
        }
    }
}

#[derive(Default)]
pub(super) struct Tree {
    pub nodes: BTreeMap<Pid, Node>,
    /// The live threads, and the leaders of processes that have not been waited for.
    pub threads: BTreeMap<Pid, Arc<Thread>>,
    pub groups: Memberships,
    pub sessions: Memberships,
    /// Each thread's children.
    pub broods: Memberships,
    last_id: Pid,
    /// What a call that names [`INIT_PID`] finds. It has no live thread, so it takes no signal.
    init: Option<Arc<Process>>,
}

impl Tree {
    pub fn process(&self, id: Pid) -> Option<&Arc<Process>> {
        self.nodes.get(&id).map(|node| &node.process)
    }

    pub fn group(&self, group: Pid) -> impl DoubleEndedIterator<Item = &Arc<Process>> {
        self.groups.of(group).filter_map(|id| self.process(id))
    }

    /// The next number that names nothing. The caller uses it before it gives up the lock.
    pub fn next_id(&mut self) -> Result<Pid> {
        let free = |id: &Pid| !(self.threads.contains_key(id) || self.groups.exists(*id) || self.sessions.exists(*id));
        let start = (self.last_id + 1).max(FIRST_PID);
        self.last_id = (start..PID_LIMIT).chain(FIRST_PID..start).find(free).ok_or(Errno::EAGAIN)?;
        Ok(self.last_id)
    }

    /// Adds a process as a child of `parent`, a process and its thread, in the group and session that it names.
    pub fn insert(&mut self, process: Arc<Process>, parent: (Pid, Pid), exit_signal: Option<Signal>) {
        let (id, (children, zombies)) = (process.id, Default::default());
        self.groups.join(process.group(), id);
        self.sessions.join(process.session(), id);
        self.threads.insert(id, process.leader());
        self.nodes.insert(id, Node { process, exit_signal, parent_thread: INIT_PID, children, zombies });
        self.adopt(id, parent);
    }

    /// Makes `child` the child of a process and its thread.
    pub fn adopt(&mut self, child: Pid, (parent, thread): (Pid, Pid)) {
        let Some(node) = self.nodes.get_mut(&child) else { return };
        node.process.parent.store(parent, Relaxed);
        self.broods.leave(core::mem::replace(&mut node.parent_thread, thread), child);
        self.broods.join(thread, child);
        if let Some(parent) = self.nodes.get_mut(&parent) {
            parent.children.insert(child);
        }
    }

    /// Forgets a process that has no threads and no children.
    pub fn remove(&mut self, process: &Process) {
        if let Some(parent) = self.nodes.get_mut(&process.parent()) {
            parent.children.remove(&process.id);
            parent.zombies.remove(&process.id);
        }
        self.groups.leave(process.group(), process.id);
        self.sessions.leave(process.session(), process.id);
        self.threads.remove(&process.id);
        if let Some(node) = self.nodes.remove(&process.id) {
            self.broods.leave(node.parent_thread, process.id);
        }
    }
}

/// The application's processes.
#[derive(Default)]
pub struct ProcessTable {
    pub(super) tree: Mutex<Tree>,
}

impl ProcessTable {
    /// Adds the process that `make` makes of a new number, as a child of the stand-in for init. That comes with the first.
    pub fn insert(&self, kernel: &Kernel, make: impl FnOnce(Pid) -> Arc<Process>) -> Result<Arc<Process>> {
        let mut tree = self.tree.lock();
        let process = make(tree.next_id()?);
        if tree.init.is_none() {
            tree.init = Some(stand_in_for_init(kernel, process.limits.duplicate()));
            // Like a job of the user's shell, it leads its group and not its session.
            process.session.store(INIT_PID, Relaxed);
        }
        tree.insert(process.clone(), (INIT_PID, INIT_PID), Some(Signal::CHLD));
        Ok(process)
    }

    /// The process with this number.
    pub fn process(&self, id: Pid) -> Option<Arc<Process>> {
        self.tree.lock().process(id).cloned()
    }

    /// The thread with this number.
    pub fn thread(&self, id: Pid) -> Option<Arc<Thread>> {
        self.tree.lock().threads.get(&id).cloned()
    }

    /// The thread with this number and its process, or `ESRCH`.
    pub fn find(&self, id: Pid) -> Result<(Arc<Process>, Arc<Thread>)> {
        let tree = self.tree.lock();
        if let (INIT_PID, Some(init)) = (id, &tree.init) {
            return Ok((init.clone(), init.leader()));
        }
        let thread = tree.threads.get(&id).ok_or(Errno::ESRCH)?;
        Ok((tree.process(thread.process).ok_or(Errno::ESRCH)?.clone(), thread.clone()))
    }

    /// Every process, in order of number.
    pub fn all(&self) -> Vec<Arc<Process>> {
        self.tree.lock().nodes.values().map(|node| node.process.clone()).collect()
    }

    /// The members of a process group.
    pub fn group(&self, group: Pid) -> Vec<Arc<Process>> {
        self.tree.lock().group(group).cloned().collect()
    }

    /// Visits every process, or those in a group, while none can fork. So a signal for all of them misses no child.
    pub fn each(&self, group: Option<Pid>, mut visit: impl FnMut(&Process)) {
        let tree = self.tree.lock();
        match group {
            Some(group) => tree.group(group).for_each(|process| visit(process)),
            None => tree.nodes.values().for_each(|node| visit(&node.process)),
        }
    }

    /// The numbers of a process's children.
    pub fn children(&self, id: Pid) -> Vec<Pid> {
        self.tree.lock().nodes.get(&id).into_iter().flat_map(|node| &node.children).copied().collect()
    }

    /// How many threads there are, and the number last given out.
    pub fn census(&self) -> (usize, Pid) {
        let tree = self.tree.lock();
        (tree.threads.len(), tree.last_id)
    }
}

/// A process of root's. Its one thread borrows the service thread's name on the platform, and is never alerted.
fn stand_in_for_init(kernel: &Kernel, limits: Limits) -> Arc<Process> {
    let root = Arc::new(Credentials::new(0, 0, Vec::new()));
    let settings = Settings { name: b"init".into(), ..Settings::default() };
    let thread = Thread::new((INIT_PID, INIT_PID), kernel.service.thread(), SignalSet::default(), root, settings);
    let actions = Arc::new(Mutex::new(Actions::ignoring(SignalSet::default())));
    let init = Process::new(kernel, thread, kernel.threads.nothing(), Arc::new(limits), actions);
    init.parent.store(0, Relaxed);
    init.crew.lock().members.clear();
    init
}

impl Task {
    /// The thread that a system call names, and its process. Zero is the caller.
    pub fn target(&self, id: i32) -> Result<(Arc<Process>, Arc<Thread>)> {
        match id {
            0 => Ok((self.process.clone(), self.thread.clone())),
            _ => self.kernel.processes.find(id.cast_unsigned()),
        }
    }
}
