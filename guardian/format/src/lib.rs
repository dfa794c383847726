//! What the Guardian, the adapter and the launcher agree on.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod board;
mod cipher;
pub mod envelope;
mod manifest;

pub use cipher::{Cipher, Tag};
pub use ed25519_dalek::{SigningKey, VerifyingKey};
pub use manifest::{Library, Linker, Manifest, Rights, Segment};

/// The size of a page, in bytes.
pub const PAGE: usize = 4096;
/// Where a process's addresses end. Translation has three levels.
pub const USER_END: usize = 1 << 39;
