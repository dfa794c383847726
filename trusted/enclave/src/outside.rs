//! Untrusted memory.
//!
//! Every access to it is a whole, aligned, 8-byte word. Intel asks for that: if the host maps a device there, any other
//! write can carry stale data out of the processor's buffers, and any other read can bring some in.

use core::arch::asm;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::time::Duration;

use cloister_abi::Errno;
use cloister_enclave_abi::Exit;
use cloister_hostcall::Untrusted;

use crate::{ask, exit, fail, map};

const WORD: usize = size_of::<u64>();
/// The end of the lower half of the address space, with four levels of page tables.
const USER_END: usize = 1 << 47;

/// Bytes that lie wholly outside the enclave, from an aligned address. They can only be copied.
///
/// The host can change them at any time, or unmap them, which stops the enclave. An offset past the end is a bug.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outside {
    address: usize,
    length: usize,
}

impl Outside {
    /// Checks a range that the host named.
    pub fn new(address: usize, length: usize) -> Option<Self> {
        Self::beside(map().whole(), address, length)
    }

    fn beside(enclave: Range<usize>, address: usize, length: usize) -> Option<Self> {
        let end = address.checked_add(length)?.checked_next_multiple_of(WORD)?;
        let is_outside = address >= enclave.end || end <= enclave.start;
        let checked = (is_outside && address != 0 && address.is_multiple_of(WORD) && end <= USER_END)
            .then_some(Self { address, length });
        // SAFETY: it only keeps the processor from using the range before the check has finished.
        unsafe { asm!("lfence", options(nostack, preserves_flags)) };
        checked
    }

    /// Gets zeroed bytes from the host, which every enclave of the application can reach.
    pub fn allocate(length: usize) -> Result<Self, Errno> {
        let address = ask(Exit::Allocate { length })?;
        Ok(Self::new(address, length)
            .unwrap_or_else(|| fail(format_args!("the host allocated memory that is not outside the enclave"))))
    }

    /// Gives back all that one [`Self::allocate`] gave.
    pub fn free(self) {
        let _ = exit(Exit::Free { address: self.address, length: self.length });
    }

    /// Where the bytes start.
    pub fn address(self) -> usize {
        self.address
    }

    /// How many there are.
    pub fn length(self) -> usize {
        self.length
    }

    /// Some of them, from an offset that is a multiple of 8.
    pub fn part(self, range: Range<usize>) -> Self {
        assert!(range.start.is_multiple_of(WORD), "used a misaligned part of untrusted memory");
        Self { address: self.locate(range.start, range.len()), length: range.len() }
    }

    /// The word at an offset that is a multiple of 8.
    pub fn word(self, offset: usize) -> Word {
        Word(self.part(offset..offset + WORD).address)
    }

    /// Fills `buffer` from `offset`.
    pub fn read(self, offset: usize, buffer: &mut [u8]) {
        let start = self.locate(offset, buffer.len());
        let [head, middle, tail] = split(start, buffer.len());
        // SAFETY: the words are outside the enclave, and the part of `buffer` is as long.
        unsafe { copy_words(buffer[middle.clone()].as_mut_ptr() as usize, start + middle.start, middle.len()) };
        for edge in [head, tail].into_iter().filter(|edge| !edge.is_empty()) {
            let (word, at) = Word::holding(start + edge.start);
            buffer[edge.clone()].copy_from_slice(&word.atomic().load(Relaxed).to_le_bytes()[at..][..edge.len()]);
        }
    }

    /// Stores `bytes` at `offset`. Other bytes of the first and last word are read and written back.
    pub fn write(self, offset: usize, bytes: &[u8]) {
        let start = self.locate(offset, bytes.len());
        let [head, middle, tail] = split(start, bytes.len());
        // SAFETY: as in `read`.
        unsafe { copy_words(start + middle.start, bytes[middle.clone()].as_ptr() as usize, middle.len()) };
        for edge in [head, tail].into_iter().filter(|edge| !edge.is_empty()) {
            let (word, at) = Word::holding(start + edge.start);
            let mut whole = word.atomic().load(Relaxed).to_le_bytes();
            whole[at..][..edge.len()].copy_from_slice(&bytes[edge]);
            word.atomic().store(u64::from_le_bytes(whole), Relaxed);
        }
    }

    fn locate(self, offset: usize, length: usize) -> usize {
        assert!(offset <= self.length && length <= self.length - offset, "ran past the end of untrusted memory");
        self.address + offset
    }
}

/// Which of `length` bytes from `start` come before the whole words, are in them, and come after them.
fn split(start: usize, length: usize) -> [Range<usize>; 3] {
    let head = (start.wrapping_neg() % WORD).min(length);
    let tail = length - (length - head) % WORD;
    [0..head, head..tail, tail..length]
}

/// # Safety
/// Of the two ranges, one is untrusted memory and the other is the caller's to use.
unsafe fn copy_words(to: usize, from: usize, length: usize) {
    // SAFETY: the caller vouches for the ranges. The compiler cannot read a word again, or in smaller pieces.
    unsafe {
        asm!(
            "rep movsq",
            inout("rdi") to => _, inout("rsi") from => _, inout("rcx") length / WORD => _,
            options(nostack, preserves_flags),
        );
    }
}

/// An aligned word outside the enclave. Every operation is sequentially consistent.
#[derive(Clone, Copy, Debug)]
pub struct Word(usize);

impl Word {
    /// The word that holds a byte of an [`Outside`], and the byte's place in it.
    fn holding(address: usize) -> (Self, usize) {
        (Self(address - address % WORD), address % WORD)
    }

    fn atomic(&self) -> &AtomicU64 {
        // SAFETY: the word is aligned and outside the enclave, where Rust has nothing else, and any bits are a `u64`.
        unsafe { AtomicU64::from_ptr(self.0 as *mut u64) }
    }

    /// Reads it.
    pub fn load(self) -> Untrusted<u64> {
        Untrusted::new(self.atomic().load(SeqCst))
    }

    /// Writes it.
    pub fn store(self, value: u64) {
        self.atomic().store(value, SeqCst);
    }

    /// Writes it, and returns what it held.
    pub fn swap(self, value: u64) -> Untrusted<u64> {
        Untrusted::new(self.atomic().swap(value, SeqCst))
    }

    /// Adds to it, and returns what it held.
    pub fn fetch_add(self, value: u64) -> Untrusted<u64> {
        Untrusted::new(self.atomic().fetch_add(value, SeqCst))
    }

    /// Writes it if it holds `expected`, and says whether it did.
    pub fn compare_exchange(self, expected: u64, new: u64) -> bool {
        self.atomic().compare_exchange(expected, new, SeqCst, SeqCst).is_ok()
    }

    /// Sleeps if its low half holds `expected`. It may return for no reason.
    pub fn wait(self, expected: u32, timeout: Option<Duration>) {
        let nanoseconds = timeout.and_then(|timeout| timeout.as_nanos().try_into().ok()).unwrap_or(usize::MAX);
        let _ = exit(Exit::Wait { address: self.0, expected: expected as usize, nanoseconds });
    }

    /// Wakes up to `count` threads, of any enclave, that sleep on it.
    pub fn wake(self, count: usize) {
        let _ = exit(Exit::Wake { address: self.0, count });
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    #[test]
    fn a_range_must_lie_wholly_outside() {
        let accepts = |address, length| Outside::beside(0x1000..0x2000, address, length).is_some();
        assert!(accepts(0xff8, 8) && accepts(0x2000, 8) && accepts(USER_END - 8, 8));
        let bad = [(0xff8, 9), (0x1000, 8), (0x1ff8, 16), (0xff8, 0x2000), (0x2001, 8), (0, 8), (USER_END - 8, 9)];
        for (address, length) in bad.into_iter().chain([(0x2000, usize::MAX), (usize::MAX - 7, 0x1010)]) {
            assert!(!accepts(address, length), "{address:#x} + {length:#x}");
        }
    }

    #[test]
    fn copies_move_exactly_their_bytes() {
        let source: [u8; 24] = core::array::from_fn(|index| u8::try_from(index + 1).unwrap());
        for (offset, length) in (0..=8).flat_map(|offset| (0..=24).map(move |length| (offset, length))) {
            let mut memory = [u64::MAX; 4];
            let outside = Outside { address: memory.as_mut_ptr().expose_provenance(), length: 32 };
            outside.write(offset, &source[..length]);
            let (mut expected, mut copy) = ([0xff; 32], [0; 24]);
            expected[offset..][..length].copy_from_slice(&source[..length]);
            outside.read(offset, &mut copy[..length]);
            assert_eq!((memory.as_bytes(), &copy[..length]), (&expected[..], &source[..length]));
        }
    }
}
