//! What a process on the host and the service say over the service's Unix socket, a packet at a time.
//!
//! Linux tells the service who connected. A client keeps no connection: the service watches its process instead.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Grant, SessionId};

/// The variable that names the socket.
pub const SOCKET_VARIABLE: &str = "CLOISTER_SEM_SOCKET";
/// The variable that has the id of a user who may serve it, besides root and the client's own.
pub const USER_VARIABLE: &str = "CLOISTER_SEM_USER";

numbered! {
    /// What a process wants.
    pub enum Wish {
        /// A session, the enclave and the board. `argument` changes whenever the process executes a program.
        Join,
        /// A session for the child that it is about to fork. The child then sends [`Wish::Claim`] on the same connection.
        Fork,
        /// To be the process of that session.
        Claim,
        /// That the enclave learn its new user and groups.
        Identify,
        /// An answer once the service has dealt with every process that has ended.
        Settle,
        /// That its session end now.
        Leave,
        /// That the user in `argument` be admitted.
        Allow,
        /// The status, as JSON in a second packet.
        Status,
        /// That the service end.
        Stop,
    }
}

plain! {
    /// What a process sends.
    pub struct Hello {
        /// [`VERSION`](crate::VERSION). It stays first in every version.
        pub version: u32,
        /// A [`Wish`].
        pub wish: u8,
        /// Zeros.
        pub padding: [u8; 3],
        /// The sender's session, where that matters.
        pub session: SessionId,
        /// See [`Wish`].
        pub argument: u32,
    }
}

impl Hello {
    /// One of this version.
    pub fn new(wish: Wish, session: SessionId, argument: u32) -> Self {
        Self { version: crate::VERSION, wish: wish.raw(), padding: [0; _], session, argument }
    }
}

/// What the service answers. For [`Wish::Join`], the enclave's device and the board come with it.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Welcome {
    /// Zero, or an [`Error`](crate::Error).
    pub error: u8,
    /// Zeros.
    pub padding: [u8; 7],
    /// The session, if one was wished for.
    pub grant: Grant,
    /// Where the enclave is.
    pub site: Site,
}

plain! {
    /// How to map the enclave, and enter it.
    pub struct Site {
        /// Tells this enclave from every other.
        pub instance: [u8; 16],
        /// Not zero if it is on the SGX model.
        pub is_model: usize,
        /// Not zero if it has a switchless worker. Any client could say so on the board.
        pub is_switchless: usize,
        /// A [`Seating`](crate::Seating).
        pub seating: u64,
        /// The start of its range.
        pub base: usize,
        /// The address of thread 0's control structure.
        pub tcs: usize,
        /// The start, end and `PROT_*` bits of each mapping, in order. Those that are left over are empty.
        pub mappings: [[usize; 3]; 8],
    }
}
