//! The start of a signed file: the part that the signature covers.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::listing::is_name;
use crate::{Error, Hash, Kind, MAX_PATH, Node};

/// The first bytes of every signed file.
pub const MAGIC: [u8; 16] = *b"\x89cloister signed";
/// The version of the format that this code reads and writes.
pub const VERSION: u32 = 1;
/// The length of the header: the magic, the version and the statement's length.
pub const HEADER: usize = MAGIC.len() + 2 * size_of::<u32>();
/// The longest statement.
pub const MAX_STATEMENT: usize = 16 << 20;
/// The length of the signature, which lies between the statement and the heap.
pub const SIGNATURE: usize = 384;

/// What a signer vouches for. Holding one says nothing about its signature.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Statement {
    /// The signer's public key, as a DER SubjectPublicKeyInfo.
    pub signer: Vec<u8>,
    /// The manifest, in its canonical form. It holds the security version.
    pub manifest: String,
    /// The trusted folders and files, and the links on the way to the manifest's paths, sorted by the bytes of `guest`.
    pub mounts: Vec<Mount>,
    /// The length of the heap, which ends the file.
    pub heap_length: u64,
    /// The plain SHA-256 of the heap, for a reader that checks all of it at once.
    pub heap_hash: Hash,
}

/// Something signed, and its place in the application's tree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// Where the program sees it: an absolute path with no `.`, `..` or link in it.
    pub guest: Vec<u8>,
    /// Where the host keeps it: an absolute path with no `.` or `..`. It is empty for a link.
    pub host: Vec<u8>,
    /// What it is.
    pub node: Node,
}

/// Why a file's first bytes are not a header that this code reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderError {
    /// They do not start with [`MAGIC`].
    NotSigned,
    /// The format has this other version.
    Version(u32),
    /// The statement would be longer than [`MAX_STATEMENT`].
    TooLong,
}

impl Statement {
    /// The length of the statement that follows `header`.
    pub fn length_after(header: &[u8; HEADER]) -> Result<usize, HeaderError> {
        let [magic @ .., v0, v1, v2, v3, l0, l1, l2, l3] = *header;
        match (magic, u32::from_le_bytes([v0, v1, v2, v3]), u32::from_le_bytes([l0, l1, l2, l3]) as usize) {
            (MAGIC, VERSION, length @ ..=MAX_STATEMENT) => Ok(length),
            (MAGIC, VERSION, _) => Err(HeaderError::TooLong),
            (MAGIC, version, _) => Err(HeaderError::Version(version)),
            _ => Err(HeaderError::NotSigned),
        }
    }

    /// The header and the statement, which are the bytes to sign. `None` if the statement is too long.
    pub fn encode(&self) -> Option<Vec<u8>> {
        let body = postcard::to_allocvec(self).ok().filter(|body| body.len() <= MAX_STATEMENT)?;
        Some([&MAGIC[..], &VERSION.to_le_bytes(), &u32::try_from(body.len()).ok()?.to_le_bytes(), &body].concat())
    }

    /// Reads the bytes between the header and the signature.
    pub fn decode(body: &[u8]) -> Result<Self, Error> {
        match postcard::take_from_bytes::<Self>(body) {
            Ok((statement, [])) if statement.is_valid() => Ok(statement),
            _ => Err(Error::Malformed),
        }
    }

    fn is_valid(&self) -> bool {
        self.mounts.iter().all(Mount::is_valid)
            && self.mounts.is_sorted_by(|earlier, later| earlier.guest < later.guest)
    }
}

impl Mount {
    fn is_valid(&self) -> bool {
        let is_root = self.guest == b"/";
        let suits_its_kind = match self.node.kind {
            Kind::Folder(_) => is_plain_path(&self.host),
            Kind::File(_) => is_plain_path(&self.host) && !is_root,
            Kind::Link(_) => self.host.is_empty() && !is_root,
        };
        suits_its_kind && is_plain_path(&self.guest) && self.node.is_valid()
    }
}

fn is_plain_path(path: &[u8]) -> bool {
    let are_names = |rest: &[u8]| rest.is_empty() || rest.split(|&byte| byte == b'/').all(is_name);
    path.len() <= MAX_PATH && path.strip_prefix(b"/").is_some_and(are_names)
}
