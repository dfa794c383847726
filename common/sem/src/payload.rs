//! What follows the fixed part of a message.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Error, Key, SessionId, limit};

plain! {
    /// Linux's `struct sembuf`.
    pub struct Operation {
        /// Which semaphore of the set.
        pub member: u16,
        /// What to add. Zero waits until the value is zero.
        pub change: i16,
        /// [`Operation::NO_WAIT`] and [`Operation::UNDO`].
        pub flags: i16,
    }
}

impl Operation {
    /// `IPC_NOWAIT`.
    pub const NO_WAIT: i16 = 0o4000;
    /// `SEM_UNDO`.
    pub const UNDO: i16 = 0x1000;
}

plain! {
    /// What `IPC_STAT` tells of a set.
    #[allow(missing_docs, reason = "they are the fields of `struct semid_ds`")]
    pub struct SetStatus {
        pub key: i32,
        pub user: u32,
        pub group: u32,
        pub creator_user: u32,
        pub creator_group: u32,
        pub mode: u32,
        pub members: u32,
        pub operated: u32,
        pub changed: u32,
    }
}

plain! {
    /// Who a process is, by the host's word.
    pub struct Credentials {
        /// Its id.
        pub process: u32,
        /// Its effective user.
        pub user: u32,
        /// Its effective group, and then its others. The first fills the places that are left over.
        pub groups: [u32; limit::GROUPS],
    }
}

/// A new session.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Grant {
    /// Its key.
    pub key: Key,
    /// Its name.
    pub session: SessionId,
    /// Zero.
    pub padding: u32,
}

numbered! {
    /// What the enclave counts.
    #[allow(missing_docs, reason = "the manual describes each")]
    pub enum Counter {
        Entries,
        Switchless,
        Sessions,
        Attestations,
        Opens,
        Inits,
        Posts,
        Waits,
        Sleeps,
        SetGets,
        SetOperations,
    }
}

impl Counter {
    /// Its name in a status.
    pub fn name(self) -> &'static str {
        match self {
            Self::Entries => "entries",
            Self::Switchless => "switchless",
            Self::Sessions => "sessions",
            Self::Attestations => "attestations",
            Self::Opens => "opens",
            Self::Inits => "inits",
            Self::Posts => "posts",
            Self::Waits => "waits",
            Self::Sleeps => "sleeps",
            Self::SetGets => "set_gets",
            Self::SetOperations => "set_operations",
        }
    }
}

plain! {
    /// A request that was refused. Of a forged one, `session` and `op` are only what it claimed.
    pub struct Incident {
        /// Whose it was.
        pub session: SessionId,
        /// An [`Error`], or zero if this is no incident.
        pub error: u8,
        /// An [`Op`](crate::Op), or not.
        pub op: u8,
        /// The thread control structure that it came through.
        pub thread: u16,
    }
}

plain! {
    /// What the enclave tells its service.
    pub struct Statistics {
        /// Each [`Counter`].
        pub counters: [u64; Counter::ALL.len()],
        /// How many requests met each of [`Error::LOGGED`].
        pub refusals: [u64; Error::LOGGED.len()],
        /// How many named semaphores, unnamed ones and sets there are.
        pub objects: [u64; 3],
        /// The latest refusals that it has not yet told of.
        pub incidents: [Incident; Statistics::INCIDENTS],
    }
}

impl Statistics {
    /// How many refusals the enclave keeps.
    pub const INCIDENTS: usize = 32;
}
