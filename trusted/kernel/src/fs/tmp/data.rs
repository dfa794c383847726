//! A regular file's contents: in the kernel's heap until the file is first mapped, and in a memory object from then on.

use core::ops::Range;

use cloister_hostcall::files::Extent;
use cloister_platform::MemoryObject;

use super::budget::Budget;
use super::extents::{Extents, PAGE, pages};
use crate::file::{Sink, Source};
use crate::fs::regular::progress;
use crate::prelude::*;

const WRITE_SEALS: u32 = linux::F_SEAL_WRITE | linux::F_SEAL_FUTURE_WRITE;

pub struct Data {
    size: u64,
    /// Once there is an object this holds no bytes. Stores through a mapping are not seen, so its share then counts
    /// only what writes and `fallocate` have added at the end.
    extents: Extents,
    /// Pages that `fallocate` has had the share count while they lay past the end. It always counts that many.
    reserved: BTreeSet<u64>,
    object: Option<Arc<dyn MemoryObject>>,
    /// Whether one of the object's mappings may be able to change it.
    mapped_to_write: bool,
    pub seals: u32,
}

impl Data {
    pub fn new(budget: &'static Budget) -> Self {
        let extents = Extents::new(budget.pages.nothing());
        let reserved = BTreeSet::new();
        Self { size: 0, extents, reserved, object: None, mapped_to_write: false, seals: linux::F_SEAL_SEAL }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// The pages in use. Which of an object's are is not known, and copying tools skip what a low count calls holes.
    pub fn pages(&self) -> u64 {
        if self.object.is_some() { pages(self.size) } else { self.extents.share.count() }
    }

    /// Fails if one of `seals` is set.
    pub fn require_unsealed(&self, seals: u32) -> Result<()> {
        require(self.seals & seals == 0, Errno::EPERM)
    }

    /// Whether a mapping could change the contents.
    pub fn is_mapped_to_write(&self) -> bool {
        self.mapped_to_write && self.object.as_ref().is_some_and(|object| Arc::strong_count(object) > 1)
    }

    pub fn read(&self, task: &Task, offset: u64, sink: &mut Sink<'_>) -> Result<usize> {
        let (before, available) = (sink.done(), self.size.saturating_sub(offset).widen());
        let Some(object) = &self.object else {
            let result = self.extents.read(offset..offset + available.min(sink.remaining()) as u64, sink);
            return progress(sink.done() - before, result);
        };
        sink.fill(task, |done, buffer| match buffer.len().min(available - done) {
            0 => Ok(0),
            length => object.read(offset + done as u64, &mut buffer[..length]).map(|()| length),
        })
    }

    /// Writes from `source`, which ends within the largest size.
    pub fn write(&mut self, task: &Task, offset: u64, source: &mut Source<'_>) -> Result<usize> {
        let (before, grows) = (source.done(), offset + source.remaining() as u64 > self.size);
        self.require_unsealed(WRITE_SEALS | if grows { linux::F_SEAL_GROW } else { 0 })?;
        let Some(object) = self.object.clone() else {
            let result = self.extents.write(offset, source);
            let count = progress(source.done() - before, result)?;
            self.size = self.size.max(offset + count as u64);
            return Ok(count);
        };
        source.drain(task, |done, bytes| {
            let (start, end) = (offset + done as u64, offset + (done + bytes.len()) as u64);
            if end > self.size {
                self.charge(start..end)?;
                self.resize(end)?;
            }
            object.write(start, bytes).map(|()| bytes.len())
        })
    }

    /// Counts the pages of `bytes` that lie past the end of the object, unless they are reserved.
    fn charge(&mut self, bytes: Range<u64>) -> Result<()> {
        let (start, end) = (pages(self.size).max(bytes.start / PAGE), pages(bytes.end));
        let reserved = self.reserved.range(start..end.max(start)).count() as u64;
        self.extents.share.grow(end.saturating_sub(start) - reserved)
    }

    pub fn resize(&mut self, size: u64) -> Result<()> {
        if size != self.size {
            self.require_unsealed(if size > self.size { linux::F_SEAL_GROW } else { linux::F_SEAL_SHRINK })?;
        }
        if let Some(object) = &self.object {
            object.resize(size)?;
        }
        if size <= self.size {
            match self.object {
                Some(_) => self.extents.share.shrink_to(pages(size)),
                None => self.extents.discard(size..u64::MAX)?,
            }
            self.reserved.clear();
        }
        self.size = size;
        Ok(())
    }

    /// Makes sure that writes to `range` find room.
    pub fn allocate(&mut self, range: Range<u64>, keep_size: bool) -> Result<()> {
        self.require_unsealed(if range.end > self.size { linux::F_SEAL_GROW } else { 0 })?;
        let size = if keep_size { self.size } else { self.size.max(range.end) };
        if self.object.is_some() {
            self.charge(range.clone())?;
        } else {
            self.extents.allocate(range.clone())?;
        }
        self.reserved.extend(pages(size).max(range.start / PAGE)..pages(range.end));
        if size > self.size { self.resize(size) } else { Ok(()) }
    }

    pub fn punch_hole(&mut self, range: Range<u64>) -> Result<()> {
        self.require_unsealed(WRITE_SEALS)?;
        let (whole, end) = (pages(range.start)..(range.end / PAGE).max(pages(range.start)), pages(self.size));
        let past_end = self.reserved.extract_if(whole.clone(), |_| true).filter(|&page| page >= end).count() as u64;
        let Some(object) = &self.object else { return self.extents.discard(range) };
        if range.start < self.size {
            object.discard(range.start..range.end.min(self.size))?;
        }
        // Which other pages were counted is not known, and a count that is too high would refuse writes that fit.
        let unreserved = self.extents.share.count().saturating_sub(self.reserved.len() as u64);
        self.extents.share.shrink((whole.end.min(end).saturating_sub(whole.start) + past_end).min(unreserved));
        Ok(())
    }

    /// Where the next data or hole starts.
    pub fn find(&self, extent: Extent, offset: u64) -> Result<u64> {
        require(offset < self.size, Errno::ENXIO)?;
        match (extent, &self.object) {
            (Extent::Data, Some(_)) => Ok(offset),
            (Extent::Hole, Some(_)) => Ok(self.size),
            (Extent::Data, None) => self.extents.next_data(offset).filter(|&data| data < self.size).ok_or(Errno::ENXIO),
            (Extent::Hole, None) => Ok(self.extents.next_hole(offset).min(self.size)),
        }
    }

    /// The object to map.
    pub fn object(&mut self, budget: &Budget, shared_write: bool) -> Result<Arc<dyn MemoryObject>> {
        self.require_unsealed(if shared_write { WRITE_SEALS } else { 0 })?;
        self.mapped_to_write = shared_write || self.is_mapped_to_write();
        if let Some(object) = &self.object {
            return Ok(object.clone());
        }
        let object = budget.platform.new_object()?;
        object.resize(self.size)?;
        for (start, bytes) in self.extents.iter() {
            let bytes = &bytes[..bytes.len().min(self.size.saturating_sub(start).widen())];
            if bytes.iter().any(|&byte| byte != 0) {
                object.write(start, bytes)?;
            }
        }
        self.extents.clear();
        Ok(self.object.insert(object).clone())
    }
}
