//! Files that change: keeping their pages in step with writes, and finding what mappings have stored.
//!
//! No platform says which pages are dirty. So a shared mapping opens a block for writing only when it is first stored
//! to, and its view then counts as one of the block's writers. Such a block is compared with the file at each sync, and
//! as its last writer goes. Every other full block is the same as the file.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use super::{Need, Paged};
use crate::prelude::*;

/// Where the stores to a file's mappings go. Lengths are whole pages.
pub trait Destination {
    /// Keeps room for storing `length` more bytes.
    fn reserve(&self, length: u64) -> Result<()>;

    /// Says that as many need it no more.
    fn release(&self, length: u64);

    /// Records that the file has changed.
    fn touch(&self);

    /// Takes whole pages, of which the last may end with the file.
    fn store(&self, offset: u64, bytes: &[u8]) -> Result<()>;

    /// Says that some stores were refused as their last mapping went, so that no sync can find them again.
    fn note_loss(&self, _error: Errno) {}
}

/// The blocks that can be stored to, by index.
pub(super) type Storable = BTreeMap<u64, Writers>;

pub(super) struct Writers {
    count: usize,
    /// Whether the file's times already account for stores that have yet to be found.
    is_stamped: bool,
}

/// The platform's `memcmp` may go a byte at a time.
fn differs(first: &[u8], second: &[u8]) -> bool {
    first.iter().zip(second).fold(0, |bits, (first, second)| bits | first ^ second) != 0
}

impl Paged {
    /// Whether the file can change.
    pub fn is_changeable(&self) -> bool {
        self.origin.destination().is_some()
    }

    fn destination(&self) -> Result<&dyn Destination> {
        self.origin.destination().ok_or(Errno::EACCES)
    }

    /// Says that a block, which is held and full, is about to be stored to, by a writer that `is_new` or is not.
    pub(super) fn admit_store(&self, index: u64, is_new: impl FnOnce() -> bool) -> Result<()> {
        let (destination, mut storable) = (self.destination()?, self.changes.lock());
        if !storable.contains_key(&index) {
            destination.reserve(self.block_size)?;
        }
        let writers = storable.entry(index).or_insert(Writers { count: 0, is_stamped: false });
        *writers = Writers { count: writers.count + usize::from(is_new()), is_stamped: true };
        destination.touch();
        Ok(())
    }

    /// Says that one of a block's writers can store to it no more.
    pub(super) fn dismiss_writer(&self, index: u64) {
        let mut storable = self.changes.lock();
        let (Some(writers), Ok(destination)) = (storable.get_mut(&index), self.destination()) else { return };
        writers.count -= 1;
        if writers.count == 0 {
            if let Err(error) = self.collect_block(index, writers) {
                self.kernel.log(format_args!("lost what was stored to a mapping of a file: {error}"));
                destination.note_loss(error);
            }
            storable.remove(&index);
            destination.release(self.block_size);
        }
    }

    /// Gives the file all that mappings have stored.
    pub fn collect(&self) -> Result<()> {
        let mut next = 0;
        // The lock is let go between blocks, so that faults are served meanwhile.
        while let Some((&index, writers)) = self.changes.lock().range_mut(next..).next() {
            self.collect_block(index, writers)?;
            next = index + 1;
        }
        Ok(())
    }

    fn collect_block(&self, index: u64, writers: &mut Writers) -> Result<()> {
        let (destination, bytes) = (self.destination()?, self.bytes_in(index..index + 1));
        let [mut mapped, mut filed] = [(); 2].map(|()| vec![0; (bytes.end - bytes.start).widen()]);
        if !bytes.is_empty() {
            self.object.read(bytes.start, &mut mapped)?;
        }
        // What can no longer be read is stored whole.
        let is_known = self.origin.read(bytes.start, &mut filed, Need::Perhaps).is_ok();
        let is_stamped = core::mem::take(&mut writers.is_stamped);
        let pages = mapped.chunks(PAGE_SIZE).zip(filed.chunks(PAGE_SIZE)).zip(bytes.step_by(PAGE_SIZE));
        for ((page, _), offset) in pages.filter(|((new, old), _)| !is_known || differs(new, old)) {
            destination.store(offset, page)?;
            if !is_stamped {
                destination.touch();
            }
        }
        Ok(())
    }

    /// The parts of `bytes` that lie in each block, with its index.
    fn parts(&self, bytes: Range<u64>) -> impl Iterator<Item = (u64, Range<u64>)> {
        let size = self.block_size;
        let part = move |index: u64| (index, bytes.start.max(index * size)..bytes.end.min((index + 1) * size));
        (bytes.start / size..bytes.end.div_ceil(size)).map(part)
    }

    /// Reads the file as mappings have left it, and returns the count, which is short only at the end.
    pub fn read_with_stores(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let storable = self.changes.lock();
        let length = self.size().saturating_sub(offset).min(buffer.len() as u64);
        for (index, part) in self.parts(offset..offset + length).filter(|(_, part)| !part.is_empty()) {
            let room = &mut buffer[(part.start - offset).widen()..(part.end - offset).widen()];
            if storable.contains_key(&index) {
                self.object.read(part.start, room)?;
            } else {
                self.origin.read(part.start, room, Need::Now)?;
            }
        }
        Ok(length.widen())
    }

    /// Calls `write`, which puts `bytes` in the file at `offset`, and then shows them to the mappings.
    pub fn write(&self, offset: u64, bytes: &[u8], write: impl FnOnce() -> Result<()>) -> Result<()> {
        self.write_with(bytes, || write().map(|()| (offset, bytes.len()))).map(drop)
    }

    /// The same, for a `write` that says afterwards where it put how many of them. Returns that count.
    pub fn write_with(&self, bytes: &[u8], write: impl FnOnce() -> Result<(u64, usize)>) -> Result<usize> {
        let _changes = self.changes.lock();
        let (offset, count) = write()?;
        let end = offset + count as u64;
        self.set_size(self.size().max(end))?;
        let blocks = self.blocks.lock();
        for (_, part) in self.parts(offset..end).filter(|(index, _)| blocks.get(index).is_some_and(|it| it.is_full)) {
            self.object.write(part.start, &bytes[(part.start - offset).widen()..(part.end - offset).widen()])?;
        }
        Ok(count)
    }

    /// Calls `change`, which zeroes some of the file and gives it `size`, and then does the same to the mappings.
    pub fn reshape(&self, zeroed: Range<u64>, size: u64, change: impl FnOnce() -> Result<()>) -> Result<()> {
        self.reshape_with(|| change().map(|()| (zeroed, size)))
    }

    /// The same, for a `change` that says afterwards what it zeroed and what the size is.
    pub fn reshape_with(&self, change: impl FnOnce() -> Result<(Range<u64>, u64)>) -> Result<()> {
        let _changes = self.changes.lock();
        let (zeroed, size) = change()?;
        self.set_size(size)?;
        if zeroed.start < zeroed.end.min(size) {
            self.object.discard(zeroed.start..zeroed.end.min(size))
        } else {
            Ok(())
        }
    }

    /// Waits until the mappings show any change that is under way.
    pub fn await_change(&self) {
        drop(self.changes.lock());
    }

    /// The caller holds `changes`.
    fn set_size(&self, size: u64) -> Result<()> {
        let old = self.size();
        if size != old {
            self.object.resize(size)?;
            self.size.store(size, Relaxed);
            self.peak_size.fetch_max(size, Relaxed);
        }
        // A store past the end of the last page is no part of the file, and must not become one. It outlasts its writer.
        let tail = old..size.min(old.next_multiple_of(PAGE_SIZE as u64));
        if tail.is_empty() || !self.is_full(old / self.block_size) { Ok(()) } else { self.object.discard(tail) }
    }
}
