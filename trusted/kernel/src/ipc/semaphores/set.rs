//! The values of a semaphore set, and those who wait for them to change.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::ipc::IPC_NOWAIT;
use crate::ipc::sleeper::{Sleeper, Wakeups};
use crate::ipc::undo::Owner;
use crate::prelude::*;
use crate::process::Pid;

const SEM_UNDO: u16 = 0x1000;

/// `struct sembuf`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Operation {
    pub(super) index: u16,
    /// What to add. Zero waits for the value to be zero.
    pub(super) change: i16,
    flags: u16,
}

impl Operation {
    pub(super) fn is_undone(&self) -> bool {
        self.flags & SEM_UNDO != 0
    }
}

/// Who makes a call.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub process: Pid,
    pub owner: Owner,
}

/// What a semaphore's value must do before a call can go on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Be zero.
    Zero,
    /// Grow.
    More,
}

/// The semaphore that holds a call up, and why.
pub(super) type Obstacle = (u16, Need);

struct Waiter {
    operations: Vec<Operation>,
    caller: Caller,
    obstacle: Obstacle,
    sleeper: Arc<Sleeper<()>>,
}

/// A waiter's place in the order of arrival.
pub(super) type Ticket = u64;

#[derive(Clone, Copy, Default)]
pub(super) struct Semaphore {
    /// It is never negative.
    pub value: i16,
    /// The process that last used it.
    pub process: Pid,
}

/// A set of semaphores.
#[derive(Default)]
pub struct Set {
    pub(super) semaphores: Vec<Semaphore>,
    /// When an operation last succeeded.
    pub(super) operated: u64,
    /// What to add to a semaphore when an owner goes.
    adjustments: BTreeMap<(Owner, u16), i16>,
    waiters: BTreeMap<Ticket, Waiter>,
    /// Only a change to its obstacle can free a waiter, so a change need not look at the others.
    lines: BTreeSet<(Obstacle, Ticket)>,
}

impl Set {
    pub(super) fn new(count: usize) -> Result<Self> {
        let mut set = Self::default();
        set.semaphores.try_reserve_exact(count).map_err(|_| Errno::ENOMEM)?;
        set.semaphores.resize(count, Semaphore::default());
        Ok(set)
    }

    /// Applies all of `operations`, whose indices are in range, or else none. Returns what they must wait for.
    pub(super) fn attempt(&mut self, operations: &[Operation], caller: Caller) -> Result<Option<Obstacle>> {
        for (done, operation) in operations.iter().enumerate() {
            let outcome = self.apply(operation, caller.owner);
            if outcome != Ok(None) {
                operations[..done].iter().rev().for_each(|operation| self.revert(operation, caller.owner));
                return outcome;
            }
        }
        operations.iter().for_each(|operation| self.semaphores[usize::from(operation.index)].process = caller.process);
        Ok(None)
    }

    fn apply(&mut self, operation: &Operation, owner: Owner) -> Result<Option<Obstacle>> {
        let &Operation { index, change, flags } = operation;
        let value = &mut self.semaphores[usize::from(index)].value;
        let new = value.checked_add(change).ok_or(Errno::ERANGE)?;
        if new < 0 || (change == 0 && new != 0) {
            require(u32::from(flags) & IPC_NOWAIT == 0, Errno::EAGAIN)?;
            return Ok(Some((index, if change == 0 { Need::Zero } else { Need::More })));
        }
        if operation.is_undone() {
            let adjustment = self.adjustments.entry((owner, index)).or_default();
            *adjustment = adjustment.checked_sub(change).ok_or(Errno::ERANGE)?;
        }
        *value = new;
        Ok(None)
    }

    fn revert(&mut self, operation: &Operation, owner: Owner) {
        self.semaphores[usize::from(operation.index)].value -= operation.change;
        if operation.is_undone() {
            *self.adjustments.entry((owner, operation.index)).or_default() += operation.change;
        }
    }

    /// Sets the values from semaphore `first` on, and forgets what was to be undone to them.
    pub(super) fn assign(&mut self, first: u16, values: &[i16], process: Pid) {
        let range = usize::from(first)..usize::from(first) + values.len();
        self.adjustments.retain(|&(_, index), _| !range.contains(&index.into()));
        for (semaphore, &value) in self.semaphores[range].iter_mut().zip(values) {
            *semaphore = Semaphore { value, process };
        }
    }

    /// Applies the caller's adjustments as far as the values allow, and returns the semaphores that had one.
    pub(super) fn undo(&mut self, Caller { process, owner }: Caller) -> Vec<u16> {
        let own = self.adjustments.extract_if((owner, 0)..=(owner, u16::MAX), |_, _| true);
        let adjust = |((_, index), adjustment): ((Owner, u16), i16)| {
            let semaphore = &mut self.semaphores[usize::from(index)];
            *semaphore = Semaphore { value: semaphore.value.saturating_add(adjustment).max(0), process };
            index
        };
        own.filter(|&(_, adjustment)| adjustment != 0).map(adjust).collect()
    }

    /// Queues a call that met `obstacle`.
    pub(super) fn enqueue(
        &mut self,
        operations: &[Operation],
        caller: Caller,
        obstacle: Obstacle,
        sleeper: Arc<Sleeper<()>>,
    ) -> Ticket {
        static NEXT_TICKET: AtomicU64 = AtomicU64::new(0);
        let ticket = NEXT_TICKET.fetch_add(1, Relaxed);
        self.link(ticket, Waiter { operations: operations.to_vec(), caller, obstacle, sleeper });
        ticket
    }

    /// Takes a call out of the queue, if it is still there.
    pub(super) fn withdraw(&mut self, ticket: Ticket) {
        self.unlink(ticket);
    }

    fn link(&mut self, ticket: Ticket, waiter: Waiter) {
        self.lines.insert((waiter.obstacle, ticket));
        self.waiters.insert(ticket, waiter);
    }

    fn unlink(&mut self, ticket: Ticket) -> Option<Waiter> {
        let waiter = self.waiters.remove(&ticket)?;
        self.lines.remove(&(waiter.obstacle, ticket));
        Some(waiter)
    }

    /// Those who wait for `obstacle` and arrived no sooner than `from`, in order.
    pub(super) fn line(&self, obstacle: Obstacle, from: Ticket) -> impl Iterator<Item = Ticket> {
        self.lines.range((obstacle, from)..=(obstacle, Ticket::MAX)).map(|&(_, ticket)| ticket)
    }

    /// Completes the calls that can go on now that the semaphores in `changed` have, and those that they free in turn.
    pub(super) fn serve(&mut self, changed: impl IntoIterator<Item = u16>, now: u64, wakeups: &mut Wakeups) {
        if self.waiters.is_empty() {
            return;
        }
        // Waits for zero go first, so that they see a zero which the next waiter would end.
        let both = |index| [(Need::Zero, index), (Need::More, index)];
        let mut lines: BTreeSet<_> = changed.into_iter().flat_map(both).collect();
        while let Some((need, index)) = lines.pop_first() {
            if let Some(operations) = self.serve_line((index, need), wakeups) {
                self.operated = now;
                lines.insert((need, index));
                lines.extend(operations.iter().filter(|step| step.change != 0).flat_map(|step| both(step.index)));
            }
        }
    }

    /// Tries each call in one line until one succeeds, and returns its operations.
    fn serve_line(&mut self, obstacle: Obstacle, wakeups: &mut Wakeups) -> Option<Vec<Operation>> {
        if obstacle.1 == Need::More && self.semaphores[usize::from(obstacle.0)].value == 0 {
            return None;
        }
        let mut from = 0;
        loop {
            let ticket = self.line(obstacle, from).next()?;
            let waiter = self.unlink(ticket)?;
            match self.attempt(&waiter.operations, waiter.caller) {
                Ok(Some(obstacle)) => self.link(ticket, Waiter { obstacle, ..waiter }),
                Err(error) => waiter.sleeper.finish(Err(error), wakeups),
                Ok(None) => {
                    waiter.sleeper.finish(Ok(()), wakeups);
                    return Some(waiter.operations);
                }
            }
            from = ticket + 1;
        }
    }

    /// Fails every waiting call, as the set is removed.
    pub(super) fn dismiss(&mut self, wakeups: &mut Wakeups) {
        core::mem::take(self).waiters.values().for_each(|waiter| waiter.sleeper.finish(Err(Errno::EIDRM), wakeups));
    }
}
