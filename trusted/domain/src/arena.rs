//! What a platform provides.

use alloc::sync::Arc;
use core::ops::Range;

use cloister_abi::Errno;
use cloister_hostcall::Handle;
use cloister_hostcall::system::Usage;
use cloister_platform::{AddressSpace, MemoryObject, ThreadBody, ThreadId};

/// One real address space with room for many slots, and the threads that run in it.
pub trait Arena: Sync {
    /// The addresses for slots and their guards. Nothing else may ever be mapped there.
    fn range(&self) -> Range<usize>;

    /// The memory of the slot at `base`, by its real addresses. Only threads of the arena use it, and never to start a thread.
    fn space(&self, base: usize) -> &dyn AddressSpace;

    /// Starts a thread in the arena. Any thread may call it.
    ///
    /// The body's processor takes the start of its slot as the base of GS. The base of FS that it is given is only a number
    /// for the domain to read.
    fn start(&self, thread: ThreadId, body: ThreadBody) -> Result<(), Errno>;

    /// Makes the current or next run of a thread return.
    fn interrupt(&self, thread: ThreadId);

    /// What a live thread has used, since any fixed moment before its body started.
    fn usage(&self, thread: ThreadId) -> Usage;

    /// Makes an empty memory object that [`Arena::space`] can map.
    fn new_object(&self) -> Result<Arc<dyn MemoryObject>, Errno>;

    /// A host file as an object that outlives the handle, if [`Arena::space`] maps host files.
    fn keep_file(&self, _handle: Handle) -> Result<Arc<dyn MemoryObject>, Errno> {
        Err(Errno::ENODEV)
    }

    /// Hears that a domain could not start, because all of its slots are in use.
    fn note_full(&self, _slots: usize) {}

    /// Whether a private page that has been written may at present be reported as not resident.
    fn is_swapping(&self) -> bool {
        false
    }
}
