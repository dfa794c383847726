//! A process's threads, with the signals and orders that they share.

use super::{Ledger, Pid, Thread};
use crate::prelude::*;
use crate::quota::Share;
use crate::signal::{Actions, Pending, Signal, SignalSet};

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It called `exit`.
    Exited(u8),
    /// A signal ended it. Cloister writes no core files.
    Killed(Signal),
}

impl Status {
    /// The status that a shell reports.
    pub fn for_shell(self) -> u8 {
        match self {
            Self::Exited(code) => code,
            Self::Killed(signal) => u8::try_from(128 + signal.number()).unwrap_or(u8::MAX),
        }
    }
}

/// Something that `wait` reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The process ended.
    Ended(Status),
    /// A signal stopped it.
    Stopped(Signal),
    /// `SIGCONT` continued it.
    Continued,
}

impl Change {
    /// The status word of `wait4`.
    pub fn word(self) -> u32 {
        match self {
            Self::Ended(Status::Exited(code)) => u32::from(code) << 8,
            Self::Ended(Status::Killed(signal)) => signal.number(),
            Self::Stopped(signal) => signal.number() << 8 | 0x7f,
            Self::Continued => 0xffff,
        }
    }

    /// `si_code` and `si_status`.
    pub fn code_and_status(self) -> (u32, u32) {
        match self {
            Self::Ended(Status::Exited(code)) => (linux::CLD_EXITED, code.into()),
            Self::Ended(Status::Killed(signal)) => (linux::CLD_KILLED, signal.number()),
            Self::Stopped(signal) => (linux::CLD_STOPPED, signal.number()),
            Self::Continued => (linux::CLD_CONTINUED, linux::SIGCONT),
        }
    }
}

/// One live thread.
pub struct Member {
    /// The thread.
    pub thread: Arc<Thread>,
    /// The signals sent to it alone.
    pub pending: Pending,
    /// The signals that it is waiting to take, although it may block them.
    pub awaited: SignalSet,
    /// Whether it has obeyed the order to stop.
    pub stopped: bool,
    /// Its place among the application's threads.
    pub place: Share,
}

/// What [`Process::crew`](super::Process::crew) guards.
pub struct Crew {
    /// The live threads.
    pub members: BTreeMap<Pid, Member>,
    /// The thread that has the process's number.
    pub leader: Arc<Thread>,
    /// The signals that any thread may take.
    pub pending: Pending,
    /// What each signal does. `CLONE_SIGHAND` shares it between processes.
    pub actions: Arc<Mutex<Actions>>,
    /// The order to end, with the status to end with.
    pub exit: Option<Status>,
    /// The thread in `execve`, for which all others must leave.
    pub survivor: Option<Pid>,
    /// The order to stop, with the signal that gave it.
    pub stop: Option<Signal>,
    /// Whether `SIGCONT` came after the last stopping signal was taken.
    pub stop_is_cancelled: bool,
    /// The thread that last got a signal for the processor time that the process used.
    pub last_sampled: Pid,
    /// What the parent has not yet waited for.
    pub change: Option<Change>,
    /// Whether the parent has yet to be told of a stop or continuation in `change`.
    pub unannounced: bool,
    /// How many programs it has started. After the first, its parent cannot change its group.
    pub programs: u64,
    /// Its use of the machine.
    pub ledger: Ledger,
}

impl Crew {
    pub(super) fn new(leader: Arc<Thread>, place: Share, actions: Arc<Mutex<Actions>>) -> Self {
        let mut crew = Self {
            members: BTreeMap::new(),
            leader: leader.clone(),
            pending: Pending::default(),
            actions,
            exit: None,
            survivor: None,
            stop: None,
            stop_is_cancelled: false,
            last_sampled: 0,
            change: None,
            unannounced: false,
            programs: 0,
            ledger: Ledger::default(),
        };
        crew.add(leader, place);
        crew
    }

    /// Adds a thread.
    pub fn add(&mut self, thread: Arc<Thread>, place: Share) {
        let (pending, awaited) = Default::default();
        self.members.insert(thread.id, Member { thread, pending, awaited, stopped: false, place });
    }

    /// How many threads /proc shows, where a leader that has exited is still one.
    pub fn thread_count(&self) -> usize {
        self.members.len() + usize::from(!self.members.contains_key(&self.leader.id))
    }

    /// Whether `thread` has been told to exit.
    pub fn must_leave(&self, thread: &Thread) -> bool {
        self.exit.is_some() || self.survivor.is_some_and(|survivor| survivor != thread.id)
    }

    /// Makes every thread look at its orders.
    pub fn alert_all(&self, kernel: &Kernel) {
        self.members.values().for_each(|member| member.thread.alert(kernel));
    }

    /// Whether the process has ended.
    pub fn is_zombie(&self) -> bool {
        matches!(self.change, Some(Change::Ended(_)))
    }
}
