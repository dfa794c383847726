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
    /// The peak of memory is the whole arena's, which says nothing of a slot.
    pub fn usage(&self) -> Usage {
        let since = |&before| Usage { peak_memory: 0, ..self.slot.arena().usage(self.thread).since(before) };
        self.used_before.get().map_or_else(Usage::default, since)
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
