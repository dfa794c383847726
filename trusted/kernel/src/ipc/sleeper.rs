//! Waits that another thread completes on the sleeper's behalf, so that a newcomer cannot take its turn.

use crate::prelude::*;
use crate::time::Deadline;
use crate::wait::Waker;

/// One waiting thread. Whoever takes it out of its queue must [finish](Sleeper::finish) it under that queue's lock.
pub struct Sleeper<T> {
    waker: Waker,
    outcome: Mutex<Option<Result<T>>>,
}

/// Threads that are woken when this is dropped. Declare it before a lock, and they will not wake to find that held.
#[derive(Default)]
pub struct Wakeups(Vec<Waker>);

impl Drop for Wakeups {
    fn drop(&mut self) {
        self.0.iter().for_each(|waker| waker.wake());
    }
}

impl<T> Sleeper<T> {
    pub fn new(task: &Task) -> Arc<Self> {
        Arc::new(Self { waker: task.waker(), outcome: Mutex::new(None) })
    }

    pub fn finish(&self, outcome: Result<T>, wakeups: &mut Wakeups) {
        *self.outcome.lock() = Some(outcome);
        wakeups.0.push(self.waker);
    }

    /// Sleeps until it is finished. If [`Task::park`] fails first, `withdraw` takes it out of its queue.
    pub fn sleep(&self, task: &Task, deadline: Option<Deadline>, withdraw: impl FnOnce()) -> Result<T> {
        loop {
            if let Some(outcome) = self.outcome.lock().take() {
                return outcome;
            }
            if let Err(error) = task.park(deadline, &mut []) {
                withdraw();
                // It may have been finished in the meantime, and that cannot be undone.
                return self.outcome.lock().take().unwrap_or(Err(error));
            }
        }
    }
}
