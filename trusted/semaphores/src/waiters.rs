//! Who waits for what. It decides when to ring, what `GETNCNT` says, and how long a destroyed semaphore stays. A waiter
//! gets nothing until it asks again.

use cloister_sem_abi::{Error, Handle, bell};

use crate::objects::{Member, kind};
use crate::sessions::Session;
use crate::tables::{Cell, contents, narrow};
use crate::transaction::{Abort, Memory, Result, Transaction};

contents! {
    pub struct Waiter {
        pub slot: u16,
        /// Its number in its set.
        pub member: u16,
        pub awaits_zero: u16,
        /// The member's count of those, when the wait began.
        pub zeroes: u16,
    }
}

/// What a request would have to wait for.
#[derive(Clone, Copy, Default)]
pub struct Obstacle {
    pub member: u16,
    pub awaits_zero: bool,
}

fn cells<M: Memory>(index: usize) -> (Cell<Handle>, Cell<Waiter>) {
    let first = M::ROOM.waiter_pool().record(index);
    (Cell::at(first), Cell::at(first + 1))
}

impl<M: Memory> Transaction<'_, M> {
    /// The member that a wait is for and its tone, unless the object is gone.
    fn awaited(&self, handle: Handle, number: u16) -> Result<Option<(Member, u32)>> {
        match self.find(handle) {
            Ok(set) if self.kind(set)? == kind::SET => {
                let shape = self.get(set.shape())?;
                // Identifiers of sets come round again.
                Ok((number < shape.members)
                    .then(|| (Member::of_set::<M>(shape, number.into()), bell::tone(number.into()))))
            }
            Ok(semaphore) => Ok(Some((semaphore.member(), bell::PLAIN))),
            Err(Abort::Fail(_)) => Ok(None),
            Err(conflict) => Err(conflict),
        }
    }

    /// Counts a waiter. Gives its ticket, and the tones to listen for.
    pub fn enlist(&mut self, session: Session, handle: Handle, obstacle: Obstacle) -> Result<[u32; 2]> {
        let (member, tones) = self.awaited(handle, obstacle.member)?.ok_or(Error::Stale)?;
        let index = self.allocate(M::ROOM.waiter_pool())?;
        let crowd = self.update(member.crowd(), |crowd| {
            *if obstacle.awaits_zero { &mut crowd.awaiting_zero } else { &mut crowd.awaiting_increase } += 1;
        })?;
        let ((target, details), slot) = (cells::<M>(index), narrow(session.slot)?);
        self.set(target, handle)?;
        self.set(
            details,
            Waiter { slot, member: obstacle.member, awaits_zero: obstacle.awaits_zero.into(), zeroes: crowd.zeroes },
        )?;
        Ok([narrow(index + 1)?.into(), tones])
    }

    /// The wait that has this ticket, if it is the session's.
    pub fn waiter(&self, session: Session, ticket: u32) -> Result<Option<(Handle, Waiter)>> {
        let Some(index) = (ticket as usize).checked_sub(1).filter(|&index| index < M::ROOM.waiters) else {
            return Ok(None);
        };
        let (target, details) = cells::<M>(index);
        let (handle, waiter) = (self.get(target)?, self.get(details)?);
        Ok((handle != Handle::NONE && usize::from(waiter.slot) == session.slot).then_some((handle, waiter)))
    }

    /// Forgets that wait, and gives what it was for.
    pub fn dismiss(&mut self, session: Session, ticket: u32) -> Result<Option<Handle>> {
        let Some((handle, waiter)) = self.waiter(session, ticket)? else { return Ok(None) };
        if let Some((member, tones)) = self.awaited(handle, waiter.member)? {
            self.update(member.crowd(), |crowd| {
                let count =
                    if waiter.awaits_zero != 0 { &mut crowd.awaiting_zero } else { &mut crowd.awaiting_increase };
                *count = count.saturating_sub(1);
            })?;
            if tones == bell::PLAIN {
                self.collect_destroyed(self.find(handle)?)?;
            }
        }
        self.release(M::ROOM.waiter_pool(), ticket as usize - 1).map(|()| Some(handle))
    }
}
