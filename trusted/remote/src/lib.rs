//! Process enclaves.
//!
//! Every address space but the first lives in an enclave of its own, where only the [`stub`] runs. The kernel's side,
//! [`Remotes`], gives the stub orders over attested channels: one for each thread, and one for the enclave as a whole.
//!
//! The crate runs no SGX instruction. Both sides get what they need from a [`Runtime`].

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod inputs;
mod kernel;
mod snapshot;
pub mod stub;
#[cfg(test)]
mod tests;
mod wire;

use core::time::Duration;

use cloister_abi::Errno;
use cloister_channel::{Broken, Processor, Shared};
use cloister_hostcall::system::Account;
use cloister_paging::Pages;
use cloister_platform::ThreadId;
pub use kernel::Remotes;

/// The enclave that this code runs in.
pub trait Runtime: Processor + Sync + 'static {
    /// Untrusted memory. What [`Runtime::allocate`] gave is freed when it is dropped.
    type Memory: Shared + Send;

    /// Gets untrusted memory that every enclave can reach, and its address.
    fn allocate(&self, size: usize) -> Result<(Self::Memory, usize), Errno>;

    /// The memory that another enclave allocated. It stops this enclave unless the range is wholly outside it.
    fn adopt(&self, address: usize, size: usize) -> Self::Memory;

    /// Asks the host for an enclave like this one, which is to call [`stub::run`] with `mailbox`.
    fn start_enclave(&self, mailbox: usize) -> Result<(), Errno>;

    /// This enclave's own guest pages and threads.
    fn pages(&self) -> &dyn Pages;

    /// The calling thread.
    fn current_thread(&self) -> ThreadId;

    /// As [`Platform::reserve_thread`](cloister_platform::Platform::reserve_thread).
    fn reserve_thread(&self) -> Result<ThreadId, Errno>;

    /// As [`Platform::release_thread`](cloister_platform::Platform::release_thread).
    fn release_thread(&self, thread: ThreadId);

    /// Makes the current or next run of a thread of this enclave return.
    fn interrupt(&self, thread: ThreadId);

    /// The processor time of a live thread of this enclave, or of all that it has had but those that were set aside. The
    /// host gives the figure, and zero for a thread that it does not know.
    fn time(&self, account: Account) -> Duration;

    /// Leaves the calling thread's time out of this enclave's.
    fn set_time_aside(&self);

    /// Sleeps briefly.
    fn nap(&self);

    /// Stops the application.
    fn fail(&self, reason: Broken) -> !;
}
