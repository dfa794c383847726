//! The format of signed files, which docs/signing.md describes.
//!
//! A signed [`Statement`] holds a [`Node`] for each trusted folder or file. A node holds the hash of what lies under it
//! in the [`Heap`], so a reader checks only the part that it uses. Signatures are the business of `cloister-signer`.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod build;
mod hash;
mod listing;
mod node;
mod statement;
#[cfg(test)]
mod tests;
mod tree;

pub use build::{Builder, Sink, TreeBuilder};
pub use hash::{Hash, hash_chunk};
pub use listing::{Entry, Folder, Listing, MAX_NAME};
pub use node::{Kind, MAX_PATH, Node, Time};
pub use statement::{Enclave, HEADER, HeaderError, MAGIC, MAX_STATEMENT, Mount, SIGNATURE, Statement, VERSION};
pub use tree::{CHUNK, Contents, Tree};

/// The part of a signed file that follows the signature. Nothing that it gives is believed before it is checked.
pub trait Heap {
    /// Fills `into` from `offset`, which counts from the start of the heap and may be any number.
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Error>;
}

impl Heap for [u8] {
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Error> {
        let bytes = usize::try_from(offset).ok().and_then(|start| self.get(start..)?.get(..into.len()));
        bytes.map(|bytes| into.copy_from_slice(bytes)).ok_or(Error::Unreadable)
    }
}

impl Heap for alloc::vec::Vec<u8> {
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Error> {
        self.as_slice().read(offset, into)
    }
}

/// Why something cannot be believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The heap did not give the bytes.
    #[error("part of the signed file cannot be read")]
    Unreadable,
    /// The heap gave other bytes than those that were signed.
    #[error("the signed file was changed after it was signed")]
    Damaged,
    /// What was signed breaks the rules of the format.
    #[error("the signed file is malformed")]
    Malformed,
    /// A trusted file holds other bytes than those that were signed.
    #[error("its contents are not those that were signed")]
    Changed,
}
