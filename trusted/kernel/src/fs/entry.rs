//! The tree of names that are in use, which gives each open file and working folder its path.
//!
//! An entry keeps its parent alive, and not its children. The tree can be of any depth, so nothing here recurses.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use cloister_abi::{FileKind, Metadata};
use cloister_platform::sync::Once;

use super::{FileId, Found, Mount, Node, Ownership, shortcuts};
use crate::prelude::*;

/// Where an entry is in its mount.
#[derive(Clone, Default)]
pub struct Link {
    /// The folder that holds the name, or last held it. The top of a mount has none.
    pub parent: Option<Arc<Entry>>,
    /// The name.
    pub name: Arc<[u8]>,
    /// Whether the name is gone, or leads to another file now.
    pub removed: bool,
}

/// One name of one file.
pub struct Entry {
    /// The file.
    pub node: Arc<dyn Node>,
    /// Which file it is.
    pub id: FileId,
    /// Its type.
    pub kind: FileKind,
    /// The mount that hides this name.
    pub(super) cover: Once<&'static Mount>,
    /// Whether it is on the way to a trusted file or a volume.
    pinned: AtomicBool,
    /// Whether any name in it [is fixed](Self::is_fixed).
    has_fixed_names: AtomicBool,
    /// Held from before a folder's node is asked or told about a name until `children` agrees with it.
    pub(super) changes: Mutex<()>,
    link: Mutex<Link>,
    children: Mutex<BTreeMap<Arc<[u8]>, Weak<Entry>>>,
    ownership: Mutex<Ownership>,
    /// The epoch in which the name was last looked up.
    epoch: AtomicU64,
}

impl Entry {
    /// An entry that lookups do not find.
    pub(super) fn new(found: Found, link: Link) -> Arc<Self> {
        Arc::new(Self {
            node: found.node,
            id: FileId::from(&found.metadata),
            kind: found.metadata.kind(),
            cover: Once::new(),
            pinned: AtomicBool::new(false),
            has_fixed_names: AtomicBool::new(false),
            changes: Mutex::default(),
            link: Mutex::new(link),
            children: Mutex::default(),
            ownership: Mutex::new(Ownership::from(&found.metadata)),
            epoch: AtomicU64::new(0),
        })
    }

    /// Where the entry is now.
    pub fn link(&self) -> Link {
        self.link.lock().clone()
    }

    /// The folder that holds the entry, or last held it.
    pub fn parent(&self) -> Option<Arc<Self>> {
        self.link.lock().parent.clone()
    }

    /// Whether the name is gone.
    pub fn is_removed(&self) -> bool {
        self.link.lock().removed
    }

    /// Whether the file is a folder.
    pub fn is_folder(&self) -> bool {
        self.kind == FileKind::Directory
    }

    /// Whether a path can go through it.
    pub(super) fn leads_on(&self) -> bool {
        matches!(self.kind, FileKind::Directory | FileKind::Symlink)
    }

    /// Keeps the name leading to this entry, whatever the host does.
    pub(super) fn pin(&self) {
        self.note_fixed();
        self.pinned.store(true, Relaxed);
    }

    /// Has the name lead to `mount`.
    pub(super) fn hide_under(&self, mount: &'static Mount) {
        self.note_fixed();
        self.cover.call_once(|| mount);
        shortcuts::outdate();
    }

    fn note_fixed(&self) {
        self.parent().inspect(|parent| parent.has_fixed_names.store(true, Relaxed));
    }

    /// The entry for a name in this folder, if it [is fixed](Self::is_fixed).
    pub(super) fn fixed_child(&self, name: &[u8]) -> Option<Arc<Self>> {
        self.has_fixed_names.load(Relaxed).then(|| self.child(name)).flatten().filter(|child| child.is_fixed())
    }

    /// Whether the name is never looked up again, and can be neither moved nor removed.
    pub(super) fn is_fixed(&self) -> bool {
        self.cover.is_completed() || self.pinned.load(Relaxed)
    }

    /// The names in this folder that mounts hide, in order.
    pub(super) fn mount_points(&self) -> Vec<(Arc<[u8]>, Arc<Self>)> {
        let in_use = |(name, child): (&Arc<[u8]>, &Weak<Self>)| Some((name.clone(), child.upgrade()?));
        let mut children: Vec<_> = self.children.lock().iter().filter_map(in_use).collect();
        children.retain(|(_, child)| child.cover.is_completed());
        children
    }

    /// Whether this is `other` or lies below it.
    pub(super) fn is_within(self: &Arc<Self>, other: &Arc<Self>) -> bool {
        core::iter::successors(Some(self.clone()), |entry| entry.parent()).any(|entry| Arc::ptr_eq(&entry, other))
    }

    /// The owner and the permission bits, as they were last seen.
    pub(super) fn ownership(&self) -> Ownership {
        *self.ownership.lock()
    }

    /// Records the file's latest attributes.
    pub(super) fn observe(&self, metadata: &Metadata) {
        let old = core::mem::replace(&mut *self.ownership.lock(), metadata.into());
        if old != metadata.into() && self.is_folder() {
            shortcuts::outdate();
        }
    }

    /// Whether `metadata` describes this entry's file.
    pub(super) fn matches(&self, metadata: &Metadata) -> bool {
        self.id == metadata.into() && self.kind == metadata.kind()
    }

    pub(super) fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }

    pub(super) fn set_epoch(&self, epoch: u64) {
        self.epoch.store(epoch, Relaxed);
    }

    /// The entry for a name in this folder, if it is in use.
    pub(super) fn child(&self, name: &[u8]) -> Option<Arc<Self>> {
        self.children.lock().get(name).and_then(Weak::upgrade)
    }

    /// Makes `child` the entry for a name in this folder that has none. The caller holds `changes`.
    pub(super) fn attach(self: &Arc<Self>, name: &[u8], child: &Arc<Self>) {
        let name = Arc::<[u8]>::from(name);
        self.children.lock().insert(name.clone(), Arc::downgrade(child));
        let old =
            core::mem::replace(&mut *child.link.lock(), Link { parent: Some(self.clone()), name, removed: false });
        // A walk up from it may have come between `take` and here.
        if old.parent.is_some() && child.is_folder() {
            shortcuts::outdate();
        }
    }

    /// Takes a name's entry out of this folder, to attach it elsewhere. The caller holds `changes`.
    pub(super) fn take(&self, name: &[u8]) -> Option<Arc<Self>> {
        let child = self.children.lock().remove(name).as_ref().and_then(Weak::upgrade)?;
        if child.leads_on() {
            shortcuts::outdate();
        }
        Some(child)
    }

    /// Records that a name in this folder is gone. The caller holds `changes`.
    pub(super) fn forget(&self, name: &[u8]) {
        if let Some(child) = self.take(name) {
            child.link.lock().removed = true;
        }
    }

    /// Leaves the parent's list of children, and returns the parent.
    fn leave(&mut self) -> Option<Arc<Self>> {
        let link = self.link.get_mut();
        let parent = link.parent.take()?;
        let mut children = parent.children.lock();
        // A newer entry may have taken the name.
        if children.get(&link.name).is_some_and(|child| child.strong_count() == 0) {
            children.remove(&link.name);
        }
        drop(children);
        Some(parent)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut parent = self.leave();
        while let Some(mut last) = parent.and_then(Arc::into_inner) {
            parent = last.leave();
        }
    }
}
