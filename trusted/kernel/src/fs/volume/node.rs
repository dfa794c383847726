//! A file in a volume.

use core::any::Any;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::{FileKind, Metadata};
use cloister_platform::sync::Once;
use cloister_volume::{AttributeMode, Error, Rename};

use super::contents::Contents;
use super::file::VolumeFile;
use super::{BLOCK, System};
use crate::file::{File, OpenFile};
use crate::fs::{At, Entry, Found, Listed, Move, New, Node, Ownership, Update, Visitor, xattr};
use crate::prelude::*;
use crate::stream::Fifo;

/// One hold on a file, which keeps it usable after its last name has gone. A file may have many.
pub struct VolumeNode {
    system: &'static System,
    inode: u64,
    kind: FileKind,
    /// Whether it may get a name though it has none, as after `O_TMPFILE`.
    linkable: AtomicBool,
    fifo: Once<Arc<Fifo>>,
}

fn described(New { kind, ownership, special, target }: New<'_>) -> cloister_volume::New<'_> {
    let Ownership { uid, gid, mode } = ownership;
    cloister_volume::New { kind, mode, uid, gid, special, target }
}

impl VolumeNode {
    /// Takes over a hold that the engine has counted.
    fn new(system: &'static System, inode: u64, kind: FileKind) -> Arc<Self> {
        Arc::new(Self { system, inode, kind, linkable: AtomicBool::new(false), fifo: Once::new() })
    }

    fn hold(system: &'static System, inode: u64) -> Result<(Arc<Self>, Metadata)> {
        let metadata = system.metadata(inode)?;
        system.call(|engine| engine.hold(inode))?;
        Ok((Self::new(system, inode, metadata.kind()), metadata))
    }

    pub(super) fn find(system: &'static System, inode: u64) -> Result<Found> {
        Self::hold(system, inode).map(|(node, metadata)| Found { node, metadata })
    }

    fn of(entry: &Entry) -> Result<&Self> {
        (&*entry.node as &dyn Any).downcast_ref().ok_or(Errno::EXDEV)
    }

    fn child(&self, name: &[u8]) -> Result<u64> {
        Ok(self.system.call(|engine| engine.lookup(self.inode, name))?.inode)
    }

    pub fn contents(&self) -> Result<Arc<Contents>> {
        self.system.cache.find_or_add(self.system, self.inode)
    }
}

impl Drop for VolumeNode {
    fn drop(&mut self) {
        let contents = self.system.cache.find(self.inode);
        let outcome = self.system.ask(|engine| {
            engine.release(self.inode);
            contents.as_ref().map_or(Ok(()), |_| engine.stat(self.inode).map(drop))
        });
        if let Some(contents) = contents.filter(|_| outcome == Err(Error::Refused(Errno::ENOENT))) {
            contents.abandon();
        }
    }
}

impl Node for VolumeNode {
    fn stat(&self, _: At<'_>) -> Result<Metadata> {
        self.system.metadata(self.inode)
    }

    fn open(self: Arc<Self>, at: At<'_>, flags: u32) -> Result<Option<Box<dyn File>>> {
        match self.kind {
            FileKind::Regular => VolumeFile::open(self, flags).map(Some),
            FileKind::Fifo => {
                let fifo = self.system.fifo(self.inode);
                self.fifo.call_once(|| fifo).open(at.task, flags).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn update(&self, _: At<'_>, update: Update) -> Result<()> {
        let mut change = cloister_volume::Update::default();
        match update {
            Update::Mode(mode) => change.mode = Some(mode),
            Update::Owner(uid, gid) => (change.uid, change.gid) = (uid, gid),
            Update::Times(accessed, modified) => {
                [change.accessed, change.modified] = Update::resolve([accessed, modified], self.system.now());
            }
        }
        let store = || self.system.call(|engine| engine.update(self.inode, change)).map(drop);
        match self.system.cache.find(self.inode) {
            Some(contents) => contents.update(change, store),
            None => store(),
        }
    }

    fn lookup(&self, _: At<'_>, name: &[u8]) -> Result<Found> {
        Self::find(self.system, self.child(name)?)
    }

    fn stat_name(&self, _: At<'_>, name: &[u8]) -> Result<Metadata> {
        // A rename may replace the file between the two steps, and the name is never missing meanwhile.
        let mut inode = self.child(name)?;
        loop {
            match self.system.metadata(inode) {
                Err(Errno::ENOENT) => require(core::mem::replace(&mut inode, self.child(name)?) != inode, Errno::EIO)?,
                result => return result,
            }
        }
    }

    fn list(&self, _: At<'_>, mut from: u64, visit: &mut Visitor<'_>) -> Result<()> {
        let start = from;
        loop {
            let names = match self.system.call(|engine| engine.list(self.inode, from)) {
                // The names so far count, and the next call meets the error.
                Err(_) if from != start => return Ok(()),
                names => names?,
            };
            let Some(last) = names.last() else { return Ok(()) };
            from = last.next;
            let mut names = names.iter();
            if !names.all(|it| visit(Listed { name: &it.name, inode: it.inode, kind: it.kind, next: it.next })) {
                return Ok(());
            }
        }
    }

    fn create(&self, _: At<'_>, name: &[u8], new: New<'_>) -> Result<()> {
        self.system.call(|engine| engine.make(self.inode, name, described(new))).map(drop)
    }

    fn create_open(
        &self,
        _: At<'_>,
        name: Option<&[u8]>,
        ownership: Ownership,
        flags: u32,
    ) -> Result<(Found, Box<dyn File>)> {
        let (system, new) = (self.system, described(New { ownership, ..New::plain(FileKind::Regular, 0) }));
        let made = system.call(|engine| match name {
            Some(name) => engine.make(self.inode, name, new).and_then(|made| engine.hold(made.inode).map(|()| made)),
            None => engine.create_unnamed(new),
        })?;
        let node = Self::new(system, made.inode, FileKind::Regular);
        node.linkable.store(name.is_none() && flags & linux::O_EXCL == 0, Relaxed);
        let found = Found { node: node.clone(), metadata: Metadata { device: system.device, ..made } };
        Ok((found, VolumeFile::open(node, flags)?))
    }

    fn link(&self, _: At<'_>, name: &[u8], file: &Arc<Entry>) -> Result<()> {
        let file = Self::of(file)?;
        require(file.linkable.load(Relaxed) || self.system.stored_metadata(file.inode)?.links > 0, Errno::ENOENT)?;
        self.system.cache.write_before_naming(file.inode)?;
        self.system.call(|engine| engine.link(file.inode, self.inode, name))?;
        file.linkable.store(false, Relaxed);
        Ok(())
    }

    fn remove(&self, _: At<'_>, name: &[u8], folder: bool) -> Result<()> {
        self.system.call(|engine| engine.remove(self.inode, name, folder))
    }

    fn rename(&self, _: At<'_>, Move { name, folder, new_name, flags }: Move<'_>) -> Result<()> {
        let how = match flags {
            linux::RENAME_NOREPLACE => Rename::NoReplace,
            linux::RENAME_EXCHANGE => Rename::Exchange,
            _ => Rename::Replace,
        };
        let folder = Self::of(folder)?;
        self.system.cache.write_before_naming(self.child(name)?)?;
        if flags == linux::RENAME_EXCHANGE {
            self.system.cache.write_before_naming(folder.child(new_name)?)?;
        }
        self.system.call(|engine| engine.rename((self.inode, name), (folder.inode, new_name), how))
    }

    fn read_link(&self, _: At<'_>) -> Result<Arc<[u8]>> {
        self.system.call(|engine| engine.read_link(self.inode)).map(Arc::from)
    }

    fn resize(&self, _: At<'_>, _: &OpenFile, size: u64) -> Result<()> {
        self.contents()?.resize(size)
    }

    fn allocate(&self, _: At<'_>, _: &OpenFile, mode: u32, range: Range<u64>) -> Result<()> {
        let contents = self.contents()?;
        match mode & !linux::FALLOC_FL_KEEP_SIZE {
            0 => {
                // What could never fit is refused before it fills the disk.
                let stored = contents.metadata()?.blocks.saturating_mul(512);
                let growth = (range.end - range.start).saturating_sub(stored).div_ceil(BLOCK);
                require(growth <= self.system.space()?.available_blocks, Errno::ENOSPC)?;
                contents.allocate(range.clone(), if mode == 0 { range.end } else { 0 })
            }
            linux::FALLOC_FL_PUNCH_HOLE => contents.punch_hole(range),
            _ => Err(Errno::EOPNOTSUPP),
        }
    }

    fn attribute(&self, _: At<'_>, name: &[u8]) -> Result<Vec<u8>> {
        xattr::refuse_access_lists(name)?;
        self.system.call(|engine| engine.attribute(self.inode, name))
    }

    fn attribute_names(&self, _: At<'_>) -> Result<Vec<u8>> {
        self.system.call(|engine| engine.attribute_names(self.inode))
    }

    fn set_attribute(&self, _: At<'_>, name: &[u8], value: Option<&[u8]>, flags: u32) -> Result<()> {
        xattr::refuse_access_lists(name)?;
        let Some(value) = value else { return self.system.call(|engine| engine.remove_attribute(self.inode, name)) };
        let mode = match flags {
            0 => AttributeMode::Any,
            linux::XATTR_CREATE => AttributeMode::Create,
            linux::XATTR_REPLACE => AttributeMode::Replace,
            // With both flags, whatever is there refuses one of them.
            _ => return self.system.call(|engine| engine.attribute(self.inode, name)).and(Err(Errno::EEXIST)),
        };
        self.system.call(|engine| engine.set_attribute(self.inode, name, value, mode))
    }
}
