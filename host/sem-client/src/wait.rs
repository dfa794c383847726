//! Calls that may wait.
//!
//! [`Client::take`] and [`Client::operate`] do it all. A caller that must be cancelled in its sleep uses the steps:
//! [`Client::attempt`] and [`Client::sleep`] in turn, and [`Client::abandon`] if it gives up.

use core::time::Duration;

use cloister_sem_abi::{Op, Request};
use zerocopy::IntoBytes;

use crate::sys::{now, seconds};
use crate::{Client, Error, Handle, Link, Operation, limit};

/// A clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// `CLOCK_REALTIME`.
    Realtime,
    /// `CLOCK_MONOTONIC`.
    Monotonic,
}

/// When a wait ends.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    /// By which clock.
    pub clock: Clock,
    /// What it will show.
    pub time: Duration,
}

impl Deadline {
    /// This long from now.
    pub fn after(duration: Duration) -> Self {
        Self { clock: Clock::Monotonic, time: now(Clock::Monotonic).saturating_add(duration) }
    }
}

/// Whether a sleep goes on after a signal's handler that has `SA_RESTART`. In glibc, only that of `sem_wait` does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restart {
    /// It does.
    Yes,
    /// Every handler interrupts it.
    No,
}

/// One wait. It has no destructor. If it is neither finished nor abandoned, it is counted until its process ends.
#[derive(Debug)]
pub struct Wait<'a> {
    pub(crate) handle: Handle,
    /// Empty for a POSIX semaphore.
    operations: &'a [Operation],
    /// The enclave's name for it, while it counts it.
    waiter: u32,
    pub(crate) tones: u32,
    pub(crate) rings: u32,
    /// The connection on which an attested client is listening for the bell.
    pub(crate) listener: Option<i32>,
}

impl<'a> Wait<'a> {
    /// For a POSIX semaphore.
    pub fn take(handle: Handle) -> Self {
        Self { handle, operations: &[], waiter: 0, tones: 0, rings: 0, listener: None }
    }

    /// For all of these operations on a set, at once.
    pub fn operate(id: i32, operations: &'a [Operation]) -> Result<Self, Error> {
        match operations.len() {
            0 => Err(Error::Invalid),
            1..=limit::OPERATIONS => Ok(Self { operations, ..Self::take(Handle::of_set(id)?) }),
            _ => Err(Error::TooMany),
        }
    }
}

impl Client {
    /// Asks the enclave, and says whether the wait is over. After an error it is over too.
    pub fn attempt(&self, wait: &mut Wait<'_>) -> Result<bool, Error> {
        let waiter = core::mem::take(&mut wait.waiter);
        let answered = if wait.operations.is_empty() {
            self.call(Request { waiter, ..Request::new(Op::Take, wait.handle, 0) }, &[], &mut [])?
        } else {
            let request = Request { waiter, ..Request::new(Op::Operate, wait.handle, seconds()) };
            // Linux checks rights once, before it waits.
            if waiter == 0 {
                self.follow_user()?;
            }
            self.call_settled(request, wait.operations.as_bytes(), &mut [])?
        };
        let Some([waiter, tones]) = answered.reply.waiter() else { return answered.reply.outcome().map(|_| true) };
        (wait.waiter, wait.tones, wait.rings) = (waiter, tones, answered.rings);
        Ok(false)
    }

    /// Sleeps until another attempt is worth making. It holds nothing meanwhile, so its thread may be cancelled there.
    pub fn sleep(&self, wait: &mut Wait<'_>, deadline: Option<Deadline>, restart: Restart) -> Result<(), Error> {
        match &self.link {
            Link::Host(_, roaming) => roaming.board().sleep(wait, deadline, restart),
            Link::Attested(remote) => remote.sleep(wait, deadline, restart),
        }
    }

    /// Gives up a wait. If it had been woken, another waiter is woken in its place.
    pub fn abandon(&self, wait: &mut Wait<'_>) {
        crate::remote::stop_listening(wait);
        if wait.waiter != 0 {
            let waiter = core::mem::take(&mut wait.waiter);
            let _ = self.call(Request { waiter, ..Request::new(Op::Abandon, wait.handle, 0) }, &[], &mut []);
        }
    }

    pub(crate) fn finish(&self, mut wait: Wait<'_>, deadline: Option<Deadline>) -> Result<(), Error> {
        let restart = if deadline.is_none() && wait.operations.is_empty() { Restart::Yes } else { Restart::No };
        while !self.attempt(&mut wait)? {
            self.sleep(&mut wait, deadline, restart).inspect_err(|_| self.abandon(&mut wait))?;
        }
        Ok(())
    }
}
