//! Files whose pages must be checked before a program sees them, and are fetched when it first touches them.
//!
//! Such a file has one memory object, which all processes map. The object starts as a hole, and is filled block by block
//! with bytes that have been checked. An address space maps all of it with no access, and opens a block only once that
//! is full and its [`View`] holds it. A block that no view holds may be emptied again.
//!
//! Locks, from first taken to last:
//!   `Memory::state`
//!     `Paged::changes` (only for a file that can change, and the only one that is held while a file is read)
//!       `View::held`, `View::written`, `PageCache::files` and `PageCache::ahead`
//!         `Paged::blocks`

mod ahead;
mod cache;
mod fault;
mod stores;
mod view;

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

pub use cache::PageCache;
use cloister_platform::MemoryObject;
pub(super) use fault::Opened;
pub use fault::{Access, Paging};
pub use stores::Destination;
pub(super) use view::View;

use crate::fs::FileId;
use crate::prelude::*;

/// A fault costs as much as checking this many bytes, so a smaller block would save little.
const MIN_BLOCK: u64 = 16 << 10;
/// About a millisecond's work.
const MAX_BLOCK: u64 = 1 << 20;
/// The most for a file that can change, where one store has a whole block searched.
const MAX_CHANGEABLE_BLOCK: u64 = 64 << 10;
/// Between those, a file has about this many blocks. So touching it at random splits its mapping into few pieces.
const BLOCKS: u64 = 1024;
/// How much is fetched at once. It stays in the processor's cache from the copy to the check.
const PIECE: usize = 64 << 10;

/// Why bytes are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// A program waits for them, so the user should hear of a failure.
    Now,
    /// The program can do without them, so a failure should leave no trace.
    Perhaps,
}

/// Where a file's bytes come from. Reading them takes no lock of an address space.
pub trait Origin: Send + Sync {
    /// Fills `buffer` from `offset` with bytes that have been checked. Unless it is empty, the range lies within the file.
    fn read(&self, offset: u64, buffer: &mut [u8], need: Need) -> Result<()>;

    /// Where stores go, if the file can change. Every other change to it then passes through its [`Paged`].
    fn destination(&self) -> Option<&dyn Destination> {
        None
    }
}

#[derive(Default)]
struct Block {
    /// How many views hold it.
    holders: usize,
    is_full: bool,
    /// The bytes that the cache has counted for it.
    counted: u64,
}

/// The pages of one file.
pub struct Paged {
    kernel: &'static Kernel,
    origin: Arc<dyn Origin>,
    size: AtomicU64,
    /// The longest that it has been.
    peak_size: AtomicU64,
    block_size: u64,
    pub(super) object: Arc<dyn MemoryObject>,
    /// The blocks that are full or held, by index.
    blocks: Mutex<BTreeMap<u64, Block>>,
    /// Held while a file that can change is read or changed.
    changes: Mutex<stores::Storable>,
}

impl Paged {
    /// The pages of the file `id`, which are new unless some are in use.
    pub fn of(kernel: &'static Kernel, id: FileId, size: u64, origin: Arc<dyn Origin>) -> Result<Arc<Self>> {
        kernel.pages.find_or_add(id, || {
            let object = kernel.platform.new_object()?;
            object.resize(size)?;
            let largest = if origin.destination().is_some() { MAX_CHANGEABLE_BLOCK } else { MAX_BLOCK };
            let block_size = (size / BLOCKS).next_power_of_two().clamp(MIN_BLOCK, largest);
            let ([size, peak_size], (blocks, changes)) = ([size; 2].map(AtomicU64::new), Default::default());
            Ok(Self { kernel, origin, size, peak_size, block_size, object, blocks, changes })
        })
    }

    fn size(&self) -> u64 {
        self.size.load(Relaxed)
    }

    /// The blocks that hold the file's bytes in `range`.
    fn blocks_in(&self, range: Range<u64>) -> Range<u64> {
        range.start / self.block_size..range.end.min(self.size()).div_ceil(self.block_size)
    }

    /// The file's bytes that some blocks hold.
    fn bytes_in(&self, blocks: Range<u64>) -> Range<u64> {
        let start = blocks.start * self.block_size;
        start..self.size().clamp(start, blocks.end * self.block_size)
    }

    fn is_full(&self, block: u64) -> bool {
        self.blocks.lock().get(&block).is_some_and(|block| block.is_full)
    }

    /// Fills a block that the caller holds. If the file never changes, several threads may do so at once.
    fn fill(&self, block: u64, need: Need) -> Result<()> {
        let changes = self.is_changeable().then(|| self.changes.lock());
        if changes.is_some() && self.is_full(block) {
            return Ok(());
        }
        let bytes = self.bytes_in(block..block + 1);
        let length = bytes.end - bytes.start;
        let mut buffer = vec![0; PIECE.min(length.widen())];
        for offset in bytes.clone().step_by(PIECE) {
            let piece = &mut buffer[..PIECE.min((bytes.end - offset).widen())];
            self.origin.read(offset, piece, need)?;
            self.object.write(offset, piece)?;
        }
        let mut blocks = self.blocks.lock();
        let block = blocks.entry(block).or_default();
        if !core::mem::replace(&mut block.is_full, true) {
            // Writes can lengthen a short block without its being filled again.
            block.counted = if changes.is_some() { self.block_size } else { length };
            self.kernel.pages.count(block.counted);
        }
        Ok(())
    }

    /// Reads through the blocks, for the kernel's own use. It fails unless the range lies within the file.
    pub(super) fn read(self: &Arc<Self>, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let view = View::new(self);
        self.blocks_in(offset..offset + buffer.len() as u64).try_for_each(|block| view.fetch(block, Need::Perhaps))?;
        let _changes = self.is_changeable().then(|| self.changes.lock());
        require(offset + buffer.len() as u64 <= self.size() || buffer.is_empty(), Errno::EIO)?;
        self.object.read(offset, buffer)
    }

    /// Empties the blocks that nothing holds, for as long as `is_wanted` says.
    fn evict(&self, is_wanted: impl Fn() -> bool) {
        self.blocks.lock().retain(|&index, block| {
            let goes =
                block.holders == 0 && is_wanted() && self.object.discard(self.bytes_in(index..index + 1)).is_ok();
            if goes {
                self.kernel.pages.uncount(block.counted);
            }
            !goes
        });
    }
}

impl Drop for Paged {
    fn drop(&mut self) {
        let blocks = core::mem::take(self.blocks.get_mut());
        self.kernel.pages.uncount(blocks.into_values().map(|block| block.counted).sum());
    }
}
