//! The locking protocol of priority-inheriting futexes, whose word holds its owner's id.
//!
//! The host schedules all threads alike, so there is no priority to pass on.

use core::sync::atomic::Ordering::SeqCst;

use linux::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS};

use super::{ANY, Futex, FutexTable, Purpose, Queues, release};
use crate::prelude::*;
use crate::process::Pid;
use crate::time::Deadline;

impl Futex<'_> {
    /// Takes the lock for `thread` if it is free. Otherwise marks it as contended, and returns its owner.
    fn claim(&self, queues: &mut Queues, thread: Pid, more_follow: bool) -> Result<Option<Pid>> {
        queues.check(self.key, Purpose::Lock)?;
        let contended = more_follow || queues.waiters.contains_key(&self.key);
        let held = self.task.memory.update(self.word, |word| match word & FUTEX_TID_MASK {
            0 => Some(word & FUTEX_OWNER_DIED | thread | if contended { FUTEX_WAITERS } else { 0 }),
            owner => (owner != thread).then_some(word | FUTEX_WAITERS),
        })?;
        let is_alive = |id| self.task.kernel.processes.thread(id).is_some_and(|owner| !owner.left_futexes.load(SeqCst));
        match (held & FUTEX_TID_MASK, queues.heirs.get(&self.key)) {
            (0, _) => Ok(None),
            (owner, _) if owner == thread => Err(Errno::EDEADLK),
            (_, Some(&heir)) => Ok(Some(heir)),
            (owner, None) => require(is_alive(owner), Errno::ESRCH).map(|()| Some(owner)),
        }
    }

    /// Takes the lock. If another thread holds it, this waits to be handed it or, unless `patient`, gives `EAGAIN`.
    pub fn lock(&self, deadline: Option<Deadline>, patient: bool) -> Result<()> {
        let mut queues = self.table.0.lock();
        let Some(owner) = self.claim(&mut queues, self.task.thread.id, false)? else { return Ok(()) };
        require(patient, Errno::EAGAIN)?;
        queues.owners.insert(self.key, owner);
        let waiter = self.enqueue(queues, ANY, Purpose::Lock);
        match self.sleep(&waiter, deadline) {
            Ok(()) if self.accept()? => Ok(()),
            Ok(()) | Err(Errno::ERESTARTSYS) => Err(Errno::ERESTARTNOINTR),
            Err(error) => Err(error),
        }
    }

    /// Says whether a task that was woken has been handed the lock. If that was by a dying owner, the word says so now.
    fn accept(&self) -> Result<bool> {
        let (id, mut queues) = (self.task.thread.id, self.table.0.lock());
        if queues.heirs.get(&self.key) == Some(&id) {
            queues.heirs.remove(&self.key);
            self.task.memory.update(self.word, |_| Some(id | FUTEX_WAITERS | FUTEX_OWNER_DIED))?;
        }
        Ok(self.task.memory.load(self.word)? & FUTEX_TID_MASK == id)
    }

    /// Gives up the lock, to the first waiter if there is one. `marks` is zero or `FUTEX_OWNER_DIED`.
    pub fn unlock(&self, marks: u32) -> Result<()> {
        let mut queues = self.table.0.lock();
        require(self.task.memory.load(self.word)? & FUTEX_TID_MASK == self.task.thread.id, Errno::EPERM)?;
        queues.check(self.key, Purpose::Lock)?;
        let heir = queues.first(self.key);
        self.task.memory.update(self.word, |_| Some(marks | heir.map_or(0, |heir| heir | FUTEX_WAITERS)))?;
        queues.owners.extend(heir.map(|heir| (self.key, heir)));
        let heirs = queues.take(self.key, 1, |_| true);
        release(queues, &heirs);
        Ok(())
    }

    /// Unless the word differs from `expected`, waits to be moved to the lock `target`, and then to be handed that.
    pub fn wait_for_lock(&self, expected: u32, target: &Self, deadline: Option<Deadline>) -> Result<()> {
        require(self.key != target.key, Errno::EINVAL)?;
        let queues = self.table.0.lock();
        require(self.task.memory.load(self.word)? == expected, Errno::EAGAIN)?;
        let waiter = self.enqueue(queues, ANY, Purpose::Move(target.key));
        let result = self.sleep(&waiter, deadline).and_then(|()| match target.accept()? {
            true => Ok(()),
            false => target.lock(deadline, true),
        });
        match result {
            // Starting again would wait for a wake-up that has come already.
            Err(Errno::ERESTARTSYS) if waiter.place.lock().0 == self.key => Err(Errno::ERESTARTNOINTR),
            Err(Errno::ERESTARTSYS | Errno::ERESTARTNOINTR) => Err(Errno::EAGAIN),
            result => result,
        }
    }

    /// Unless the word differs from `expected`, moves one waiter and up to `more` others to the lock `target`.
    pub fn requeue_to_lock(&self, target: &Self, more: usize, expected: u32) -> SysResult {
        require(self.key != target.key, Errno::EINVAL)?;
        let mut queues = self.table.0.lock();
        require(self.task.memory.load(self.word)? == expected, Errno::EAGAIN)?;
        queues.check(self.key, Purpose::Move(target.key))?;
        let Some(first) = queues.first(self.key) else { return Ok(0) };
        let count = more.saturating_add(1);
        if !core::ptr::eq(self.table, target.table) {
            // A waiter cannot change tables. It is woken instead, and asks for the lock itself.
            let waiters = queues.take(self.key, count, |_| true);
            return Ok(release(queues, &waiters));
        }
        let owner = target.claim(&mut queues, first, more > 0)?;
        let mut waiters = queues.take(self.key, count, |_| true);
        let total = waiters.len();
        for waiter in waiters.drain(usize::from(owner.is_none())..) {
            queues.push(target.key, Purpose::Lock, waiter);
            queues.owners.insert(target.key, owner.unwrap_or(first));
        }
        release(queues, &waiters);
        Ok(total)
    }
}

impl FutexTable {
    /// Hands on each contended lock that `thread` holds as it exits. It may not know where their words are mapped, so
    /// each heir writes its own.
    pub(super) fn bequeath(&self, thread: Pid) {
        let mut queues = self.0.lock();
        let held: Vec<_> = queues.owners.iter().filter(|&(_, &owner)| owner == thread).map(|(&key, _)| key).collect();
        let mut heirs = Vec::new();
        for key in held {
            let Some(heir) = queues.first(key) else { continue };
            queues.owners.insert(key, heir);
            queues.heirs.insert(key, heir);
            heirs.extend(queues.take(key, 1, |_| true));
        }
        release(queues, &heirs);
    }
}
