//! Writing to the cache.

use core::ops::Range;

use cloister_volume::Error;

use super::super::BLOCK;
use super::super::buffers::{Buffer, RUN, Spares};
use super::runs::length_of;
use super::{Contents, Locked, State, blocks_of};
use crate::file::{Source, Transfer};
use crate::fs::regular::{limit_write, progress};
use crate::prelude::*;

/// Bytes to write, in their place among whole blocks that are otherwise zero.
pub(super) struct Piece {
    bytes: Range<u64>,
    blocks: Buffer,
}

impl Piece {
    /// Takes as much of `source` as fits in a run and comes before a fault.
    pub(super) fn new(spares: &'static Spares, offset: u64, source: &mut Source<'_>) -> Result<Self> {
        let start = (offset % BLOCK).widen();
        let end = (start + source.remaining()).min(length_of(&(0..RUN)));
        let mut blocks = spares.take((end as u64).div_ceil(BLOCK));
        let count = source.read(&mut blocks[start..end])?;
        blocks[..start].fill(0);
        blocks[start + count..].fill(0);
        if start + count < end {
            blocks = blocks.part(0..(start + count).next_multiple_of(BLOCK.widen()));
        }
        Ok(Self { bytes: offset..offset + count as u64, blocks })
    }

    fn written(&self) -> Range<usize> {
        let start = self.bytes.start % BLOCK;
        start.widen()..(start + self.bytes.end - self.bytes.start).widen()
    }

    /// A block that is not in the cache, and of which the piece leaves some of the file's bytes as they are.
    fn missing_edge(&self, state: &mut State) -> Option<u64> {
        let Range { start, end } = self.bytes;
        let (size, keeps) = (state.size, [start - start % BLOCK..start, end..end.next_multiple_of(BLOCK)]);
        let mut edges = keeps.into_iter().filter(|kept| kept.start < kept.end.min(size)).map(|kept| kept.start / BLOCK);
        edges.find(|&block| state.runs.get(block).is_none())
    }

    /// How many blocks it makes dirty that were not.
    fn fresh_blocks(&self, state: &State) -> u64 {
        let blocks = blocks_of(self.bytes.clone());
        blocks.end - blocks.start - state.dirty.range(blocks).count() as u64
    }

    /// Stores it, and the caller has promised room for its [fresh blocks](Self::fresh_blocks).
    fn store(self, state: &mut State) {
        let (blocks, written) = (blocks_of(self.bytes.clone()), self.written());
        state.spoil_fetches(&blocks);
        state.runs.write(blocks.start, self.blocks, written);
        state.dirty.extend(blocks);
        state.size = state.size.max(self.bytes.end);
    }
}

impl Contents {
    /// Writes for a program. No other write comes between its pieces.
    pub fn write(&self, transfer: &mut Transfer<'_>, source: &mut Source<'_>) -> Result<usize> {
        let _writer = self.writer.lock();
        let start = if transfer.append { self.size() } else { transfer.offset };
        limit_write(transfer.task, start, source)?;
        let (mut done, mut result) = (0, Ok(()));
        while source.remaining() > 0 && result.is_ok() {
            result = self.write_piece(start + done as u64, source.clone()).map(|count| {
                source.skip(count);
                done += count;
            });
        }
        transfer.offset = start;
        progress(done, result)
    }

    fn write_piece(&self, offset: u64, mut source: Source<'_>) -> Result<usize> {
        self.make_room()?;
        let piece = Piece::new(&self.system.spares, offset, &mut source)?;
        let written = piece.written();
        let accept = |piece: Piece| {
            let mut state = self.admit(&piece)?;
            state.stream.advance(offset, written.len());
            piece.store(&mut state);
            self.touch(&mut state);
            self.after_write(state);
            Ok(())
        };
        match self.mapped_pages() {
            Some(pages) => {
                let bytes = piece.blocks[written.clone()].to_vec();
                pages.write(offset, &bytes, || accept(piece))?;
            }
            None => accept(piece)?,
        }
        Ok(written.len())
    }

    /// Gets the blocks that a piece needs, and room for it.
    fn admit(&self, piece: &Piece) -> Result<Locked<'_>> {
        let mut has_written_back = false;
        loop {
            let mut state = self.lock();
            if let Some(block) = piece.missing_edge(&mut state) {
                self.bring(state, block..block + 1).map_err(|error| self.system.report(error))?;
                continue;
            }
            let fresh = piece.fresh_blocks(&state);
            match if fresh == 0 {
                Ok(())
            } else {
                self.system.ask(|engine| engine.promise_in(self.inode, blocks_of(piece.bytes.clone()), fresh))
            } {
                Ok(()) => return Ok(state),
                // A dirty block that replaces a stored one takes no room once it is written.
                Err(Error::Full) if !core::mem::replace(&mut has_written_back, true) => {
                    drop(state);
                    let _ = self.system.cache.each_dirty(|contents| contents.write_back());
                }
                Err(error) => return Err(self.system.report(error)),
            }
        }
    }

    /// Stores what a mapping has changed, which cannot be refused. The piece is whole blocks, or ends with the file.
    pub(super) fn absorb(&self, piece: Piece) {
        let _ = self.make_room();
        let mut state = self.lock();
        let fresh = piece.fresh_blocks(&state);
        self.system.tell(|engine| engine.overpromise(fresh));
        piece.store(&mut state);
        self.after_write(state);
    }
}
