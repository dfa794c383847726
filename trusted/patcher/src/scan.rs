//! Finds the bytes of an instruction without decoding anything.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

// Named outright, so that no choice of features elsewhere can bring in AVX.
use memchr::arch::x86_64::sse2::packedpair::Finder;

use crate::window::{File, LONG_READ};

/// Bounds the memory that a hostile file can cost. A C library has about 600.
const MAX_CANDIDATES: usize = 1 << 16;

/// The offsets in `text` that may hold `instruction`, in ascending order.
pub fn candidates(file: File<'_>, text: Range<u64>, instruction: &[u8]) -> Option<Vec<u64>> {
    let finder = Finder::new(instruction)?;
    // Chunks overlap, and the finder needs some slack after the last byte that it may match.
    let chunk = LONG_READ + instruction.len() - 1;
    let mut buffer = vec![0; chunk + finder.min_haystack_len()];
    let mut found = Vec::new();
    for start in text.clone().step_by(LONG_READ) {
        let len = usize::try_from(text.end - start).ok()?.min(chunk);
        file.source.read_at(start, &mut buffer[..len])?;
        buffer[len..].fill(0);
        let mut at = 0;
        while let Some(skip) = finder.find(&buffer[at..], instruction) {
            if found.len() == MAX_CANDIDATES {
                return Some(found);
            }
            at += skip;
            found.push(start + at as u64);
            at += instruction.len();
        }
    }
    Some(found)
}
