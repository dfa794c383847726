//! The Linux system call interface, as data.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod errno;
mod events;
mod signal;
mod stat;
pub mod syscalls;
mod terminal;
mod time;
pub mod trace;

pub use errno::Errno;
pub use events::Events;
pub use linux_raw_sys as linux;
pub use signal::signal_name;
pub use stat::{DeviceId, FileKind, FsStat, Metadata};
pub use terminal::{Termios, WindowSize};
pub use time::{Timespec, Timeval};

/// The size of a page, in bytes.
pub const PAGE_SIZE: usize = 4096;
