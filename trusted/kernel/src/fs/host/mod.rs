//! Host folders.
//!
//! The host is only ever given an open folder and one name in it. Whatever it says is believed, once its form is checked.

mod file;
mod handles;
mod inherited;
mod mapped;
mod node;
mod readers;
mod stream;

use cloister_abi::FsStat;
use cloister_hostcall::files::{Flush, Place};
pub use file::{HostFile, HostFolder};
pub use handles::Handles;
pub use inherited::Inherited;
pub use mapped::MappedFiles;
use node::HostNode;

use super::{At, Caching, FileSystem, Found};
use crate::host::OwnedHandle;
use crate::prelude::*;

/// The name of the type.
pub const NAME: &str = "hostfs";

/// One grant.
struct Grant {
    handles: Arc<Handles>,
    /// The granted folder, or the one that holds the granted file.
    folder: Arc<OwnedHandle>,
    /// The granted file's name in `folder`.
    file: Option<Arc<[u8]>>,
}

/// A file system that shows `folder`, or only its entry `file`, and the top of it.
pub fn new(handles: &Arc<Handles>, folder: OwnedHandle, file: Option<&[u8]>) -> Result<(Arc<dyn FileSystem>, Found)> {
    let metadata = handles.host.stat(Place { handle: folder.get(), name: file.unwrap_or_default() })?;
    let grant = Grant { handles: handles.clone(), folder: Arc::new(folder), file: file.map(Arc::from) };
    let grant: &Grant = Box::leak(Box::new(grant));
    let top = HostNode::new(grant, file.is_none().then_some(&grant.folder));
    Ok((Arc::new(grant), Found { node: top, metadata }))
}

impl FileSystem for &'static Grant {
    fn name(&self) -> &'static str {
        NAME
    }

    fn caching(&self) -> Caching {
        Caching::Briefly
    }

    fn stat(&self, at: At<'_>) -> Result<FsStat> {
        self.handles.host.stat_fs(HostNode::of(at.entry)?.handle(at.entry)?.get())
    }

    fn sync(&self) -> Result<()> {
        let place = Place { handle: self.folder.get(), name: self.file.as_deref().unwrap_or(b".") };
        let (handle, _) = match self.handles.open(place, linux::O_RDONLY, 0) {
            Err(Errno::EACCES) if self.file.is_some() => self.handles.open(place, linux::O_WRONLY, 0)?,
            opened => opened?,
        };
        self.handles.host.flush(handle.get(), Flush::FileSystem)
    }
}
