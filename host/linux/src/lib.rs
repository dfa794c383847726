//! The host calls, carried out on Linux. A handle is a descriptor.
//!
//! A call goes straight to Linux where the cell's filters can confine it, and to the broker where they cannot.
//!
//! The kernel trusts none of this. It needs no libc, so that the `direct` image can link it. Its statics must be in
//! memory that all of an application's processes share, and they must share one descriptor table.

#![no_std]

extern crate alloc;

mod client;
mod files;
pub mod filter;
pub mod names;
mod park;
pub mod raw;
mod sockets;
mod streams;
mod system;
pub mod wire;

use cloister_abi::Errno;
use cloister_hostcall::Handle;
pub use park::WAKE_SIGNAL;
use rustix::fd::{BorrowedFd, IntoRawFd, OwnedFd};
pub use sockets::datagram;

/// Linux, as a host.
pub struct LinuxHost;

/// The descriptor that a handle stands for.
pub fn descriptor(handle: Handle) -> BorrowedFd<'static> {
    // SAFETY: the number is not -1. The kernel keeps a handle open while it uses it, and no code in the process owns a
    // descriptor in Rust's sense for longer than a call, so a wrong one can only give an error or wrong data.
    unsafe { BorrowedFd::borrow_raw(i32::try_from(handle.0).unwrap_or(i32::MAX)) }
}

/// Hands a descriptor to the kernel.
fn into_handle(file: OwnedFd) -> Handle {
    Handle(file.into_raw_fd().cast_unsigned())
}

/// The same error, in our type.
pub fn errno(error: rustix::io::Errno) -> Errno {
    Errno::from_raw(error.raw_os_error().unsigned_abs())
}
