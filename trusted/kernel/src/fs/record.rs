//! What the file tree tells the journal.

use cloister_boot::journal::{Denial, Manner, Purpose, Use};

use super::{Caching, Location, Mount};
use crate::prelude::*;

impl Mount {
    /// Whether a name that it lacks may exist on the host. A host folder hides nothing, so the searches that
    /// compilers and interpreters make there cost no more.
    pub(super) fn may_hide_files(&self) -> bool {
        self.caching == Caching::Forever || self.is_layer()
    }
}

impl Location {
    /// The path from the top of the whole tree, whatever the caller's root is.
    pub fn whole_path(&self, task: &Task) -> Vec<u8> {
        self.path_from(&task.kernel.vfs.root).0
    }

    /// The whole path of `rest`, which starts here even if it starts with a slash.
    fn whole_path_of(&self, task: &Task, rest: &[u8]) -> Vec<u8> {
        let mut path = self.whole_path(task);
        path.pop_if(|last| *last == b'/');
        path.extend((!rest.starts_with(b"/")).then_some(b'/'));
        path.extend_from_slice(rest);
        path
    }

    /// Records a use of this file.
    pub fn record(&self, task: &Task, manner: Manner) {
        task.kernel.journal.record(|| Use::File(manner, self.whole_path(task)));
    }

    /// Records that `name` was found in this folder.
    pub(super) fn record_name(&self, task: &Task, name: &[u8]) {
        task.kernel.journal.record(|| Use::File(Manner::Found, self.whole_path_of(task, name)));
    }

    /// Notes that the path `rest`, from this folder, could not serve `purpose`.
    pub(super) fn deny(&self, task: &Task, rest: &[u8], purpose: Purpose) {
        task.kernel.journal.deny(Denial::File(purpose, self.whole_path_of(task, rest)));
    }
}
