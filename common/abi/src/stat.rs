//! What `stat` and `statfs` report, apart from how they lay it out.

use linux_raw_sys::general as linux;
use serde::{Deserialize, Serialize};

use crate::Timespec;

/// The type of a file. Each value is its `S_IFMT` bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(u32)]
pub enum FileKind {
    /// An object with no type, such as an epoll instance.
    Anonymous = 0,
    /// A pipe, named or not.
    Fifo = linux::S_IFIFO,
    /// A character device.
    CharDevice = linux::S_IFCHR,
    /// A folder.
    Directory = linux::S_IFDIR,
    /// A block device.
    BlockDevice = linux::S_IFBLK,
    /// An ordinary file.
    Regular = linux::S_IFREG,
    /// A symbolic link.
    Symlink = linux::S_IFLNK,
    /// A socket.
    Socket = linux::S_IFSOCK,
}

impl FileKind {
    /// The type that a mode names, if Linux has it.
    pub fn from_mode(mode: u32) -> Option<Self> {
        use FileKind::*;
        [Regular, Directory, Symlink, Fifo, CharDevice, BlockDevice, Socket, Anonymous]
            .into_iter()
            .find(|&kind| kind as u32 == mode & linux::S_IFMT)
    }

    /// Whether it is a FIFO or a character device, which has another end that sees it opened and closed.
    pub fn is_stream(self) -> bool {
        matches!(self, Self::Fifo | Self::CharDevice)
    }
}

/// A device number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeviceId {
    /// The driver.
    pub major: u32,
    /// The driver's device.
    pub minor: u32,
}

/// A file's attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    /// The file system that holds the file.
    pub device: DeviceId,
    /// The file's number in that file system.
    pub inode: u64,
    /// The type and the permission bits.
    pub mode: u32,
    /// The number of names.
    pub links: u32,
    /// The owner.
    pub uid: u32,
    /// The group.
    pub gid: u32,
    /// The device that a device file stands for.
    pub special: DeviceId,
    /// The length in bytes.
    pub size: u64,
    /// The best size for a transfer.
    pub block_size: u32,
    /// The space used, in units of 512 bytes.
    pub blocks: u64,
    /// The last read.
    pub accessed: Timespec,
    /// The last change of contents.
    pub modified: Timespec,
    /// The last change of contents or attributes.
    pub changed: Timespec,
    /// The creation, where the file system records it.
    pub born: Option<Timespec>,
}

impl Metadata {
    /// The type in `mode`.
    pub fn kind(&self) -> FileKind {
        FileKind::from_mode(self.mode).unwrap_or(FileKind::Anonymous)
    }
}

/// A file system's attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FsStat {
    /// The type's magic number.
    pub magic: u64,
    /// The unit of the block counts, in bytes.
    pub block_size: u64,
    /// The capacity.
    pub blocks: u64,
    /// Unused blocks.
    pub free_blocks: u64,
    /// Unused blocks that an ordinary user may take.
    pub available_blocks: u64,
    /// The most files that it can hold.
    pub inodes: u64,
    /// How many more files it can hold.
    pub free_inodes: u64,
}
