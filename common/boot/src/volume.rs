//! The encrypted volumes that the kernel opens.

use alloc::string::String;

use cloister_hostcall::Handle;
use serde::{Deserialize, Serialize};

use crate::Bytes;

/// The length of a volume's key, in bytes.
pub const KEY_SIZE: usize = 32;

/// Names one state of one volume.
pub type Root = [u8; 32];

/// A volume that the launcher has locked, and has not looked into.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Volume {
    /// Its regular file, open for reading, and for writing if it is `writable`.
    pub file: Handle,
    /// What the user calls it.
    pub name: Bytes,
    /// Whether the program may change it.
    pub writable: bool,
    /// The root that it must have.
    pub expected_root: Option<Root>,
    /// Where its key comes from.
    pub key: KeySource,
    /// An empty regular file. Once the kernel has closed the volume, it writes the final [`Root`] there, at offset 0.
    pub final_root: Option<Handle>,
}

/// Where a volume's key comes from. No key is in a [`Boot`](crate::Boot) itself, whose copies are not wiped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum KeySource {
    /// A pipe that holds [`KEY_SIZE`] bytes and has no writer. The kernel reads it once, and closes it.
    Pipe(Handle),
    /// A file that holds it, sealed. If that and the volume are both empty, the kernel makes them.
    Sealed {
        /// The file, open for writing if the volume is.
        file: Handle,
        /// Who can unseal it.
        holder: SealedTo,
        /// A pipe as above, with the key of a volume that exists. The kernel seals that, in place of what the file holds.
        import: Option<Handle>,
    },
    /// The key server, which has it under this name and keeps the volume's root. If the volume is new to it and its file is
    /// empty, the kernel makes it.
    Released(String),
}

/// Who can unseal a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SealedTo {
    /// An enclave with the same measurement and signer.
    Enclave,
    /// Any enclave of the same signer and product, at the same security version or above.
    Signer,
}
