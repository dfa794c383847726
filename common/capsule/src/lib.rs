//! What an embedded enclave and its host agree on.
//!
//! `cloister edl` describes an interface in [tables](Interface), in C or in Rust, and gives each function a *frame*: a
//! structure that holds its arguments and results. This crate does all the marshalling, for both sides and both languages.
//! It reads only a [`Message`], which is already a private copy, so the other side can change nothing after a check.

#![no_std]

extern crate alloc;

mod arena;
mod interface;
mod message;
mod read;
mod span;
mod write;

use arena::Arena;
pub use interface::{Amount, Field, Function, Interface, Kind, Role, Source, Type, Ways};
pub use message::{Header, Message, Subject};
pub use span::{Plain, Pointer, Span, plain};

/// The version of the tables and the messages. Each side refuses any other.
pub const VERSION: u32 = 1;

/// The most threads that an embedded enclave has.
pub const MAX_THREADS: usize = 256;

/// How deeply structures may nest, by value or by pointer.
pub const MAX_DEPTH: usize = 64;

/// Why a call was not made, or its results were not delivered. The numbers are those of C's `cloister_status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[repr(u32)]
pub enum Refusal {
    /// The arguments contradict the interface.
    #[error(
        "a size is negative, overflows or exceeds its buffer, a string has no end, or structures nest more than \
         {MAX_DEPTH} deep"
    )]
    BadArgument = 1,
    /// The parameter buffer is too small.
    #[error("the arguments or results do not fit in the parameter buffer; load the enclave with a larger one")]
    TooLarge = 2,
    /// The EDL forbids this ECALL now.
    #[error("the ECALL is not allowed here; make it public, or add it to the allow list of the OCALL in progress")]
    NotAllowed = 3,
    /// The heap is full.
    #[error("there is no memory for a copy of the arguments")]
    NoMemory = 4,
    /// The other side did not keep to the interface.
    #[error("the message does not fit the interface")]
    Malformed = 5,
}

impl Refusal {
    /// The refusal that the other side means by this number.
    pub fn from_raw(number: u32) -> Option<Self> {
        use Refusal::*;
        [BadArgument, TooLarge, NotAllowed, NoMemory, Malformed].into_iter().find(|&refusal| refusal as u32 == number)
    }
}

fn ensure(holds: bool, refusal: Refusal) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(refusal) }
}
