//! The threads of a slot: holding them still, and what they have used.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;

use cloister_hostcall::system::Usage;
use cloister_platform::ThreadId;
use cloister_platform::sync::{Mutex, Once};

use crate::slot::Slot;

/// A thread's place in a slot.
pub struct Member {
    pub slot: Arc<Slot>,
    pub thread: ThreadId,
    /// Locked from the check of its context until that has been settled again.
    pub running: Mutex<()>,
    /// What the arena's thread had used when it came here.
    pub used_before: Once<Usage>,
}

#[derive(Default)]
pub struct Crew {
    pub members: Vec<Arc<Member>>,
    /// What former members used.
    pub used: Usage,
}

impl Member {
    pub fn usage(&self) -> Usage {
        self.used_before
            .get()
            .map_or_else(Usage::default, |&before| since(before, self.slot.arena().usage(self.thread)))
    }
}

impl Slot {
    /// Returns once no thread is in guest code. None goes back while the caller, who has the table's lock, keeps it.
    pub fn halt(&self) {
        self.is_closed.store(true, SeqCst);
        let mut running = self.crew.lock().members.clone();
        running.retain(|member| member.running.try_lock().is_none());
        running.iter().for_each(|member| self.arena().interrupt(member.thread));
        running.iter().for_each(|member| drop(member.running.lock()));
    }

    pub fn usage(&self) -> Usage {
        let crew = self.crew.lock();
        crew.members.iter().map(|member| member.usage()).fold(crew.used, Usage::plus)
    }
}

/// One reading may split the time between the program and the host, and the other not, so only their totals compare. The peak
/// of memory is the whole arena's, which says nothing of a slot.
fn since(before: Usage, now: Usage) -> Usage {
    let total = |usage: Usage| usage.user.saturating_add(usage.system);
    let time = total(now).saturating_sub(total(before));
    let system = now.system.saturating_sub(before.system).min(time);
    Usage {
        user: time - system,
        system,
        peak_memory: 0,
        minor_faults: now.minor_faults.saturating_sub(before.minor_faults),
        major_faults: now.major_faults.saturating_sub(before.major_faults),
        sleeps: now.sleeps.saturating_sub(before.sleeps),
        preemptions: now.preemptions.saturating_sub(before.preemptions),
    }
}
