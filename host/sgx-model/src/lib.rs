//! A strict software model of an SGX2 processor, on which enclave code runs natively.
//!
//! **It protects nothing.** It exists so that code which breaks one of SGX's rules fails here as it would on hardware.
//!
//! It has three layers, and each knows only those before it:
//! - `processor` is the architecture, from the pseudocode in volume 3D of Intel's manual.
//! - `linux` is what Linux does with such a processor: the driver, its mappings and its page faults.
//! - `native` runs enclave code on the real processor, in a process of its own or in the host's.
//!
//! Nothing here uses the heap, which in the carrier is untrusted memory.

#![no_std]

mod device;
mod linux;
mod native;
mod processor;
mod settings;
mod table;

pub use device::Model;
pub use native::in_place::InPlace;
pub use native::link::Ending;
pub use native::roaming;
pub use processor::{Exception, State, is_report_for};
pub use settings::{Costs, Counters, Settings, Stepping, Tally};

/// The request of `arch_prctl` with which the model traps `cpuid`. A filter on its processor must allow it.
pub const ARCH_SET_CPUID: u32 = 0x1012;

/// The size of a page.
const PAGE: u64 = cloister_sgx_abi::PAGE_SIZE as u64;

/// The start of the page that holds `address`.
fn page_of(address: u64) -> u64 {
    address & !(PAGE - 1)
}

/// The starts of the pages that a range touches.
fn pages(range: core::ops::Range<u64>) -> impl Iterator<Item = u64> {
    (page_of(range.start)..range.end).step_by(cloister_sgx_abi::PAGE_SIZE)
}

#[expect(clippy::cast_possible_truncation, reason = "the model runs only on x86-64")]
fn word(value: u64) -> usize {
    value as usize
}
