//! What the Guardian must know of an adapted program.

use alloc::vec::Vec;
use core::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{PAGE, Tag};

/// Describes a program. Its addresses are those before relocation.
///
/// The *body* is the run of encrypted pages that starts at [`Manifest::BODY`] in the file. A page's index is its nonce.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// Whether it may be loaded at any address.
    pub relocatable: bool,
    /// The address that the starting trampoline gives Linux, which shows where the program was loaded.
    pub anchor: usize,
    /// The program's own entry point.
    pub entry: usize,
    /// Where its own program headers are.
    pub headers: usize,
    /// How many of those there are.
    pub header_count: usize,
    /// The trampoline to which a signal handler returns.
    pub signal_return: usize,
    /// All that is mapped at the start, but for the stack.
    pub segments: Vec<Segment>,
    /// Its dynamic linker, if it has one.
    pub linker: Option<Linker>,
    /// The tag of each page of the body.
    pub tags: Vec<Tag>,
    /// The SHA-256 of all of the file that comes before the envelope.
    pub digest: [u8; 32],
}

impl Manifest {
    /// Where the body starts in the file.
    pub const BODY: usize = PAGE;
}

/// Whole pages of the address space.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    /// Their addresses.
    pub range: Range<usize>,
    /// What the program may do with them.
    pub rights: Rights,
    /// The index in the body of the first. Without one, they start as zeros.
    pub page: Option<usize>,
}

/// A dynamic linker, and all that it may load.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Linker {
    /// The addresses of its segments. They start at its base.
    pub range: Range<usize>,
    /// Its entry point.
    pub entry: usize,
    /// The libraries.
    pub libraries: Vec<Library>,
}

/// A whole file in the body.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Library {
    /// The last part of any path by which the linker asks for it.
    pub name: Vec<u8>,
    /// The index in the body of its first page.
    pub page: usize,
    /// Its size in bytes.
    pub size: usize,
    /// Where one of the segments shows it, read-only.
    pub address: usize,
}

/// What may be done with memory, in the bits of `mmap`'s `prot`. On arm64 each right implies reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rights(u8);

#[expect(missing_docs, reason = "the names say it")]
impl Rights {
    pub const READ: Self = Self(1);
    pub const WRITE: Self = Self(1 | 2);
    pub const EXECUTE: Self = Self(1 | 4);

    pub fn from_prot(prot: usize) -> Self {
        let bits = prot.to_le_bytes()[0] & 7;
        Self(bits | u8::from(bits != 0))
    }

    /// The right to read, and the others that are asked for.
    pub fn new(write: bool, execute: bool) -> Self {
        Self(1 | u8::from(write) << 1 | u8::from(execute) << 2)
    }

    pub fn allow(self, wanted: Self) -> bool {
        self.0 & wanted.0 == wanted.0
    }
}
