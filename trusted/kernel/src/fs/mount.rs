//! Mounts, and places in the tree that they make up.

use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::{FileKind, FsStat, Metadata};

use super::entry::Link;
use super::{At, Caching, Entry, FileSystem, Found, Hold, Tables, Vfs, host, tmp, trusted};
use crate::file::OpenFile;
use crate::prelude::*;

/// A file system, or part of one, in the application's tree. It stays for as long as the application runs.
pub struct Mount {
    /// Its number, from 1.
    pub id: u32,
    /// What it shows.
    pub system: Arc<dyn FileSystem>,
    /// What it hides. The root has none.
    pub point: Option<Location>,
    /// Whether programs may change it.
    pub writable: bool,
    pub(super) caching: Caching,
    pub(super) tables: &'static Tables,
    top: Arc<Entry>,
}

impl Mount {
    pub(super) fn new(
        tables: &'static Tables,
        id: u32,
        system: Arc<dyn FileSystem>,
        top: Found,
        point: Option<Location>,
        writable: bool,
    ) -> &'static Self {
        let (caching, top) = (system.caching(), Entry::new(top, Link::default()));
        Box::leak(Box::new(Self { id, system, point, writable, caching, tables, top }))
    }

    /// Whether the host knows all that it shows. The read-only folders in memory are those that lead to other mounts.
    pub(super) fn is_public(&self) -> bool {
        matches!((self.system.name(), self.writable), (host::NAME | trusted::NAME, _) | (tmp::NAME, false))
    }

    /// The folder or file at the top.
    pub fn top(&'static self) -> Location {
        Location { mount: self, entry: self.top.clone() }
    }
}

impl Vfs {
    /// Hides `point`, which no mount hides yet, under `top`.
    pub fn mount(&self, point: Location, system: Arc<dyn FileSystem>, top: Found, writable: bool) -> Result<()> {
        require(point.entry.is_folder() == (top.metadata.kind() == FileKind::Directory), Errno::ENOTDIR)?;
        let mut mounts = self.mounts.lock();
        require(!point.entry.cover.is_completed(), Errno::EBUSY)?;
        let id = self.next_mount.fetch_add(1, Relaxed);
        let mount = Mount::new(self.tables, id, system, top, Some(point.clone()), writable);
        point.entry.hide_under(mount);
        mounts.push(mount);
        Ok(())
    }

    /// A mount that is not in the tree, for the kernel's own use.
    pub(super) fn mount_aside(&self, system: Arc<dyn FileSystem>, top: Found) -> &'static Mount {
        Mount::new(self.tables, self.next_mount.fetch_add(1, Relaxed), system, top, None, true)
    }
}

/// A file, and the name and mount by which it was reached.
#[derive(Clone)]
pub struct Location {
    /// The mount.
    pub mount: &'static Mount,
    /// The name in it.
    pub entry: Arc<Entry>,
}

impl PartialEq for Location {
    fn eq(&self, other: &Self) -> bool {
        // No two mounts share an entry.
        Arc::ptr_eq(&self.entry, &other.entry)
    }
}

impl Location {
    /// What a call of this file's node needs.
    pub fn at<'a>(&'a self, task: &'a Task) -> At<'a> {
        At { task, entry: &self.entry }
    }

    /// Keeps this meaning the same file, whatever happens to its name, so that what was checked is what is used.
    pub(super) fn hold(&self, task: &Task) -> Result<Hold> {
        self.entry.node.hold(self.at(task))
    }

    /// The file's attributes.
    pub fn stat(&self, task: &Task) -> Result<Metadata> {
        self.entry.node.stat(self.at(task))
    }

    /// The attributes of the file's file system.
    pub fn stat_fs(&self, task: &Task) -> Result<FsStat> {
        self.mount.system.stat(self.at(task))
    }

    /// The target of a symbolic link.
    pub fn read_link(&self, task: &Task) -> Result<Arc<[u8]>> {
        self.entry.node.read_link(self.at(task))
    }

    /// Whether this is the top of its mount.
    pub fn is_top(&self) -> bool {
        Arc::ptr_eq(&self.entry, &self.mount.top)
    }

    /// Whether both are in one mount.
    pub(super) fn shares_mount(&self, other: &Self) -> bool {
        self.mount.id == other.mount.id
    }

    pub(super) fn require_writable(&self) -> Result<()> {
        require(self.mount.writable, Errno::EROFS)
    }

    /// Another entry of the same mount.
    pub(super) fn with(&self, entry: Arc<Entry>) -> Self {
        Self { mount: self.mount, entry }
    }

    /// What shows here: the top of the last mount on this name, if there is one.
    pub(super) fn uncovered(mut self) -> Self {
        while let Some(mount) = self.entry.cover.get() {
            self = mount.top();
        }
        self
    }

    /// The folder that holds this file and the name in it, or `None` at `root` or at the top of the whole tree.
    pub(super) fn above(&self, root: &Self) -> Option<(Self, Arc<[u8]>)> {
        let mut here = self;
        while here != root {
            if let Link { parent: Some(parent), name, .. } = here.entry.link() {
                return Some((here.with(parent), name));
            }
            here = here.mount.point.as_ref()?;
        }
        None
    }

    /// The path from `root`, and whether it starts there. If not, it starts at the top of the whole tree.
    pub fn path_from(&self, root: &Self) -> (Vec<u8>, bool) {
        let (mut here, mut names) = (self.clone(), Vec::new());
        while let Some((folder, name)) = here.above(root) {
            names.push(name);
            here = folder;
        }
        let path: Vec<u8> = names.iter().rev().flat_map(|name| b"/".iter().chain(name.iter())).copied().collect();
        (if path.is_empty() { b"/".into() } else { path }, here.uncovered() == root.clone().uncovered())
    }

    /// The path as `/proc` shows it to `task`.
    pub fn path(&self, task: &Task) -> Vec<u8> {
        let (mut path, _) = self.path_from(&task.fs().root());
        if self.entry.is_removed() {
            path.extend_from_slice(b" (deleted)");
        }
        path
    }

    /// Asks the file system about a name in this folder, whatever mount hides it. The caller holds `changes`.
    pub(super) fn lookup(&self, task: &Task, name: &[u8]) -> Result<(Self, Metadata)> {
        if let Some(hidden) = self.entry.fixed_child(name) {
            let hidden = self.with(hidden);
            return hidden.clone().uncovered().stat(task).map(|metadata| (hidden, metadata));
        }
        match self.entry.node.lookup(self.at(task), name) {
            Ok(found) => {
                let metadata = found.metadata;
                Ok((self.admit(task, name, found), metadata))
            }
            Err(error) => {
                if error == Errno::ENOENT {
                    self.entry.forget(name);
                }
                Err(error)
            }
        }
    }

    /// Brings the tree up to date with what a name in this folder leads to. The caller holds `changes`.
    pub(super) fn admit(&self, task: &Task, name: &[u8], found: Found) -> Self {
        if self.mount.caching == Caching::Never {
            let link = Link { parent: Some(self.entry.clone()), name: name.into(), removed: false };
            return self.with(Entry::new(found, link));
        }
        match self.entry.child(name) {
            Some(known) if known.matches(&found.metadata) => {
                known.observe(&found.metadata);
                known.node.refresh(&*found.node);
                return self.with(known);
            }
            Some(_) => self.entry.forget(name),
            None => {}
        }
        let entry = Entry::new(found, Link::default());
        self.entry.attach(name, &entry);
        if entry.leads_on() {
            task.kernel.vfs.keep(entry.clone());
        }
        self.with(entry)
    }

    /// Says that this file moved, went or changed its permissions. If paths lead through it, any other grant that shows
    /// it must look again.
    pub(super) fn invalidate(&self, task: &Task) {
        match self.mount.caching {
            Caching::Briefly if self.entry.leads_on() => drop(task.kernel.vfs.generation.fetch_add(1, Relaxed)),
            Caching::Briefly => task.kernel.vfs.handles.release(self.entry.id),
            _ => {}
        }
    }
}

impl OpenFile {
    /// The path as `/proc/self/fd` shows it to `task`.
    pub fn path(&self, task: &Task) -> Vec<u8> {
        self.location().map_or_else(|| self.inner().describe().into_bytes(), |location| location.path(task))
    }
}
