//! Sleeping, time, randomness and the end of the application.

use core::time::Duration;

use cloister_abi::{Events, Timespec};
use serde::{Deserialize, Serialize};

use crate::{Handle, Reply, Untrusted};

/// The name of a thread that runs kernel code. Names are reused, so a stale one can cause a false wake-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadId(pub u32);

/// Thread names are below this number.
pub const MAX_THREADS: usize = 1 << 15;

/// A handle that a parked thread watches.
#[derive(Clone, Copy)]
pub struct Watched {
    /// What to watch.
    pub handle: Handle,
    /// The events that end the sleep, besides [`Events::ALWAYS`].
    pub interest: Events,
    /// The events that the host saw.
    pub ready: Untrusted<Events>,
}

impl Watched {
    /// A request to watch `handle`.
    pub fn new(handle: Handle, interest: Events) -> Self {
        Self { handle, interest, ready: Untrusted::new(Events::empty()) }
    }
}

/// A clock of the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Clock {
    /// Time since 1970.
    Realtime,
    /// Time since some fixed moment.
    Monotonic,
    /// `Realtime` as of the host's last tick: cheaper, and a few milliseconds behind.
    RealtimeCoarse,
    /// `Monotonic` as of the host's last tick.
    MonotonicCoarse,
}

/// Whose use of the machine to report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Account {
    /// One live thread's.
    Thread(ThreadId),
    /// That of every thread, live or ended, in the address space of this live thread.
    Space(ThreadId),
}

/// Use of the machine so far. A host that cannot tell a figure reports zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Processor time outside the host's kernel.
    pub user: Duration,
    /// Processor time inside it.
    pub system: Duration,
    /// The most memory that was resident at once, in KiB.
    pub peak_memory: u64,
    /// Page faults that needed no disk.
    pub minor_faults: u64,
    /// Page faults that did.
    pub major_faults: u64,
    /// Times that a thread went to sleep.
    pub sleeps: u64,
    /// Times that a thread was preempted.
    pub preemptions: u64,
}

impl Usage {
    /// What was added after an earlier reading, with this one's peak.
    ///
    /// One reading may split the time between the program and the host, and the other not, so only their totals compare.
    pub fn since(self, before: Self) -> Self {
        let total = |usage: Self| usage.user.saturating_add(usage.system);
        let time = total(self).saturating_sub(total(before));
        let system = self.system.saturating_sub(before.system).min(time);
        Self {
            user: time - system,
            system,
            peak_memory: self.peak_memory,
            minor_faults: self.minor_faults.saturating_sub(before.minor_faults),
            major_faults: self.major_faults.saturating_sub(before.major_faults),
            sleeps: self.sleeps.saturating_sub(before.sleeps),
            preemptions: self.preemptions.saturating_sub(before.preemptions),
        }
    }

    /// Two accounts together.
    pub fn plus(self, other: Self) -> Self {
        Self {
            user: self.user.saturating_add(other.user),
            system: self.system.saturating_add(other.system),
            peak_memory: self.peak_memory.max(other.peak_memory),
            minor_faults: self.minor_faults.saturating_add(other.minor_faults),
            major_faults: self.major_faults.saturating_add(other.major_faults),
            sleeps: self.sleeps.saturating_add(other.sleeps),
            preemptions: self.preemptions.saturating_add(other.preemptions),
        }
    }
}

host_calls! {
    /// Calls about the machine as a whole.
    pub trait System {
        /// Puts the calling thread, `thread`, to sleep until it is unparked, `timeout` passes or a watched handle is
        /// ready. An unpark that came first ends the next park at once. With a timeout of zero it only fills in
        /// `watched`, or yields the processor if there is nothing to watch. It may return early for no reason, or never.
        #[risk(DenialOfService)]
        fn park(&self, thread: ThreadId, timeout: Option<Duration>, watched: &mut [Watched]);

        /// Ends the current or next park of `thread`. The host can ignore it.
        #[risk(DenialOfService)]
        fn unpark(&self, thread: ThreadId);

        /// Reads a clock. The kernel keeps monotonic time from going backwards, but cannot know the true time.
        #[risk(Unsafe)]
        fn clock(&self, clock: Clock) -> Untrusted<Timespec>;

        /// Reports use of the machine. The figures are only ever shown to the program.
        #[risk(Benign)]
        fn usage(&self, account: Account) -> Reply<Usage>;

        /// Ends the application with this exit status. If the host ignores it, the calling thread still runs no more of the program.
        #[risk(Safe)]
        fn exit(&self, status: u8);
    }
}
