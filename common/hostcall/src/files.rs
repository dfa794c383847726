//! Names and attributes in host folders.

use core::ops::Range;

use cloister_abi::{FileKind, FsStat, Metadata, Timespec};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Handle, Reply};

/// The most bytes that one call of [`Files::list`] fills.
pub const MAX_LISTING: usize = 32 * 1024;

/// A host file: one name in an open folder or, if the name is empty, the open file itself.
///
/// The kernel resolves paths, so a name holds no `/` and is never `..`, and the host follows no link.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Place<'a> {
    /// The folder, or the file.
    pub handle: Handle,
    /// The name in the folder.
    pub name: &'a [u8],
}

impl From<Handle> for Place<'_> {
    fn from(handle: Handle) -> Self {
        Self { handle, name: b"" }
    }
}

/// A new name's file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Make<'a> {
    /// An empty folder with this mode.
    Folder(u32),
    /// An empty regular file, a FIFO, a socket or a whiteout (character device 0:0), with this mode.
    Node(FileKind, u32),
    /// A symbolic link with this target.
    Symlink(&'a [u8]),
    /// A file that already exists.
    Link(Place<'a>),
}

/// Bytes that a file has besides its contents.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Detail<'a> {
    /// The target of a symbolic link.
    Target,
    /// The value of the extended attribute with this name.
    Attribute(&'a [u8]),
    /// The names of the extended attributes, each followed by a NUL.
    AttributeNames,
}

/// A change to a file, other than a write.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change<'a> {
    /// Sets the permission bits.
    Mode(u32),
    /// Sets the owner, the group or both.
    Owner(Option<u32>, Option<u32>),
    /// Sets the times of the last read and the last write, as `utimensat` does.
    Times(Timespec, Timespec),
    /// Sets the length of a file that is open for writing.
    Size(u64),
    /// Does what `fallocate` does with this mode, to a file that is open for writing.
    Allocate(u32, Range<u64>),
    /// Sets an extended attribute.
    SetAttribute {
        /// Its name.
        name: &'a [u8],
        /// Its value.
        value: &'a [u8],
        /// The flags of `setxattr`.
        flags: u32,
    },
    /// Removes the extended attribute with this name.
    RemoveAttribute(&'a [u8]),
}

/// The two parts of a sparse file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Extent {
    /// Bytes that are stored.
    Data,
    /// Zeros that are not, or the end of the file.
    Hole,
}

/// What comes before each name that [`Files::list`] gives.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
pub struct ListedName {
    /// The file's number.
    pub inode: u64,
    /// The position of the next name.
    pub next: u64,
    /// The file's type, as `d_type` gives it.
    pub kind: u8,
    /// The length of the name.
    pub length: u8,
}

host_calls! {
    /// Calls on the host's file systems.
    pub trait Files {
        /// Reads a file's attributes. Their form is checked; their values are whatever the host says.
        #[risk(Unsafe)]
        fn stat(&self, place: Place<'_>) -> Reply<Metadata>;

        /// Reads the attributes of the file system that holds an open file. They are only shown to the program.
        #[risk(Benign)]
        fn stat_fs(&self, handle: Handle) -> Reply<FsStat>;

        /// Opens or creates a file, with the flags of `open`, and reads its attributes. It never waits for a FIFO's
        /// other end. The host can give any file.
        #[risk(Unsafe)]
        fn open(&self, place: Place<'_>, flags: u32, mode: u32) -> Reply<(Handle, Metadata)>;

        /// Opens the host's copy of the trusted file that has this absolute path in the application's tree, for reading,
        /// and reads its attributes. It never waits for a FIFO's other end. All that is read from it is checked against
        /// the signed file.
        #[risk(Safe)]
        fn open_trusted(&self, path: &[u8]) -> Reply<(Handle, Metadata)>;

        /// Fills `buffer` with the names in an open folder, each after a [`ListedName`], and returns how many bytes that
        /// took: none at the end. It starts at `from`, or where the last call stopped. The form of each name is
        /// checked, but the host can hide or invent names.
        #[risk(Unsafe)]
        fn list(&self, folder: Handle, from: Option<u64>, buffer: &mut [u8]) -> Reply<usize>;

        /// Reads a link's target or extended attributes into `buffer`, and returns the length. The kernel follows a
        /// link only within the application's tree.
        #[risk(Unsafe)]
        fn inspect(&self, place: Place<'_>, detail: Detail<'_>, buffer: &mut [u8]) -> Reply<usize>;

        /// Finds where the first such extent at or after `offset` starts in an open file. The host can call data a hole.
        #[risk(Unsafe)]
        fn find(&self, handle: Handle, extent: Extent, offset: u64) -> Reply<u64>;

        /// Adds a name to a folder. The host can ignore it.
        #[risk(Benign)]
        fn make(&self, place: Place<'_>, what: Make<'_>) -> Reply<()>;

        /// Removes the name of an empty folder, or of any other file. The host can ignore it.
        #[risk(Benign)]
        fn remove(&self, place: Place<'_>, folder: bool) -> Reply<()>;

        /// Moves a name, with the flags of `renameat2`. The host can ignore it.
        #[risk(Benign)]
        fn rename(&self, from: Place<'_>, to: Place<'_>, flags: u32) -> Reply<()>;

        /// Changes a file's attributes or length. The host can ignore it.
        #[risk(Benign)]
        fn change(&self, place: Place<'_>, change: Change<'_>) -> Reply<()>;

        /// Makes what was written to an open file durable, or with `scope` all of its file system. The host can
        /// ignore it.
        #[risk(Benign)]
        fn flush(&self, handle: Handle, scope: Flush) -> Reply<()>;
    }
}

/// How much [`Files::flush`] makes durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flush {
    /// A file's contents, and the attributes needed to read them.
    Data,
    /// A file's contents and attributes.
    File,
    /// Everything in a file's file system.
    FileSystem,
}
