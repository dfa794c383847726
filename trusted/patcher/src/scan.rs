//! Finds the bytes of `syscall` without decoding anything.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

// Named outright, so that no choice of features elsewhere can bring in AVX.
use memchr::arch::x86_64::sse2::packedpair::Finder;

use crate::instruction::SYSCALL;
use crate::window::{File, LONG_READ};

/// Bounds the memory that a hostile file can cost. A C library has about 600.
const MAX_CANDIDATES: usize = 1 << 16;

/// The offsets in `text` that may hold a `syscall`, in ascending order.
pub fn candidates(file: File<'_>, text: Range<u64>) -> Option<Vec<u64>> {
    let finder = Finder::new(&SYSCALL)?;
    // Chunks overlap by a byte, and the finder needs some slack after the last one that it may match.
    let mut buffer = vec![0; LONG_READ + 1 + finder.min_haystack_len()];
    let mut found = Vec::new();
    for start in text.clone().step_by(LONG_READ) {
        let len = usize::try_from(text.end - start).ok()?.min(LONG_READ + 1);
        file.source.read_at(start, &mut buffer[..len])?;
        buffer[len..].fill(0);
        let mut at = 0;
        while let Some(skip) = finder.find(&buffer[at..], &SYSCALL) {
            if found.len() == MAX_CANDIDATES {
                return Some(found);
            }
            at += skip;
            found.push(start + at as u64);
            at += SYSCALL.len();
        }
    }
    Some(found)
}
