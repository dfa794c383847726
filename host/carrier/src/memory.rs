//! Untrusted memory, which is the shared heap, and sleeping on words of it.

use alloc::alloc::{Layout, alloc, dealloc};
use core::ops::Range;
use core::sync::atomic::AtomicU32;
use core::time::Duration;

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_enclave_abi::area;
use cloister_linux::errno;
use rustix::mm::{Advice, madvise};
use rustix::thread::futex;
use rustix::time::{ClockId, clock_gettime};

/// Whole pages that hold `length` bytes.
fn pages(length: usize) -> Result<Layout, Errno> {
    Layout::from_size_align(length.max(1), PAGE_SIZE).map(|layout| layout.pad_to_align()).map_err(|_| Errno::ENOMEM)
}

fn allocate(length: usize) -> Result<usize, Errno> {
    // SAFETY: the size is not zero.
    let address = unsafe { alloc(pages(length)?) } as usize;
    if address == 0 { Err(Errno::ENOMEM) } else { Ok(address) }
}

/// The address of new pages of zeros, which take memory only once they are touched.
pub fn allocate_zeroed(length: usize) -> Result<usize, Errno> {
    let address = allocate(length)?;
    // SAFETY: the pages are new, and ours.
    unsafe { madvise(address as *mut _, pages(length)?.size(), Advice::LinuxRemove) }.map_err(errno)?;
    Ok(address)
}

/// # Safety
/// The pages were allocated with this length, and nothing will use them again.
pub unsafe fn free(address: usize, length: usize) -> Result<(), Errno> {
    // SAFETY: the caller's promise.
    pages(length).map(|layout| unsafe { dealloc(address as *mut u8, layout) })
}

/// A thread's [`area`].
pub struct Area(usize);

impl Area {
    pub fn new() -> Result<Self, Errno> {
        allocate(area::SIZE).map(Self)
    }

    pub fn address(&self) -> usize {
        self.0
    }

    /// # Safety
    /// Nothing else, inside the enclave or outside, uses that part meanwhile.
    #[expect(clippy::mut_from_ref, reason = "the memory is also the enclave's, so no borrow could prove more")]
    pub unsafe fn part(&self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: the caller's promise. The heap is shared memory, where every byte has a value.
        unsafe { &mut core::slice::from_raw_parts_mut(self.0 as *mut u8, area::SIZE)[range] }
    }
}

impl Drop for Area {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it, and its thread has left the enclave.
        let _ = unsafe { free(self.0, area::SIZE) };
    }
}

/// Sleeps if `word` holds `expected`, until a wake, a signal or the timeout. Without a timeout Linux would go back to
/// sleep after a signal, so there is always one.
pub fn wait(word: &AtomicU32, expected: u32, timeout: Duration) {
    let timeout = futex::Timespec::try_from(timeout).unwrap_or(futex::Timespec { tv_sec: i64::MAX, tv_nsec: 0 });
    let _ = futex::wait(word, futex::Flags::empty(), expected, Some(&timeout));
}

/// Wakes up to `count` threads that sleep on `word`.
pub fn wake(word: &AtomicU32, count: usize) {
    let _ = futex::wake(word, futex::Flags::empty(), i32::try_from(count).unwrap_or(i32::MAX).cast_unsigned());
}

/// Monotonic time.
pub fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}
