//! The untrusted memory that the service shares with every client on the host.
//!
//! Whoever writes to it can delay others, or make their calls fail. It decides nothing.

use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::{Handle, Request, Seating, limit};

/// Gives a value a cache line of its own.
#[repr(C, align(64))]
pub struct Line<T>(pub T);

/// All zeros is how it starts.
#[repr(C)]
pub struct Board {
    /// Where switchless calls pass.
    pub slots: [Slot; Self::SLOTS],
    /// A robust futex that the service holds, so that Linux marks it when the service ends in any way.
    pub life: Line<AtomicU32>,
    /// Whether the worker is looking at the slots: one of [`worker`].
    pub worker: Line<AtomicU32>,
    /// For each thread of the enclave: zero, or the session that is using it.
    pub seats: [Line<AtomicU32>; Seating::MOST],
    /// For each lane of each session: zero, or one more than the number of the bell that its call may have to ring.
    pub intents: [Line<[AtomicU32; limit::LANES]>; limit::SESSIONS],
    /// See [`bell`](crate::bell). Every handle has one, even one that is made up.
    pub bells: [AtomicU32; 1 << Handle::INDEX_BITS],
}

impl Board {
    /// How many switchless calls can be under way.
    pub const SLOTS: usize = 8;
}

/// The values of [`Board::worker`].
pub mod worker {
    /// There is none.
    pub const ABSENT: u32 = 0;
    /// It sleeps on the word.
    pub const ASLEEP: u32 = 1;
    /// It is in the enclave, or on its way.
    pub const AWAKE: u32 = 2;
}

/// Room for one switchless call, in one cache line.
#[repr(C, align(64))]
pub struct Slot {
    /// Zero if it is free. Otherwise the session that has it, and one stage.
    pub state: AtomicU64,
    /// A sealed request, and then its reply.
    pub message: [AtomicU64; Self::MESSAGE / 8],
}

impl Slot {
    /// The longest message, which is a request with one [`Operation`](crate::Operation).
    pub const MESSAGE: usize = Request::SEALED + 8;
    /// The bits of the session.
    pub const SESSION: u64 = u32::MAX as u64;
    /// The stage in which the worker may take the request, and the client may take it back.
    pub const POSTED: u64 = 1 << 32;
    /// The stage in which the worker has it.
    pub const TAKEN: u64 = 2 << 32;
    /// The stage in which the reply is there, or zeros if the request was not authentic.
    pub const ANSWERED: u64 = 3 << 32;
}
