//! The log, which is standard error.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use cloister_sem_abi::{Error, Incident, Op, SessionId, Statistics};

use crate::Service;

/// How many lines there may be at once. One more is allowed at each tick, so that nobody can fill a disk quickly.
const BURST: u32 = 200;

#[derive(Default)]
pub struct Log(Mutex<State>);

#[derive(Default)]
struct State {
    /// Who has each session.
    names: HashMap<u32, String>,
    recent: u32,
    dropped: u64,
}

impl Log {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn say(&self, message: impl Display) {
        let mut state = self.state();
        if state.recent == BURST {
            state.dropped += 1;
            return;
        }
        state.recent += 1;
        let gap = match std::mem::take(&mut state.dropped) {
            0 => String::new(),
            count => format!(" (after {count} lines that were left out)"),
        };
        let _ = io::stderr().write_all(format!("cloister: {message}{gap}\n").as_bytes());
    }

    pub fn tick(&self) {
        let mut state = self.state();
        state.recent = state.recent.saturating_sub(1);
    }

    pub fn name(&self, session: SessionId, name: String) {
        self.state().names.insert(session.0, name);
    }

    pub fn forget(&self, session: SessionId) {
        self.state().names.remove(&session.0);
    }

    /// How many sessions there are.
    pub fn sessions(&self) -> usize {
        self.state().names.len()
    }

    fn tell(&self, Incident { session, error, op, thread }: Incident) {
        let Some(error) = Error::from_raw(error) else { return };
        let op = Op::from_raw(op).map_or("a request".into(), |op| format!("{op:?}"));
        let name = self.state().names.get(&session.0).cloned().unwrap_or_else(|| "an unknown client".into());
        let relation = if matches!(error, Error::Forged | Error::Replayed) { "in the name of" } else { "from" };
        self.say(format_args!("refused {op} {relation} {name}, on thread {thread}: {error}"));
    }
}

impl Service {
    /// Gets the enclave's counts, and logs what it has refused since the last time.
    pub fn report(&self) -> Statistics {
        let statistics = self.enclave.ask(Op::Report, SessionId::SERVICE, false, &[]).unwrap_or_else(|error| {
            self.log.say(format_args!("the enclave gives no report: {error}"));
            Statistics::default()
        });
        statistics.incidents.into_iter().for_each(|incident| self.log.tell(incident));
        statistics
    }
}
