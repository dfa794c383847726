//! Gets DCAP quotes, and checks them against a policy.
//!
//! A [`Verifier`] turns a quote into [`Evidence`], which is true and may still be unwelcome. A [`Policy`] judges that.

#![forbid(unsafe_code)]

mod aesm;
pub mod certificate;
mod collateral;
pub mod https;
pub mod model;
mod policy;
#[cfg(test)]
mod tests;
pub mod tls;
mod verify;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub use aesm::Aesm;
pub use collateral::{Collateral, Source};
pub use policy::{Policy, Unwelcome};
pub use verify::{Evidence, Refusal, Verifier};

/// The most bytes of a quote, a certificate, a policy or collateral.
pub const MAX_FILE: u64 = 1 << 20;

/// All of `source`, unless it has more than `limit` bytes.
pub fn read_at_most(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        Err(io::Error::other(format!("it has more than {limit} bytes")))
    } else {
        Ok(bytes)
    }
}

/// A file of up to [`MAX_FILE`] bytes, without its byte-order mark. The error names it.
pub fn read_file(path: &Path) -> Result<Vec<u8>, String> {
    let bytes = File::open(path).and_then(|file| read_at_most(file, MAX_FILE));
    let bytes = bytes.map_err(|error| format!("cannot read {}: {error}; check the path", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}

/// The seconds since 1970.
pub fn now() -> u64 {
    jiff::Timestamp::now().as_second().try_into().unwrap_or_default()
}
