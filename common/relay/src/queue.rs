//! The queue from which workers outside the enclave take calls, so that the caller need not leave it.
//!
//! All of it is untrusted memory, and any bits are a valid queue. A host that misuses it can delay a call, or have the
//! caller read a reply that it never wrote, which is one more false reply. Workers sleep unless calls come thick and fast,
//! so an idle application uses no processor time.

use core::hint::spin_loop;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::time::Duration;

use zerocopy::FromZeros;

use crate::Transport;

/// The states of a slot, in order. A ticket is a multiple of 8, so an offered call's goes in the same word.
const EMPTY: u64 = 0;
const OFFERED: u64 = 1;
const TAKEN: u64 = 2;
/// Taken, and the caller sleeps.
const AWAITED: u32 = 3;
const DONE: u64 = 4;
const STATE: u64 = 7;

const SLOTS: usize = 16;
/// How long a caller waits for a worker to take its call, and then to finish it, in pauses. The first is a quarter of a
/// millisecond or so, which outlasts the turn of a client that shares the worker's processor.
const PATIENCE: [usize; 2] = [8000, 20_000];
/// After this many such waits in vain, callers do not wait again until a worker has run.
const DISAPPOINTMENTS: u64 = 8;
/// This many calls that found no worker, each within [`NEAR`] of the last, wake one.
const MISSES: u64 = 32;
const NEAR: Duration = Duration::from_micros(300);
/// A worker sleeps once it has had nothing to do for this long.
const IDLE: Duration = Duration::from_millis(2);
/// It looks at the slots this many times between looks at the clock.
const ROUNDS: usize = 32;

/// What a worker needs from the host.
pub trait Surroundings {
    /// Carries out the call in the buffer that `ticket` names.
    fn serve(&self, ticket: u64);

    /// Lets another thread have the processor.
    fn give_way(&self);
}

/// The host's clock and futexes. A futex is the low half of a word.
pub trait Sleep {
    /// Monotonic time.
    fn now(&self) -> Duration;

    /// Sleeps if the futex holds `expected`. It may return for no reason.
    fn wait(&self, word: &AtomicU64, expected: u32);

    /// Wakes one thread that sleeps on it.
    fn wake(&self, word: &AtomicU64);
}

/// A word with a cache line to itself.
#[derive(FromZeros)]
#[repr(C, align(64))]
struct Line(AtomicU64);

/// The calls that wait for a worker. A new one is all zeros.
#[derive(FromZeros)]
#[repr(C)]
pub struct Queue {
    /// How many workers are looking at the slots.
    awake: Line,
    /// How many offers were taken back since one last did.
    withdrawn: Line,
    /// Workers sleep on this, which is 1 when one of them is wanted.
    wanted: Line,
    /// The length of the latest run of misses, and the time of its last in microseconds.
    misses: Line,
    last_miss: Line,
    slots: [AtomicU64; SLOTS],
}

/// Spins until `is_over`, or for `pauses`.
fn spin(pauses: usize, is_over: impl Fn() -> bool) -> bool {
    (0..pauses).any(|_| {
        spin_loop();
        is_over()
    })
}

impl Queue {
    pub(crate) fn has_workers(&self) -> bool {
        self.awake.0.load(Relaxed) != 0 && self.withdrawn.0.load(Relaxed) < DISAPPOINTMENTS
    }

    /// Has a worker carry out the call in the caller's buffer. If none takes it soon, the call has not been made.
    pub(crate) fn submit(&self, caller: &impl Transport) -> bool {
        let offer = caller.ticket() | OFFERED;
        let change = |slot: &AtomicU64, from, to| slot.compare_exchange(from, to, SeqCst, SeqCst).is_ok();
        let mut slots = self.slots.iter().take_while(|_| self.has_workers());
        let Some(slot) = slots.find(|slot| change(slot, EMPTY, offer)) else { return false };
        if !spin(PATIENCE[0], || slot.load(SeqCst) != offer) && change(slot, offer, EMPTY) {
            self.withdrawn.0.fetch_add(1, Relaxed);
            return false;
        }
        if !spin(PATIENCE[1], || slot.load(SeqCst) == DONE) && change(slot, TAKEN, AWAITED.into()) {
            while slot.load(SeqCst) == AWAITED.into() {
                caller.wait(slot, AWAITED);
            }
        }
        slot.store(EMPTY, SeqCst);
        true
    }

    /// Notes, outside the enclave, that a call took an exit for want of a worker.
    pub fn note_miss(&self, host: &impl Sleep) {
        let now = u64::try_from(host.now().as_micros()).unwrap_or(u64::MAX);
        let gap = Duration::from_micros(now.saturating_sub(self.last_miss.0.swap(now, Relaxed)));
        let misses = if gap < NEAR { self.misses.0.load(Relaxed).saturating_add(1) } else { 0 };
        self.misses.0.store(misses % MISSES, Relaxed);
        if misses >= MISSES && self.wanted.0.swap(1, SeqCst) == 0 {
            host.wake(&self.wanted.0);
        }
    }

    /// Sleeps until a worker is wanted, and then takes calls for as long as they keep coming. A worker's thread repeats it.
    pub fn work(&self, host: &impl Sleep, worker: &impl Surroundings) {
        while self.wanted.0.swap(0, SeqCst) == 0 {
            host.wait(&self.wanted.0, 0);
        }
        self.awake.0.fetch_add(1, SeqCst);
        let mut last_call = host.now();
        while host.now().saturating_sub(last_call) < IDLE {
            if self.withdrawn.0.load(Relaxed) != 0 {
                self.withdrawn.0.store(0, Relaxed);
            }
            if (0..ROUNDS).fold(false, |busy, _| self.take_calls(host, worker) | busy) {
                last_call = host.now();
            } else {
                worker.give_way();
            }
        }
        self.awake.0.fetch_sub(1, SeqCst);
    }

    /// Carries out each call that is on offer, and says whether there was one.
    fn take_calls(&self, host: &impl Sleep, worker: &impl Surroundings) -> bool {
        spin_loop();
        self.slots.iter().fold(false, |busy, slot| {
            let offer = slot.load(Relaxed);
            let is_ours = offer & STATE == OFFERED && slot.compare_exchange(offer, TAKEN, SeqCst, Relaxed).is_ok();
            if is_ours {
                worker.serve(offer & !STATE);
                if slot.swap(DONE, SeqCst) == AWAITED.into() {
                    host.wake(slot);
                }
            }
            busy | is_ours
        })
    }
}
