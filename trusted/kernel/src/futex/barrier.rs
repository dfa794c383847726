//! Making other threads pass a memory barrier, for `membarrier`.
//!
//! `Cpu::run` starts with a barrier. So a thread that is in the kernel will pass one before it runs any more of
//! its program, and one that is not need only be brought in.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, fence};

use crate::prelude::*;
use crate::process::Thread;

/// How long to leave the processor to a thread that has yet to come in.
const PAUSE: Duration = Duration::from_micros(20);

/// How often a thread has passed between the kernel and its program. It is odd while the program runs.
#[derive(Default)]
pub struct Crossings(AtomicU64);

impl Crossings {
    /// For the thread itself to count one more.
    #[inline]
    pub fn count(&self) {
        self.0.store(self.0.load(Relaxed) + 1, Release);
    }
}

impl Task {
    /// Returns once every thread that `chosen` accepts is certain to pass a barrier between the program's accesses
    /// before this call and those after it.
    pub fn impose_barrier(&self, chosen: impl Fn(&Thread) -> bool) {
        fence(SeqCst);
        let threads = self.kernel.processes.all().into_iter().flat_map(|process| process.threads());
        let seen = threads.map(|thread| (thread.crossings.0.load(Acquire), thread));
        let running: Vec<_> = seen.filter(|(crossings, thread)| crossings % 2 == 1 && chosen(thread)).collect();
        running.iter().for_each(|(_, thread)| self.kernel.platform.interrupt(thread.runner));
        for (crossings, thread) in running {
            while thread.crossings.0.load(Acquire) == crossings {
                self.kernel.host.park(self.thread.runner, Some(PAUSE), &mut []);
            }
        }
        fence(SeqCst);
    }
}
