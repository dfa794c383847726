//! Runs enclave code on the real processor.
//!
//! The enclave's pages and all the model's state are in the *processor process*, a fork of the host's. It shares the
//! host's descriptors, and whatever memory the host had mapped as shared. Its first thread carries out the driver's
//! requests. Each other thread is a *lane*: a logical processor, which a host thread borrows for one visit.
//!
//! `in_place` does without all that, and runs the code on the host's own threads.

mod execute;
mod frame;
pub mod in_place;
mod lane;
pub mod link;
mod memory;
pub mod process;
pub mod roaming;
mod xrstor;

use core::arch::asm;

use cloister_platform::sync::Mutex;

use crate::linux::Linux;
use crate::{Counters, Settings};

/// What the threads of the processor process share.
pub struct Machine {
    linux: Mutex<Linux<memory::Memory>>,
    settings: Settings,
    counters: &'static Counters,
}

/// XCR0.
fn enabled_components() -> u64 {
    let low: u32;
    // SAFETY: this only reads a register. Linux has enabled XSAVE on every machine that Cloister supports.
    unsafe { asm!("xgetbv", in("ecx") 0, out("eax") low, out("edx") _, options(nomem, nostack, preserves_flags)) };
    low.into()
}
