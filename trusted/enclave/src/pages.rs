//! Changing the enclave's pages with SGX2. Nothing here locks or allocates.
//!
//! The host makes each change, and the enclave then accepts it. The processor refuses that unless the page is in just
//! the state that was asked for and no thread has its old permissions cached, so the host can only stop the enclave.

use core::arch::asm;
use core::ops::Range;
use core::ptr;

use cloister_enclave_abi::Exit;
use cloister_sgx_abi::{Leaf, PAGE_SIZE, PageFlags, PageType, SecInfo};

use crate::{ask, fail};

#[repr(C, align(4096))]
struct Page([u8; PAGE_SIZE]);

/// Adds readable and writable pages of zeros. It makes no exit: the host adds each page when accepting it faults.
///
/// # Safety
/// The pages are absent, and the caller's to use. Accepting a page twice would let the host swap it for another.
pub unsafe fn add_data(range: Range<usize>) {
    accept(range, PageType::Regular, PageFlags::RW | PageFlags::PENDING);
}

/// Adds pages that hold `bytes` and then zeros. Each gets its bytes and its permissions in one step. It makes no exit.
///
/// # Safety
/// As for [`add_data`].
pub unsafe fn add_copy(range: Range<usize>, permissions: PageFlags, bytes: &[u8]) {
    let (info, mut pieces) = (SecInfo::new(PageType::Regular, permissions), bytes.chunks(PAGE_SIZE));
    for page in range.step_by(PAGE_SIZE) {
        let (mut source, piece) = (Page([0; PAGE_SIZE]), pieces.next().unwrap_or_default());
        source.0[..piece.len()].copy_from_slice(piece);
        // SAFETY: the leaf writes only to a page that has never been accepted.
        check(page, unsafe { run(Leaf::EAcceptCopy, &info, page, &raw const source) });
    }
}

/// Changes the permissions of pages that have `from`. What is lost goes before what is gained, so that they are never
/// writable and executable at once unless `from` or `to` is.
///
/// # Safety
/// The pages are present, and Rust holds no reference to them.
pub unsafe fn protect(range: Range<usize>, from: PageFlags, to: PageFlags) {
    let kept = from & to;
    if kept != from {
        demand(Exit::RestrictPages { address: range.start, length: range.len(), permissions: kept.bits().into() });
        accept(range.clone(), PageType::Regular, kept | PageFlags::PR);
    }
    if kept != to {
        let info = SecInfo::new(PageType::Regular, to);
        for page in range.step_by(PAGE_SIZE) {
            // SAFETY: the leaf changes only the page's permissions. It has no result: it works or faults.
            unsafe { run(Leaf::EModPe, &info, page, ptr::null()) };
        }
    }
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
        // SAFETY: the leaf changes only the page's state.
        check(page, unsafe { run(Leaf::EAccept, &info, page, ptr::null()) });
    }
}

fn check(page: usize, code: u32) {
    if code != 0 {
        fail(format_args!("the host did not change the page at {page:#x} as it was asked to (SGX error {code})"));
    }
}

/// Runs a leaf on one page, and gives `eax`.
///
/// # Safety
/// What the leaf does to `page` must be sound, and `source` must be readable if the leaf has one.
unsafe fn run(leaf: Leaf, info: &SecInfo, page: usize, source: *const Page) -> u32 {
    let code;
    // SAFETY: `info` and `source` are aligned, the caller answers for the page, and `rbx` is put back.
    unsafe {
        asm!(
            "xchg rbx, {info}", "enclu", "mov rbx, {info}",
            info = inout(reg) ptr::from_ref(info) => _, inout("eax") leaf as u32 => code, in("rcx") page, in("rdx") source,
            options(nostack),
        );
    }
    code
}
