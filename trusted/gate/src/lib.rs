//! Runs guest code in the kernel's own address space.
//!
//! Patched code comes back through the gate by itself. For anything else the platform has a handler, which stops the
//! thread, asks its [`Block`] where it was, and sends it back to the kernel as if it had jumped there.

#![no_std]

extern crate alloc;

mod block;
mod cpu;
mod crossing;

pub use block::{Block, Place};
pub use cpu::Gate;
pub use crossing::{CODE_SELECTOR, Cause, Detour, PLAIN_FLAGS, STACK_SELECTOR};
