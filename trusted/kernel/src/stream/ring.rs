//! The bytes in a pipe. As on Linux it holds so many pages, however full, which settles when a write must wait.

use crate::file::{Sink, Source};
use crate::prelude::*;

const DEFAULT_PAGES: usize = 16;

const MAX_POOLED: usize = 256;

/// Pages that pipes have finished with. A busy pipe need not allocate and zero its pages, and an idle one holds none.
static POOL: Mutex<Vec<Box<[u8]>>> = Mutex::new(Vec::new());

fn recycle(pages: impl Iterator<Item = Page>) {
    let mut pool = POOL.lock();
    let room = MAX_POOLED.saturating_sub(pool.len());
    pool.extend(pages.take(room).map(|page| page.bytes));
}

struct Page {
    bytes: Box<[u8]>,
    start: usize,
    end: usize,
    /// Whether one read takes all of it, and no later write adds to it.
    packet: bool,
}

impl Page {
    fn unread(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }
}

pub struct Ring {
    pages: VecDeque<Page>,
    /// The most pages that it holds.
    limit: usize,
}

impl Default for Ring {
    fn default() -> Self {
        Self { pages: VecDeque::new(), limit: DEFAULT_PAGES }
    }
}

impl Ring {
    pub fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.pages.len() >= self.limit
    }

    /// The number of unread bytes.
    pub fn len(&self) -> usize {
        self.pieces().map(<[u8]>::len).sum()
    }

    /// How many bytes a write is sure to add.
    pub fn room(&self) -> usize {
        self.free_pages() * PAGE_SIZE
    }

    pub fn capacity(&self) -> usize {
        self.limit * PAGE_SIZE
    }

    pub fn set_capacity(&mut self, bytes: usize) -> Result<()> {
        require(self.pages.len() <= bytes / PAGE_SIZE, Errno::EBUSY)?;
        self.limit = bytes / PAGE_SIZE;
        Ok(())
    }

    /// The unread bytes, in order.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.pages.iter().map(Page::unread)
    }

    /// Forgets the first `count` unread bytes.
    pub fn consume(&mut self, mut count: usize) {
        let mut emptied = 0;
        for page in &mut self.pages {
            let taken = count.min(page.end - page.start);
            page.start += taken;
            count -= taken;
            if page.start < page.end {
                break;
            }
            emptied += 1;
        }
        if emptied > 0 {
            recycle(self.pages.drain(..emptied));
        }
    }

    /// Moves bytes to `sink`. After a fault, which leaves that page's bytes unread, it stops.
    pub fn read(&mut self, sink: &mut Sink<'_>) -> SysResult {
        let (mut done, mut dropped) = (0, 0);
        for page in &self.pages {
            let unread = page.unread();
            let count = unread.len().min(sink.remaining());
            if let Err(error) = sink.write_all(&unread[..count]) {
                require(done > 0, error)?;
                break;
            }
            done += count;
            if page.packet {
                dropped = unread.len() - count;
            }
            if page.packet || sink.remaining() == 0 {
                break;
            }
        }
        self.consume(done + dropped);
        Ok(done)
    }

    /// Adds what fits from `source`. Up to a page goes in whole or not at all.
    pub fn write(&mut self, source: &mut Source<'_>, packet: bool) -> SysResult {
        let before = source.done();
        let result = self.append(source, packet);
        match source.done() - before {
            0 => result.map(|()| 0),
            count => Ok(count),
        }
    }

    /// Adds `bytes`, even if that overfills it.
    pub fn force(&mut self, bytes: &[u8]) {
        for (page, piece) in self.grow(bytes.len().div_ceil(PAGE_SIZE), false).zip(bytes.chunks(PAGE_SIZE)) {
            page.bytes[..piece.len()].copy_from_slice(piece);
            page.end = piece.len();
        }
    }

    /// Takes out the pages that a read of `count` bytes would empty, if they are all that it would touch and are
    /// worth copying outside the pipe's lock.
    pub fn take_for_read(&mut self, count: usize) -> Option<Self> {
        let (mut length, mut pages) = (0, 0);
        for page in self.pages.iter().take(self.limit) {
            (length, pages) = (length + page.unread().len(), pages + 1);
            if length >= count || page.packet {
                break;
            }
        }
        (PAGE_SIZE..=count).contains(&length).then(|| Self { pages: self.pages.drain(..pages).collect(), limit: pages })
    }

    /// Puts back what a fault left unread of [`Self::take_for_read`]'s pages, even if that overfills it.
    pub fn put_back(&mut self, unread: Self) {
        unread.pages.into_iter().rev().for_each(|page| self.pages.push_front(page));
    }

    /// An empty ring with this one's room, if a write of `count` bytes would only add pages and is worth copying
    /// outside the pipe's lock.
    pub fn stage_for_write(&mut self, count: usize) -> Option<Self> {
        let is_worthwhile = count >= PAGE_SIZE && !self.is_full() && self.last_with_room(count % PAGE_SIZE).is_none();
        is_worthwhile.then(|| Self { pages: VecDeque::new(), limit: self.free_pages() })
    }

    /// Adds the pages of `staged` that still fit, and returns the count of their bytes.
    pub fn add_staged(&mut self, mut staged: Self) -> SysResult {
        require(!self.is_full(), Errno::EAGAIN)?;
        staged.pages.truncate(self.free_pages());
        let count = staged.len();
        self.pages.append(&mut staged.pages);
        Ok(count)
    }

    fn free_pages(&self) -> usize {
        self.limit.saturating_sub(self.pages.len())
    }

    /// The last page, if there are `count` bytes to add and it takes them.
    fn last_with_room(&mut self, count: usize) -> Option<&mut Page> {
        self.pages.back_mut().filter(|last| count > 0 && !last.packet && last.end + count <= PAGE_SIZE)
    }

    /// Adds `count` empty pages, which the caller must fill or remove.
    fn grow(&mut self, count: usize, packet: bool) -> impl Iterator<Item = &mut Page> {
        let (first, page) = (self.pages.len(), |bytes| Page { bytes, start: 0, end: 0, packet });
        self.pages.reserve(count);
        let mut pool = POOL.lock();
        let kept = pool.len().saturating_sub(count);
        self.pages.extend(pool.drain(kept..).map(page));
        drop(pool);
        self.pages.resize_with(first + count, || page(vec![0; PAGE_SIZE].into()));
        self.pages.range_mut(first..)
    }

    fn append(&mut self, source: &mut Source<'_>, packet: bool) -> Result<()> {
        let odd = source.remaining() % PAGE_SIZE;
        if let Some(last) = self.last_with_room(odd) {
            source.read_all(&mut last.bytes[last.end..][..odd])?;
            last.end += odd;
        }
        if source.remaining() == 0 {
            return Ok(());
        }
        require(!self.is_full(), Errno::EAGAIN)?;
        let count = source.remaining().div_ceil(PAGE_SIZE).min(self.free_pages());
        let result = self.grow(count, packet).try_for_each(|page| {
            let end = source.remaining().min(PAGE_SIZE);
            source.read_all(&mut page.bytes[..end]).map(|()| page.end = end)
        });
        while self.pages.pop_back_if(|page| page.end == 0).is_some() {}
        result
    }
}
