//! The keys and values that make a file system of a sorted map.
//!
//! A key is an inode number, a kind and a suffix. Numbers in keys are big-endian, so a file's records lie together and
//! in order. Inode 0 has the records of the volume itself.

use cloister_abi::{DeviceId, FileKind, Metadata, Timespec};
use zerocopy::little_endian::I64;

use crate::prelude::*;

/// The largest size of a file, as on Linux.
pub const MAX_SIZE: u64 = i64::MAX.cast_unsigned();
/// The owner of the volume's own records.
pub const VOLUME: u64 = 0;
const PREFIX: usize = 9;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A file's attributes.
    Inode = 0,
    /// A piece of a symbolic link's target.
    Target = 1,
    /// A piece of an extended attribute, by name.
    Attribute = 2,
    /// A folder's entry, by name.
    Name = 3,
    /// The same entry, by its position in a listing.
    Position = 4,
    /// Pointers to a part of a file's contents.
    Chunk = 5,
    /// The volume's counters.
    Totals = 16,
    /// A file with no name, to be removed when nobody holds it.
    Orphan = 17,
    /// A file that was cut short, and may still have chunks past its end.
    Cut = 18,
    /// A page of the bitmap of blocks that hold contents.
    Used = 19,
}

impl Kind {
    pub fn key(self, inode: u64, suffix: &[u8]) -> Vec<u8> {
        [&inode.to_be_bytes()[..], &[self as u8], suffix].concat()
    }

    pub fn numbered(self, inode: u64, number: u64) -> Vec<u8> {
        self.key(inode, &number.to_be_bytes())
    }

    pub fn matches(self, key: &[u8]) -> bool {
        key.get(PREFIX - 1) == Some(&(self as u8))
    }
}

/// The inode that a key belongs to.
pub fn owner(key: &[u8]) -> u64 {
    key.first_chunk().map_or(VOLUME, |&number| u64::from_be_bytes(number))
}

pub fn suffix(key: &[u8]) -> &[u8] {
    key.get(PREFIX..).unwrap_or_default()
}

/// The number that a key ends in.
pub fn number(key: &[u8]) -> Result<u64> {
    suffix(key).try_into().map(u64::from_be_bytes).map_err(|_| Error::Damaged)
}

pub fn decode<T: FromBytes>(value: &[u8]) -> Result<T> {
    T::read_from_bytes(value).map_err(|_| Error::Damaged)
}

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Totals {
    /// The highest inode number so far. None is used twice.
    pub last_inode: U64,
    pub files: U64,
}

/// What a name leads to. In a `Position` record the name follows it.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Name {
    pub inode: U64,
    pub position: U64,
    /// The type bits of the file's mode.
    pub kind: U32,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct StoredTime(I64, U32);

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct StoredInode {
    mode: U32,
    links: U32,
    uid: U32,
    gid: U32,
    special: [U32; 2],
    size: U64,
    blocks: U64,
    parent: U64,
    added: U64,
    times: [StoredTime; 4],
}

#[derive(Clone, Copy, Default)]
pub struct Inode {
    pub number: u64,
    pub mode: u32,
    pub links: u32,
    pub uid: u32,
    pub gid: u32,
    pub special: DeviceId,
    /// The bytes in a file or a link's target, or the names in a folder.
    pub size: u64,
    pub blocks: u64,
    /// The folder that holds a folder.
    pub parent: u64,
    /// How many names a folder has ever been given.
    pub added: u64,
    pub accessed: Timespec,
    pub modified: Timespec,
    pub changed: Timespec,
    pub born: Timespec,
}

impl Inode {
    pub fn decode(number: u64, value: &[u8]) -> Result<Self> {
        let stored: StoredInode = decode(value)?;
        sound(stored.size.get() <= MAX_SIZE && stored.times.iter().all(|time| time.1.get() < 1_000_000_000))?;
        let [accessed, modified, changed, born] =
            stored.times.map(|time| Timespec { seconds: time.0.get(), nanoseconds: time.1.get().into() });
        Ok(Self {
            number,
            mode: stored.mode.get(),
            links: stored.links.get(),
            uid: stored.uid.get(),
            gid: stored.gid.get(),
            special: DeviceId { major: stored.special[0].get(), minor: stored.special[1].get() },
            size: stored.size.get(),
            blocks: stored.blocks.get(),
            parent: stored.parent.get(),
            added: stored.added.get(),
            accessed,
            modified,
            changed,
            born,
        })
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        let time = |time: Timespec| match u32::try_from(time.nanoseconds) {
            Ok(nanoseconds @ ..1_000_000_000) => Ok(StoredTime(time.seconds.into(), nanoseconds.into())),
            _ => Err(Error::Refused(Errno::EINVAL)),
        };
        let stored = StoredInode {
            mode: self.mode.into(),
            links: self.links.into(),
            uid: self.uid.into(),
            gid: self.gid.into(),
            special: [self.special.major.into(), self.special.minor.into()],
            size: self.size.into(),
            blocks: self.blocks.into(),
            parent: self.parent.into(),
            added: self.added.into(),
            times: [time(self.accessed)?, time(self.modified)?, time(self.changed)?, time(self.born)?],
        };
        Ok(stored.as_bytes().to_vec())
    }

    pub fn kind(&self) -> FileKind {
        FileKind::from_mode(self.mode).unwrap_or(FileKind::Anonymous)
    }

    pub fn is_folder(&self) -> bool {
        self.kind() == FileKind::Directory
    }

    /// Records a change of contents.
    pub fn touch(&mut self, now: Timespec) {
        (self.modified, self.changed) = (now, now);
    }

    pub fn metadata(&self) -> Metadata {
        Metadata {
            device: DeviceId::default(),
            inode: self.number,
            mode: self.mode,
            links: self.links,
            uid: self.uid,
            gid: self.gid,
            special: self.special,
            // A folder's size is the one that tmpfs gives.
            size: if self.is_folder() { (self.size + 2).saturating_mul(20) } else { self.size },
            block_size: 4096,
            blocks: self.blocks.saturating_mul(BLOCK / 512),
            accessed: self.accessed,
            modified: self.modified,
            changed: self.changed,
            born: Some(self.born),
        }
    }
}
