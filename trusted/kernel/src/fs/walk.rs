//! Path resolution. It recurses once for each symbolic link, of which a path can have 40.

use alloc::borrow::Cow;

use cloister_abi::{FileKind, Metadata};
use cloister_boot::journal::{Manner, Purpose};

use super::shortcuts::{self, Outcome};
use super::{Access, Caching, Jump, Location, MAX_NAME, Mount};
use crate::file::{Fd, OpenFile};
use crate::prelude::*;
use crate::process::Credentials;

const MAX_LINKS: u32 = 40;

/// How often a call starts again because a name changed under it.
const MAX_RETRIES: usize = 8;

bitflags::bitflags! {
    /// The limits that `openat2` can put on a path.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Resolve: u32 {
        /// Stay in one mount.
        const NO_XDEV = linux::RESOLVE_NO_XDEV;
        /// Follow no link that leads straight to a file.
        const NO_MAGICLINKS = linux::RESOLVE_NO_MAGICLINKS;
        /// Follow no link.
        const NO_SYMLINKS = linux::RESOLVE_NO_SYMLINKS;
        /// Stay below the starting folder.
        const BENEATH = linux::RESOLVE_BENEATH;
        /// Treat the starting folder as the root.
        const IN_ROOT = linux::RESOLVE_IN_ROOT;
    }
}

/// Whether a symbolic link at the end of a path is followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Follow {
    /// It is.
    Yes,
    /// Only if a slash comes after it.
    No,
}

impl Follow {
    /// What `AT_SYMLINK_NOFOLLOW` in `flags` asks for.
    pub fn from_flags(flags: u32) -> Self {
        if flags & linux::AT_SYMLINK_NOFOLLOW == 0 { Self::Yes } else { Self::No }
    }
}

/// What a path or a descriptor leads to.
#[derive(Clone)]
pub enum Target {
    /// A file in the tree.
    Location(Location),
    /// An open file that is in no file system, such as a pipe.
    File(Arc<OpenFile>),
}

impl From<Arc<OpenFile>> for Target {
    fn from(file: Arc<OpenFile>) -> Self {
        match file.location() {
            Some(location) => Self::Location(location.clone()),
            None => Self::File(file),
        }
    }
}

impl Target {
    /// The attributes.
    pub fn stat(&self, task: &Task) -> Result<Metadata> {
        match self {
            Self::Location(location) => location.stat(task),
            Self::File(file) => file.stat(task),
        }
    }

    /// The place in the tree, or `error` if there is none.
    pub fn into_location(self, error: Errno) -> Result<Location> {
        match self {
            Self::Location(location) => Ok(location),
            Self::File(_) => Err(error),
        }
    }

    fn into_folder(self) -> Result<Location> {
        let location = self.into_location(Errno::ENOTDIR)?;
        require(location.entry.is_folder(), Errno::ENOTDIR)?;
        Ok(location)
    }
}

/// A path, and how to resolve it.
#[derive(Clone, Copy)]
pub struct Path<'a> {
    /// Where a relative path starts: a folder's descriptor, or `AT_FDCWD`.
    pub folder: Fd,
    /// The path.
    pub text: &'a [u8],
    /// Whether an empty path names `folder` itself, which may then be any file.
    pub may_be_empty: bool,
    /// Limits on the way.
    pub limits: Resolve,
    /// Whose permissions count, if not the caller's.
    pub who: Option<&'a Credentials>,
}

impl<'a> Path<'a> {
    /// The descriptor that stands for the working folder.
    pub const WORKING_FOLDER: Fd = Fd(linux::AT_FDCWD);

    /// A path from the working folder.
    pub fn new(text: &'a [u8]) -> Self {
        Self::at(Self::WORKING_FOLDER, text, 0)
    }

    /// A path from `folder`, which may be empty if `flags` holds `AT_EMPTY_PATH`.
    pub fn at(folder: Fd, text: &'a [u8], flags: u32) -> Self {
        Self { folder, text, may_be_empty: flags & linux::AT_EMPTY_PATH != 0, limits: Resolve::empty(), who: None }
    }

    /// Finds the file.
    pub fn resolve(self, task: &Task, follow: Follow) -> Result<Target> {
        self.with(task, follow, Ok)
    }

    /// Finds the file and calls `action` with it, and again if its name turns out to have changed in between.
    pub fn with<T>(self, task: &Task, follow: Follow, mut action: impl FnMut(Target) -> Result<T>) -> Result<T> {
        if self.text.is_empty() && self.may_be_empty {
            return action(self.origin(task)?);
        }
        self.walk(task, Purpose::Read, |walk, start| action(walk.resolve(start, self.text, follow, false)?))
    }

    /// Reads the target of the symbolic link that it names.
    pub fn read_link(self, task: &Task) -> Result<Arc<[u8]>> {
        let read = |link: Target, no_link| {
            let link = link.into_location(no_link)?;
            require(link.entry.kind == FileKind::Symlink, no_link)?;
            link.read_link(task)
        };
        if self.text.is_empty() {
            return read(self.origin(task)?, Errno::ENOENT);
        }
        self.walk(task, Purpose::Read, |walk, start| {
            let (folder, last) = walk.parent(start, self.text)?;
            // `realpath` asks this of each folder on its way, so one is believed as it would be on the way.
            if let Some(known) = folder.entry.child(last.name)
                && known.is_folder()
                && folder.mount.caching == Caching::Briefly
                && known.epoch() == walk.epoch()
            {
                folder.with(known).record(task, Manner::Found);
                return Err(Errno::EINVAL);
            }
            read(walk.finish(&folder, last, Follow::No, false)?, Errno::EINVAL)
        })
    }

    /// Finds the file's attributes, and the mount that it is in.
    pub fn stat(self, task: &Task, follow: Follow) -> Result<(Metadata, Option<&'static Mount>)> {
        if !self.text.is_empty() || !self.may_be_empty {
            return self.walk(task, Purpose::Read, |walk, start| walk.stat(start, self.text, follow));
        }
        if self.folder == Self::WORKING_FOLDER {
            return describe(task, &self.origin(task)?);
        }
        let file = task.files().get(self.folder)?;
        Ok((file.stat(task)?, file.location().map(|location| location.mount)))
    }

    /// Calls `action` with the folder that holds the last component, and that component.
    pub(super) fn in_parent<T>(
        self,
        task: &Task,
        purpose: Purpose,
        mut action: impl FnMut(&Location, Last<'a>) -> Result<T>,
    ) -> Result<T> {
        self.walk(task, purpose, |walk, start| {
            let (folder, last) = walk.parent(start, self.text)?;
            action(&folder, last)
        })
    }

    fn origin(self, task: &Task) -> Result<Target> {
        match self.folder {
            Self::WORKING_FOLDER => Ok(Target::Location(task.fs().folder())),
            fd => task.files().get(fd).map(Target::from),
        }
    }

    /// Calls `action` with a walk and the folder to start from. If it fails in a way that an outdated name could
    /// explain, it is called again with a walk that believes none. The journal is told if it fails for want of a grant.
    pub(super) fn walk<T>(
        self,
        task: &Task,
        purpose: Purpose,
        mut action: impl FnMut(&mut Walk, &Location) -> Result<T>,
    ) -> Result<T> {
        require(!self.text.is_empty(), Errno::ENOENT)?;
        let absolute = self.text.starts_with(b"/") && !self.limits.contains(Resolve::IN_ROOT);
        let start = if absolute { task.fs().root() } else { self.origin(task)?.into_folder()? };
        let scoped = self.limits.intersects(Resolve::BENEATH | Resolve::IN_ROOT);
        let root = (absolute || scoped).then_some(Cow::Borrowed(&start));
        let caller = task.credentials();
        let who = self.who.unwrap_or(&caller);
        let mut walk = Walk {
            task,
            who,
            limits: self.limits,
            root,
            links: 0,
            is_led_by_host: false,
            epoch: None,
            trusting: true,
            trusted: false,
            is_repeatable: true,
            mount: start.mount,
        };
        for _ in 0..MAX_RETRIES {
            match action(&mut walk, &start) {
                Err(Errno::ESTALE) => {}
                Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES | Errno::ELOOP) if walk.trusted => {}
                result => {
                    match result {
                        Err(Errno::ENOENT) if walk.mount.may_hide_files() => start.deny(task, self.text, purpose),
                        // Only now is it plain that a file which was just being looked for was to be changed.
                        Err(Errno::EROFS) if purpose == Purpose::Read => start.deny(task, self.text, Purpose::Write),
                        Err(Errno::EROFS) => start.deny(task, self.text, purpose),
                        _ => {}
                    }
                    return result;
                }
            }
            (walk.links, walk.is_led_by_host, walk.trusting, walk.trusted) = (0, false, false, false);
        }
        Err(Errno::ESTALE)
    }
}

fn describe(task: &Task, target: &Target) -> Result<(Metadata, Option<&'static Mount>)> {
    let mount = match target {
        Target::Location(location) => Some(location.mount),
        Target::File(_) => None,
    };
    Ok((target.stat(task)?, mount))
}

/// The last component of a path.
#[derive(Clone, Copy)]
pub(super) struct Last<'a> {
    /// It is empty if the path is all slashes.
    pub name: &'a [u8],
    /// Whether a slash comes after it.
    pub slash: bool,
}

impl Last<'_> {
    /// Whether it is a name that a file system knows: not `.`, `..` or the root.
    pub fn is_name(self) -> bool {
        !matches!(self.name, b"" | b"." | b"..")
    }

    /// The name, unless it is too long.
    pub fn checked(&self) -> Result<&[u8]> {
        require(self.name.len() <= MAX_NAME, Errno::ENAMETOOLONG)?;
        Ok(self.name)
    }
}

/// One resolution of one path.
pub(super) struct Walk<'a> {
    pub task: &'a Task,
    who: &'a Credentials,
    limits: Resolve,
    root: Option<Cow<'a, Location>>,
    links: u32,
    /// Whether a private application has followed a link of the host's. It must then stay in public mounts, or the host
    /// could have it read out or overwrite its secrets.
    is_led_by_host: bool,
    epoch: Option<u64>,
    /// Whether to believe recent lookups of names that others can change, and whether one was believed.
    trusting: bool,
    trusted: bool,
    /// Whether every name so far means the same each time.
    is_repeatable: bool,
    /// The mount of the folder that was last searched.
    mount: &'static Mount,
}

impl Walk<'_> {
    fn root(&mut self) -> &Location {
        self.root.get_or_insert_with(|| Cow::Owned(self.task.fs().root()))
    }

    fn epoch(&mut self) -> u64 {
        *self.epoch.get_or_insert_with(|| self.task.kernel.vfs.epoch(self.task.kernel.host))
    }

    /// Moves from one place to another, if the limits allow it.
    fn cross(&self, from: &Location, to: Location) -> Result<Location> {
        require(!self.limits.contains(Resolve::NO_XDEV) || from.shares_mount(&to), Errno::EXDEV)?;
        require(!self.is_led_by_host || to.mount.is_public(), Errno::EACCES)?;
        Ok(to)
    }

    /// Walks to the folder that holds the last component, and checks that it may be searched.
    pub fn parent<'p>(&mut self, start: &Location, path: &'p [u8]) -> Result<(Location, Last<'p>)> {
        let Some(end) = path.iter().rposition(|&byte| byte != b'/') else {
            return Ok((self.begin(start, path)?, Last { name: b"", slash: true }));
        };
        let (way, name) =
            path[..=end].split_at(path[..end].iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1));
        let last = Last { name, slash: end + 1 < path.len() };
        let is_usual = self.links == 0 && self.limits.is_empty() && core::ptr::eq(self.who, &**self.task.credentials());
        if is_usual && let Some(folder) = self.take_shortcut(start, way) {
            return Ok((folder, last));
        }
        let shape = shortcuts::shape();
        let folder = self.search(start, way)?;
        if is_usual && self.is_repeatable {
            let Self { links, is_led_by_host, epoch, .. } = *self;
            self.task.shortcuts.add(
                start,
                way,
                shape,
                Outcome { folder: folder.clone(), links, is_led_by_host, epoch },
            );
        }
        Ok((folder, last))
    }

    fn take_shortcut(&mut self, start: &Location, way: &[u8]) -> Option<Location> {
        let Outcome { folder, links, is_led_by_host, epoch } = self.task.shortcuts.find(start, way)?;
        if epoch.is_some_and(|epoch| !self.trusting || epoch != self.epoch()) {
            return None;
        }
        self.trusted |= epoch.is_some();
        (self.links, self.is_led_by_host, self.mount) = (links, is_led_by_host, folder.mount);
        Some(folder)
    }

    /// Walks through folders alone, and checks that each may be searched.
    fn search(&mut self, start: &Location, way: &[u8]) -> Result<Location> {
        let mut folder = self.begin(start, way)?;
        let mut names = way.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        loop {
            self.mount = folder.mount;
            self.is_repeatable &= folder.mount.caching != Caching::Never;
            folder.check_as(self.task, self.who, Access::EXECUTE)?;
            let Some(name) = names.next() else { return Ok(folder) };
            let child = self.step(&folder, name, true)?;
            folder = self.arrive(&folder, child, Follow::Yes, true)?.into_folder()?;
        }
    }

    /// Where `path` starts.
    fn begin(&mut self, start: &Location, path: &[u8]) -> Result<Location> {
        if path.starts_with(b"/") {
            require(!self.limits.contains(Resolve::BENEATH), Errno::EXDEV)?;
            if self.root() != start {
                let root = self.root().clone();
                return self.cross(start, root);
            }
        }
        Ok(start.clone())
    }

    /// Goes from a folder to one component, which is `on_the_way` if more come after it. It follows no link.
    pub fn step(&mut self, folder: &Location, name: &[u8], on_the_way: bool) -> Result<Location> {
        let next = match name {
            b"" | b"." => return Ok(folder.clone()),
            b".." => self.up(folder)?,
            _ => self.down(folder, name, on_the_way)?,
        };
        // A folder on the way comes with what is found in it, unless the path leaves it again.
        if name == b".." {
            folder.record(self.task, Manner::Found);
        } else if !on_the_way || !next.entry.is_folder() {
            next.record(self.task, Manner::Found);
        }
        self.cross(folder, next.uncovered())
    }

    fn up(&mut self, folder: &Location) -> Result<Location> {
        let root = self.root().clone();
        let Some((parent, _)) = folder.above(&root) else {
            require(!self.limits.contains(Resolve::BENEATH), Errno::EXDEV)?;
            return Ok(folder.clone());
        };
        // A rename may have taken the folder out from under the root of a confined walk.
        let confined = self.limits.intersects(Resolve::BENEATH | Resolve::IN_ROOT);
        require(!confined || parent.path_from(&root).1, Errno::EAGAIN)?;
        Ok(parent)
    }

    fn down(&mut self, folder: &Location, name: &[u8], on_the_way: bool) -> Result<Location> {
        require(name.len() <= MAX_NAME, Errno::ENAMETOOLONG)?;
        let briefly = folder.mount.caching == Caching::Briefly;
        if let Some(known) = folder.entry.child(name) {
            // The permissions of anything but a folder can change under another name, and a lookup reads them again.
            if (!briefly && (on_the_way || known.is_folder())) || known.is_fixed() {
                return Ok(folder.with(known));
            }
            if on_the_way && self.trusting && known.epoch() == self.epoch() {
                self.trusted = true;
                return Ok(folder.with(known));
            }
        }
        let epoch = if briefly { self.epoch() } else { 0 };
        let _changes = folder.entry.changes.lock();
        let (child, _) = folder.lookup(self.task, name)?;
        child.entry.set_epoch(epoch);
        Ok(child)
    }

    /// Reads a symbolic link in order to follow it.
    pub fn jump(&mut self, link: &Location) -> Result<Jump> {
        self.links += 1;
        require(self.links <= MAX_LINKS && !self.limits.contains(Resolve::NO_SYMLINKS), Errno::ELOOP)?;
        self.is_led_by_host |= self.task.kernel.is_private && link.entry.node.is_the_hosts();
        // A layer keeps its own files beside the host's.
        require(!self.is_led_by_host || link.mount.is_public(), Errno::EACCES)?;
        let jump = link.entry.node.follow(link.at(self.task))?;
        if let Jump::To(target) = &jump {
            require(!self.limits.contains(Resolve::NO_MAGICLINKS), Errno::ELOOP)?;
            let stays = matches!(target, Target::Location(to) if to.shares_mount(link));
            require(stays || !self.limits.contains(Resolve::NO_XDEV), Errno::EXDEV)?;
            require(!self.limits.intersects(Resolve::BENEATH | Resolve::IN_ROOT), Errno::EXDEV)?;
            if let Target::Location(location) = target {
                location.entry.observe(&location.stat(self.task)?);
            }
        }
        Ok(jump)
    }

    /// What `child`, which was found in `folder`, leads to.
    fn arrive(&mut self, folder: &Location, child: Location, follow: Follow, on_the_way: bool) -> Result<Target> {
        if child.entry.kind != FileKind::Symlink || follow == Follow::No {
            return Ok(Target::Location(child));
        }
        match self.jump(&child)? {
            Jump::Path(path) => self.resolve(folder, &path, Follow::Yes, on_the_way),
            Jump::To(target) => Ok(target),
        }
    }

    /// Walks a whole path.
    pub fn resolve(&mut self, start: &Location, path: &[u8], follow: Follow, on_the_way: bool) -> Result<Target> {
        let (folder, last) = self.parent(start, path)?;
        self.finish(&folder, last, follow, on_the_way)
    }

    fn finish(&mut self, folder: &Location, last: Last<'_>, follow: Follow, on_the_way: bool) -> Result<Target> {
        let child = self.step(folder, last.name, on_the_way)?;
        if last.slash {
            self.arrive(folder, child, Follow::Yes, on_the_way)?.into_folder().map(Target::Location)
        } else {
            self.arrive(folder, child, follow, on_the_way)
        }
    }

    /// Whether the last component can go straight to the folder's file system: it is a name that no mount hides.
    pub fn is_plain(folder: &Location, last: Last<'_>) -> bool {
        last.is_name() && last.name.len() <= MAX_NAME && folder.entry.fixed_child(last.name).is_none()
    }

    /// Finds a file's attributes, with no entry for it where that is possible.
    fn stat(&mut self, start: &Location, path: &[u8], follow: Follow) -> Result<(Metadata, Option<&'static Mount>)> {
        let (folder, last) = self.parent(start, path)?;
        if !last.slash && Self::is_plain(&folder, last) {
            let metadata = folder.entry.node.stat_name(folder.at(self.task), last.name)?;
            folder.record_name(self.task, last.name);
            if follow == Follow::No || metadata.kind() != FileKind::Symlink {
                return Ok((metadata, Some(folder.mount)));
            }
        }
        describe(self.task, &self.finish(&folder, last, follow, false)?)
    }
}
