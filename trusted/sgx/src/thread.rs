//! Threads that can run guest code in this enclave.

use alloc::boxed::Box;
use core::cell::Cell;

use cloister_abi::Errno;
use cloister_enclave::thread::{self, LOCAL_SIZE};
use cloister_gate::Block;
use cloister_hostcall::Untrusted;
use cloister_platform::{ThreadBody, ThreadId};

use crate::cpu::EnclaveCpu;

/// What the two stages of handling share. All zeros is a valid value.
pub struct Local {
    pub block: Block,
    /// The host's time-stamp counter at the last fault. Only the thread itself uses it.
    pub counter: Cell<Untrusted<u64>>,
}

impl Local {
    pub fn of(thread: ThreadId) -> &'static Self {
        const { assert!(size_of::<Self>() <= LOCAL_SIZE) };
        // SAFETY: the place is aligned, kept for good and set aside for this, and every field allows shared change.
        unsafe { &*thread::local(thread).cast() }
    }
}

/// Starts `body` on a reserved thread, with a processor that runs guest code in this enclave.
pub fn start(thread: ThreadId, body: ThreadBody) -> Result<(), Errno> {
    // SAFETY: this runs on that thread, and makes its only processor.
    thread::start(thread, Box::new(move || body(Box::new(unsafe { EnclaveCpu::new(Local::of(thread)) }))))
}

/// Makes the current or next run of a thread of this enclave return.
pub fn interrupt(thread: ThreadId) {
    if Local::of(thread).block.interrupt() {
        thread::interrupt(thread);
    }
}
