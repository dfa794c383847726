//! File systems in memory, of which the host sees nothing.
//!
//! Each node has one lock. A folder's is taken before that of a file in it, and never with another folder's that is not
//! its parent or child.

mod budget;
mod data;
mod extents;
mod file;
mod folder;
mod node;

use core::sync::atomic::AtomicU64;

pub use budget::Budget;
use cloister_abi::{DeviceId, FileKind, FsStat};
pub use file::TmpFile;
use node::TmpNode;

use super::entry::Link;
use super::{At, Caching, Entry, FileSystem, Found, New, Ownership};
use crate::file::OpenFile;
use crate::prelude::*;

/// The name of the type.
pub const NAME: &str = "tmpfs";

/// One file system.
struct Tmp {
    budget: &'static Budget,
    device: DeviceId,
    next_inode: AtomicU64,
}

/// An empty file system, and its top folder, which has `mode`.
pub fn new(budget: &'static Budget, device: DeviceId, mode: u32) -> (Arc<dyn FileSystem>, Found) {
    with_top(budget, device, New::plain(FileKind::Directory, mode))
}

/// A file system whose top is a new file of any kind.
pub fn with_top(budget: &'static Budget, device: DeviceId, top: New<'_>) -> (Arc<dyn FileSystem>, Found) {
    let system: &Tmp = Box::leak(Box::new(Tmp { budget, device, next_inode: AtomicU64::new(1) }));
    (Arc::new(system), TmpNode::new(system, top, budget.files.nothing()).found())
}

/// A file system whose top is a file that holds `text`.
pub fn with_text(task: &Task, text: &[u8]) -> Result<(Arc<dyn FileSystem>, Found)> {
    let (budget, device) = (task.kernel.vfs.memory, task.kernel.vfs.new_device());
    let system: &Tmp = Box::leak(Box::new(Tmp { budget, device, next_inode: AtomicU64::new(1) }));
    let top = TmpNode::new(system, New::plain(FileKind::Regular, 0o644), budget.files.nothing());
    let written = top.state.lock().data()?.write(task, 0, &mut crate::file::Source::kernel(text))?;
    require(written == text.len(), Errno::ENOSPC)?;
    Ok((Arc::new(system), top.found()))
}

/// Writes `text` to a new file. It fails unless that is in memory.
pub fn fill(task: &Task, file: &Entry, text: &[u8]) -> Result<()> {
    let written = TmpNode::of(file)?.state.lock().data()?.write(task, 0, &mut crate::file::Source::kernel(text))?;
    require(written == text.len(), Errno::ENOSPC)
}

impl FileSystem for &'static Tmp {
    fn name(&self) -> &'static str {
        NAME
    }

    fn caching(&self) -> Caching {
        Caching::Forever
    }

    fn stat(&self, _: At<'_>) -> Result<FsStat> {
        let Budget { pages, files, .. } = self.budget;
        Ok(FsStat {
            magic: linux::TMPFS_MAGIC.into(),
            block_size: PAGE_SIZE as u64,
            blocks: pages.limit,
            free_blocks: pages.free(),
            available_blocks: pages.free(),
            inodes: files.limit,
            free_inodes: files.free(),
        })
    }
}

/// Opens a new file that is in no folder, as `memfd_create` does. `label` shows in /proc.
pub fn open_memory_file(task: &Task, label: &[u8], mode: u32, seals: u32) -> Result<Arc<OpenFile>> {
    let (top, flags) = (&task.kernel.vfs.unnamed, linux::O_RDWR | linux::O_LARGEFILE);
    let ownership = Ownership { uid: task.credentials().user.fs, gid: task.credentials().group.fs, mode };
    let (found, file) = top.entry.node.create_open(top.at(task), None, ownership, flags | linux::O_EXCL)?;
    let name = [b"memfd:", label].concat().into();
    let entry = Entry::new(found, Link { parent: Some(top.entry.clone()), name, removed: true });
    TmpNode::of(&entry)?.state.lock().data()?.seals = seals;
    super::open::wrap(task.kernel, top.with(entry), file, flags)
}
