//! What the enclave counts, and the refusals that it keeps for its service to log.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use cloister_sem_abi::board::Line;
use cloister_sem_abi::{Counter, Error, Incident, Request, Seating, Statistics};

/// Counters, which decide nothing.
pub struct Tally {
    /// Each thread has its own, so that counting is cheap.
    counters: [Line<[AtomicU64; Counter::ALL.len()]>; Seating::MOST],
    refusals: [AtomicU64; Error::LOGGED.len()],
    incidents: [AtomicU64; Statistics::INCIDENTS],
    next_incident: AtomicUsize,
}

impl Tally {
    /// All zeros.
    #[expect(clippy::new_without_default, reason = "it is for a static")]
    pub const fn new() -> Self {
        Self {
            counters: [const { Line([const { AtomicU64::new(0) }; _]) }; _],
            refusals: [const { AtomicU64::new(0) }; _],
            incidents: [const { AtomicU64::new(0) }; _],
            next_incident: AtomicUsize::new(0),
        }
    }

    pub(crate) fn count(&self, thread: usize, counter: Counter) {
        let count = &self.counters[thread].0[counter as usize];
        count.store(count.load(Relaxed) + 1, Relaxed);
    }

    /// Keeps it, if the error is one that is logged.
    pub(crate) fn note(&self, thread: usize, request: &Request, error: Error) {
        let Some(kind) = Error::LOGGED.iter().position(|&(logged, _)| logged == error) else { return };
        self.refusals[kind].fetch_add(1, Relaxed);
        let thread = thread.try_into().unwrap_or_default();
        let incident = Incident { session: request.session, error: error.raw(), op: request.op, thread };
        let place = self.next_incident.fetch_add(1, Relaxed) % self.incidents.len();
        self.incidents[place].store(zerocopy::transmute!(incident), Relaxed);
    }

    /// Hands over the incidents, the oldest first.
    pub(crate) fn report(&self, objects: [u64; 3]) -> Statistics {
        let oldest = self.next_incident.load(Relaxed);
        let incident = |age: usize| self.incidents[oldest.wrapping_add(age) % self.incidents.len()].swap(0, Relaxed);
        Statistics {
            counters: core::array::from_fn(|counter| self.counters.iter().map(|it| it.0[counter].load(Relaxed)).sum()),
            refusals: self.refusals.each_ref().map(|count| count.load(Relaxed)),
            objects,
            incidents: core::array::from_fn(|age| zerocopy::transmute!(incident(age))),
        }
    }
}
