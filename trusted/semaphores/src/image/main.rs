//! The semaphore enclave's image.
//!
//! It has the usual layout, but not the usual runtime, which stops the enclave at a wrong entry and keeps state on its
//! threads. Here any client may enter, and may never come out.

#![no_std]
#![no_main]

mod door;
mod memory;
mod worker;

use cloister_enclave::{Outside, random, report};
use cloister_sem_abi::entry::{self, Start};
use cloister_sem_abi::{Error, Key, Request, Seating, limit};
use cloister_semaphores::{Semaphores, Tally};
use spin::Once;
use zerocopy::IntoBytes;

use crate::memory::Cells;

static CELLS: Cells = Cells::new();
static TALLY: Tally = Tally::new();
static ENCLAVE: Once<Semaphores<'static, Cells>> = Once::new();

/// Takes an entry. The door lets only the first have [`entry::START`].
extern "sysv64" fn dispatch(kind: usize, address: usize, length: usize, slot: usize) -> usize {
    let thread = (slot - cloister_enclave::map().slot(0)) / cloister_enclave_abi::slot::SIZE;
    let outcome = match (kind, ENCLAVE.get()) {
        (entry::START, _) => start(address),
        (entry::CALL, Some(enclave)) if thread != Seating::WORKER => call(enclave, thread, address, length),
        (entry::WORK, Some(enclave)) if thread == Seating::WORKER => worker::work(enclave, address),
        _ => Err(Error::Malformed),
    };
    outcome.map_or_else(|error| error.raw().into(), |()| entry::DONE)
}

fn start(address: usize) -> Result<(), Error> {
    let (outside, mut start) = (Outside::new(address, size_of::<Start>()).ok_or(Error::Malformed)?, Start::default());
    outside.read(0, start.as_mut_bytes());
    let seating = Seating::decode(start.seating).ok_or(Error::Malformed)?;
    let (mut secret, mut instance) = (Key::default(), [0; _]);
    random(secret.as_mut_bytes());
    random(&mut instance);
    let enclave = Semaphores { memory: &CELLS, tally: &TALLY, secret, instance, seating, report_mac: report::mac };
    outside.write(0, Start { key: enclave.start()?, instance, ..start }.as_bytes());
    ENCLAVE.call_once(|| enclave);
    Ok(())
}

fn call(enclave: &Semaphores<'_, Cells>, thread: usize, address: usize, length: usize) -> Result<(), Error> {
    let mut copy = [0_u64; limit::MESSAGE / 8];
    let copy =
        copy.as_mut_bytes().get_mut(..length).filter(|copy| copy.len() >= Request::SEALED).ok_or(Error::Malformed)?;
    let outside = Outside::new(address, length).ok_or(Error::Malformed)?;
    outside.read(0, copy);
    enclave.serve(thread, copy)?;
    outside.write(0, copy);
    Ok(())
}

/// Nothing is locked or half written, so only this call fails.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    door::leave(Error::Lost.raw().into())
}

/// The crates that it links expect a heap, for parts that it does not use.
struct NoHeap;

// SAFETY: it gives out nothing.
unsafe impl core::alloc::GlobalAlloc for NoHeap {
    unsafe fn alloc(&self, _: core::alloc::Layout) -> *mut u8 {
        core::ptr::null_mut()
    }

    unsafe fn dealloc(&self, _: *mut u8, _: core::alloc::Layout) {}
}

#[global_allocator]
static HEAP: NoHeap = NoHeap;
