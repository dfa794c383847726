//! What `SEM_UNDO` leaves to be done when a process ends.

use super::Id;
use super::table::index_of;
use crate::prelude::*;
use crate::process::Pid;

/// The semaphore sets that hold adjustments for the tasks that share this. They are applied as it is dropped.
pub struct UndoList {
    kernel: &'static Kernel,
    /// Each set, and the process that last used it. They are kept by index, so removed ones do not pile up.
    sets: Mutex<BTreeMap<usize, (Id, Pid)>>,
}

/// Names a live [`UndoList`].
pub(super) type Owner = usize;

impl UndoList {
    /// An empty list.
    pub fn new(kernel: &'static Kernel) -> Arc<Self> {
        Arc::new(Self { kernel, sets: Mutex::default() })
    }

    pub(super) fn owner(&self) -> Owner {
        core::ptr::from_ref(self).addr()
    }

    pub(super) fn remember(&self, set: Id, process: Pid) {
        self.sets.lock().insert(index_of(set), (set, process));
    }
}

impl Drop for UndoList {
    fn drop(&mut self) {
        for (set, process) in core::mem::take(self.sets.get_mut()).into_values() {
            // A set that was removed took its adjustments with it.
            let _ = self.kernel.ipc.semaphores.undo(self.kernel, set, self.owner(), process);
        }
    }
}
