//! The start of a signed file: the part that the signature covers.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::listing::is_name;
use crate::{Error, Hash, Kind, MAX_PATH, Node};

/// The first bytes of every signed file.
pub const MAGIC: [u8; 16] = *b"\x89cloister signed";
/// The newest version of the format. A file with no enclave has version 1.
pub const VERSION: u32 = 2;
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
    /// The length of the heap.
    pub heap_length: u64,
    /// The plain SHA-256 of the heap, for a reader that checks all of it at once.
    pub heap_hash: Hash,
    /// The enclave that runs the application on SGX. It comes last, in version 2 alone.
    #[serde(skip)]
    pub enclave: Option<Enclave>,
}

/// An application's enclave. The signature of its SIGSTRUCT follows the heap, and then comes its image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enclave {
    /// The version of the interface between the image and its host.
    pub interface: u32,
    /// The size of its range of addresses.
    pub size: u64,
    /// What the image is told about the application.
    pub measured: Vec<u8>,
    /// Its SIGSTRUCT, with zeros for the key, the signature and the quotients.
    pub sigstruct: Vec<u8>,
    /// The length of the image.
    pub image_length: u32,
    /// The plain SHA-256 of the image.
    pub image_hash: Hash,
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
            (MAGIC, 1..=VERSION, length @ ..=MAX_STATEMENT) => Ok(length),
            (MAGIC, 1..=VERSION, _) => Err(HeaderError::TooLong),
            (MAGIC, version, _) => Err(HeaderError::Version(version)),
            _ => Err(HeaderError::NotSigned),
        }
    }

    /// The version of the format that holds it.
    pub fn version(&self) -> u32 {
        1 + u32::from(self.enclave.is_some())
    }

    /// The header and the statement, which are the bytes to sign. `None` if the statement is too long.
    pub fn encode(&self) -> Option<Vec<u8>> {
        let body = match &self.enclave {
            Some(enclave) => postcard::to_allocvec(&(self, enclave)),
            None => postcard::to_allocvec(self),
        };
        let body = body.ok().filter(|body| body.len() <= MAX_STATEMENT)?;
        let length = u32::try_from(body.len()).ok()?;
        Some([&MAGIC[..], &self.version().to_le_bytes(), &length.to_le_bytes(), &body].concat())
    }

    /// The reverse of [`Statement::encode`].
    pub fn decode(message: &[u8]) -> Result<Self, Error> {
        let (header, body) = message.split_first_chunk::<HEADER>().ok_or(Error::Malformed)?;
        let (mut statement, mut rest) = postcard::take_from_bytes::<Self>(body).map_err(|_| Error::Malformed)?;
        if let Ok((enclave, after)) = postcard::take_from_bytes(rest) {
            (statement.enclave, rest) = (Some(enclave), after);
        }
        let is_framed = Self::length_after(header) == Ok(body.len())
            && header[MAGIC.len()..].starts_with(&statement.version().to_le_bytes());
        (is_framed && rest.is_empty() && statement.is_valid()).then_some(statement).ok_or(Error::Malformed)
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
