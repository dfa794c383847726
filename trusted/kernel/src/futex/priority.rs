//! The locking protocol of priority-inheriting futexes, whose word holds its owner's id.
//!
//! The host schedules all threads alike, so there is no priority to pass on.

use linux::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS};

use super::{ANY, Futex, Queues, release};
use crate::prelude::*;
use crate::time::Deadline;

impl Futex<'_> {
    /// Takes the lock. If another thread holds it, this waits to be handed it or, unless `patient`, gives `EAGAIN`.
    pub fn lock(&self, deadline: Option<Deadline>, patient: bool) -> Result<()> {
        let id = self.task.thread.id;
        let queues = self.table.0.lock();
        let held = self.task.memory.update(self.word, |word| match word & FUTEX_TID_MASK {
            0 => Some(word & FUTEX_OWNER_DIED | id | self.waiters_bit(&queues)),
            owner => (owner != id).then_some(word | FUTEX_WAITERS),
        })?;
        match held & FUTEX_TID_MASK {
            0 => Ok(()),
            owner if owner == id => Err(Errno::EDEADLK),
            owner if self.task.kernel.processes.thread(owner).is_none() => Err(Errno::ESRCH),
            _ if !patient => Err(Errno::EAGAIN),
            _ => match self.sleep(queues, ANY, deadline) {
                Ok(()) if self.task.memory.load(self.word)? & FUTEX_TID_MASK == id => Ok(()),
                Ok(()) | Err(Errno::ERESTARTSYS) => Err(Errno::ERESTARTNOINTR),
                Err(error) => Err(error),
            },
        }
    }

    /// Gives up the lock, to the first waiter if there is one. `marks` is zero or `FUTEX_OWNER_DIED`.
    pub fn unlock(&self, marks: u32) -> Result<()> {
        let mut queues = self.table.0.lock();
        require(self.task.memory.load(self.word)? & FUTEX_TID_MASK == self.task.thread.id, Errno::EPERM)?;
        let heir = queues.0.get(&self.key).and_then(VecDeque::front).map(|heir| heir.thread);
        self.task.memory.update(self.word, |_| Some(marks | heir.map_or(0, |heir| heir | FUTEX_WAITERS)))?;
        let heirs = queues.take(self.key, 1, |_| true);
        release(queues, &heirs);
        Ok(())
    }

    fn waiters_bit(&self, queues: &Queues) -> u32 {
        if queues.0.contains_key(&self.key) { FUTEX_WAITERS } else { 0 }
    }
}
