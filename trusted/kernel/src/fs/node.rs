//! What a file system implements.
//!
//! Before it calls a node, the VFS has resolved the path, checked permissions and the kinds of the files, and refused
//! changes to a read-only mount. A name is one component: never empty, `.`, `..` or too long. While the names in a
//! folder change, the VFS makes no other change to them.

use core::any::Any;
use core::ops::Range;

use cloister_abi::{DeviceId, FileKind, FsStat, Metadata, Timespec};

use super::{Entry, Ownership, Target};
use crate::file::{File, OpenFile};
use crate::prelude::*;

/// Which file this is. No two files that exist at once have the same, whatever mounts show them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileId {
    /// The file system.
    pub device: DeviceId,
    /// The number in it.
    pub inode: u64,
}

impl From<&Metadata> for FileId {
    fn from(metadata: &Metadata) -> Self {
        Self { device: metadata.device, inode: metadata.inode }
    }
}

/// How long the VFS may believe the result of a lookup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    /// Names change only through the VFS.
    Forever,
    /// Others can change them. The last component of a path is always looked up, and the rest every few milliseconds.
    Briefly,
    /// Names come and go by themselves, or mean something else to each caller.
    Never,
}

/// What is true of a file system as a whole.
pub trait FileSystem: Send + Sync {
    /// The type, as the list of mounts shows it.
    fn name(&self) -> &'static str;

    /// How long lookups hold.
    fn caching(&self) -> Caching;

    /// The attributes of the part that holds a file.
    fn stat(&self, at: At<'_>) -> Result<FsStat>;

    /// Makes everything that was written durable.
    fn sync(&self) -> Result<()> {
        Ok(())
    }
}

/// Who calls a node, and the name by which they reached it.
#[derive(Clone, Copy)]
pub struct At<'a> {
    /// The caller.
    pub task: &'a Task,
    /// The name.
    pub entry: &'a Arc<Entry>,
}

/// The result of a lookup.
pub struct Found {
    /// The file.
    pub node: Arc<dyn Node>,
    /// Its attributes.
    pub metadata: Metadata,
}

/// A file to make.
#[derive(Clone, Copy)]
pub struct New<'a> {
    /// Its type.
    pub kind: FileKind,
    /// Its owner and permission bits.
    pub ownership: Ownership,
    /// The device that a device file stands for.
    pub special: DeviceId,
    /// The target of a symbolic link.
    pub target: &'a [u8],
}

impl New<'_> {
    /// Whether it is a device other than a whiteout. That is character device 0:0, which marks a deleted file in a layer
    /// of an image, and which anyone may make.
    pub fn is_real_device(&self) -> bool {
        self.kind == FileKind::BlockDevice || self.kind == FileKind::CharDevice && self.special != DeviceId::default()
    }

    /// A file that root owns, and that is neither a device nor a symbolic link.
    pub const fn plain(kind: FileKind, mode: u32) -> Self {
        Self {
            kind,
            ownership: Ownership { uid: 0, gid: 0, mode },
            special: DeviceId { major: 0, minor: 0 },
            target: b"",
        }
    }
}

/// A rename, as the folder that the name leaves sees it.
#[derive(Clone, Copy)]
pub struct Move<'a> {
    /// The name.
    pub name: &'a [u8],
    /// The folder that it enters, in the same mount.
    pub folder: &'a Arc<Entry>,
    /// The name there.
    pub new_name: &'a [u8],
    /// `RENAME_NOREPLACE`, `RENAME_EXCHANGE` or neither.
    pub flags: u32,
}

/// A change to a file's attributes.
#[derive(Clone, Copy, Debug)]
pub enum Update {
    /// Sets the permission bits.
    Mode(u32),
    /// Sets the owner and the group, where they are given.
    Owner(Option<u32>, Option<u32>),
    /// Sets the times of the last read and the last write. Either may be `UTIME_NOW` or `UTIME_OMIT`.
    Times(Timespec, Timespec),
}

impl Update {
    /// What the times in a [`Times`](Self::Times) come to, where `None` leaves one as it is.
    pub fn resolve(times: [Timespec; 2], now: Timespec) -> [Option<Timespec>; 2] {
        times.map(|time| match u32::try_from(time.nanoseconds) {
            Ok(linux::UTIME_OMIT) => None,
            Ok(linux::UTIME_NOW) => Some(now),
            _ => Some(time),
        })
    }
}

/// Where a symbolic link leads.
pub enum Jump {
    /// To whatever this path names.
    Path(Arc<[u8]>),
    /// Straight to a file, which may have no name, as the links in `/proc/self/fd` do.
    To(Target),
}

/// One name in a listing.
#[derive(Clone, Copy, Debug)]
pub struct Listed<'a> {
    /// The name.
    pub name: &'a [u8],
    /// The file's number.
    pub inode: u64,
    /// The file's type, or `Anonymous` if finding it out takes a lookup.
    pub kind: FileKind,
    /// The position from which the listing goes on. It stays good while other names come and go.
    pub next: u64,
}

/// Takes the names of a listing. It returns false for one that it has no room for, which ends the listing.
pub type Visitor<'a> = dyn FnMut(Listed<'_>) -> bool + 'a;

/// Keeps a file within reach, whatever happens to its name.
pub type Hold = Option<Arc<dyn Any + Send + Sync>>;

/// A file of any kind. The defaults suit a file that cannot be changed.
pub trait Node: Any + Send + Sync {
    /// The attributes.
    fn stat(&self, at: At<'_>) -> Result<Metadata>;

    /// Opens the file. With `None`, the VFS supplies the usual open file for a folder or a device.
    fn open(self: Arc<Self>, _at: At<'_>, _flags: u32) -> Result<Option<Box<dyn File>>> {
        Ok(None)
    }

    /// The last step in opening a file that already existed. It may wait, as for the other end of a FIFO.
    fn complete_open(&self, _at: At<'_>, _file: &OpenFile) -> Result<()> {
        Ok(())
    }

    /// Keeps the file usable by a working folder or an `O_PATH` descriptor, if the node alone does not.
    fn hold(&self, _at: At<'_>) -> Result<Hold> {
        Ok(None)
    }

    /// Takes over what a later lookup of the same name and file learned. The VFS keeps this node and drops that one.
    fn refresh(&self, _later: &dyn Node) {}

    /// Changes attributes.
    fn update(&self, _at: At<'_>, _update: Update) -> Result<()> {
        Err(Errno::EPERM)
    }

    /// Finds a name in a folder.
    fn lookup(&self, _at: At<'_>, _name: &[u8]) -> Result<Found> {
        Err(Errno::ENOENT)
    }

    /// The attributes of a name in a folder.
    fn stat_name(&self, at: At<'_>, name: &[u8]) -> Result<Metadata> {
        Ok(self.lookup(at, name)?.metadata)
    }

    /// Finds and opens a file in one step, where that is faster. The VFS checks permissions
    /// afterwards. With `None` it takes the two steps.
    fn open_name(&self, _at: At<'_>, _name: &[u8], _flags: u32) -> Result<Option<(Found, Box<dyn File>)>> {
        Ok(None)
    }

    /// Lists a folder from position `from`, where 0 is the start, leaving out `.` and `..`.
    fn list(&self, _at: At<'_>, _from: u64, _visit: &mut Visitor<'_>) -> Result<()> {
        Ok(())
    }

    /// Makes a file in a folder.
    fn create(&self, _at: At<'_>, _name: &[u8], _new: New<'_>) -> Result<()> {
        Err(Errno::EPERM)
    }

    /// Makes and opens a regular file in a folder, or with no name as `O_TMPFILE` does.
    fn create_open(
        &self,
        _at: At<'_>,
        _name: Option<&[u8]>,
        _ownership: Ownership,
        _flags: u32,
    ) -> Result<(Found, Box<dyn File>)> {
        Err(Errno::EACCES)
    }

    /// Gives `file`, which is in the same mount and not a folder, a name in this folder.
    fn link(&self, _at: At<'_>, _name: &[u8], _file: &Arc<Entry>) -> Result<()> {
        Err(Errno::EPERM)
    }

    /// Removes from this folder the name of a folder, if that is empty, or of another file.
    fn remove(&self, _at: At<'_>, _name: &[u8], _folder: bool) -> Result<()> {
        Err(Errno::EPERM)
    }

    /// Moves a name out of this folder, or within it. A folder that it replaces must be empty.
    fn rename(&self, _at: At<'_>, _request: Move<'_>) -> Result<()> {
        Err(Errno::EPERM)
    }

    /// The target of a symbolic link.
    fn read_link(&self, _at: At<'_>) -> Result<Arc<[u8]>> {
        Err(Errno::EINVAL)
    }

    /// Whether the host chooses what it holds.
    fn is_the_hosts(&self) -> bool {
        false
    }

    /// Where a symbolic link leads.
    fn follow(&self, at: At<'_>) -> Result<Jump> {
        self.read_link(at).map(Jump::Path)
    }

    /// Sets the length of a regular file, which `file` has open for writing.
    fn resize(&self, _at: At<'_>, _file: &OpenFile, _size: u64) -> Result<()> {
        Err(Errno::EPERM)
    }

    /// Does what `fallocate` does, to a regular file that `file` has open for writing.
    fn allocate(&self, _at: At<'_>, _file: &OpenFile, _mode: u32, _range: Range<u64>) -> Result<()> {
        Err(Errno::EOPNOTSUPP)
    }

    /// The value of an extended attribute.
    fn attribute(&self, _at: At<'_>, _name: &[u8]) -> Result<Vec<u8>> {
        Err(Errno::EOPNOTSUPP)
    }

    /// The names of the extended attributes, each followed by a NUL.
    fn attribute_names(&self, _at: At<'_>) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    /// Sets an extended attribute, with the flags of `setxattr`, or with `None` removes it.
    fn set_attribute(&self, _at: At<'_>, _name: &[u8], _value: Option<&[u8]>, _flags: u32) -> Result<()> {
        Err(Errno::EOPNOTSUPP)
    }
}
