//! Waiting on any of several futexes.

use core::sync::atomic::Ordering::SeqCst;

use super::{ANY, Futex, Purpose};
use crate::prelude::*;
use crate::time::Deadline;

impl Task {
    /// Sleeps until one of `futexes` is woken, and returns its index. Gives `EAGAIN` if a word differs from the value
    /// beside it, or fails as [`Task::park`] does.
    pub fn wait_on_futexes(&self, futexes: &[(Futex<'_>, u32)], deadline: Option<Deadline>) -> SysResult {
        let mut waiters = Vec::new();
        let mut result = futexes.iter().try_for_each(|(futex, expected)| {
            let queues = futex.table.0.lock();
            require(self.memory.load(futex.word)? == *expected, Errno::EAGAIN)?;
            waiters.push(futex.enqueue(queues, ANY, Purpose::Wake));
            Ok(())
        });
        while result.is_ok() && !waiters.iter().any(|waiter| waiter.woken.load(SeqCst)) {
            result = self.park(deadline, &mut []);
        }
        // Every waiter must leave its queue, and a wake-up outranks a failure.
        let mut woken = None;
        for (index, ((futex, _), waiter)) in futexes.iter().zip(&waiters).enumerate() {
            if !futex.withdraw(waiter) {
                woken = Some(index);
            }
        }
        woken.ok_or(result.err().unwrap_or(Errno::EAGAIN))
    }
}
