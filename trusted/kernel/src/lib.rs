//! Cloister's kernel: one for each application, shared by all its processes.
//!
//! It owns the process table, memory regions, signals, descriptors and file systems, and sees the world only through a
//! [`Platform`](cloister_platform::Platform). A system call reaches the host only when it needs a host resource.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]
// The gate does not save the guest's floating-point control and status.
#![deny(clippy::float_arithmetic)]

extern crate alloc;

mod aio;
mod attestation;
mod boot;
mod debug;
mod device;
mod domain;
mod exec;
mod file;
mod free_memory;
mod fs;
mod futex;
mod host;
mod ipc;
mod journal;
mod kernel;
mod line;
mod log;
mod memory;
mod policy;
mod poll;
mod prelude;
mod process;
mod quota;
mod service;
mod signal;
mod socket;
mod stream;
mod syscall;
mod task;
mod terminal;
#[cfg(test)]
mod tests;
mod time;
mod wait;

pub use kernel::Kernel;
pub use syscall::{Call, calls};
