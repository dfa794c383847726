//! Handing out untrusted memory. The books are kept elsewhere, so another enclave's writes cannot spoil them.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_enclave_abi::area;
use cloister_platform::sync::Mutex;
use rustix::mm::{Advice, madvise};

use crate::buffers::{Place, Reach};

/// The untrusted memory that one enclave allocates from.
pub struct Pool(Mutex<Books>);

/// An enclave asks for only a few sizes, so blocks are never split or joined.
struct Books {
    untouched: Range<usize>,
    /// The size of each block that is in use.
    taken: BTreeMap<usize, usize>,
    /// The free blocks of each size.
    returned: BTreeMap<usize, Vec<usize>>,
}

impl Books {
    fn take(&mut self, size: usize) -> Option<usize> {
        let address = self.returned.get_mut(&size).and_then(Vec::pop).or_else(|| {
            let rest = self.untouched.start.checked_add(size).filter(|&rest| rest <= self.untouched.end)?;
            Some(core::mem::replace(&mut self.untouched.start, rest))
        })?;
        self.taken.insert(address, size);
        Some(address)
    }
}

/// Makes zeros of pages of the parameter buffers, and gives their memory back to Linux.
fn erase(address: usize, size: usize) {
    // SAFETY: nothing of Rust's lies in the parameter buffers.
    let _ = unsafe { madvise(address as *mut _, size, Advice::LinuxRemove) };
}

impl Pool {
    pub fn new(reach: &Reach) -> Arc<Self> {
        let books = Books { untouched: reach.room(), taken: BTreeMap::new(), returned: BTreeMap::new() };
        Arc::new(Self(Mutex::new(books)))
    }

    /// The address of whole pages of zeros, which take memory only once they are touched.
    pub fn allocate(&self, length: usize) -> Result<usize, Errno> {
        let size = length.max(1).checked_next_multiple_of(PAGE_SIZE).ok_or(Errno::ENOMEM)?;
        let address = self.0.lock().take(size).ok_or(Errno::ENOMEM)?;
        // An enclave that was ending may have written to them since they were freed.
        erase(address, size);
        Ok(address)
    }

    /// Gives back what [`Pool::allocate`] gave.
    pub fn free(&self, address: usize) -> Result<(), Errno> {
        let size = self.0.lock().taken.remove(&address).ok_or(Errno::EINVAL)?;
        if size >= area::SIZE {
            erase(address, size);
        }
        self.0.lock().returned.entry(size).or_default().push(address);
        Ok(())
    }
}

/// A thread's [`area`].
pub enum Area {
    /// One of the kernel's threads has a place at the desk.
    AtDesk(Place),
    /// Any other has pages of its own.
    Allocated(Arc<Pool>, usize),
}

impl Area {
    pub fn address(&self) -> usize {
        match *self {
            Self::AtDesk(place) => place.area(),
            Self::Allocated(_, address) => address,
        }
    }

    /// # Safety
    /// Nothing else, inside the enclave or outside, uses that part meanwhile.
    #[expect(clippy::mut_from_ref, reason = "the memory is also the enclave's, so no borrow could prove more")]
    pub unsafe fn part(&self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: the caller's promise. It is shared memory, where every byte has a value.
        unsafe { &mut core::slice::from_raw_parts_mut(self.address() as *mut u8, area::SIZE)[range] }
    }
}

impl Drop for Area {
    fn drop(&mut self) {
        match *self {
            Self::AtDesk(place) => erase(place.area(), area::SIZE),
            Self::Allocated(ref pool, address) => drop(pool.free(address)),
        }
    }
}
