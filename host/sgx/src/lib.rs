//! Builds and runs enclaves through Linux's SGX interface. It needs no libc.
//!
//! The driver, [`Enclave`], knows only a [`Device`]. That is either [`Hardware`] or the model's stand-in for it, so a test
//! on the model runs the same driver.

#![no_std]

extern crate alloc;

mod blueprint;
mod device;
mod enclave;
mod entry;
mod error;
mod hardware;
pub mod keys;
mod roaming;
pub mod signals;
#[cfg(test)]
mod tests;
mod vdso;

pub use blueprint::Blueprint;
pub use device::{Device, Passed, Seat};
pub use enclave::Enclave;
pub use error::{Error, Step};
pub use hardware::{CPUID_LEAF, DEVICE_PATH, Hardware, available_xfrm};
pub use vdso::Function;
