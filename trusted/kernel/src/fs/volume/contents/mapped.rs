//! The pages that mappings show. They are filled from the cache, and what is stored in them comes back to it.

use super::super::BLOCK;
use super::super::node::VolumeNode;
use super::Contents;
use super::write::Piece;
use crate::file::{Sink, Source};
use crate::fs::FileId;
use crate::memory::{Destination, Need, Origin, Paged};
use crate::prelude::*;

/// A file as its pages see it.
struct Mapped {
    contents: Arc<Contents>,
    /// A mapping outlives the descriptor and the name.
    _node: Arc<VolumeNode>,
}

impl Contents {
    /// The pages to map.
    pub fn pages(self: &Arc<Self>, node: Arc<VolumeNode>) -> Result<Arc<Paged>> {
        let _writer = self.writer.lock();
        let (id, origin) = (FileId { device: self.system.device, inode: self.inode }, self.clone());
        let pages = Paged::of(self.system.kernel, id, self.size(), Arc::new(Mapped { contents: origin, _node: node }))?;
        self.state.lock().pages = Arc::downgrade(&pages);
        Ok(pages)
    }

    /// The pages, if the file is mapped.
    pub(super) fn mapped_pages(&self) -> Option<Arc<Paged>> {
        self.state.lock().pages.upgrade()
    }

    /// A change reaches the cache before the mappings. So this comes between looking at the cache and telling a program,
    /// which may go straight to a mapping for what it has heard of.
    pub fn await_mappings(&self) {
        self.mapped_pages().inspect(|pages| pages.await_change());
    }

    /// The pages, if they may hold stores that the cache lacks.
    pub(super) fn storable_pages(&self) -> Option<Arc<Paged>> {
        let state = self.state.lock();
        if state.storable > 0 { state.pages.upgrade() } else { None }
    }
}

impl Origin for Mapped {
    fn read(&self, offset: u64, buffer: &mut [u8], need: Need) -> Result<()> {
        self.contents.copy_out(offset, 0, &mut Sink::kernel(buffer), need)
    }

    fn destination(&self) -> Option<&dyn Destination> {
        Some(self)
    }
}

impl Destination for Mapped {
    fn reserve(&self, length: u64) -> Result<()> {
        self.contents.system.call(|engine| engine.promise(length / BLOCK))?;
        self.contents.lock().storable += length / BLOCK;
        Ok(())
    }

    fn release(&self, length: u64) {
        self.contents.lock().storable -= length / BLOCK;
        self.contents.withdraw(length / BLOCK);
    }

    fn touch(&self) {
        self.contents.touch(&mut self.contents.lock());
    }

    fn store(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let mut source = Source::kernel(bytes);
        while source.remaining() > 0 {
            self.contents.absorb(Piece::new(&self.contents.system.spares, offset + source.done() as u64, &mut source)?);
        }
        Ok(())
    }
}
