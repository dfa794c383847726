//! The part of a thread that other threads can see. The rest is its [`Task`].

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};

use cloister_hostcall::system::Watched;
use cloister_platform::ThreadId;

use super::{Credentials, Pid};
use crate::file::FdTable;
use crate::fs::FsContext;
use crate::futex::Crossings;
use crate::memory::Memory;
use crate::prelude::*;
use crate::signal::{Signal, SignalSet};

/// What a thread may share with others.
#[derive(Clone)]
pub struct Resources {
    /// Its address space.
    pub memory: Arc<Memory>,
    /// Its descriptors.
    pub files: Arc<FdTable>,
    /// Its root, working folder and umask.
    pub fs: Arc<FsContext>,
}

/// Small values that a thread sets, and that its children inherit.
#[derive(Clone, Default)]
pub struct Settings {
    /// Its name, of at most 15 bytes.
    pub name: Vec<u8>,
    /// Its nice value. The host schedules all threads alike.
    pub nice: i32,
    /// Its scheduling policy, which is only recorded too.
    pub policy: u32,
    /// The processors that it asked to run on, if it has.
    pub affinity: Option<Vec<u8>>,
    /// Its I/O priority.
    pub io_priority: u32,
    /// Its `personality`.
    pub personality: u32,
    /// Its timer slack in nanoseconds, or 0 for the default.
    pub timer_slack: usize,
    /// The signal for its process when the parent ends. Children do not inherit it.
    pub parent_death_signal: Option<Signal>,
    /// Its list of robust futexes. Children do not inherit it.
    pub robust_list: usize,
}

impl Settings {
    /// What a new thread or process starts with.
    pub fn for_child(&self) -> Self {
        let resets = self.policy & linux::SCHED_RESET_ON_FORK != 0;
        let (policy, nice) =
            (self.policy & !linux::SCHED_RESET_ON_FORK, if resets { self.nice.max(0) } else { self.nice });
        Self { policy, nice, parent_death_signal: None, robust_list: 0, ..self.clone() }
    }

    /// Sets the name to as much of `name` as fits.
    pub fn rename(&mut self, name: &[u8]) {
        self.name = name.iter().copied().take(15).collect();
    }
}

/// A thread, from `clone` or `execve` to its exit or next `execve`.
pub struct Thread {
    /// Its number.
    pub id: Pid,
    /// Its process's number.
    pub process: Pid,
    /// The platform's name for what runs it.
    pub runner: ThreadId,
    /// These two change only under the process's `crew` lock.
    attention: AtomicBool,
    blocked: AtomicU64,
    asleep: AtomicBool,
    credentials: Mutex<Arc<Credentials>>,
    /// The task's resources, while it runs.
    resources: Mutex<Option<Resources>>,
    /// Whether it has exited so far that it will hand on no more locks.
    pub left_futexes: AtomicBool,
    /// Whether it is running its program.
    pub crossings: Crossings,
    /// Its settings.
    pub settings: Mutex<Settings>,
}

impl Thread {
    /// A thread that has not started. It looks at its signals and orders before it runs any guest code.
    pub fn new(
        (process, id): (Pid, Pid),
        runner: ThreadId,
        blocked: SignalSet,
        credentials: Arc<Credentials>,
        settings: Settings,
    ) -> Arc<Self> {
        Arc::new(Self {
            id,
            process,
            runner,
            attention: AtomicBool::new(true),
            blocked: AtomicU64::new(blocked.0),
            asleep: AtomicBool::new(false),
            credentials: Mutex::new(credentials),
            resources: Mutex::new(None),
            left_futexes: AtomicBool::new(false),
            crossings: Crossings::default(),
            settings: Mutex::new(settings),
        })
    }

    /// Whether it may have a signal to take or an order to obey.
    pub fn needs_attention(&self) -> bool {
        self.attention.load(SeqCst)
    }

    /// For the thread itself to say whether it does.
    pub fn set_attention(&self, needed: bool) {
        self.attention.store(needed, Relaxed);
    }

    /// Makes it look at its signals and orders soon, whether it is running or asleep.
    pub fn alert(&self, kernel: &Kernel) {
        self.attention.store(true, SeqCst);
        kernel.platform.interrupt(self.runner);
    }

    /// Parks the thread, which is the caller.
    pub fn sleep(&self, kernel: &Kernel, timeout: Option<Duration>, watched: &mut [Watched]) {
        self.asleep.store(true, Relaxed);
        kernel.host.park(self.runner, timeout, watched);
        self.asleep.store(false, Relaxed);
    }

    /// Whether it is parked, with no signal on its way to wake it.
    pub fn is_asleep(&self) -> bool {
        self.asleep.load(Relaxed) && !self.needs_attention()
    }

    /// The signals that it blocks.
    pub fn blocked(&self) -> SignalSet {
        SignalSet(self.blocked.load(Relaxed))
    }

    /// The last step of [`Task::set_blocked`].
    pub fn store_blocked(&self, set: SignalSet) {
        self.blocked.store(set.0, Relaxed);
    }

    /// The processors that it may run on.
    pub fn affinity(&self, kernel: &Kernel) -> Vec<u8> {
        self.settings.lock().affinity.clone().unwrap_or_else(|| kernel.all_processors())
    }

    /// Who it acts as.
    pub fn credentials(&self) -> Arc<Credentials> {
        self.credentials.lock().clone()
    }

    /// The last step of [`Task::change_credentials`].
    pub fn store_credentials(&self, credentials: Arc<Credentials>) {
        *self.credentials.lock() = credentials;
    }

    /// Its resources, unless it has yet to start or has exited. Only the thread itself may copy from the memory.
    pub fn resources(&self) -> Option<Resources> {
        self.resources.lock().clone()
    }

    /// For the thread itself to say what its resources are.
    pub fn publish(&self, resources: Option<Resources>) {
        let old = core::mem::replace(&mut *self.resources.lock(), resources);
        drop(old);
    }
}
