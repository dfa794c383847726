//! Changes to a regular file that the application inherited as a standard stream, which has no place in the tree.

use cloister_abi::FsStat;
use cloister_hostcall::files::Change;

use crate::file::OpenFile;
use crate::fs::Update;
use crate::host::OwnedHandle;
use crate::memory::Pages;
use crate::prelude::*;

/// An inherited regular file.
pub struct Inherited(Arc<OwnedHandle>);

impl Inherited {
    /// The host's file behind `file`, if it is one that was inherited.
    pub fn of(task: &Task, file: &OpenFile) -> Option<Self> {
        match file.location().is_none().then(|| file.inner().pages(task, false))? {
            Ok(Pages::HostFile(handle)) => Some(Self(handle)),
            _ => None,
        }
    }

    /// The attributes of its file system.
    pub fn stat_fs(&self, task: &Task) -> Result<FsStat> {
        task.kernel.host.stat_fs(self.0.get())
    }

    /// Changes it, with no checks but the host's.
    pub fn change(&self, task: &Task, change: Change<'_>) -> Result<()> {
        task.kernel.host.change(self.0.get().into(), change)
    }
}

impl From<Update> for Change<'_> {
    fn from(update: Update) -> Self {
        match update {
            Update::Mode(mode) => Self::Mode(mode),
            Update::Owner(uid, gid) => Self::Owner(uid, gid),
            Update::Times(accessed, modified) => Self::Times(accessed, modified),
        }
    }
}
