//! The pointers to 64 KiB of a file.

use crate::cipher::{Salt, Seal, Tag};
use crate::device::{Pointer, follows};
use crate::prelude::*;

pub const CHUNK_BLOCKS: u64 = 16;

/// Blocks that were written together, whose addresses and counts follow each other. Their tags come after this.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Run {
    slot: u8,
    length: u8,
    address: U64,
    salt: Salt,
    count: U32,
}

/// A pointer for each block, and `None` for each hole.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Chunk(pub [Option<Pointer>; 16]);

impl Chunk {
    pub fn decode(mut value: &[u8]) -> Result<Self> {
        let mut chunk = Self::default();
        while !value.is_empty() {
            let (run, rest) = Run::read_from_prefix(value).map_err(|_| Error::Damaged)?;
            let (start, length) = (usize::from(run.slot), usize::from(run.length));
            let (tags, rest) = <[Tag]>::ref_from_prefix_with_elems(rest, length).map_err(|_| Error::Damaged)?;
            let slots = chunk.0.get_mut(start..start + length).ok_or(Error::Damaged)?;
            for ((slot, &tag), step) in slots.iter_mut().zip(tags).zip(0..) {
                let seal = Seal { salt: run.salt, count: run.count.get().wrapping_add(step).into(), tag };
                *slot = Some(Pointer { address: run.address.get().wrapping_add(step.into()).into(), seal });
            }
            value = rest;
        }
        sound(chunk != Self::default()).map(|()| chunk)
    }

    /// A chunk of holes has no record.
    pub fn encode(&self) -> Option<Vec<u8>> {
        let together = |first: &Option<Pointer>, second: &Option<Pointer>| {
            first.zip(*second).is_some_and(|(first, second)| {
                follows(first.address.get(), second.address.get())
                    && first.seal.salt == second.seal.salt
                    && follows(first.seal.count.get().into(), second.seal.count.get().into())
            })
        };
        let (mut value, mut slot) = (Vec::new(), 0);
        for run in self.0.chunk_by(together) {
            let length = u8::try_from(run.len()).ok()?;
            if let Some(Pointer { address, seal }) = run[0] {
                value.extend_from_slice(Run { slot, length, address, salt: seal.salt, count: seal.count }.as_bytes());
                run.iter().flatten().for_each(|pointer| value.extend_from_slice(&pointer.seal.tag));
            }
            slot += length;
        }
        (!value.is_empty()).then_some(value)
    }

    pub fn pointers(&self) -> impl Iterator<Item = Pointer> {
        self.0.iter().flatten().copied()
    }

    /// The pointers that `other` does not have.
    pub fn without(&self, other: &Self) -> impl Iterator<Item = Pointer> {
        self.0.iter().zip(&other.0).filter(|(own, others)| own != others).filter_map(|(own, _)| *own)
    }
}

/// Splits a range of a file's blocks into the numbers of chunks and the slots in each.
pub fn spans(blocks: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> {
    (blocks.start / CHUNK_BLOCKS..blocks.end.div_ceil(CHUNK_BLOCKS)).map(move |chunk| (chunk, slots(chunk, &blocks)))
}

/// The slots of a chunk that lie in a range of a file's blocks.
pub fn slots(chunk: u64, blocks: &Range<u64>) -> Range<usize> {
    let slot = |block: u64| index(block.saturating_sub(chunk.saturating_mul(CHUNK_BLOCKS)).min(CHUNK_BLOCKS));
    slot(blocks.start)..slot(blocks.end)
}
