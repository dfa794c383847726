//! What an enclave and its host agree on: the ways in, the ways out, and where each page lies.
//!
//! Five registers pass each way: `rdi`, `rsi`, `rdx`, `r8` and `r9`. At an exit the enclave gives the host back its `rsp`
//! and `rbp`, and clears the rest.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod counter;
mod interface;
mod layout;
mod map;

pub use counter::Counter;
pub use interface::{Entry, Exit, Refusal, Words};
pub use layout::{Layout, LayoutError, Pages, layout, layout_with_threads};
pub use map::{Map, Parameters, slot};

/// The version of all this. An enclave refuses a host that has another.
pub const VERSION: u32 = 1;

/// How the data of a report starts when it vouches for a handshake between enclaves. An enclave makes no such report
/// for a program, which could otherwise be led to vouch for the host's key.
pub const HANDSHAKE_LABEL: [u8; 32] = *b"Cloister handshake of enclaves 1";

/// The usual size of an enclave's range of addresses.
pub const DEFAULT_SIZE: usize = 1 << 46;
/// The least.
pub const SMALLEST_SIZE: usize = 1 << 28;

/// The most bytes that an image has, in its file or in memory. A signed file's is read and measured before it is trusted.
pub const MAX_IMAGE: usize = 64 << 20;

/// The most threads that an enclave of any size has.
pub const MAX_THREADS: usize = 1 << 15;

/// The pages in each frame of a thread's state save area, as SECS must say.
pub const SSA_FRAME_PAGES: u32 = 1;

/// The XSAVE components that an enclave may have. XFRM is XCR0 masked by this.
pub const XFRM_ALLOWED: u64 = cloister_bare::xsave::COMPONENTS;

/// The untrusted memory that the host gives each thread, aligned to a page.
pub mod area {
    use core::ops::Range;

    /// The text of an [`Exit::Fail`](crate::Exit::Fail).
    pub const MESSAGE: Range<usize> = 0..4096;
    /// The arguments and results of the exits that have a buffer.
    pub const BUFFER: Range<usize> = MESSAGE.end..SIZE;
    /// The size of the whole.
    pub const SIZE: usize = 1 << 20;
}

/// The first argument of the kernel image's [`Entry::Start`].
pub mod role {
    /// The kernel's enclave. The other two are the address and length of the boot message.
    pub const KERNEL: usize = 0;
    /// A process enclave. The second is the argument of [`Exit::StartEnclave`](crate::Exit::StartEnclave).
    pub const PROCESS: usize = 1;
}
