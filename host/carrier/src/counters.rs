//! The counters behind `--statistics`, in a file that the launcher reads afterwards.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_enclave_abi::Counter;
use cloister_hostcall::Handle;
use cloister_hostcall::streams::Streams;
use cloister_linux::{LinuxHost, descriptor, errno};
use cloister_platform::sync::Once;
use rustix::mm::{MapFlags, ProtFlags, mmap};

#[repr(C)]
struct Counters {
    words: [AtomicU64; Counter::ALL.len()],
    model: cloister_sgx_model::Counters,
}

static COUNTERS: Once<&Counters> = Once::new();

/// Starts counting, and closes the file. A keeper calls it before it has a child, so that every process has the mapping.
pub fn map(file: Handle) -> Result<(), Errno> {
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: Linux chooses a free address, which stays mapped. The launcher has given the file this size.
    let counters = unsafe {
        let place =
            mmap(core::ptr::null_mut(), size_of::<Counters>(), protection, MapFlags::SHARED, descriptor(file), 0);
        &*place.map_err(errno)?.cast()
    };
    LinuxHost.close(file);
    COUNTERS.call_once(|| counters);
    Ok(())
}

pub fn add(counter: Counter) {
    if let Some(counters) = COUNTERS.get() {
        counters.words[counter as usize].fetch_add(1, Relaxed);
    }
}

/// Where the model counts.
pub fn of_model() -> &'static cloister_sgx_model::Counters {
    static UNREAD: Once<cloister_sgx_model::Counters> = Once::new();
    COUNTERS.get().map_or_else(|| UNREAD.call_once(Default::default), |counters| &counters.model)
}

/// The pages that they lie in, if anyone wants them.
pub fn pages() -> Option<Range<usize>> {
    Some(address())
        .filter(|&start| start != 0)
        .map(|start| start..start + size_of::<Counters>().next_multiple_of(PAGE_SIZE))
}

/// Where they are, or zero if nobody wants them.
pub fn address() -> usize {
    COUNTERS.get().map_or(0, |counters| counters.words.as_ptr().addr())
}
