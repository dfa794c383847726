//! `SEM_UNDO`. Each member of a set has a list, with a record for each process that has something to undo.

use cloister_sem_abi::Error;

use crate::objects::Member;
use crate::sessions::Session;
use crate::tables::{Cell, contents, narrow};
use crate::transaction::{Memory, Result, Transaction, size};

contents! {
    pub struct Undo {
        slot: u16,
        /// What the end of the process adds. It is never zero.
        amount: i16,
        unused: u32,
    }
}

fn record<M: Memory>(index: usize) -> Cell<Undo> {
    Cell::at(M::ROOM.undo_pool().record(index))
}

impl<M: Memory> Transaction<'_, M> {
    fn first_undo(&self, member: Member) -> Result<Option<usize>> {
        Ok(usize::from(self.get(member.crowd())?.undo).checked_sub(1))
    }

    fn next_undo(&self, index: usize) -> Result<Option<usize>> {
        Ok(size(self.get(M::ROOM.undo_pool().link(index))?).checked_sub(1))
    }

    /// Whether any session but this one has an amount that `matters`.
    pub fn has_other_undo(&self, session: Session, member: Member, matters: impl Fn(i16) -> bool) -> Result<bool> {
        let mut next = self.first_undo(member)?;
        while let Some(index) = next {
            let undo = self.get(record::<M>(index))?;
            if usize::from(undo.slot) != session.slot && matters(undo.amount) {
                return Ok(true);
            }
            next = self.next_undo(index)?;
        }
        Ok(false)
    }

    /// Takes a session's record out of the list, and gives its amount.
    pub fn remove_undo(&mut self, session: Session, member: Member) -> Result<i16> {
        let (pool, mut previous, mut next) = (M::ROOM.undo_pool(), None, self.first_undo(member)?);
        while let Some(index) = next {
            let undo = self.get(record::<M>(index))?;
            if usize::from(undo.slot) == session.slot {
                let link = self.get(pool.link(index))?;
                match (previous, narrow(size(link))?) {
                    (Some(previous), _) => self.set(pool.link(previous), link)?,
                    (None, link) => drop(self.update(member.crowd(), |crowd| crowd.undo = link)?),
                }
                return self.release_list(pool, index, index).map(|()| undo.amount);
            }
            (previous, next) = (Some(index), self.next_undo(index)?);
        }
        Ok(0)
    }

    /// Notes that the session has added `change`.
    pub fn note_undo(&mut self, session: Session, member: Member, change: i16) -> Result<()> {
        let amount = self.remove_undo(session, member)?.checked_sub(change).ok_or(Error::Range)?;
        if amount == 0 {
            return Ok(());
        }
        let index = self.allocate(M::ROOM.undo_pool())?;
        self.set(record::<M>(index), Undo { slot: narrow(session.slot)?, amount, unused: 0 })?;
        self.set(M::ROOM.undo_pool().link(index), self.get(member.crowd())?.undo.into())?;
        let link = narrow(index + 1)?;
        self.update(member.crowd(), |crowd| crowd.undo = link).map(drop)
    }

    /// Forgets what every process was to undo.
    pub fn clear_undo(&mut self, member: Member) -> Result<()> {
        let Some(first) = self.first_undo(member)? else { return Ok(()) };
        let mut last = first;
        while let Some(next) = self.next_undo(last)? {
            last = next;
        }
        self.release_list(M::ROOM.undo_pool(), first, last)?;
        self.update(member.crowd(), |crowd| crowd.undo = 0).map(drop)
    }
}
