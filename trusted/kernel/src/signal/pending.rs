//! Signals that were sent and not yet taken.

use super::{SigInfo, SignalSet};
use crate::prelude::*;

/// The pending signals of one thread, or of a process as a whole.
#[derive(Default)]
pub struct Pending {
    set: SignalSet,
    /// In order of arrival. It holds at least one entry for each member of `set`.
    queue: VecDeque<SigInfo>,
}

impl Pending {
    /// The signals that are pending.
    pub fn set(&self) -> SignalSet {
        self.set
    }

    /// Adds a signal. A real-time signal that finds `limit` others here is refused, unless `kill` sent it.
    pub fn push(&mut self, info: SigInfo, limit: u64) -> Result<()> {
        let full = self.queue.len() as u64 >= limit;
        require(!(full && info.signal.is_real_time() && info.code < 0), Errno::EAGAIN)?;
        // Timers that share a standard signal each get theirs through.
        let queues = info.signal.is_real_time() || info.code == linux::SI_TIMER;
        if !self.set.contains(info.signal) || (queues && !full) {
            self.set = self.set | info.signal.into();
            self.queue.push_back(info);
        }
        Ok(())
    }

    /// Takes the next signal that is in `wanted`.
    pub fn take(&mut self, wanted: SignalSet) -> Option<SigInfo> {
        let signal = (self.set & wanted).first()?;
        let info = self.queue.remove(self.queue.iter().position(|info| info.signal == signal)?);
        if !self.queue.iter().any(|info| info.signal == signal) {
            self.set = self.set & !SignalSet::from(signal);
        }
        info
    }

    /// Drops the signals that POSIX timers sent.
    pub fn discard_from_timers(&mut self) {
        self.queue.retain(|info| info.code != linux::SI_TIMER);
        self.set = self.queue.iter().fold(SignalSet::default(), |set, info| set | info.signal.into());
    }

    /// Drops every signal that is in `unwanted`.
    pub fn discard(&mut self, unwanted: SignalSet) {
        if !(self.set & unwanted).is_empty() {
            self.set = self.set & !unwanted;
            self.queue.retain(|info| !unwanted.contains(info.signal));
        }
    }
}
