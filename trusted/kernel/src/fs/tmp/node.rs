//! A file in memory.

use core::any::Any;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::{DeviceId, FileKind, Metadata, Timespec};

use super::Tmp;
use super::data::Data;
use super::file::TmpFile;
use super::folder::Names;
use crate::file::{File, OpenFile};
use crate::fs::{At, Entry, Found, Move, New, Node, Ownership, Update, Visitor, xattr};
use crate::prelude::*;
use crate::quota::Share;
use crate::stream::Fifo;

/// What Linux's tmpfs adds to a folder's size for each name.
const NAME_SIZE: u64 = 20;

enum Content {
    Data(Data),
    Names(Names),
    Target(Arc<[u8]>),
    Fifo(Arc<Fifo>),
    Special(DeviceId),
}

pub struct State {
    ownership: Ownership,
    links: u32,
    /// Whether it may get a name though it has none, as after `O_TMPFILE`.
    linkable: bool,
    pub accessed: Timespec,
    pub modified: Timespec,
    pub changed: Timespec,
    born: Timespec,
    attributes: BTreeMap<Vec<u8>, (Vec<u8>, Share)>,
    content: Content,
}

impl State {
    pub fn data(&mut self) -> Result<&mut Data> {
        match &mut self.content {
            Content::Data(data) => Ok(data),
            _ => Err(Errno::EINVAL),
        }
    }

    /// The names in a folder that has not been removed.
    fn names(&mut self) -> Result<&mut Names> {
        match &mut self.content {
            Content::Names(names) if self.links > 0 => Ok(names),
            _ => Err(Errno::ENOENT),
        }
    }

    /// Records a change of contents.
    pub fn touch(&mut self, now: Timespec) {
        (self.modified, self.changed) = (now, now);
    }

    /// Records that a name of `gained` came into this folder, and one of `lost` left it.
    fn account(&mut self, gained: Option<&TmpNode>, lost: Option<&TmpNode>, now: Timespec) {
        let folders = |node: Option<&TmpNode>| u32::from(node.is_some_and(|node| node.kind == FileKind::Directory));
        self.links = self.links.saturating_add(folders(gained)).saturating_sub(folders(lost));
        self.touch(now);
    }
}

pub struct TmpNode {
    pub(super) system: &'static Tmp,
    pub inode: u64,
    pub kind: FileKind,
    pub state: Mutex<State>,
    _share: Share,
}

impl TmpNode {
    pub(super) fn new(system: &'static Tmp, new: New<'_>, share: Share) -> Arc<Self> {
        let content = match new.kind {
            FileKind::Regular => Content::Data(Data::new(system.budget)),
            FileKind::Directory => Content::Names(Names::default()),
            FileKind::Symlink => Content::Target(new.target.into()),
            FileKind::Fifo => Content::Fifo(Arc::default()),
            FileKind::CharDevice | FileKind::BlockDevice => Content::Special(new.special),
            FileKind::Socket | FileKind::Anonymous => Content::Special(DeviceId::default()),
        };
        let now = system.budget.now();
        let state = State {
            ownership: new.ownership,
            links: if new.kind == FileKind::Directory { 2 } else { 1 },
            linkable: false,
            accessed: now,
            modified: now,
            changed: now,
            born: now,
            attributes: BTreeMap::new(),
            content,
        };
        let inode = system.next_inode.fetch_add(1, Relaxed);
        Arc::new(Self { system, inode, kind: new.kind, state: Mutex::new(state), _share: share })
    }

    pub fn of(entry: &Entry) -> Result<Arc<Self>> {
        (entry.node.clone() as Arc<dyn Any + Send + Sync>).downcast().map_err(|_| Errno::EXDEV)
    }

    pub fn found(self: Arc<Self>) -> Found {
        Found { metadata: self.metadata(), node: self }
    }

    pub fn now(&self) -> Timespec {
        self.system.budget.now()
    }

    pub fn metadata(&self) -> Metadata {
        let state = self.state.lock();
        let (size, pages) = match &state.content {
            Content::Data(data) => (data.size(), data.pages()),
            Content::Names(names) => ((names.count() as u64 + 2) * NAME_SIZE, 0),
            Content::Target(target) => (target.len() as u64, 0),
            Content::Fifo(_) | Content::Special(_) => (0, 0),
        };
        Metadata {
            device: self.system.device,
            inode: self.inode,
            mode: self.kind as u32 | state.ownership.mode,
            links: state.links,
            uid: state.ownership.uid,
            gid: state.ownership.gid,
            special: if let Content::Special(device) = state.content { device } else { DeviceId::default() },
            size,
            block_size: 4096,
            blocks: pages * 8,
            accessed: state.accessed,
            modified: state.modified,
            changed: state.changed,
            born: Some(state.born),
        }
    }

    fn child(&self, name: &[u8]) -> Result<Arc<Self>> {
        self.state.lock().names()?.get(name).cloned()
    }

    /// Makes a file, and gives it a name in this folder if there is one.
    fn make(&self, name: Option<&[u8]>, new: New<'_>) -> Result<Arc<Self>> {
        let node = Self::new(self.system, new, self.system.budget.files.take(1)?);
        if let Some(name) = name {
            let mut folder = self.state.lock();
            folder.names()?.insert(name, node.clone(), None);
            folder.account(Some(&node), None, self.now());
        }
        Ok(node)
    }

    /// Records the loss of a name. A folder must be empty, and stays so.
    fn unlink(&self) -> Result<()> {
        let mut state = self.state.lock();
        state.links = match &state.content {
            Content::Names(names) if names.count() > 0 => return Err(Errno::ENOTEMPTY),
            Content::Names(_) => 0,
            _ => state.links.saturating_sub(1),
        };
        state.changed = self.now();
        Ok(())
    }

    fn change_data(&self, change: impl FnOnce(&mut Data) -> Result<()>) -> Result<()> {
        let mut state = self.state.lock();
        change(state.data()?)?;
        state.touch(self.now());
        Ok(())
    }
}

impl Node for TmpNode {
    fn stat(&self, _: At<'_>) -> Result<Metadata> {
        Ok(self.metadata())
    }

    fn open(self: Arc<Self>, at: At<'_>, flags: u32) -> Result<Option<Box<dyn File>>> {
        let fifo = match &self.state.lock().content {
            Content::Data(_) => return Ok(Some(Box::new(TmpFile(self.clone())))),
            Content::Fifo(fifo) => fifo.clone(),
            _ => return Ok(None),
        };
        fifo.open(at.task, flags).map(Some)
    }

    fn update(&self, _: At<'_>, update: Update) -> Result<()> {
        let (mut guard, now) = (self.state.lock(), self.now());
        let state = &mut *guard;
        match update {
            Update::Mode(mode) => {
                if let Content::Data(data) = &state.content
                    && (mode ^ state.ownership.mode) & 0o111 != 0
                {
                    data.require_unsealed(linux::F_SEAL_EXEC)?;
                }
                state.ownership.mode = mode;
            }
            Update::Owner(uid, gid) => {
                state.ownership.uid = uid.unwrap_or(state.ownership.uid);
                state.ownership.gid = gid.unwrap_or(state.ownership.gid);
            }
            Update::Times(accessed, modified) => {
                let [accessed, modified] = Update::resolve([accessed, modified], now);
                state.accessed = accessed.unwrap_or(state.accessed);
                state.modified = modified.unwrap_or(state.modified);
            }
        }
        state.changed = now;
        Ok(())
    }

    fn lookup(&self, _: At<'_>, name: &[u8]) -> Result<Found> {
        self.child(name).map(Self::found)
    }

    fn list(&self, _: At<'_>, from: u64, visit: &mut Visitor<'_>) -> Result<()> {
        self.state.lock().names()?.list(from, visit);
        Ok(())
    }

    fn create(&self, _: At<'_>, name: &[u8], new: New<'_>) -> Result<()> {
        self.make(Some(name), new).map(drop)
    }

    fn create_open(
        &self,
        _: At<'_>,
        name: Option<&[u8]>,
        ownership: Ownership,
        flags: u32,
    ) -> Result<(Found, Box<dyn File>)> {
        let node = self.make(name, New { ownership, ..New::plain(FileKind::Regular, 0) })?;
        if name.is_none() {
            let mut state = node.state.lock();
            (state.links, state.linkable) = (0, flags & linux::O_EXCL == 0);
        }
        Ok((node.clone().found(), Box::new(TmpFile(node))))
    }

    fn link(&self, _: At<'_>, name: &[u8], file: &Arc<Entry>) -> Result<()> {
        let (node, share, now) = (Self::of(file)?, self.system.budget.files.take(1)?, self.now());
        let mut folder = self.state.lock();
        let (names, mut state) = (folder.names()?, node.state.lock());
        require(state.links > 0 || state.linkable, Errno::ENOENT)?;
        state.links = state.links.checked_add(1).ok_or(Errno::EMLINK)?;
        (state.linkable, state.changed) = (false, now);
        names.insert(name, node.clone(), Some(share));
        folder.touch(now);
        Ok(())
    }

    fn remove(&self, _: At<'_>, name: &[u8], _folder: bool) -> Result<()> {
        let node = self.child(name)?;
        node.unlink()?;
        let mut folder = self.state.lock();
        folder.names()?.remove(name);
        folder.account(None, Some(&node), self.now());
        Ok(())
    }

    fn rename(&self, _: At<'_>, Move { name, folder, new_name, flags }: Move<'_>) -> Result<()> {
        let (folder, node, now) = (Self::of(folder)?, self.child(name)?, self.now());
        let exchange = flags == linux::RENAME_EXCHANGE;
        if let Some(replaced) = folder.child(new_name).ok().filter(|_| !exchange) {
            replaced.unlink()?;
        }
        // The new name comes before the old one goes, so that one who looks up either always finds a file.
        let share = self.state.lock().names()?.take_share(name);
        let (other, other_share) = {
            let mut state = folder.state.lock();
            let other_share = state.names()?.take_share(new_name);
            let other = state.names()?.insert(new_name, node.clone(), share);
            state.account(Some(&node), other.as_deref(), now);
            (other.filter(|_| exchange), other_share)
        };
        for moved in other.iter().chain([&node]) {
            moved.state.lock().changed = now;
        }
        let mut state = self.state.lock();
        match &other {
            Some(other) => drop(state.names()?.insert(name, other.clone(), other_share)),
            None => state.names()?.remove(name),
        }
        state.account(other.as_deref(), Some(&node), now);
        Ok(())
    }

    fn read_link(&self, _: At<'_>) -> Result<Arc<[u8]>> {
        match &self.state.lock().content {
            Content::Target(target) => Ok(target.clone()),
            _ => Err(Errno::EINVAL),
        }
    }

    fn resize(&self, _: At<'_>, _: &OpenFile, size: u64) -> Result<()> {
        self.change_data(|data| data.resize(size))
    }

    fn allocate(&self, _: At<'_>, _: &OpenFile, mode: u32, range: Range<u64>) -> Result<()> {
        self.change_data(|data| match mode & !linux::FALLOC_FL_KEEP_SIZE {
            0 => data.allocate(range, mode != 0),
            linux::FALLOC_FL_PUNCH_HOLE => data.punch_hole(range),
            _ => Err(Errno::EOPNOTSUPP),
        })
    }

    fn attribute(&self, _: At<'_>, name: &[u8]) -> Result<Vec<u8>> {
        xattr::refuse_access_lists(name)?;
        self.state.lock().attributes.get(name).map(|(value, _)| value.clone()).ok_or(Errno::ENODATA)
    }

    fn attribute_names(&self, _: At<'_>) -> Result<Vec<u8>> {
        Ok(self.state.lock().attributes.keys().flat_map(|name| name.iter().chain(&[0])).copied().collect())
    }

    fn set_attribute(&self, _: At<'_>, name: &[u8], value: Option<&[u8]>, flags: u32) -> Result<()> {
        xattr::refuse_access_lists(name)?;
        let mut state = self.state.lock();
        let exists = state.attributes.contains_key(name);
        require(!exists || flags & linux::XATTR_CREATE == 0, Errno::EEXIST)?;
        require(exists || (value.is_some() && flags & linux::XATTR_REPLACE == 0), Errno::ENODATA)?;
        if let Some(value) = value {
            let share = self.system.budget.files.take((name.len() + value.len()).div_ceil(1024) as u64)?;
            state.attributes.insert(name.into(), (value.into(), share));
        } else {
            state.attributes.remove(name);
        }
        state.changed = self.now();
        Ok(())
    }
}
