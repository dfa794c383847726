//! What the semaphore enclave, its service and its clients agree on.
//!
//! A client has a *session* with the enclave, and a key for it. It seals a [`Request`] in a buffer, and the enclave puts
//! a sealed [`Reply`] in its place. The buffer gets there by an [entry](entry), through the [`Board`], or over a
//! [stream](remote). The service has a session too, with which it starts and ends the others.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

/// Defines a structure that is plain bytes.
macro_rules! plain {
    ($(#[$meta:meta])* pub struct $name:ident $($fields:tt)*) => {
        #[repr(C)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        $(#[$meta])*
        pub struct $name $($fields)*

        impl Default for $name {
            fn default() -> Self {
                zerocopy::FromZeros::new_zeroed()
            }
        }
    };
}

/// Defines an enumeration that travels as a byte. No value is zero.
macro_rules! numbered {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$note:meta])* $variant:ident,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $(#[$meta])*
        pub enum $name { $($(#[$note])* $variant,)* }

        impl $name {
            /// Every value, in order.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its byte.
            pub const fn raw(self) -> u8 {
                self as u8 + 1
            }

            /// The value with this byte, if there is one.
            pub fn from_raw(raw: u8) -> Option<Self> {
                Self::ALL.get(usize::from(raw.checked_sub(1)?)).copied()
            }
        }
    };
}

pub mod bell;
pub mod board;
pub mod entry;
mod error;
mod key;
pub mod local;
mod message;
mod payload;
pub mod remote;
mod seating;

pub use board::Board;
pub use error::Error;
pub use key::{Key, Tag};
pub use message::{Handle, Op, Reply, Request, SessionId, flag};
pub use payload::{Counter, Credentials, Grant, Incident, Operation, SetStatus, Statistics};
pub use seating::{Binding, Seating};

/// The version of all this.
pub const VERSION: u32 = 1;

/// How much of everything there can be.
pub mod limit {
    /// Sessions, with the service's own.
    pub const SESSIONS: usize = 1024;
    /// The calls that one session can be making at once.
    pub const LANES: usize = 8;
    /// Named semaphores, shared unnamed ones and System V sets, together.
    pub const SHARED: usize = 8192;
    /// Unnamed semaphores that belong to one process.
    pub const PRIVATE: usize = 65536;
    /// Thread control structures for clients.
    pub const THREADS: usize = 64;
    /// The supplementary groups of a process that count.
    pub const GROUPS: usize = 32;
    /// The bytes of a name. With `sem.` before it, that is the longest name of a file.
    pub const NAME: usize = 251;
    /// `SEM_VALUE_MAX`.
    pub const VALUE: u32 = i32::MAX as u32;
    /// `SEMMSL`: the semaphores of one set.
    pub const MEMBERS: usize = 256;
    /// `SEMOPM`: the operations of one call.
    pub const OPERATIONS: usize = 500;
    /// `SEMVMX` and `SEMAEM`: the value of a set's semaphore, and what is to be undone.
    pub const MEMBER_VALUE: u16 = 32767;
    /// The bytes of a sealed message.
    pub const MESSAGE: usize = 3072;
}
