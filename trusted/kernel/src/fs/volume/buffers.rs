//! Memory for cached blocks.

use core::ops::{Deref, DerefMut};

use super::BLOCK;
use crate::prelude::*;

/// The most blocks in a run: 128 KiB, which stays in the processor's cache between the host's copy and the cipher.
pub const RUN: u64 = 32;
/// The most buffers that wait to be used again.
const MAX_SPARES: usize = 16;

/// Buffers of a whole run that are not in use. Zeroing new ones would add a tenth to the cost of a long transfer.
#[derive(Default)]
pub struct Spares(Mutex<Vec<Vec<u8>>>);

impl Spares {
    /// So many blocks. They may hold what another file left, so the caller must write every byte.
    pub fn take(&'static self, blocks: u64) -> Buffer {
        let spare = if blocks == RUN { self.0.lock().pop() } else { None };
        Buffer { bytes: spare.unwrap_or_else(|| vec![0; (blocks * BLOCK).widen()]), spares: self }
    }
}

/// Whole blocks.
#[derive(Clone)]
pub struct Buffer {
    bytes: Vec<u8>,
    spares: &'static Spares,
}

impl Buffer {
    /// A copy of some of the blocks.
    pub fn part(&self, bytes: core::ops::Range<usize>) -> Self {
        Self { bytes: self.bytes[bytes].to_vec(), spares: self.spares }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.bytes.len() as u64 == RUN * BLOCK
            && let mut spares = self.spares.0.lock()
            && spares.len() < MAX_SPARES
        {
            spares.push(core::mem::take(&mut self.bytes));
        }
    }
}
