//! What the application tried without a grant, kept to tell the user if it fails.

use core::fmt;
use core::net::SocketAddr;

use crate::prelude::*;

/// More than this many would bury the program's own message.
const MAX_KEPT: usize = 5;
/// The port of name servers.
pub const DNS_PORT: u16 = 53;

/// One thing that a flag would have allowed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Denial {
    /// Reaching this peer.
    Connect(SocketAddr),
    /// Asking a name server.
    Lookup,
    /// Being reached from outside at this address.
    Listen(SocketAddr),
}

impl Denial {
    /// The denial of traffic to `peer`.
    pub fn reaching(peer: SocketAddr) -> Self {
        if peer.port() == DNS_PORT { Self::Lookup } else { Self::Connect(SocketAddr::new(peer.ip(), peer.port())) }
    }

    fn port(self) -> u16 {
        match self {
            Self::Connect(address) | Self::Listen(address) => address.port(),
            Self::Lookup => DNS_PORT,
        }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Connect(peer) => write!(out, "the program may not reach {peer}; to allow it, add --connect {peer}"),
            Self::Lookup => write!(out, "the program may not look up names; add --connect NAME:PORT or --net"),
            Self::Listen(local) => {
                write!(out, "port {} was closed to the host's programs; to open it, add --listen ", local.port())?;
                let is_implied = local.ip().is_loopback() || local.ip().is_unspecified();
                if is_implied { local.port().fmt(out) } else { local.fmt(out) }
            }
        }
    }
}

/// The latest few denials, each once.
#[derive(Default)]
pub struct Denials(Mutex<VecDeque<Denial>>);

impl Denials {
    /// Keeps `denial`.
    pub fn note(&self, denial: Denial) {
        let mut kept = self.0.lock();
        let is_same = |other: &Denial| match (*other, denial) {
            (Denial::Listen(one), Denial::Listen(other)) => one.port() == other.port(),
            (one, other) => one == other,
        };
        if !kept.iter().any(is_same) {
            if kept.len() == MAX_KEPT {
                kept.pop_front();
            }
            kept.push_back(denial);
        }
    }

    /// Says that two guests met at `port`, so that neither was looking for the host there.
    pub fn met_at(&self, port: u16) {
        self.0.lock().retain(|denial| match denial {
            Denial::Connect(peer) if !peer.ip().is_loopback() => true,
            _ => denial.port() != port,
        });
    }

    /// Takes them all.
    pub fn take(&self) -> VecDeque<Denial> {
        core::mem::take(&mut self.0.lock())
    }
}
