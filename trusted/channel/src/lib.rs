//! Attested, encrypted channels between enclaves, over memory that the host can read and write.
//!
//! Two enclaves share a [`Mailbox`]. They [attest each other](Offer) through it and agree on a [`Secret`], which makes
//! it a [`Channel`]. Whatever the host does to the mailbox, a channel gives each side exactly what the other sent, in
//! order, or fails with [`Broken`]. The host still sees the length and time of each message, and can hold one for ever.
//!
//! The crate runs no SGX instruction: the caller supplies a [`Processor`] and [`Shared`] memory.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod channel;
mod handshake;
mod mailbox;
mod patience;
#[cfg(test)]
mod tests;

pub use channel::{Channel, Secret};
pub use handshake::{Offer, Processor, answer};
pub use mailbox::{Mailbox, Shared, Side};

/// What the host did wrong. The enclave must stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Broken {
    /// A message's length is impossible.
    #[error("a message between enclaves has an impossible length")]
    Length,
    /// A message is not the next one that the peer sent on this channel.
    #[error("a message between enclaves was altered, replayed, misdirected or lost")]
    Message,
    /// A report was not made for this enclave by this processor.
    #[error("another enclave's report is forged, or is not meant for this one")]
    Report,
    /// The peer's code, signer, version or attributes are not ours.
    #[error("another enclave has a different measurement, signer or attributes")]
    Stranger,
    /// The peer's report does not vouch for this exchange of keys.
    #[error("another enclave's report does not belong to this exchange of keys")]
    Exchange,
}
