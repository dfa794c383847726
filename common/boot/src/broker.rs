//! How the host calls of a confined kernel reach the broker.

use alloc::vec::Vec;

use cloister_hostcall::Handle;
use serde::{Deserialize, Serialize};

/// What the user and the group are called inside a user namespace. It is not root, and not the 65534 that Linux shows
/// there for everyone else.
pub const INNER_ID: u32 = 1;

/// What keeps calls by path within the grants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// A mount namespace that holds only the granted folders.
    #[default]
    Namespace,
    /// The same, in a user namespace that knows this user and group as [`INNER_ID`] and no others.
    UserNamespace {
        /// The true user.
        user: u32,
        /// The true group.
        group: u32,
    },
    /// The broker, which makes all of them.
    Brokered,
}

/// The broker's name for a file that it holds for the kernel, together with what may be done with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticket(pub u32);

/// The kernel's end of its connection to the broker.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Link {
    /// Who looks after paths.
    pub mode: Mode,
    /// Sockets that each carry one request at a time.
    pub lanes: Vec<Handle>,
    /// The handles in the tree whose names only the broker can reach.
    pub tickets: Vec<(Handle, Ticket)>,
    /// Whether the kernel may bind, connect and send to any address without asking.
    pub direct_network: bool,
}
