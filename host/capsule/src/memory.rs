//! Mappings, and memory that an enclave can change at any time.

use std::arch::asm;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::Arc;

use cloister_capsule_abi::{Header, Message, Refusal};
use cloister_sgx_driver::keys::{Key, Open};
use rustix::io::{Errno, Result};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

const WRITABLE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// A range of addresses, which is unmapped when this is dropped. It can only be copied from and to.
pub struct Mapping {
    range: Range<usize>,
    /// The protection key of its pages, which must outlast them.
    key: Option<Arc<Key>>,
}

impl Mapping {
    fn anonymous(length: usize, protection: ProtFlags, key: Option<Arc<Key>>) -> Result<Self> {
        // SAFETY: Linux chooses an address that is free.
        let start = unsafe { mmap_anonymous(null_mut(), length, protection, MapFlags::PRIVATE | MapFlags::NORESERVE) }?;
        Ok(Self { range: start as usize..start as usize + length, key })
    }

    /// Zeros, which an enclave with this key can reach.
    pub fn private(length: usize, key: Option<Arc<Key>>) -> Result<Self> {
        let mapping = Self::anonymous(length, WRITABLE, key)?;
        // SAFETY: each access opens the key.
        let tagged = mapping.key.as_ref().map_or(Ok(()), |key| unsafe { key.tag(mapping.range(), WRITABLE.bits()) });
        tagged.map(|()| mapping).map_err(|_| Errno::NOMEM)
    }

    /// The start of a file that cannot shrink.
    pub fn shared(file: BorrowedFd<'_>, length: usize) -> Result<Self> {
        // SAFETY: Linux chooses an address that is free.
        let start = unsafe { mmap(null_mut(), length, WRITABLE, MapFlags::SHARED, file, 0) }? as usize;
        Ok(Self { range: start..start + length, key: None })
    }

    /// Inaccessible addresses, aligned to their number, for an enclave with this key.
    pub fn reserve(size: usize, key: Option<Arc<Key>>) -> Result<Self> {
        let mut whole = Self::anonymous(2 * size, ProtFlags::empty(), key)?;
        let start = whole.range.start.next_multiple_of(size);
        let Range { start: low, end: high } = std::mem::replace(&mut whole.range, start..start + size);
        drop([low..start, start + size..high].map(|range| Self { range, key: None }));
        Ok(whole)
    }

    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// Lets the calling thread use it for a while.
    pub fn open(&self) -> Option<Open> {
        self.key.as_deref().map(Key::open)
    }

    fn address(&self, offset: usize, length: usize) -> usize {
        assert!(offset <= self.range.len() && length <= self.range.len() - offset, "ran past the end of a mapping");
        self.range.start + offset
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        let _open = self.open();
        // SAFETY: one range is in the mapping, and the other is borrowed.
        unsafe { copy(bytes.as_mut_ptr() as usize, self.address(offset, bytes.len()), bytes.len()) }
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        let _open = self.open();
        // SAFETY: as above.
        unsafe { copy(self.address(offset, bytes.len()), bytes.as_ptr() as usize, bytes.len()) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and whatever points into it borrows us. Linux refuses an empty one.
        let _ = unsafe { munmap(self.range.start as *mut _, self.range.len()) };
    }
}

/// Unlike `memcpy`, this is no race, and the compiler cannot go back to the source in place of the copy.
unsafe fn copy(to: usize, from: usize, length: usize) {
    // SAFETY: the caller vouches for the ranges.
    unsafe {
        asm!("rep movsb", inout("rdi") to => _, inout("rsi") from => _, inout("rcx") length => _, options(nostack));
    }
}

/// One thread's parameter buffer.
#[derive(Clone, Copy)]
pub struct Buffer<'a> {
    pub mapping: &'a Mapping,
    pub offset: usize,
    pub size: usize,
}

impl Buffer<'_> {
    /// The most that a message's body can have.
    pub fn room(self) -> usize {
        self.size - size_of::<Header>()
    }

    pub fn put(self, message: &Message) {
        message.put(|offset, bytes| self.mapping.write(self.offset + offset, bytes));
    }

    pub fn take(self) -> std::result::Result<Message, Refusal> {
        Message::take(self.room(), |offset, bytes| self.mapping.read(self.offset + offset, bytes))
    }
}
