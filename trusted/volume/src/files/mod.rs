//! The file system: names, contents and attributes. Each operation is one transaction unless it says otherwise.

mod attributes;
mod cached;
mod contents;
mod lifetime;
mod names;

pub use attributes::{AttributeMode, Update};
pub use cached::Times;
use cloister_abi::{DeviceId, FileKind};
pub use lifetime::make_top_folder;
pub use names::{Listed, Rename};

/// The inode number of the folder that holds everything.
pub const TOP_FOLDER: u64 = 1;

/// The bits of a mode that are not the file's type.
const PERMISSIONS: u32 = 0o7777;

/// A file to make.
#[derive(Clone, Copy, Debug)]
pub struct New<'a> {
    /// Its type.
    pub kind: FileKind,
    /// Its permission bits.
    pub mode: u32,
    /// Its owner.
    pub uid: u32,
    /// Its group.
    pub gid: u32,
    /// The device that a device file stands for.
    pub special: DeviceId,
    /// The target of a symbolic link.
    pub target: &'a [u8],
}

impl New<'_> {
    /// A file that root owns, and that is neither a device nor a symbolic link.
    pub const fn plain(kind: FileKind, mode: u32) -> Self {
        Self { kind, mode, uid: 0, gid: 0, special: DeviceId { major: 0, minor: 0 }, target: b"" }
    }
}
