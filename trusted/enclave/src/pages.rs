//! Changing the enclave's pages with SGX2. Nothing here locks or allocates.

use core::arch::asm;
use core::ops::Range;

use cloister_enclave_abi::Exit;
use cloister_sgx_abi::{Leaf, PAGE_SIZE, PageFlags, PageType, SecInfo};

use crate::{ask, fail};

/// Adds readable and writable pages of zeros. It makes no exit: the host adds each page when accepting it faults.
///
/// # Safety
/// The pages are absent, and the caller's to use. Accepting a page twice would let the host swap it for another.
pub unsafe fn add_data(range: Range<usize>) {
    accept(range, PageType::Regular, PageFlags::RW | PageFlags::PENDING);
}

/// Removes pages.
///
/// # Safety
/// The pages are present, and nothing uses them.
pub unsafe fn remove(range: Range<usize>) {
    retype(range.clone(), PageType::Trim);
    demand(Exit::RemovePages { address: range.start, length: range.len() });
}

/// Turns a page into a thread control structure.
///
/// # Safety
/// The page is present, and holds the structure of a thread whose slot is ready.
pub unsafe fn make_tcs(page: usize) {
    retype(page..page + PAGE_SIZE, PageType::Tcs);
}

fn retype(range: Range<usize>, page_type: PageType) {
    demand(Exit::RetypePages { address: range.start, length: range.len(), page_type: page_type as usize });
    accept(range, page_type, PageFlags::MODIFIED);
}

fn demand(change: Exit) {
    if let Err(error) = ask(change) {
        fail(format_args!("the host did not change the enclave's pages: {error}"));
    }
}

/// Agrees to a change, which the processor checks that the host has made.
fn accept(range: Range<usize>, page_type: PageType, flags: PageFlags) {
    let info = SecInfo::new(page_type, flags);
    for page in range.step_by(PAGE_SIZE) {
        let code: u32;
        // SAFETY: the leaf reads `info`, which is aligned, and changes only the page's state. `rbx` is put back.
        unsafe {
            asm!(
                "xchg rbx, {info}", "enclu", "mov rbx, {info}",
                info = inout(reg) &raw const info => _, inout("eax") Leaf::EAccept as u32 => code, in("rcx") page,
                options(nostack),
            );
        }
        if code != 0 {
            fail(format_args!("the host did not change the page at {page:#x} as it was asked to (SGX error {code})"));
        }
    }
}
