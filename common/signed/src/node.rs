//! What is signed about one file, folder or link.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::{Contents, Folder};

/// The longest path, and so the longest target of a link, that Linux takes.
pub const MAX_PATH: usize = 4095;

/// A file, folder or link. One that came from a statement or a listing has every field in range.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// Its inode number. The builder gives each node of a signed file its own, counting from 1.
    pub number: u64,
    /// The permission bits, with set-user-id, set-group-id and sticky.
    pub mode: u16,
    /// The owner.
    pub uid: u32,
    /// The group.
    pub gid: u32,
    /// When it was last written.
    pub modified: Time,
    /// What it is.
    pub kind: Kind,
}

/// What a [`Node`] is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// A regular file.
    File(Contents),
    /// A folder.
    Folder(Folder),
    /// A symbolic link with this target.
    Link(Vec<u8>),
}

/// A moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time {
    /// Whole seconds since 1970.
    pub seconds: i64,
    /// Nanoseconds past them.
    pub nanoseconds: u32,
}

impl Node {
    /// Whether Linux could have such a file.
    pub(crate) fn is_valid(&self) -> bool {
        let fits = |count: u64| i64::try_from(count).is_ok();
        let is_kind_valid = match &self.kind {
            Kind::File(contents) => fits(contents.size),
            Kind::Folder(folder) => fits(folder.count),
            Kind::Link(target) => (1..=MAX_PATH).contains(&target.len()) && !target.contains(&0),
        };
        is_kind_valid && self.mode <= 0o7777 && self.modified.nanoseconds < 1_000_000_000
    }
}
