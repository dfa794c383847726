//! Carries the host calls out of an enclave.
//!
//! Each thread has a buffer in untrusted memory. The [`Client`], inside, copies a call there and copies the reply back.
//! Outside, [`serve`] carries the call out: on a worker that took it from the [`Queue`], or else on the caller's own
//! thread, after an exit. A host that does not trust the enclave serves it through [`Guarded`].

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod client;
mod guarded;
mod queue;
mod server;
#[cfg(test)]
mod tests;
mod wire;

pub use client::{Client, Transport};
pub use guarded::{Breach, Exposed, Guard, Guarded};
pub use queue::{Queue, Sleep, Surroundings};
pub use server::{Need, answer_nothing, need, serve};
pub use wire::BUFFER_SIZE;
