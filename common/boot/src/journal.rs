//! What the application was denied and what it used. The kernel writes this once, as the application ends.
//!
//! The program can overwrite the kernel, so to the launcher all of it is only a claim.

use alloc::vec::Vec;
use core::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::Bytes;

/// How many of the latest denials a journal holds.
pub const MAX_DENIALS: usize = 512;
/// How many uses it holds.
pub const MAX_USES: usize = 500_000;
/// The longest path in a journal.
pub const MAX_PATH: usize = 4096;
/// The most bytes that an encoded journal takes.
pub const MAX_SIZE: usize = 64 << 20;

/// The port of name servers.
pub const DNS_PORT: u16 = 53;

/// The record of one run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Journal {
    /// Each denial once, the latest last. It is empty after a run that succeeded and was not recorded.
    pub denials: Vec<Denial>,
    /// Each use once, if the launcher asked for a recording.
    pub uses: Vec<Use>,
    /// Whether there were more uses than fit.
    pub overflowed: bool,
}

/// Something that failed, and that a grant might have allowed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Denial {
    /// This absolute path led nowhere or to something read-only. It may hold links and `..`. Only the launcher can
    /// tell whether the host has such a file.
    File(Purpose, Bytes),
    /// Reaching this peer.
    Connect(SocketAddr),
    /// Asking a name server.
    Lookup,
    /// Being reached from outside at this address.
    Listen(SocketAddr),
    /// Starting this program.
    Program(Bytes),
    /// Executing this file, which is not trusted, or else memory that the program wrote.
    Code(Option<Bytes>),
}

/// What a path was for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Purpose {
    /// Reading or examining a file.
    Read,
    /// Listing a folder that the kernel holds, which may stand where the host has a fuller one.
    List,
    /// Changing a file that exists.
    Write,
    /// Changing a file, or making it.
    Create,
    /// Making a folder.
    CreateFolder,
    /// Taking a name out of its folder.
    Remove,
}

/// Something that the application did.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Use {
    /// It used the file at this absolute path, which holds no link before its last name.
    File(Manner, Bytes),
    /// It reached this peer through the host.
    Connect(SocketAddr),
    /// It could be reached from outside at this address. Port 0 is one that the host chose.
    Listen(SocketAddr),
    /// It executed memory that it wrote.
    GeneratedCode,
}

/// How a file was used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Manner {
    /// It was examined, or is a link that was followed.
    Found,
    /// It was opened.
    Opened,
    /// It is a folder, and its names were read.
    Listed,
    /// It was mapped as code.
    Mapped,
    /// It was started as a program.
    Started,
}

impl Denial {
    /// The denial of traffic to `peer`.
    pub fn reaching(peer: SocketAddr) -> Self {
        if peer.port() == DNS_PORT { Self::Lookup } else { Self::Connect(SocketAddr::new(peer.ip(), peer.port())) }
    }

    /// The path in it.
    pub fn path(&self) -> Option<&[u8]> {
        match self {
            Self::File(_, path) | Self::Program(path) | Self::Code(Some(path)) => Some(path),
            Self::Connect(_) | Self::Lookup | Self::Listen(_) | Self::Code(None) => None,
        }
    }
}

impl Journal {
    /// The bytes that the kernel hands over.
    pub fn encode(&self) -> postcard::Result<Vec<u8>> {
        postcard::to_allocvec(self)
    }

    /// The reverse of [`Journal::encode`]. It gives `None` for anything past this module's limits.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let journal: Self = postcard::from_bytes(bytes.get(..MAX_SIZE).unwrap_or(bytes)).ok()?;
        let used = journal.uses.iter().filter_map(|used| match used {
            Use::File(_, path) => Some(&path[..]),
            Use::Connect(_) | Use::Listen(_) | Use::GeneratedCode => None,
        });
        let is_path = |path: &[u8]| path.starts_with(b"/") && path.len() <= MAX_PATH && !path.contains(&0);
        let has_only_paths = journal.denials.iter().filter_map(Denial::path).chain(used).all(is_path);
        (has_only_paths && journal.denials.len() <= MAX_DENIALS && journal.uses.len() <= MAX_USES).then_some(journal)
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use super::*;

    #[test]
    fn a_journal_past_the_limits_is_refused() {
        let survives = |denials: Vec<Denial>, uses: Vec<Use>| {
            let journal = Journal { denials, uses, overflowed: false };
            Journal::decode(&journal.encode().unwrap()) == Some(journal)
        };
        assert!(survives(vec![Denial::Program(vec![b'/'; MAX_PATH]); MAX_DENIALS], vec![Use::GeneratedCode]));
        assert!(!survives(vec![Denial::Lookup; MAX_DENIALS + 1], vec![]));
        assert!(!survives(vec![], vec![Use::GeneratedCode; MAX_USES + 1]));
        for path in [&[b'/'; MAX_PATH + 1][..], b"", b"relative", b"/a\0b"] {
            assert!(!survives(vec![Denial::File(Purpose::Read, path.into())], vec![]));
            assert!(!survives(vec![], vec![Use::File(Manner::Found, path.into())]));
        }
        assert_eq!(Journal::decode(&[0xff; 64]), None);
    }
}
