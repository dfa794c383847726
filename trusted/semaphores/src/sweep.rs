//! Giving up what a session had, once it is closing. That may be too much for one transaction, so it takes many.

use cloister_sem_abi::{Error, Handle, SessionId, limit};

use crate::Semaphores;
use crate::objects::Object;
use crate::sessions::{Session, stage};
use crate::tables::{Pool, narrow, ones};
use crate::transaction::{Memory, Result, Transaction, transact};

/// A bit for each shared object whose bell must be rung.
pub type Bells = [u8; limit::SHARED / 8];

/// A sweep that is under way.
struct Sweep<'a, M> {
    memory: &'a M,
    thread: usize,
    id: SessionId,
    bells: Bells,
}

impl<M: Memory> Sweep<'_, M> {
    fn step<T>(&self, mut work: impl FnMut(&mut Transaction<'_, M>, Session) -> Result<T>) -> Result<T, Error> {
        transact(self.memory, self.thread, |transaction| {
            work(transaction, transaction.session(self.id, stage::CLOSING)?)
        })
    }

    /// `work` may give an object whose bell is to be rung.
    fn each(
        &mut self,
        pool: Pool,
        work: impl Fn(&mut Transaction<'_, M>, Session, usize) -> Result<Option<Handle>>,
    ) -> Result<(), Error> {
        for index in 0..self.step(|transaction, _| transaction.extent(pool))? {
            let bell = self.step(|transaction, session| work(transaction, session, index))?.map(Handle::index);
            if let Some(bell) = bell.filter(|&bell| bell < limit::SHARED) {
                self.bells[bell / 8] |= 1 << (bell % 8);
            }
        }
        Ok(())
    }

    fn drop_holds(&self) -> Result<(), Error> {
        for word in 0..self.step(|transaction, _| transaction.extent(M::ROOM.shared_pool()))?.div_ceil(64) {
            self.step(|transaction, session| {
                let held = transaction.get(session.holds(word))?;
                transaction.update(session.holds(word), |held| *held = 0)?;
                ones(held).try_for_each(|bit| transaction.collect(Object::shared::<M>(word * 64 + bit)))
            })?;
        }
        Ok(())
    }
}

impl<M: Memory> Semaphores<'_, M> {
    /// If its process `goes_on` in another program, the session keeps its record and what it must undo.
    pub(crate) fn sweep(&self, thread: usize, id: SessionId, goes_on: bool) -> Result<Bells, Error> {
        let mut sweep = Sweep { memory: self.memory, thread, id, bells: [0; _] };
        let process = sweep.step(|transaction, session| transaction.get(session.process()))?;
        // A waiter may have been woken, in place of one that still sleeps.
        sweep.each(M::ROOM.waiter_pool(), |transaction, session, index| {
            transaction.dismiss(session, narrow(index + 1)?.into())
        })?;
        sweep.drop_holds()?;
        if process.had_private != 0 {
            sweep.each(M::ROOM.private_pool(), |transaction, session, index| {
                let object = Object::private::<M>(index);
                if transaction.get(object.handle())? != Handle::NONE
                    && transaction.get(object.owner())? == session.slot as u64
                {
                    transaction.free(object)?;
                }
                Ok(None)
            })?;
        }
        if goes_on {
            sweep.step(|transaction, session| {
                transaction.update(session.stamp(), |stamp| stamp.stage = stage::RETIRED)
            })?;
            return Ok(sweep.bells);
        }
        if process.had_undo != 0 {
            sweep.each(M::ROOM.shared_pool(), |transaction, session, index| match transaction.set_at(index)? {
                Some((set, handle)) if set.shape.had_undo != 0 => {
                    Ok((transaction.undo(session, set)? != 0).then_some(handle))
                }
                _ => Ok(None),
            })?;
        }
        sweep.step(|transaction, session| transaction.release(M::ROOM.session_pool(), session.slot))?;
        Ok(sweep.bells)
    }
}
