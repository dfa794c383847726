//! Letting a thread keep its pages for long enough to use them.

use alloc::sync::Arc;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use crate::Machine;

/// Any other state is the length of the hold, in naps.
const ENDED: u32 = 0;
/// The thread is being given a page, and that time does not count.
const FAULTING: u32 = u32::MAX;
/// The thread is in the kernel, where it may sleep.
const AWAY: u32 = u32::MAX - 1;

/// Each sleep costs an exit, so a long wait takes this many naps at once.
const LONGEST_SLEEP: u32 = 16;

/// A thread's claim on the pages that it has been lent: how many naps another must take before it may have one. Once it
/// has ended, it stays so.
///
/// It bears on progress alone. Coherence never rests on it, so the host, which decides how long a nap is, gains nothing.
#[derive(Clone)]
pub struct Hold(Arc<AtomicU32>);

impl Hold {
    /// The hold of a thread that is faulting.
    pub fn new() -> Self {
        Self(Arc::new(AtomicU32::new(FAULTING)))
    }

    fn change(&self, state: u32) -> bool {
        self.0.try_update(Relaxed, Relaxed, |old| (old != ENDED).then_some(state)).is_ok()
    }

    /// Notes that the thread has faulted again, and says whether the hold still stands.
    pub fn faults(&self) -> bool {
        self.change(FAULTING)
    }

    /// Notes that the thread is about to run guest code.
    pub fn runs(&self, naps: u32) {
        self.change(naps);
    }

    /// Notes that the thread is going to the kernel.
    pub fn leaves(&self) {
        self.change(AWAY);
    }

    pub fn end(&self) {
        self.0.store(ENDED, Relaxed);
    }

    pub fn is_live(&self) -> bool {
        self.0.load(Relaxed) != ENDED
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Waits until its thread has given it up, has had its time, or stays in the kernel.
    pub fn outlast(&self, machine: &dyn Machine) {
        let (mut slept, mut counted, mut was_away) = (0, 0, false);
        while let state = self.0.load(Relaxed)
            && counted < state
            && !(was_away && state == AWAY)
        {
            let naps = slept.clamp(1, LONGEST_SLEEP);
            machine.nap(naps);
            (slept, was_away) = (LONGEST_SLEEP.min(slept + naps), state == AWAY);
            if state != FAULTING {
                counted += naps;
            }
        }
        self.end();
    }
}
