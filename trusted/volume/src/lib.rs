//! An encrypted file system that survives crashes, on a disk that is not trusted. `docs/volume-format.md` has the format.
//!
//! Each layer uses only those above it in this list:
//!
//! | Module | Job |
//! |---|---|
//! | `cipher`, `device` | Blocks that can be read only through the pointer that was made when they were written |
//! | `space` | Which blocks may be written |
//! | `tree` | A sorted map in such blocks, which is never changed in place |
//! | `store` | Transactions on the file system's records, kept in memory until they are merged into the tree |
//! | `header`, `log`, `journal` | Making transactions durable, and finding them again |
//! | `files` | Names, contents and attributes |
//!
//! Locks, from first taken to last:
//!   one of `Volume::files` (held to change a file's contents)
//!     `Volume::journal` (held over a commit's flushes)
//!       `Volume::store` (never held over a flush or a merge, nor while contents are read, written or encrypted)
//!         `Cache::nodes`, `Cipher::sealing`, `Cipher::opening`

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod check;
mod cipher;
mod copy;
mod device;
mod error;
mod files;
mod header;
mod journal;
mod log;
mod space;
mod store;
#[cfg(test)]
mod tests;
mod tree;
mod volume;

pub use check::Report;
pub use cipher::Key;
pub use device::{BLOCK_SIZE, Disk, Machine};
pub use error::{Error, Result};
pub use files::{AttributeMode, Listed, New, Rename, TOP_FOLDER, Times, Update};
pub use header::{Root, VERSION};
pub use volume::{Access, Options, Usage, Volume};

mod prelude {
    pub use alloc::collections::{BTreeMap, BTreeSet};
    pub use alloc::sync::Arc;
    pub use alloc::vec;
    pub use alloc::vec::Vec;
    pub use core::ops::Range;

    pub use cloister_abi::Errno;
    pub use cloister_platform::sync::Mutex;
    pub use zerocopy::little_endian::{U16, U32, U64};
    pub use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

    pub use crate::device::BLOCK_SIZE;
    pub use crate::error::{Error, Result, require, sound};

    /// The size of a block, for sums of offsets.
    pub const BLOCK: u64 = BLOCK_SIZE as u64;

    /// A number as an index or a length in memory. One that is too large stays too large.
    pub fn index(number: u64) -> usize {
        usize::try_from(number).unwrap_or(usize::MAX)
    }
}
