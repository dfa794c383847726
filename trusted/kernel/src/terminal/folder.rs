//! `/dev/pts`: a name for each terminal.

use cloister_abi::{FileKind, FsStat, Metadata};
use cloister_hostcall::system::Clock;

use super::Terminals;
use crate::file::pathless_metadata;
use crate::fs::{At, Caching, FileSystem, Found, Listed, Location, Node, Update, Visitor};
use crate::prelude::*;

const MAGIC: u64 = 0x1cd1;

/// The file system, and its one folder.
struct Folder(Metadata);

/// A terminal's name. It outlives the terminal while a file is open.
struct Name(Arc<Mutex<Metadata>>);

impl Terminals {
    /// Mounts the terminals' names on `point`.
    pub fn mount(&self, task: &Task, point: Location) -> Result<()> {
        let device = self.registry.lock().device(task);
        let metadata =
            Metadata { device, links: 2, uid: 0, gid: 0, ..pathless_metadata(task, FileKind::Directory, 0o755) };
        let folder = Arc::new(Folder(metadata));
        task.kernel.vfs.mount(point, folder.clone(), Found { node: folder, metadata }, true)
    }
}

impl FileSystem for Folder {
    fn name(&self) -> &'static str {
        "devpts"
    }

    fn caching(&self) -> Caching {
        Caching::Never
    }

    fn stat(&self, _: At<'_>) -> Result<FsStat> {
        Ok(FsStat { magic: MAGIC, block_size: PAGE_SIZE as u64, ..FsStat::default() })
    }
}

impl Node for Folder {
    fn stat(&self, _: At<'_>) -> Result<Metadata> {
        Ok(self.0)
    }

    fn lookup(&self, at: At<'_>, name: &[u8]) -> Result<Found> {
        let number = str::from_utf8(name).ok().and_then(|name| name.parse::<u32>().ok());
        let number = number.filter(|number| format!("{number}").as_bytes() == name).ok_or(Errno::ENOENT)?;
        let registry = at.task.kernel.terminals.registry.lock();
        let shared = &registry.by_number.get(&number).ok_or(Errno::ENOENT)?.metadata;
        Ok(Found { node: Arc::new(Name(shared.clone())), metadata: *shared.lock() })
    }

    fn list(&self, at: At<'_>, from: u64, visit: &mut Visitor<'_>) -> Result<()> {
        let registry = at.task.kernel.terminals.registry.lock();
        for (&number, terminal) in registry.by_number.range(u32::try_from(from).unwrap_or(u32::MAX)..) {
            let (name, inode) = (format!("{number}"), terminal.metadata.lock().inode);
            if !visit(Listed { name: name.as_bytes(), inode, kind: FileKind::CharDevice, next: u64::from(number) + 1 })
            {
                break;
            }
        }
        Ok(())
    }
}

impl Node for Name {
    fn stat(&self, _: At<'_>) -> Result<Metadata> {
        Ok(*self.0.lock())
    }

    fn update(&self, at: At<'_>, update: Update) -> Result<()> {
        let (metadata, now) = (&mut *self.0.lock(), at.task.kernel.host.now(Clock::RealtimeCoarse).into());
        match update {
            Update::Mode(mode) => metadata.mode = FileKind::CharDevice as u32 | mode,
            Update::Owner(uid, gid) => {
                (metadata.uid, metadata.gid) = (uid.unwrap_or(metadata.uid), gid.unwrap_or(metadata.gid));
            }
            Update::Times(accessed, modified) => {
                let [accessed, modified] = Update::resolve([accessed, modified], now);
                metadata.accessed = accessed.unwrap_or(metadata.accessed);
                metadata.modified = modified.unwrap_or(metadata.modified);
            }
        }
        metadata.changed = now;
        Ok(())
    }
}
