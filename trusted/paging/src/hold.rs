//! Letting a thread keep a page for long enough to use it.

use alloc::sync::Arc;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use crate::Machine;

/// The thread has yet to go back to its program, so the count has not begun.
const NOT_STARTED: u32 = u32::MAX;

/// A thread's claim on the pages that it has just been lent: how many naps another must take before it may have them.
///
/// It bears on progress alone. Coherence never rests on it, so the host, which decides how long a nap is, gains nothing.
#[derive(Clone)]
pub struct Hold(Arc<AtomicU32>);

impl Hold {
    pub fn new() -> Self {
        Self(Arc::new(AtomicU32::new(NOT_STARTED)))
    }

    pub fn start(&self, naps: u32) {
        self.0.store(naps, Relaxed);
    }

    pub fn end(&self) {
        self.0.store(0, Relaxed);
    }

    pub fn is_live(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Waits until its thread has given it up or has had its time.
    pub fn outlast(&self, machine: &dyn Machine) {
        let mut taken = 0;
        while let naps = self.0.load(Relaxed)
            && taken < naps
        {
            machine.nap();
            taken += u32::from(naps != NOT_STARTED);
        }
        self.end();
    }
}
