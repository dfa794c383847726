//! What a thread owes to others' futexes as it leaves its address space.

use core::sync::atomic::Ordering::SeqCst;

use linux::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS};

use super::ANY;
use crate::prelude::*;

/// The bit of a link that marks a priority-inheriting lock.
const INHERITS: usize = 1;

/// `struct robust_list_head`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Head {
    first: usize,
    /// From an entry to its futex word.
    offset: isize,
    /// The entry that the thread was adding or removing.
    pending: usize,
}

impl Task {
    /// Marks or hands on the locks that the thread still holds, and tells whoever is joining it.
    pub fn release_futexes(&self) {
        let list = self.thread.settings.lock().robust_list;
        // A fault ends the walk, as on Linux.
        let _ = self.release_robust_list(UserPtr::new(list));
        // Whoever does not see this has joined a queue before the tables are searched.
        self.thread.left_futexes.store(true, SeqCst);
        self.memory.futexes.bequeath(self.thread.id);
        self.kernel.futexes.bequeath(self.thread.id);
        if let Some(word) = self.clear_tid.get().non_null().filter(|_| !self.memory.is_sole()) {
            let _ = self.memory.write(word, &0).and_then(|()| self.futex(word, false)?.wake(1, ANY));
        }
    }

    fn release_robust_list(&self, list: UserPtr<Head>) -> Result<()> {
        let Some(head) = self.memory.read_optional(list)? else { return Ok(()) };
        let mut link = head.first;
        // The limit ends a list that loops.
        for _ in 0..linux::ROBUST_LIST_LIMIT {
            if link & !INHERITS == list.address() {
                break;
            }
            let next = self.memory.read(UserPtr::new(link & !INHERITS));
            if link != head.pending {
                self.abandon(link, head.offset, false)?;
            }
            link = next?;
        }
        if head.pending == 0 { Ok(()) } else { self.abandon(head.pending, head.offset, true) }
    }

    fn abandon(&self, link: usize, offset: isize, pending: bool) -> Result<()> {
        let futex = self.futex(UserPtr::new((link & !INHERITS).wrapping_add_signed(offset)), false)?;
        let owned = |word: u32| word & FUTEX_TID_MASK == self.thread.id;
        if link & INHERITS != 0 {
            return if owned(self.memory.load(futex.word)?) { futex.unlock(FUTEX_OWNER_DIED) } else { Ok(()) };
        }
        let held =
            self.memory.update(futex.word, |word| owned(word).then_some(word & FUTEX_WAITERS | FUTEX_OWNER_DIED))?;
        // It may have died between unlocking and waking, or between being woken and locking.
        if (owned(held) && held & FUTEX_WAITERS != 0) || (pending && held & FUTEX_TID_MASK == 0) {
            futex.wake(1, ANY)?;
        }
        Ok(())
    }
}
