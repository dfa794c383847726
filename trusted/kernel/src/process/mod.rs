//! Processes and threads.
//!
//! Locks, from first taken to last:
//!   ProcessTable::tree
//!     Process::crew (one at a time)
//!       Crew::actions, a thread's locks, wait queues

mod clone;
mod credentials;
mod crew;
mod exit;
mod groups;
mod limits;
mod pidfd;
mod table;
mod thread;
mod usage;
mod wait;

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use cloister_hostcall::system::Clock;
pub use clone::CloneRequest;
pub use credentials::{Capabilities, Credentials, Ids, SecureBits};
pub use crew::{Change, Crew, Status};
pub use limits::{Limit, Limits, MAX_DESCRIPTORS};
pub use table::{FIRST_PID, INIT_PID, PID_LIMIT, ProcessTable};
pub use thread::{Resources, Settings, Thread};
pub use usage::{Ledger, RawUsage, TICKS_PER_SECOND, ticks};
pub use wait::Selector;

use crate::prelude::*;
use crate::quota::Share;
use crate::signal::Actions;
use crate::time::ProcessTimers;
use crate::wait::WaitQueue;

/// The number of a process, thread, group or session.
pub type Pid = u32;

/// A thread group. It lasts until its parent has waited for it.
pub struct Process {
    /// Its number, which is also its first thread's.
    pub id: Pid,
    /// These three change only under the process table's lock.
    parent: AtomicU32,
    group: AtomicU32,
    session: AtomicU32,
    /// When it started, on the monotonic clock.
    pub started: Duration,
    /// Its resource limits.
    pub limits: Arc<Limits>,
    /// Its interval timers.
    pub timers: ProcessTimers,
    /// Whether it adopts its orphaned descendants.
    pub subreaper: AtomicBool,
    /// Its threads and their signals.
    pub crew: Mutex<Crew>,
    /// Woken when a thread leaves, and when the process is continued, told to end or ends.
    pub crew_changed: WaitQueue,
    /// Woken when a child has something for `wait`.
    pub child_changed: WaitQueue,
    /// How many children have ended.
    children_ended: AtomicU32,
    /// Whether it pays to spin until a child has let go of this memory, and until one has ended.
    vfork_spinner: Spinner,
    wait_spinner: Spinner,
    /// Woken when a signal becomes pending, even a blocked one.
    pub signal_arrived: WaitQueue,
}

impl Process {
    /// A process with one thread and no relatives, until [`ProcessTable::insert`] gives it some.
    pub fn new(
        kernel: &Kernel,
        leader: Arc<Thread>,
        place: Share,
        limits: Arc<Limits>,
        actions: Arc<Mutex<Actions>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            id: leader.id,
            parent: AtomicU32::new(INIT_PID),
            group: AtomicU32::new(leader.id),
            session: AtomicU32::new(leader.id),
            started: kernel.host.now(Clock::Monotonic),
            limits,
            timers: ProcessTimers::default(),
            subreaper: AtomicBool::new(false),
            crew: Mutex::new(Crew::new(leader, place, actions)),
            crew_changed: WaitQueue::default(),
            child_changed: WaitQueue::default(),
            children_ended: AtomicU32::new(0),
            vfork_spinner: Spinner::default(),
            wait_spinner: Spinner::default(),
            signal_arrived: WaitQueue::default(),
        })
    }

    /// Its parent's number.
    pub fn parent(&self) -> Pid {
        self.parent.load(Relaxed)
    }

    /// Its process group.
    pub fn group(&self) -> Pid {
        self.group.load(Relaxed)
    }

    /// Its session.
    pub fn session(&self) -> Pid {
        self.session.load(Relaxed)
    }

    /// The thread that has the process's number, even if it has exited.
    pub fn leader(&self) -> Arc<Thread> {
        self.crew.lock().leader.clone()
    }

    /// Its live threads.
    pub fn threads(&self) -> Vec<Arc<Thread>> {
        self.crew.lock().members.values().map(|member| member.thread.clone()).collect()
    }

    /// Tells every thread to leave, unless the process is already ending. `crew` is this process's.
    pub fn end(&self, kernel: &Kernel, crew: &mut Crew, status: Status) {
        if crew.exit.is_none() {
            crew.exit = Some(status);
            crew.change = None;
            crew.alert_all(kernel);
            self.crew_changed.wake_all();
        }
    }
}
