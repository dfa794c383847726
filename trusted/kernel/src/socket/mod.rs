//! Sockets. This layer does what all families share, and each family is a [`Protocol`].

mod options;
mod protocol;

pub use cloister_abi::linux::net;
pub use options::{Options, parse};
pub use protocol::{Control, Incoming, Outgoing, Protocol};
