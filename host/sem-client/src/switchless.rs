//! Calls that do not enter the enclave: a worker that is already inside takes them from the board.

use core::arch::x86_64::_rdtsc;
use core::hint::spin_loop;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use cloister_sem_abi::board::{Slot, worker};
use cloister_sem_abi::{Board, Reply, SessionId};
use rustix::thread::futex;

use crate::session::{Call, Lane, Session};
use crate::sys::give_way;
use crate::{Error, Roaming, limit};

/// How often to look for the reply before doubting that the worker has a processor.
const SPINS: u32 = 256;
/// How many calls then go without it.
const SHUNNED: u32 = 64;
/// The worker spins, so it is woken only by a streak of calls that are less than so many cycles apart. A server that takes
/// and gives back a lock for each request makes no such streak, and keeps its cores.
const DENSE: u64 = 50_000;
const STREAK: u32 = 16;

/// How a process has fared with the worker.
pub struct Habits {
    /// When a call last found it asleep.
    last_miss: AtomicU64,
    /// How many have done so in quick succession.
    streak: AtomicU32,
    /// How many more calls go without it.
    shunned: AtomicU32,
}

impl Roaming {
    /// Gives a lane if the worker is likely to take this call.
    ///
    /// Signals stay open. If a handler jumps away with the lane, entries still have the other half of the lanes.
    pub(crate) fn lane_for_worker<'a>(&self, session: &'a Session, call: &Call<'_>) -> Option<Lane<'a>> {
        let may_pass = self.site().is_switchless != 0 && call.buffer.len() <= Slot::MESSAGE;
        let is_likely = may_pass && self.has_worker(&session.habits);
        is_likely.then(|| session.lane(limit::LANES / 2..limit::LANES))?
    }

    /// Puts in `buffer` what the board gives for a reply. After a failure the caller enters.
    pub(crate) fn pass_to_worker(&self, habits: &Habits, id: SessionId, buffer: &mut [u8]) -> Result<(), Error> {
        let mut slots = (0..Board::SLOTS).map(|step| &self.board().slots[(id.slot() + step) % Board::SLOTS]);
        let slot = slots.find(|slot| slot.state.compare_exchange(0, id.0.into(), Acquire, Relaxed).is_ok());
        let slot = slot.ok_or(Error::Full)?;
        let passed = self.pass(slot, id.0.into(), buffer);
        slot.state.store(0, Release);
        passed.inspect_err(|_| habits.shunned.store(SHUNNED, Relaxed))
    }

    fn has_worker(&self, Habits { last_miss, streak, shunned }: &Habits) -> bool {
        let state = &self.board().worker.0;
        match state.load(Relaxed) {
            worker::AWAKE => shunned.try_update(Relaxed, Relaxed, |calls| calls.checked_sub(1)).is_err(),
            worker::ASLEEP => {
                // SAFETY: every x86-64 processor has the instruction.
                let now = unsafe { _rdtsc() };
                let is_dense = now.wrapping_sub(last_miss.swap(now, Relaxed)) < DENSE;
                let length = if is_dense { streak.load(Relaxed).saturating_add(1) } else { 0 };
                streak.store(length, Relaxed);
                if length >= STREAK && state.compare_exchange(worker::ASLEEP, worker::AWAKE, Relaxed, Relaxed).is_ok() {
                    let _ = futex::wake(state, futex::Flags::empty(), 1);
                }
                false
            }
            _ => false,
        }
    }

    /// Posts the request, and waits for the reply. It takes the request back if the worker does not come.
    fn pass(&self, slot: &Slot, owner: u64, buffer: &mut [u8]) -> Result<(), Error> {
        let (words, _) = buffer.as_chunks_mut();
        slot.message.iter().zip(&*words).for_each(|(word, bytes)| word.store(u64::from_ne_bytes(*bytes), Relaxed));
        slot.state.store(owner | Slot::POSTED, Release);
        let mut tries = 0_u32;
        loop {
            match slot.state.load(Acquire) ^ owner {
                Slot::ANSWERED => break,
                Slot::POSTED | Slot::TAKEN if tries < SPINS => spin_loop(),
                Slot::POSTED => {
                    if slot.state.compare_exchange(owner | Slot::POSTED, owner, Relaxed, Relaxed).is_ok() {
                        return Err(Error::TimedOut);
                    }
                }
                Slot::TAKEN => self.board().check_life().map(|()| give_way(tries - SPINS))?,
                _ => return Err(Error::Forged),
            }
            tries = tries.saturating_add(1);
        }
        let reply = slot.message.iter().take(Reply::SEALED / 8);
        reply.zip(words).for_each(|(word, bytes)| *bytes = word.load(Relaxed).to_ne_bytes());
        Ok(())
    }
}
