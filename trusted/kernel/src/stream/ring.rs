//! The bytes in a pipe. As on Linux it holds so many pages, however full, which settles when a write must wait.

use crate::file::{Sink, Source};
use crate::prelude::*;

const DEFAULT_PAGES: usize = 16;

const MAX_POOLED: usize = 256;

/// Pages that pipes have finished with. A busy pipe need not allocate and zero its pages, and an idle one holds none.
static POOL: Mutex<Vec<Box<[u8]>>> = Mutex::new(Vec::new());

/// A page of stale bytes.
fn take_page() -> Box<[u8]> {
    let pooled = POOL.lock().pop();
    pooled.unwrap_or_else(|| vec![0; PAGE_SIZE].into())
}

fn return_page(page: Page) {
    let mut pool = POOL.lock();
    if pool.len() < MAX_POOLED {
        pool.push(page.bytes);
    }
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
        self.limit.saturating_sub(self.pages.len()) * PAGE_SIZE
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
        while let Some(page) = self.pages.front_mut().filter(|_| count > 0) {
            let taken = count.min(page.end - page.start);
            page.start += taken;
            count -= taken;
            if page.start == page.end {
                self.pages.pop_front().into_iter().for_each(return_page);
            }
        }
    }

    /// Moves bytes to `sink`. After a fault, which leaves that page's bytes unread, it stops.
    pub fn read(&mut self, sink: &mut Sink<'_>) -> SysResult {
        let mut done = 0;
        while let Some(page) = self.pages.front().filter(|_| sink.remaining() > 0) {
            let (unread, packet) = (page.unread(), page.packet);
            let count = unread.len().min(sink.remaining());
            if let Err(error) = sink.write_all(&unread[..count]) {
                require(done > 0, error)?;
                break;
            }
            done += count;
            self.consume(if packet { unread.len() } else { count });
            if packet {
                break;
            }
        }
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
        for piece in bytes.chunks(PAGE_SIZE) {
            let mut bytes = take_page();
            bytes[..piece.len()].copy_from_slice(piece);
            self.pages.push_back(Page { bytes, start: 0, end: piece.len(), packet: false });
        }
    }

    fn append(&mut self, source: &mut Source<'_>, packet: bool) -> Result<()> {
        let odd = source.remaining() % PAGE_SIZE;
        if let Some(last) = self.pages.back_mut().filter(|last| !last.packet && last.end + odd <= PAGE_SIZE) {
            source.read_all(&mut last.bytes[last.end..][..odd])?;
            last.end += odd;
        }
        while source.remaining() > 0 {
            require(!self.is_full(), Errno::EAGAIN)?;
            let mut bytes = take_page();
            let end = source.remaining().min(PAGE_SIZE);
            source.read_all(&mut bytes[..end])?;
            self.pages.push_back(Page { bytes, start: 0, end, packet });
        }
        Ok(())
    }
}
