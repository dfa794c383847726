//! The semaphore enclave: POSIX semaphores, System V sets, and who may use them.
//!
//! Its threads are those of its clients, which can be killed or stopped at any instruction. So it has no lock. Each
//! request is one [transaction], which happens whole or not at all, and which any other thread can finish.
//!
//! This library runs no SGX instruction. `image` makes an enclave of it.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod access;
mod attest;
mod dispatch;
mod objects;
mod posix;
mod sessions;
mod sets;
mod sweep;
mod tables;
mod tally;
#[cfg(test)]
mod tests;
mod transaction;
mod undo;
mod waiters;

use cloister_sem_abi::{Key, Seating};
use cloister_sgx_abi::ReportBody;
pub use tables::Room;
pub use tally::Tally;
pub use transaction::{Memory, Stamped};

/// The MAC of a report with this body and key id, if it is for this enclave.
pub type ReportMac = fn(&ReportBody, &[u8; 32]) -> Option<[u8; 16]>;

/// The enclave, once it has started.
pub struct Semaphores<'a, M> {
    /// The tables, which start as zeros.
    pub memory: &'a M,
    /// What it counts.
    pub tally: &'a Tally,
    /// Random, and known to nobody else. Every key, handle and nonce comes from it.
    pub secret: Key,
    /// Random, and public.
    pub instance: [u8; 16],
    /// How its threads are bound.
    pub seating: Seating,
    /// Asks the processor.
    pub report_mac: ReportMac,
}
