//! Waiting for children.

use core::sync::atomic::Ordering::Relaxed;

use cloister_hostcall::system::Usage;

use super::table::{Node, Tree};
use super::{Change, Pid, Process};
use crate::prelude::*;
use crate::signal::Signal;

/// Which children a wait is for.
#[derive(Clone, Copy)]
pub enum Selector {
    /// All.
    Any,
    /// One.
    Process(Pid),
    /// Those in a group.
    Group(Pid),
}

/// What a wait found.
pub struct Waited {
    /// The child.
    pub process: Arc<Process>,
    /// What happened to it.
    pub change: Change,
    /// What it and the children that it waited for have used.
    pub usage: Usage,
}

/// The `W*` flags of `waitid`, and the thread that gave them.
#[derive(Clone, Copy)]
struct Options(u32, Pid);

impl Options {
    fn has(self, flag: u32) -> bool {
        self.0 & flag != 0
    }

    fn covers(self, child: &Node) -> bool {
        let is_clone = child.exit_signal != Some(Signal::CHLD);
        (self.has(linux::__WALL) || self.has(linux::__WCLONE) == is_clone)
            && (!self.has(linux::__WNOTHREAD) || child.parent_thread == self.1)
    }

    fn wants(self, change: Change) -> bool {
        self.has(match change {
            Change::Ended(_) => linux::WEXITED,
            Change::Stopped(_) => linux::WSTOPPED,
            Change::Continued => linux::WCONTINUED,
        })
    }
}

impl Tree {
    /// A child with a change that `options` wants, or `ECHILD` if no child could ever have one.
    fn find_change(&self, parent: Pid, selector: Selector, options: Options) -> Result<Option<(Arc<Process>, Change)>> {
        let parent = self.nodes.get(&parent).ok_or(Errno::ECHILD)?;
        let ids = match selector {
            Selector::Process(id) => id..=id,
            Selector::Any | Selector::Group(_) => Pid::MIN..=Pid::MAX,
        };
        let eligible = |id: &Pid| {
            let in_group = |child: &Node| !matches!(selector, Selector::Group(group) if group != child.process.group());
            self.nodes.get(id).filter(|child| in_group(child) && options.covers(child))
        };
        // Most waits are only for the end, and need not look at live children.
        let candidates =
            if options.has(linux::WSTOPPED | linux::WCONTINUED) { &parent.children } else { &parent.zombies };
        for child in candidates.range(ids.clone()).filter_map(eligible) {
            let mut crew = child.process.crew.lock();
            if let Some(change) = crew.change.filter(|&change| options.wants(change)) {
                if !options.has(linux::WNOWAIT) && !crew.is_zombie() {
                    crew.change = None;
                    crew.unannounced &= change == Change::Continued;
                }
                return Ok(Some((child.process.clone(), change)));
            }
        }
        let mut live = parent.children.range(ids).filter(|id| !parent.zombies.contains(id));
        require(live.any(|id| eligible(id).is_some()), Errno::ECHILD)?;
        Ok(None)
    }
}

impl Task {
    /// Waits for a child to change. `options` holds the flags of `waitid`, and with `WNOHANG` there may be no result.
    pub fn wait_for_child(&self, selector: Selector, options: u32) -> Result<Option<Waited>> {
        let options = Options(options, self.thread.id);
        let attempt = || match self.try_wait(selector, options) {
            Ok(None) if !options.has(linux::WNOHANG) => None,
            result => Some(result),
        };
        // An attempt takes the lock that an ending child needs, so the spin watches a count.
        let ended = self.process.children_ended.load(Relaxed);
        if let Some(result) = attempt() {
            return result;
        }
        self.spin_for_child(&self.process.wait_spinner, || self.process.children_ended.load(Relaxed) != ended);
        self.wait(&self.process.child_changed, None, attempt)?
    }

    /// Spins for a moment, and says whether `done`. Only a domain's child is quick enough for that to pay.
    pub(super) fn spin_for_child(&self, spinner: &Spinner, done: impl Fn() -> bool) -> bool {
        self.memory.is_domain() && spinner.spin_long(|| done().then_some(())).is_some()
    }

    fn try_wait(&self, selector: Selector, options: Options) -> Result<Option<Waited>> {
        let mut tree = self.kernel.processes.tree.lock();
        let Some((process, change)) = tree.find_change(self.process.id, selector, options)? else { return Ok(None) };
        let usage = process.usage_with_children(self.kernel);
        if matches!(change, Change::Ended(_)) && !options.has(linux::WNOWAIT) {
            tree.remove(&process);
            self.process.crew.lock().ledger.add_child(usage);
        }
        Ok(Some(Waited { process, change, usage }))
    }
}
