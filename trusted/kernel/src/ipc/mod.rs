//! System V shared memory, semaphores and message queues, and POSIX message queues. They belong to the application,
//! and the host sees none of them.
//!
//! Locks, from first taken to last:
//!   a table
//!     one of its objects
//!       UndoList::sets, a sleeper's outcome, wait queues, the memory lock

mod access;
pub mod messages;
pub mod posix;
pub mod segments;
pub mod semaphores;
mod sleeper;
mod table;
mod undo;

pub use access::Permissions;
use cloister_hostcall::system::Clock;
pub use table::{Id, Key, Kind, Lookup, Table};
pub use undo::UndoList;

use crate::prelude::*;

/// The flag that makes a call fail instead of waiting.
const IPC_NOWAIT: u32 = 0o4000;

/// Every object that processes find by a key or a name.
#[derive(Default)]
pub struct Ipc {
    /// Shared memory.
    pub segments: Table<segments::Segment>,
    /// Semaphore sets.
    pub semaphores: Table<semaphores::Set>,
    /// Message queues.
    pub messages: Table<messages::Queue>,
    /// POSIX message queues.
    pub posix: posix::Queues,
}

/// The time that objects are stamped with, in seconds.
fn now(kernel: &Kernel) -> u64 {
    kernel.host.now(Clock::RealtimeCoarse).as_secs()
}
