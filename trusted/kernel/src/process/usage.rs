//! What processes have used of the machine.

use cloister_abi::Timeval;
use cloister_hostcall::system::{Account, Usage};

use super::{Crew, Process, Thread};
use crate::host::Host;
use crate::prelude::*;

/// The unit of `clock_t`.
pub const TICKS_PER_SECOND: u64 = 100;

/// A time in the unit of `clock_t`.
pub fn ticks(time: Duration) -> u64 {
    u64::try_from(time.as_millis()).unwrap_or(u64::MAX) / (1000 / TICKS_PER_SECOND)
}

/// One process's accounts. The host counts by address space, so the ledger holds only what the host no longer can.
#[derive(Default)]
pub struct Ledger {
    /// Whether the process runs in another's address space, as after `vfork`, so that only its thread is its own.
    pub borrows_space: bool,
    /// What it used in address spaces that it has left.
    closed: Usage,
    /// What the children that it waited for used.
    children: Usage,
}

impl Ledger {
    pub(super) fn add_child(&mut self, usage: Usage) {
        self.children = self.children.plus(usage);
    }
}

impl Crew {
    fn usage(&self, kernel: &Kernel) -> Usage {
        let account = if self.ledger.borrows_space { Account::Thread } else { Account::Space };
        let open =
            self.members.values().next().map(|member| Host::usage(kernel.platform, account(member.thread.runner)));
        self.ledger.closed.plus(open.unwrap_or_default())
    }

    /// Call as the process's last thread leaves its address space.
    pub fn close_account(&mut self, kernel: &Kernel) {
        self.ledger.closed = self.usage(kernel);
        self.ledger.borrows_space = false;
    }
}

impl Process {
    /// What all its threads have used.
    pub fn usage(&self, kernel: &Kernel) -> Usage {
        self.crew.lock().usage(kernel)
    }

    /// What the children that it waited for used.
    pub fn children_usage(&self) -> Usage {
        self.crew.lock().ledger.children
    }

    /// Both together.
    pub fn usage_with_children(&self, kernel: &Kernel) -> Usage {
        self.usage(kernel).plus(self.children_usage())
    }
}

impl Thread {
    /// What this thread has used.
    pub fn usage(&self, kernel: &Kernel) -> Usage {
        Host::usage(kernel.platform, Account::Thread(self.runner))
    }
}

/// `struct rusage`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct RawUsage {
    user: Timeval,
    system: Timeval,
    peak_memory: u64,
    unused_sizes: [u64; 3],
    minor_faults: u64,
    major_faults: u64,
    unused_counts: [u64; 6],
    sleeps: u64,
    preemptions: u64,
}

const _: () = assert!(size_of::<RawUsage>() == size_of::<linux::rusage>());

impl From<Usage> for RawUsage {
    fn from(usage: Usage) -> Self {
        let Usage { user, system, peak_memory, minor_faults, major_faults, sleeps, preemptions } = usage;
        let (user, system) = (user.into(), system.into());
        Self { user, system, peak_memory, minor_faults, major_faults, sleeps, preemptions, ..Self::default() }
    }
}
