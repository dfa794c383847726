//! Copies and atomics on guest memory that is in the image's own address space.

use crate::bytes::{guest_compare_exchange, guest_copy, guest_load};

/// The addresses below some end. Holding one proves that they are the guest's, not that any is mapped.
#[derive(Clone, Copy)]
pub struct Guest {
    end: usize,
}

impl Guest {
    /// # Safety
    /// Rust must hold no reference to anything below `end`, which is aligned to a page. The image must go on after a
    /// fault where [`resume_after_fault`](crate::bytes::resume_after_fault) says.
    pub const unsafe fn below(end: usize) -> Self {
        Self { end }
    }

    fn reach(self, address: usize, length: usize) -> usize {
        length.min(self.end.saturating_sub(address))
    }

    fn word(self, address: usize) -> Option<usize> {
        (address.is_multiple_of(size_of::<u32>()) && address < self.end).then_some(address)
    }

    /// Copies from any address, and returns how many bytes came before the first fault.
    #[inline]
    pub fn read(self, address: usize, buffer: &mut [u8]) -> usize {
        let length = self.reach(address, buffer.len());
        // SAFETY: it writes within `buffer`, and reads only guest memory, where a fault ends the copy.
        length - unsafe { guest_copy(buffer.as_mut_ptr() as usize, address, length) }
    }

    /// Copies to any address, and returns how many bytes came before the first fault.
    #[inline]
    pub fn write(self, address: usize, bytes: &[u8]) -> usize {
        let length = self.reach(address, bytes.len());
        // SAFETY: it reads within `bytes`, and writes only guest memory, where a fault ends the copy.
        length - unsafe { guest_copy(address, bytes.as_ptr() as usize, length) }
    }

    /// Reads an aligned word in one step, unless that faults.
    #[inline]
    pub fn load(self, address: usize) -> Option<u32> {
        // SAFETY: it touches one word of guest memory, and reports a fault.
        unsafe { guest_load(self.word(address)?) }.try_into().ok()
    }

    /// Replaces an aligned word in one step if it holds `expected`. Returns what it held, unless that faults.
    #[inline]
    pub fn compare_exchange(self, address: usize, expected: u32, new: u32) -> Option<u32> {
        // SAFETY: as in `load`.
        unsafe { guest_compare_exchange(self.word(address)?, expected, new) }.try_into().ok()
    }
}
