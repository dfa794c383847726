//! A file in a host folder.
//!
//! A node owns no handle. Open files, holds and the cache do, and the node uses any of theirs that is still open.
//! Without one it goes by its name in its parent. If that name has come to mean another file, the call fails with
//! `ESTALE`, and the VFS resolves the path again.

use core::any::Any;
use core::ops::Range;

use cloister_abi::{FileKind, Metadata};
use cloister_hostcall::files::{Change, Detail, Make, Place};

use super::file::{HostFile, HostFolder};
use super::readers::Kept;
use super::{Grant, stream};
use crate::file::{File, OpenFile};
use crate::fs::entry::Link;
use crate::fs::{At, Entry, Found, Hold, Move, New, Node, Ownership, Update, xattr};
use crate::host::{Host, OwnedHandle};
use crate::prelude::*;
use crate::stream::host_stream;

/// The flags of an open file that the host must know. Appending is asked for with each write.
const HOST_FLAGS: u32 = linux::O_ACCMODE | linux::O_DIRECTORY | linux::O_SYNC | linux::O_DSYNC;

#[derive(Default)]
struct Known {
    handles: Vec<Weak<OwnedHandle>>,
    /// A symbolic link's target, until the name is looked up again.
    target: Option<Arc<[u8]>>,
    /// A handle of a FIFO or a device that has been opened, since the open file does not share its own.
    held: Hold,
    kept: Kept,
}

pub struct HostNode {
    grant: &'static Grant,
    known: Mutex<Known>,
}

/// A name that was just found and is now missing has changed under us.
fn stale_if_missing(error: Errno) -> Errno {
    if error == Errno::ENOENT { Errno::ESTALE } else { error }
}

impl HostNode {
    pub fn new(grant: &'static Grant, handle: Option<&Arc<OwnedHandle>>) -> Arc<Self> {
        let known = Known { handles: handle.map(Arc::downgrade).into_iter().collect(), ..Known::default() };
        Arc::new(Self { grant, known: Mutex::new(known) })
    }

    pub fn of(entry: &Entry) -> Result<&Self> {
        (&*entry.node as &dyn Any).downcast_ref().ok_or(Errno::EXDEV)
    }

    fn host(&self) -> Host {
        self.grant.handles.host
    }

    fn open_handle(&self) -> Option<Arc<OwnedHandle>> {
        let handles = &mut self.known.lock().handles;
        loop {
            match handles.last()?.upgrade() {
                Some(handle) => return Some(handle),
                None => handles.pop(),
            };
        }
    }

    fn remember(&self, handle: Weak<OwnedHandle>) {
        let handles = &mut self.known.lock().handles;
        if handles.last().is_some_and(|last| last.ptr_eq(&handle)) {
            return;
        }
        if handles.len() == handles.capacity() {
            handles.retain(|handle| handle.strong_count() > 0);
            handles.reserve(handles.len());
        }
        handles.push(handle);
    }

    /// Calls `action` with the place that a file has by its name.
    fn by_name<T>(&self, entry: &Entry, action: impl FnOnce(Place<'_>) -> Result<T>) -> Result<T> {
        match entry.link() {
            Link { removed: true, .. } => Err(Errno::ESTALE),
            Link { parent: Some(parent), name, .. } => {
                let folder = Self::of(&parent)?.handle(&parent)?;
                action(Place { handle: folder.get(), name: &name }).map_err(stale_if_missing)
            }
            Link { parent: None, .. } => {
                action(Place { handle: self.grant.folder.get(), name: self.grant.file.as_deref().unwrap_or(b".") })
            }
        }
    }

    /// Calls `action` with the file's place.
    fn with_place<T>(&self, entry: &Entry, action: impl FnOnce(Place<'_>) -> Result<T>) -> Result<T> {
        match self.open_handle().filter(|_| self.grant.file.is_none()) {
            Some(handle) => action(handle.get().into()),
            None => self.by_name(entry, action),
        }
    }

    /// Opens `place`, which must still be the file of `entry`.
    fn open_place(&self, entry: &Entry, place: Place<'_>, flags: u32) -> Result<OwnedHandle> {
        let (handle, metadata) = self.grant.handles.open(place, flags, 0)?;
        // A granted file is whatever has its name, so that it can be replaced from outside.
        let replaced = self.grant.file.is_some() && metadata.kind() == entry.kind;
        require(replaced || entry.matches(&metadata), Errno::ESTALE)?;
        Ok(handle)
    }

    /// Opens the file itself.
    pub fn reopen(&self, entry: &Entry, flags: u32) -> Result<OwnedHandle> {
        match (self.by_name(entry, |place| self.open_place(entry, place, flags)), self.open_handle()) {
            (Err(Errno::ESTALE | Errno::ELOOP | Errno::EACCES), Some(handle)) => {
                self.open_place(entry, handle.get().into(), flags)
            }
            (result, _) => result,
        }
    }

    fn adopt(&self, handle: OwnedHandle) -> Arc<OwnedHandle> {
        let handle = Arc::new(handle);
        self.remember(Arc::downgrade(&handle));
        handle
    }

    /// Some handle of the file. It opens those of the folders above it that have none either.
    pub fn handle(&self, entry: &Arc<Entry>) -> Result<Arc<OwnedHandle>> {
        if let Some(handle) = self.open_handle() {
            return Ok(handle);
        }
        let (mut closed, mut here) = (Vec::new(), entry.clone());
        let mut handle = loop {
            if let Some(handle) = Self::of(&here)?.open_handle() {
                break handle;
            }
            let Link { parent, name, removed } = here.link();
            require(!removed, Errno::ESTALE)?;
            let Some(parent) = parent else { return Ok(self.adopt(self.reopen(entry, linux::O_PATH)?)) };
            closed.push((core::mem::replace(&mut here, parent), name));
        };
        for (entry, name) in closed.iter().rev() {
            let opened = self.open_place(entry, Place { handle: handle.get(), name }, linux::O_PATH);
            handle = Self::of(entry)?.adopt(opened.map_err(stale_if_missing)?);
            // A handle of anything else could keep a large file's blocks in use after its removal.
            if entry.is_folder() {
                self.grant.handles.keep(handle.clone());
            }
        }
        Ok(handle)
    }

    /// Calls `action` with the place of a name in this folder.
    #[inline(always)]
    fn with_name<T>(&self, folder: &Arc<Entry>, name: &[u8], action: impl FnOnce(Place<'_>) -> Result<T>) -> Result<T> {
        action(Place { handle: self.handle(folder)?.get(), name })
    }

    /// The node and the open file for a handle of a regular file or a folder.
    fn opened(&self, handle: Arc<OwnedHandle>, metadata: Metadata) -> (Found, Box<dyn File>) {
        (Found { node: Self::new(self.grant, Some(&handle)), metadata }, open_file(handle, metadata.kind()))
    }

    /// Gives a new file to the guest's user, where the host made it as the user who started the application.
    fn hand_over(&self, place: Place<'_>, made: Metadata, wanted: Ownership) -> Result<Metadata> {
        // Some file systems have one owner for all their files.
        if (made.uid, made.gid) == (wanted.uid, wanted.gid)
            || self.host().change(place, Change::Owner(Some(wanted.uid), Some(wanted.gid))).is_err()
        {
            return Ok(made);
        }
        if made.mode & (linux::S_ISUID | linux::S_ISGID) != 0 {
            self.host().change(place, Change::Mode(wanted.mode))?;
        }
        self.host().stat(place)
    }

    fn inspect(&self, at: At<'_>, detail: Detail<'_>, limit: usize) -> Result<Vec<u8>> {
        self.with_place(at.entry, |place| {
            at.task.with_scratch(limit, |buffer| self.host().inspect(place, detail, buffer).map(<[u8]>::to_vec))
        })
    }

    fn reshape(&self, at: At<'_>, file: &OpenFile, change: Change<'_>) -> Result<()> {
        let HostFile(handle) = file.downcast().ok_or(Errno::EINVAL)?;
        at.task.kernel.vfs.mapped_files.reshape(self.host(), (file, handle), change)
    }
}

fn open_file(handle: Arc<OwnedHandle>, kind: FileKind) -> Box<dyn File> {
    if kind == FileKind::Directory { Box::new(HostFolder::new(handle)) } else { Box::new(HostFile(handle)) }
}

impl Node for HostNode {
    fn stat(&self, at: At<'_>) -> Result<Metadata> {
        self.with_place(at.entry, |place| self.host().stat(place))
    }

    fn open(self: Arc<Self>, at: At<'_>, flags: u32) -> Result<Option<Box<dyn File>>> {
        match at.entry.kind {
            kind @ (FileKind::Regular | FileKind::Directory) => {
                Ok(Some(open_file(self.adopt(self.reopen(at.entry, flags & HOST_FLAGS)?), kind)))
            }
            FileKind::Fifo | FileKind::CharDevice => {
                host_stream(at.task, stream::open(&self, at, flags)?, flags).map(Some)
            }
            _ => Err(Errno::ENXIO),
        }
    }

    fn complete_open(&self, at: At<'_>, file: &OpenFile) -> Result<()> {
        if !at.entry.kind.is_stream() {
            return Ok(());
        }
        // The other end may have removed the name already.
        if let Ok(held) = self.hold(at) {
            self.known.lock().held = held;
        }
        let waits = file.flags() & (linux::O_ACCMODE | linux::O_NONBLOCK) == linux::O_RDONLY;
        if waits && at.entry.kind == FileKind::Fifo { stream::await_writer(at, file) } else { Ok(()) }
    }

    fn hold(&self, at: At<'_>) -> Result<Hold> {
        Ok(Some(self.handle(at.entry)?))
    }

    fn refresh(&self, later: &dyn Node) {
        self.known.lock().target = None;
        if let Some(handle) = (later as &dyn Any).downcast_ref::<Self>().and_then(Self::open_handle) {
            self.remember(Arc::downgrade(&handle));
        }
    }

    fn update(&self, at: At<'_>, update: Update) -> Result<()> {
        if matches!(update, Update::Times(..)) {
            // Earlier stores would overwrite the times if they reached the host afterwards.
            at.task.kernel.vfs.mapped_files.collect_file(at.entry.id)?;
        }
        self.with_place(at.entry, |place| self.host().change(place, update.into()))
    }

    fn lookup(&self, at: At<'_>, name: &[u8]) -> Result<Found> {
        self.stat_name(at, name).map(|metadata| Found { node: Self::new(self.grant, None), metadata })
    }

    fn stat_name(&self, at: At<'_>, name: &[u8]) -> Result<Metadata> {
        self.with_name(at.entry, name, |place| self.host().stat(place))
    }

    fn open_name(&self, at: At<'_>, name: &[u8], flags: u32) -> Result<Option<(Found, Box<dyn File>)>> {
        let only_reads = flags & HOST_FLAGS == linux::O_RDONLY;
        let candidate = only_reads.then(|| self.known.lock().kept.get(name)).flatten();
        if let Some(candidate) = candidate
            && let Ok(metadata) = self.stat_name(at, name)
            && let Some(handle) = candidate.confirm(&metadata)
        {
            return Ok(Some(self.opened(handle, metadata)));
        }
        match self.with_name(at.entry, name, |place| self.grant.handles.open(place, flags & HOST_FLAGS, 0)) {
            Ok((handle, metadata)) if matches!(metadata.kind(), FileKind::Regular | FileKind::Directory) => {
                let handle = Arc::new(handle);
                if only_reads && self.grant.handles.readers.keep(self.host(), &handle, &metadata) {
                    self.known.lock().kept.insert(name, &handle, &metadata);
                }
                Ok(Some(self.opened(handle, metadata)))
            }
            // Closing it to start again would tell the other end that we had come and gone.
            Ok((handle, metadata)) if metadata.kind().is_stream() => {
                Ok(Some((Found { node: Self::new(self.grant, None), metadata }, host_stream(at.task, handle, flags)?)))
            }
            Err(Errno::ENOENT) => Err(Errno::ENOENT),
            // It may be a link. If not, the slow way finds the error that Linux would give first.
            _ => Ok(None),
        }
    }

    fn create(&self, at: At<'_>, name: &[u8], new: New<'_>) -> Result<()> {
        let what = match new.kind {
            FileKind::Directory => Make::Folder(new.ownership.mode),
            FileKind::Symlink => Make::Symlink(new.target),
            _ if new.is_real_device() => return Err(Errno::EPERM),
            kind => Make::Node(kind, new.ownership.mode),
        };
        self.with_name(at.entry, name, |place| {
            self.host().make(place, what)?;
            // The file was made, even if someone outside has already removed it.
            match self.host().stat(place).and_then(|made| self.hand_over(place, made, new.ownership)) {
                Ok(_) | Err(Errno::ENOENT) => Ok(()),
                Err(error) => Err(error),
            }
        })
    }

    fn create_open(
        &self,
        at: At<'_>,
        name: Option<&[u8]>,
        ownership: Ownership,
        flags: u32,
    ) -> Result<(Found, Box<dyn File>)> {
        let creation = match name {
            Some(_) => linux::O_CREAT | linux::O_EXCL,
            None => flags & (linux::O_TMPFILE | linux::O_EXCL),
        };
        let open = |place: Place<'_>| self.grant.handles.open(place, (flags & HOST_FLAGS) | creation, ownership.mode);
        let (handle, made) = self.with_name(at.entry, name.unwrap_or(b"."), open)?;
        let metadata = self.hand_over(handle.get().into(), made, ownership)?;
        Ok(self.opened(Arc::new(handle), metadata))
    }

    fn link(&self, at: At<'_>, name: &[u8], file: &Arc<Entry>) -> Result<()> {
        let link = |old: Place<'_>| self.with_name(at.entry, name, |new| self.host().make(new, Make::Link(old)));
        Self::of(file)?.with_place(file, link)
    }

    fn remove(&self, at: At<'_>, name: &[u8], folder: bool) -> Result<()> {
        self.with_name(at.entry, name, |place| self.host().remove(place, folder))
    }

    fn rename(&self, at: At<'_>, request: Move<'_>) -> Result<()> {
        self.with_name(at.entry, request.name, |from| {
            let rename = |to: Place<'_>| self.host().rename(from, to, request.flags);
            Self::of(request.folder)?.with_name(request.folder, request.new_name, rename)
        })
    }

    fn is_the_hosts(&self) -> bool {
        true
    }

    fn read_link(&self, at: At<'_>) -> Result<Arc<[u8]>> {
        if let Some(target) = &self.known.lock().target {
            return Ok(target.clone());
        }
        let target = self.inspect(at, Detail::Target, linux::PATH_MAX.widen());
        let target =
            Arc::<[u8]>::from(target.map_err(|error| if error == Errno::EINVAL { Errno::ESTALE } else { error })?);
        self.known.lock().target = Some(target.clone());
        Ok(target)
    }

    fn resize(&self, at: At<'_>, file: &OpenFile, size: u64) -> Result<()> {
        self.reshape(at, file, Change::Size(size))
    }

    fn allocate(&self, at: At<'_>, file: &OpenFile, mode: u32, range: Range<u64>) -> Result<()> {
        self.reshape(at, file, Change::Allocate(mode, range))
    }

    fn attribute(&self, at: At<'_>, name: &[u8]) -> Result<Vec<u8>> {
        self.inspect(at, Detail::Attribute(name), xattr::MAX_VALUE)
    }

    fn attribute_names(&self, at: At<'_>) -> Result<Vec<u8>> {
        self.inspect(at, Detail::AttributeNames, xattr::MAX_VALUE)
    }

    fn set_attribute(&self, at: At<'_>, name: &[u8], value: Option<&[u8]>, flags: u32) -> Result<()> {
        let change = value.map_or(Change::RemoveAttribute(name), |value| Change::SetAttribute { name, value, flags });
        self.with_place(at.entry, |place| self.host().change(place, change))
    }
}
