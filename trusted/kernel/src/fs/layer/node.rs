//! A file as the layer shows it: the upper one if there is one, and otherwise the lower one.

use core::any::Any;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::{FileKind, Metadata};
use cloister_platform::sync::Once;

use super::Layer;
use super::copy::Contents;
use super::file::LayerFile;
use super::listing::Snapshot;
use super::lower::Lower;
use super::marks::{self, Origin};
use super::upper::Upper;
use crate::file::{File, OpenFile};
use crate::fs::{At, Entry, Found, Hold, Location, Move, New, Node, Ownership, Update, Visitor};
use crate::prelude::*;

/// Where a lower file was found. It has no other name, and does not move, until it is copied up.
pub struct Home {
    pub folder: Arc<LayerNode>,
    pub name: Arc<[u8]>,
}

pub struct LayerNode {
    pub layer: &'static Layer,
    pub number: u64,
    pub kind: FileKind,
    pub home: Option<Home>,
    pub upper: Once<Upper>,
    /// The path in the upper file's [`Origin`], if it has one.
    pub origin: Once<Arc<[u8]>>,
    /// The lower file, as it was last found. Once there is an upper one, only a folder has a use for it.
    lower: Mutex<Option<Lower>>,
    /// Whether it lost its name while it was only a lower file. It changes under its folder's `names`.
    removed: AtomicBool,
    /// Held while it is copied up.
    pub copying: Mutex<()>,
    /// Held to find or change a name in this folder, which takes more than one step.
    pub names: Mutex<()>,
    pub snapshot: Mutex<Option<Snapshot>>,
}

impl LayerNode {
    /// The one node of the file with this number, which has just been found to have `lower`.
    fn new(layer: &'static Layer, number: u64, kind: FileKind, lower: Option<Lower>, home: Option<Home>) -> Arc<Self> {
        let mut nodes = layer.nodes.lock();
        if let Some(known) = nodes.get(&number).and_then(Weak::upgrade) {
            drop(nodes);
            let _outdated = core::mem::replace(&mut *known.lower.lock(), lower);
            return known;
        }
        let (upper, origin, removed, copying, names, snapshot) = Default::default();
        let lower = Mutex::new(lower);
        let node =
            Arc::new(Self { layer, number, kind, home, upper, origin, lower, removed, copying, names, snapshot });
        nodes.insert(number, Arc::downgrade(&node));
        node
    }

    pub fn of_lower(layer: &'static Layer, lower: Lower, folder: &Arc<Self>, name: &[u8]) -> Arc<Self> {
        let (kind, home) = (lower.location.entry.kind, Home { folder: folder.clone(), name: name.into() });
        Self::new(layer, marks::lower_number(kind, &lower.path), kind, Some(lower), Some(home))
    }

    pub fn of_upper(layer: &'static Layer, upper: Upper, origin: Option<Origin>, lower: Option<Lower>) -> Arc<Self> {
        let number = origin.as_ref().map_or(upper.entry.id.inode, |origin| origin.number);
        let node = Self::new(layer, number, upper.entry.kind, lower, None);
        if let Some(origin) = origin {
            node.origin.call_once(|| origin.path);
        }
        node.upper.call_once(|| upper);
        node
    }

    pub fn of(entry: &Entry) -> Result<Arc<Self>> {
        (entry.node.clone() as Arc<dyn Any + Send + Sync>).downcast().map_err(|_| Errno::EXDEV)
    }

    pub fn lower(&self) -> Option<Lower> {
        self.lower.lock().clone()
    }

    pub fn is_removed(&self) -> bool {
        self.removed.load(Relaxed)
    }

    pub fn note_removal(&self) {
        self.removed.store(true, Relaxed);
    }

    /// The file that it shows now, and whether that is the upper one.
    pub fn current(&self) -> Result<(Location, bool)> {
        // A lookup forgets the lower file only once there is an upper one.
        let lower = self.lower().map(|lower| (lower.location, false));
        self.upper.get().map(|upper| (Location::clone(upper), true)).or(lower).ok_or(Errno::ESTALE)
    }

    /// The attributes that it shows, given those of its upper or its lower file.
    pub fn disguise(&self, metadata: Metadata, is_upper: bool) -> Metadata {
        let links = match is_upper {
            // For a folder, 1 tells `find` that the count says nothing about the folders in it.
            true if self.kind == FileKind::Directory && self.lower.lock().is_some() => metadata.links.min(1),
            true => metadata.links,
            false => u32::from(!self.is_removed()),
        };
        Metadata { device: self.layer.device, inode: self.number, links, ..metadata }
    }

    pub fn metadata(&self, task: &Task) -> Result<Metadata> {
        let (file, is_upper) = self.current()?;
        Ok(self.disguise(file.stat(task)?, is_upper))
    }

    /// The upper file, and the one that `file` has open for writing.
    fn written<'a>(&'a self, task: &Task, file: &'a OpenFile) -> Result<(&'a Upper, &'a OpenFile)> {
        let open = file.downcast::<LayerFile>().ok_or(Errno::EINVAL)?.current(task)?;
        Ok((self.upper.get().ok_or(Errno::EBADF)?, open))
    }

    /// Leaves the table of nodes, and returns the folder that it kept alive.
    fn leave(&mut self) -> Option<Arc<Self>> {
        let mut nodes = self.layer.nodes.lock();
        // A newer node may have taken the number.
        if nodes.get(&self.number).is_some_and(|node| node.strong_count() == 0) {
            nodes.remove(&self.number);
        }
        self.home.take().map(|home| home.folder)
    }
}

impl Drop for LayerNode {
    /// The tree can be of any depth, so this does not recurse.
    fn drop(&mut self) {
        let mut folder = self.leave();
        while let Some(mut last) = folder.and_then(Arc::into_inner) {
            folder = last.leave();
        }
    }
}

impl Node for LayerNode {
    fn stat(&self, at: At<'_>) -> Result<Metadata> {
        self.metadata(at.task)
    }

    fn open(self: Arc<Self>, at: At<'_>, flags: u32) -> Result<Option<Box<dyn File>>> {
        match self.kind {
            FileKind::Regular => Ok(Some(Box::new(LayerFile::open(at.task, self, flags)?))),
            FileKind::Directory => {
                // A new reader may start at any position, and must see the names of now.
                *self.snapshot.lock() = None;
                Ok(None)
            }
            _ => self.current().and_then(|(file, _)| file.entry.node.clone().open(file.at(at.task), flags)),
        }
    }

    /// A file is copied up only now, when nothing else can refuse the writer: a copy for `O_TRUNC` has no contents.
    fn complete_open(&self, at: At<'_>, file: &OpenFile) -> Result<()> {
        match file.downcast::<LayerFile>() {
            Some(open) if file.writable() => {
                let contents = if open.flags & linux::O_TRUNC == 0 { Contents::Keep } else { Contents::Discard };
                self.raise(at.task, contents).and_then(|_| open.current(at.task)).map(drop)
            }
            None if self.kind != FileKind::Directory => {
                self.current().and_then(|(special, _)| special.entry.node.complete_open(special.at(at.task), file))
            }
            _ => Ok(()),
        }
    }

    fn hold(&self, at: At<'_>) -> Result<Hold> {
        self.current()?.0.hold(at.task)
    }

    fn update(&self, at: At<'_>, update: Update) -> Result<()> {
        let upper = self.raise(at.task, Contents::Keep)?;
        // Otherwise a copy that arrives in this folder could put the old times back.
        let _names = self.names.lock();
        upper.update(at.task, update)
    }

    fn lookup(&self, at: At<'_>, name: &[u8]) -> Result<Found> {
        let (node, metadata) = Self::of(at.entry)?.child(at.task, name)?.ok_or(Errno::ENOENT)?;
        Ok(Found { node, metadata })
    }

    fn list(&self, at: At<'_>, from: u64, visit: &mut Visitor<'_>) -> Result<()> {
        self.list_names(at.task, from, visit)
    }

    fn create(&self, at: At<'_>, name: &[u8], new: New<'_>) -> Result<()> {
        self.add_name(at.task, |folder| folder.entry.node.create(folder.at(at.task), name, new))
    }

    fn create_open(
        &self,
        At { task, .. }: At<'_>,
        name: Option<&[u8]>,
        ownership: Ownership,
        flags: u32,
    ) -> Result<(Found, Box<dyn File>)> {
        self.add_name(task, |folder| {
            let (found, file) = folder.entry.node.create_open(folder.at(task), name, ownership, flags)?;
            let (metadata, upper) = (found.metadata, folder.admit(task, found)?);
            let file = upper.wrap_unseen(task, file, flags)?;
            let node = Self::of_upper(self.layer, upper, None, None);
            let found = Found { metadata: node.disguise(metadata, true), node: node.clone() };
            Ok((found, Box::new(LayerFile::made(node, file, flags)) as Box<dyn File>))
        })
    }

    fn link(&self, at: At<'_>, name: &[u8], file: &Arc<Entry>) -> Result<()> {
        let file = Self::of(file)?;
        let file = file.raise(at.task, Contents::Keep)?;
        self.add_name(at.task, |folder| folder.entry.node.link(folder.at(at.task), name, &file.entry))
    }

    fn remove(&self, at: At<'_>, name: &[u8], _folder: bool) -> Result<()> {
        self.remove_name(at.task, name, &*Self::of(&*at.entry.child(name).ok_or(Errno::ENOENT)?)?)
    }

    fn rename(&self, at: At<'_>, request: Move<'_>) -> Result<()> {
        // The VFS has just looked both up.
        let file = Self::of(&*at.entry.child(request.name).ok_or(Errno::ENOENT)?)?;
        let other = request.folder.child(request.new_name).map(|other| Self::of(&other)).transpose()?;
        self.move_name(at.task, request, &file, other.as_deref())
    }

    fn is_the_hosts(&self) -> bool {
        self.current().ok().is_none_or(|(file, _)| file.entry.node.is_the_hosts())
    }

    fn read_link(&self, at: At<'_>) -> Result<Arc<[u8]>> {
        self.current()?.0.read_link(at.task)
    }

    fn resize(&self, at: At<'_>, file: &OpenFile, size: u64) -> Result<()> {
        let (upper, file) = self.written(at.task, file)?;
        upper.entry.node.resize(upper.at(at.task), file, size)
    }

    fn allocate(&self, at: At<'_>, file: &OpenFile, mode: u32, range: Range<u64>) -> Result<()> {
        let (upper, file) = self.written(at.task, file)?;
        upper.entry.node.allocate(upper.at(at.task), file, mode, range)
    }

    fn attribute(&self, at: At<'_>, name: &[u8]) -> Result<Vec<u8>> {
        let (file, is_upper) = self.current()?;
        file.entry.node.attribute(file.at(at.task), name).map_err(|error| match error {
            // It could be given one.
            Errno::EOPNOTSUPP if !is_upper && !name.starts_with(b"system.") => Errno::ENODATA,
            error => error,
        })
    }

    fn attribute_names(&self, at: At<'_>) -> Result<Vec<u8>> {
        let (file, _) = self.current()?;
        let names = file.entry.node.attribute_names(file.at(at.task))?;
        Ok(names.split_inclusive(|&byte| byte == 0).filter(|name| !marks::is_mark(name)).flatten().copied().collect())
    }

    fn set_attribute(&self, at: At<'_>, name: &[u8], value: Option<&[u8]>, flags: u32) -> Result<()> {
        let upper = self.raise(at.task, Contents::Keep)?;
        upper.entry.node.set_attribute(upper.at(at.task), name, value, flags)
    }
}
