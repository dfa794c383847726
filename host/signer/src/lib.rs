//! Makes keys and signed files, and checks them.
//!
//! A [`Survey`] finds a manifest's trusted files, and hashes them into a [`Draft`]. With a signature that becomes a file
//! which [`Signed::open`] accepts. The format is `cloister-signed`'s.

#![forbid(unsafe_code)]

mod audit;
mod draft;
mod enclave;
mod envelope;
mod error;
mod hashing;
mod keys;
mod library;
mod output;
mod signed;
mod survey;
#[cfg(test)]
mod tests;
mod walker;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use audit::{Comparison, Difference, Item};
pub use draft::Draft;
pub use enclave::SignedEnclave;
pub use envelope::is_signed;
pub use error::{Error, Fault, KeyFault};
pub use hashing::Progress;
pub use keys::{Fingerprint, Key, PrivateKey, PublicKey, is_key};
pub use output::Output;
pub use signed::Signed;
pub use survey::{Note, Survey};

fn as_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

fn as_bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}
