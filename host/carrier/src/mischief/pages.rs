//! A host that leaves out part of a change to pages and says that all went well, or takes a page away.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use cloister_abi::linux::general::{PROT_NONE, PROT_READ, PROT_WRITE};
use cloister_enclave_abi::{Entry, Exit, slot};
use cloister_sgx_abi::{PAGE_SIZE, PageFlags};

use crate::thread::Thread;

/// The end of the addresses that are the guest's, in an enclave of the usual size.
const GUEST_END: usize = cloister_enclave_abi::DEFAULT_SIZE / 8 * 7;
/// Where its threads' slots start.
const FIRST_THREAD: usize = cloister_enclave_abi::DEFAULT_SIZE / 32 * 31;

/// Answers the exits that `is_skipped` chooses without carrying them out.
fn skip(thread: &Thread<'_>, entry: Entry, is_skipped: fn(Exit) -> bool) -> Option<Exit> {
    let mut exit = thread.call(entry)?;
    while is_skipped(exit) {
        exit = thread.call(Entry::Return { result: 0 })?;
    }
    Some(exit)
}

pub fn skip_restriction(thread: &Thread<'_>, entry: Entry) -> Option<Exit> {
    skip(thread, entry, |exit| matches!(exit, Exit::RestrictPages { .. }))
}

pub fn skip_trimming(thread: &Thread<'_>, entry: Entry) -> Option<Exit> {
    skip(thread, entry, |exit| matches!(exit, Exit::RetypePages { address: ..GUEST_END, .. }))
}

/// The trimmed page is still there when the enclave next wants one at that address.
pub fn skip_removal(thread: &Thread<'_>, entry: Entry) -> Option<Exit> {
    skip(thread, entry, |exit| matches!(exit, Exit::RemovePages { address: ..GUEST_END, .. }))
}

pub fn keep_writable(thread: &Thread<'_>, entry: Entry) -> Option<Exit> {
    let mut exit = thread.call(entry)?;
    if let Exit::RestrictPages { permissions, .. } = &mut exit {
        *permissions |= usize::from(PageFlags::RW.bits());
    }
    Some(exit)
}

pub fn spare_the_last_page(thread: &Thread<'_>, entry: Entry) -> Option<Exit> {
    let mut exit = thread.call(entry)?;
    if let Exit::RestrictPages { length, .. } = &mut exit {
        *length = PAGE_SIZE.max(*length - PAGE_SIZE);
    }
    Some(exit)
}

/// The address of the page that is hidden, or zero.
static HIDDEN: AtomicUsize = AtomicUsize::new(0);

/// Stops a thread not with a signal, but by hiding the page that holds its state. A domain reads that in every guard.
pub fn hide_block(thread: &Thread<'_>, entry: Entry) -> Option<Exit> {
    let mut exit = thread.call(entry)?;
    while let Exit::Interrupt { thread: victim } = exit {
        let page = FIRST_THREAD + victim * slot::SIZE + slot::BLOCK;
        HIDDEN.store(page, SeqCst);
        thread.process.enclave.protect(page..page + PAGE_SIZE, PROT_NONE).ok()?;
        exit = thread.call(Entry::Return { result: 0 })?;
    }
    Some(exit)
}

/// Puts it back, in time for the enclave to hear of the fault.
pub fn show_block(thread: &Thread<'_>) {
    let page = FIRST_THREAD + thread.number * slot::SIZE + slot::BLOCK;
    if HIDDEN.load(SeqCst) == page {
        let _ = thread.process.enclave.protect(page..page + PAGE_SIZE, PROT_READ | PROT_WRITE);
    }
}
