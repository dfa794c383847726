//! The commits since the last checkpoint.
//!
//! A commit is a record of changed keys, cut into pieces. Each piece is stored twice, in two blocks side by side, and is
//! bound to its checkpoint and its address. Only the writer that made a checkpoint adds to its log, so no block is ever
//! written twice for one checkpoint, and nothing stale can pass.

use crate::cipher::Seal;
use crate::device::Device;
use crate::header::Root;
use crate::prelude::*;

const PIECE_SIZE: usize = BLOCK_SIZE - size_of::<Seal>() - size_of::<PieceHeader>();

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PieceHeader {
    /// The address of the record's first piece.
    start: U64,
    /// The length of the whole record.
    length: U64,
}

/// The part of a log that is still to be written, or to be read.
pub struct Log {
    checkpoint: Root,
    rest: Range<u64>,
}

impl Log {
    pub fn new(checkpoint: Root, blocks: Range<u64>) -> Self {
        Self { checkpoint, rest: blocks }
    }

    fn context(&self, address: u64) -> Vec<u8> {
        [&self.checkpoint.0[..], &address.to_le_bytes()].concat()
    }

    pub fn has_room(&self, record: &[u8]) -> bool {
        2 * record.len().div_ceil(PIECE_SIZE) as u64 <= self.rest.end - self.rest.start
    }

    /// Writes a record that there is room for, in one call. After a failure the log must not be used.
    pub fn append(&mut self, device: &Device, record: &[u8]) -> Result<()> {
        let header = PieceHeader { start: self.rest.start.into(), length: (record.len() as u64).into() };
        let mut blocks = vec![0; 2 * record.len().div_ceil(PIECE_SIZE) * BLOCK_SIZE];
        let pieces = record.chunks(PIECE_SIZE).flat_map(|piece| [piece, piece]);
        for (piece, block) in pieces.zip(blocks.chunks_mut(BLOCK_SIZE)) {
            device.cipher.wrap(&self.context(self.rest.start), &[header.as_bytes(), piece].concat(), block)?;
            self.rest.start += 1;
        }
        device.write_raw(header.start.get(), &blocks)
    }

    /// The piece at `address`, from either copy. A disk's failure is not taken for the end of the log.
    fn piece(&self, device: &Device, address: u64) -> Result<Option<(PieceHeader, Vec<u8>)>> {
        let read = |address| {
            let mut block = [0; BLOCK_SIZE];
            device.read_raw(address, &mut block)?;
            let message = device.cipher.unwrap(&self.context(address), &mut block).ok();
            let piece = message.and_then(|message| PieceHeader::read_from_prefix(message).ok());
            Ok(piece.map(|(header, bytes)| (header, bytes.to_vec())))
        };
        match read(address) {
            Ok(Some(piece)) => Ok(Some(piece)),
            Ok(None) => read(address + 1),
            Err(error) => read(address + 1)?.ok_or(error).map(Some),
        }
    }

    fn addresses(&self) -> impl Iterator<Item = u64> + use<> {
        (self.rest.start..self.rest.end.saturating_sub(1)).step_by(2)
    }

    /// The next record, if all of it is there.
    pub fn next(&mut self, device: &Device) -> Result<Option<Vec<u8>>> {
        let mut record = Vec::new();
        for address in self.addresses() {
            let Some((header, bytes)) = self.piece(device, address)? else { break };
            sound(header.start == self.rest.start)?;
            record.extend(bytes);
            if record.len() as u64 >= header.length.get() {
                record.truncate(index(header.length.get()));
                self.rest.start = address + 2;
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// Whether a record follows the one that could not be read. That one was durable then, so no crash tore it.
    pub fn goes_on(&self, device: &Device) -> Result<bool> {
        for address in self.addresses() {
            if self.piece(device, address)?.is_some_and(|(header, _)| header.start > self.rest.start) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
