//! Changes to a regular file that the application inherited as a standard stream, which has no place in the tree.

use cloister_abi::FsStat;
use cloister_hostcall::files::Change;

use crate::file::OpenFile;
use crate::fs::Update;
use crate::host::OwnedHandle;
use crate::memory::Pages;
use crate::prelude::*;

/// An inherited regular file.
pub struct Inherited<'a>(&'a OpenFile, Arc<OwnedHandle>);

impl<'a> Inherited<'a> {
    /// The host's file behind `file`, if it is one that was inherited.
    pub fn of(task: &Task, file: &'a OpenFile) -> Option<Self> {
        match file.location().is_none().then(|| file.inner().pages(task, false))? {
            Ok(Pages::HostFile(handle)) => Some(Self(file, handle)),
            _ => None,
        }
    }

    /// The attributes of its file system.
    pub fn stat_fs(&self, task: &Task) -> Result<FsStat> {
        task.kernel.host.stat_fs(self.1.get())
    }

    /// Changes it, with no checks but the host's.
    pub fn change(&self, task: &Task, change: Change<'_>) -> Result<()> {
        let (host, mapped) = (task.kernel.host, &task.kernel.vfs.mapped_files);
        match change {
            Change::Size(_) | Change::Allocate(..) => return mapped.reshape(host, (self.0, &self.1), change),
            // Earlier stores would overwrite the times if they reached the host afterwards.
            Change::Times(..) => mapped.of(self.0).map_or(Ok(()), |pages| pages.collect())?,
            _ => {}
        }
        host.change(self.1.get().into(), change)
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
