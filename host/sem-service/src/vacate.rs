//! Clearing up after a client, which may have ended in the middle of a call.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use cloister_sem_abi::bell::{ALL_TONES, Bell};
use cloister_sem_abi::board::Slot;
use cloister_sem_abi::{Op, Seating, SessionId, limit};

use crate::Service;

/// How many milliseconds the worker may take over a request. A client can make a slot look taken for ever.
const WORKER_PATIENCE: usize = 5000;

impl Service {
    /// Frees whatever a session has of the board and of the enclave's threads. None of its own threads is left.
    pub fn vacate(&self, session: SessionId) {
        for thread in Seating::FIRST..self.options.seating.threads() {
            let seat = &self.board.seats[thread].0;
            if seat.load(SeqCst) == session.0 {
                self.enclave.evict(thread);
                seat.store(0, SeqCst);
                self.evictions.fetch_add(1, SeqCst);
            }
        }
        let (owner, mut patience) = (u64::from(session.0), 0..WORKER_PATIENCE);
        for Slot { state, .. } in &self.board.slots {
            let free = |state| (state & Slot::SESSION == owner && state != owner | Slot::TAKEN).then_some(0);
            while state.try_update(SeqCst, SeqCst, free) == Err(owner | Slot::TAKEN) && patience.next().is_some() {
                thread::sleep(Duration::from_millis(1));
            }
        }
        for intent in &self.board.intents[session.slot()].0 {
            if let Some(bell) = intent.swap(0, SeqCst).checked_sub(1) {
                self.board.bell(bell as usize).ring(ALL_TONES, u32::MAX);
            }
        }
    }

    /// Ends a session. If its process `goes_on` in another program, what it must undo is kept.
    pub fn end(&self, session: SessionId, goes_on: bool) {
        self.vacate(session);
        // The log can name it only while it lasts.
        self.report();
        self.log.forget(session);
        match self.enclave.ask::<[u8; limit::SHARED / 8]>(Op::End, session, goes_on, &[]) {
            Ok(bells) => {
                let bits = bells.into_iter().enumerate().filter(|&(_, byte)| byte != 0);
                let due = bits
                    .flat_map(|(at, byte)| (0..8).filter(move |bit| byte >> bit & 1 == 1).map(move |bit| at * 8 + bit));
                due.for_each(|bell| self.board.bell(bell).ring(ALL_TONES, u32::MAX));
            }
            Err(error) => self.log.say(format_args!("cannot end session {}: {error}", session.0)),
        }
    }
}
