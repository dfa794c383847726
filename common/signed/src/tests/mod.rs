//! The readers against the builder, and against heaps that no builder would write.

mod listings;
mod trees;

use alloc::vec::Vec;
use core::cell::Cell;

use crate::{Error, Heap};

/// A heap that counts the bytes that are read from it.
struct Counted(Vec<u8>, Cell<usize>);

impl Heap for Counted {
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Error> {
        self.1.update(|count| count + into.len());
        self.0.read(offset, into)
    }
}
