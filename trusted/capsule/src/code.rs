//! Code that the enclave decrypts or makes while it runs.

use core::ptr::NonNull;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use cloister_enclave::{map, pages};
use cloister_sgx_abi::{PAGE_SIZE, PageFlags};

/// How much of the range that the runtime leaves free has been used.
static USED: AtomicUsize = AtomicUsize::new(0);

/// Copies machine code to new pages that can run and cannot be written, and gives its address, if there is room. The pages
/// are never freed.
///
/// Under protection keys each page is inspected before it first runs, and the enclave is stopped if one holds WRPKRU.
pub fn add_code(bytes: &[u8]) -> Option<NonNull<u8>> {
    // The gap keeps the end of one piece and the start of the next from making an instruction.
    let (free, length) = (map().free(), PAGE_SIZE + bytes.len().next_multiple_of(PAGE_SIZE));
    let start = free.start
        + USED.try_update(Relaxed, Relaxed, |used| Some(used + length).filter(|&it| it <= free.len())).ok()?;
    // SAFETY: nothing else uses that range, and no part of it is given out twice.
    unsafe { pages::add_copy(start + PAGE_SIZE..start + length, PageFlags::RX, bytes) };
    NonNull::new((start + PAGE_SIZE) as *mut u8)
}
