//! The contents of regular files.
//!
//! A write goes to free blocks, and a transaction then points the file at them. The bytes between a file's end and the
//! end of its last block are zeros.

use cloister_abi::FileKind;
use cloister_platform::sync::MutexGuard;

use super::lifetime::STEP;
use crate::Volume;
use crate::device::Pointer;
use crate::prelude::*;
use crate::store::chunk::{self, CHUNK_BLOCKS, Chunk};
use crate::store::records::{self, Inode, Kind, MAX_SIZE, VOLUME};
use crate::store::{Cursor, Growth, Transaction};

/// The most bytes that one transaction writes, and one call of the disk moves.
const TRANSFER: u64 = 1 << 20;

/// The blocks that a range of bytes touches.
fn blocks_of(bytes: &Range<u64>) -> Range<u64> {
    bytes.start / BLOCK..bytes.end.div_ceil(BLOCK)
}

/// How much of `length` bytes at `offset` to move at once. Only the first part of a long transfer starts inside a block.
fn part(offset: u64, length: usize) -> usize {
    length.min(index(TRANSFER - offset % BLOCK))
}

impl Transaction<'_> {
    pub(super) fn regular(&mut self, inode: u64) -> Result<Inode> {
        let file = self.inode(inode)?;
        require(!file.is_folder(), Errno::EISDIR)?;
        require(file.kind() == FileKind::Regular, Errno::EINVAL).map(|()| file)
    }

    pub(super) fn pointers(&mut self, inode: u64, blocks: Range<u64>) -> Result<Vec<Option<Pointer>>> {
        let mut pointers = Vec::new();
        for (number, slots) in chunk::spans(blocks) {
            pointers.extend_from_slice(&self.chunk(&Kind::Chunk.numbered(inode, number))?.0[slots]);
        }
        Ok(pointers)
    }

    /// How writing to some of a file's blocks would change the room that it takes.
    pub(super) fn growth(&mut self, inode: u64, blocks: Range<u64>) -> Result<Growth> {
        Ok(if self.pointers(inode, blocks)?.contains(&None) { Growth::Grows } else { Growth::Replaces })
    }

    /// Points a file's blocks, starting at `first`, at new contents.
    pub(super) fn set_pointers(&mut self, file: &mut Inode, first: u64, pointers: &[Pointer]) -> Result<()> {
        let mut rest = pointers.iter();
        for (number, slots) in chunk::spans(first..first + pointers.len() as u64) {
            let fill = |chunk: &mut Chunk| chunk.0[slots].fill_with(|| rest.next().copied());
            let growth = self.edit_chunk(Kind::Chunk.numbered(file.number, number), fill)?;
            file.blocks = file.blocks.saturating_add_signed(growth);
        }
        Ok(())
    }
}

impl Volume {
    /// Reads from a regular file, and returns how many bytes there were. After a failure `buffer` holds nothing of use.
    pub fn read(&self, inode: u64, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        loop {
            let at = offset + done as u64;
            let wanted = part(at, buffer.len() - done);
            let count = self.read_part(inode, at, &mut buffer[done..done + wanted])?;
            done += count;
            if count < wanted || done == buffer.len() {
                return Ok(done);
            }
        }
    }

    fn read_part(&self, inode: u64, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut failed = None;
        loop {
            let (length, pointers) = self.view(|view| {
                let length = view.regular(inode)?.size.saturating_sub(offset).min(buffer.len() as u64);
                let blocks = if length == 0 { 0..0 } else { blocks_of(&(offset..offset + length)) };
                Ok((index(length), view.pointers(inode, blocks)?))
            })?;
            let result = if length == pointers.len() * BLOCK_SIZE {
                self.device.read(&pointers, &mut buffer[..length])
            } else {
                let mut blocks = vec![0; pointers.len() * BLOCK_SIZE];
                let result = self.device.read(&pointers, &mut blocks);
                result.map(|()| buffer[..length].copy_from_slice(&blocks[index(offset % BLOCK)..][..length]))
            };
            match result {
                // No lock is held, so a writer may have replaced a block and used its place again.
                Err(Error::Damaged) if failed.as_ref() != Some(&pointers) => failed = Some(pointers),
                result => return result.map(|()| length),
            }
        }
    }

    /// Writes to a regular file, and returns how many bytes it took: all, unless it failed after the first MiB.
    ///
    /// Each MiB is one transaction. Threads that write whole blocks encrypt and write side by side, even in one file.
    pub fn write(&self, inode: u64, offset: u64, bytes: &[u8]) -> Result<usize> {
        self.view(|view| view.regular(inode))?;
        require(offset.checked_add(bytes.len() as u64).is_some_and(|end| end <= MAX_SIZE), Errno::EFBIG)?;
        let mut done = 0;
        while done < bytes.len() {
            let at = offset + done as u64;
            let count = part(at, bytes.len() - done);
            match self.write_part(inode, at, &bytes[done..done + count]) {
                Ok(()) => done += count,
                Err(error) if done == 0 => return Err(error),
                Err(_) => break,
            }
        }
        Ok(done)
    }

    fn write_part(&self, inode: u64, offset: u64, bytes: &[u8]) -> Result<()> {
        let end = offset + bytes.len() as u64;
        let whole = offset.is_multiple_of(BLOCK) && end.is_multiple_of(BLOCK);
        let early_lock = if whole { None } else { Some(self.lock_contents(inode)?) };
        let mut blocks = if whole { bytes.to_vec() } else { self.patched(inode, offset, bytes)? };
        let growth = self.view(|view| view.growth(inode, blocks_of(&(offset..end))))?;
        self.with_new_blocks(&mut blocks, growth, |pointers| {
            let _file = early_lock.map_or_else(|| self.lock_contents(inode), Ok)?;
            self.change_file(inode, growth, |transaction, file| {
                file.size = file.size.max(end);
                transaction.set_pointers(file, offset / BLOCK, pointers)
            })
        })
    }

    /// The whole blocks that result from putting `bytes` at `offset`. The caller has locked the contents.
    fn patched(&self, inode: u64, offset: u64, bytes: &[u8]) -> Result<Vec<u8>> {
        let (start, first) = (index(offset % BLOCK), offset - offset % BLOCK);
        let end = start + bytes.len();
        let mut blocks = vec![0; end.next_multiple_of(BLOCK_SIZE)];
        let last = blocks.len() - BLOCK_SIZE;
        if start > 0 {
            self.read_part(inode, first, &mut blocks[..BLOCK_SIZE])?;
        }
        if end < blocks.len() && (last > 0 || start == 0) {
            self.read_part(inode, first + last as u64, &mut blocks[last..])?;
        }
        blocks[start..end].copy_from_slice(bytes);
        Ok(blocks)
    }

    /// Encrypts and writes `blocks`, for `adopt` to point to. If anything fails, their places are free again.
    pub(crate) fn with_new_blocks(
        &self,
        blocks: &mut [u8],
        growth: Growth,
        adopt: impl FnOnce(&[Pointer]) -> Result<()>,
    ) -> Result<()> {
        let addresses = self.with_room(|store| store.take_blocks(blocks.len() as u64 / BLOCK, growth))?;
        let result = self.device.seal(&addresses, blocks).and_then(|pointers| {
            self.device.write(&addresses, blocks)?;
            adopt(&pointers)
        });
        result.inspect_err(|_| self.store.lock().space.release(&addresses))
    }

    /// A transaction that changes a file's contents, and its times.
    fn change_file(
        &self,
        inode: u64,
        growth: Growth,
        mut body: impl FnMut(&mut Transaction<'_>, &mut Inode) -> Result<()>,
    ) -> Result<()> {
        self.change(growth, |transaction| {
            let mut file = transaction.regular(inode)?;
            body(transaction, &mut file)?;
            file.touch(transaction.now);
            transaction.set_inode(&file)
        })
    }

    /// Keeps others from changing a file's contents, and sees to it that none lie past its end.
    pub(super) fn lock_contents(&self, inode: u64) -> Result<MutexGuard<'_, ()>> {
        let lock = self.lock_file(inode);
        self.finish_cut(inode).map(|()| lock)
    }

    fn finish_cut(&self, inode: u64) -> Result<()> {
        let note = Kind::Cut.numbered(VOLUME, inode);
        let size = self.view(|view| view.get(&note)?.map(|_| Ok(view.regular(inode)?.size)).transpose())?;
        let Some(size) = size else { return Ok(()) };
        self.free_blocks(inode, size.div_ceil(BLOCK)..u64::MAX)?;
        self.change(Growth::Shrinks, |transaction| {
            transaction.remove(note.clone());
            Ok(())
        })
    }

    /// Turns a range of a file's blocks into holes, a few at a time.
    fn free_blocks(&self, inode: u64, blocks: Range<u64>) -> Result<()> {
        let mut cursor = Cursor::numbered(Kind::Chunk, inode, blocks.start / CHUNK_BLOCKS);
        while cursor.from.is_some() && !blocks.is_empty() {
            cursor = self.change(Growth::Shrinks, |transaction| {
                let (mut cursor, mut file) = (cursor.clone(), transaction.regular(inode)?);
                for (key, _) in transaction.store.scan(&mut cursor, STEP)? {
                    let slots = chunk::slots(records::number(&key)?, &blocks);
                    if slots.is_empty() {
                        cursor.from = None;
                        break;
                    }
                    let growth = transaction.edit_chunk(key, |chunk| chunk.0[slots].fill(None))?;
                    file.blocks = file.blocks.saturating_add_signed(growth);
                }
                transaction.set_inode(&file).map(|()| cursor)
            })?;
        }
        Ok(())
    }

    /// Zeroes some bytes of one block, unless it was never written, in one transaction with whatever `also` does.
    fn zero(&self, inode: u64, bytes: Range<u64>, also: impl Fn(&mut Transaction<'_>, &mut Inode)) -> Result<()> {
        let is_written = |pointers: Vec<Option<Pointer>>| pointers.iter().flatten().any(Pointer::is_written);
        let stored = !bytes.is_empty() && is_written(self.view(|view| view.pointers(inode, blocks_of(&bytes)))?);
        let zeros = vec![0; index(bytes.end - bytes.start)];
        let mut blocks = if stored { self.patched(inode, bytes.start, &zeros)? } else { Vec::new() };
        self.with_new_blocks(&mut blocks, Growth::Shrinks, |pointers| {
            self.change_file(inode, Growth::Shrinks, |transaction, file| {
                also(transaction, file);
                transaction.set_pointers(file, bytes.start / BLOCK, pointers)
            })
        })
    }

    /// Sets the length of a regular file.
    pub fn resize(&self, inode: u64, size: u64) -> Result<()> {
        let _file = self.lock_contents(inode)?;
        let old = self.view(|view| view.regular(inode))?;
        require(size <= MAX_SIZE, Errno::EFBIG)?;
        // Even at the same length, this frees what was set aside past the end.
        let shrinks = size <= old.size && old.blocks > 0;
        let tail = size..if size < old.size { size.next_multiple_of(BLOCK) } else { size };
        self.zero(inode, tail, |transaction, file| {
            file.size = size;
            if shrinks {
                transaction.set(Kind::Cut.numbered(VOLUME, inode), &[]);
            }
        })?;
        self.finish_cut(inode)
    }

    /// Sets a block aside for each hole in a range of a regular file, which may reach past its end. Writing there then
    /// works on a full disk. A failure keeps the blocks that were set aside before it.
    pub fn allocate(&self, inode: u64, bytes: Range<u64>) -> Result<()> {
        require(bytes.end <= MAX_SIZE, Errno::EFBIG)?;
        let (_file, all) = (self.lock_contents(inode)?, blocks_of(&bytes));
        for first in all.clone().step_by(index(TRANSFER / BLOCK)) {
            let blocks = first..all.end.min(first + TRANSFER / BLOCK);
            let known = self.view(|view| view.regular(inode).and_then(|_| view.pointers(inode, blocks.clone())))?;
            let holes = known.iter().filter(|pointer| pointer.is_none()).count() as u64;
            if holes == 0 {
                continue;
            }
            let addresses = self.with_room(|store| store.take_blocks(holes, Growth::Grows))?;
            let mut fresh = addresses.iter();
            let mut reserve = |block| fresh.next().map(|&address| Pointer::reserved(address, block));
            let pointers: Vec<_> =
                known.iter().zip(blocks).filter_map(|(old, at)| old.or_else(|| reserve(at))).collect();
            self.change_file(inode, Growth::Grows, |transaction, file| {
                transaction.set_pointers(file, first, &pointers)
            })
            .inspect_err(|_| self.store.lock().space.release(&addresses))?;
        }
        Ok(())
    }

    /// Makes a regular file at least so long.
    pub fn extend(&self, inode: u64, size: u64) -> Result<()> {
        let _file = self.lock_contents(inode)?;
        self.change_file(inode, Growth::Shrinks, |_, file| {
            file.size = file.size.max(size);
            require(size <= MAX_SIZE, Errno::EFBIG)
        })
    }

    /// Turns a range of a regular file into zeros, and frees its whole blocks. A crash may leave it partly done.
    pub fn punch_hole(&self, inode: u64, bytes: Range<u64>) -> Result<()> {
        let _file = self.lock_contents(inode)?;
        let end = bytes.end.min(self.view(|view| view.regular(inode))?.size.next_multiple_of(BLOCK));
        let start = bytes.start.min(end);
        let inner_start = start.next_multiple_of(BLOCK).min(end);
        let inner_end = (end - end % BLOCK).max(inner_start);
        self.free_blocks(inode, inner_start / BLOCK..inner_end / BLOCK)?;
        [start..inner_start, inner_end..end].into_iter().try_for_each(|edge| self.zero(inode, edge, |_, _| {}))
    }

    /// The first offset at or after `from` that holds data, as `SEEK_DATA` finds it.
    pub fn next_data(&self, inode: u64, from: u64) -> Result<u64> {
        let (mut found, size) = (None, self.size_beyond(inode, from)?);
        self.visit_blocks(inode, from / BLOCK, |block| {
            found = Some(block);
            false
        })?;
        let offset = found.map(|block| block.saturating_mul(BLOCK).max(from));
        offset.filter(|&offset| offset < size).ok_or(Error::Refused(Errno::ENXIO))
    }

    /// The first offset at or after `from` that is in a hole or is the end, as `SEEK_HOLE` finds it.
    pub fn next_hole(&self, inode: u64, from: u64) -> Result<u64> {
        let (mut hole, size) = (from / BLOCK, self.size_beyond(inode, from)?);
        self.visit_blocks(inode, hole, |block| {
            hole += u64::from(block == hole);
            block < hole
        })?;
        Ok((hole * BLOCK).clamp(from, size))
    }

    fn size_beyond(&self, inode: u64, offset: u64) -> Result<u64> {
        let size = self.view(|view| view.regular(inode))?.size;
        require(offset < size, Errno::ENXIO).map(|()| size)
    }

    /// Shows `visit` the numbers of a file's written blocks, starting at `from`, for as long as it returns true.
    fn visit_blocks(&self, inode: u64, from: u64, mut visit: impl FnMut(u64) -> bool) -> Result<()> {
        let mut cursor = Cursor::numbered(Kind::Chunk, inode, from / CHUNK_BLOCKS);
        while cursor.from.is_some() {
            for (key, value) in self.view(|view| view.store.scan(&mut cursor, STEP))? {
                let (first, chunk) = (records::number(&key)?.saturating_mul(CHUNK_BLOCKS), Chunk::decode(&value)?);
                let stored = chunk
                    .0
                    .iter()
                    .zip(first..=u64::MAX)
                    .filter_map(|(slot, block)| slot.filter(Pointer::is_written).map(|_| block));
                if !stored.filter(|&block| block >= from).all(&mut visit) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
