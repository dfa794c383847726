//! Encrypts and signs an arm64 program, with its libraries, for one Guardian. `docs/guardian-design.md` gives the format.

#![forbid(unsafe_code)]

mod elf;
mod error;
mod file;
mod header;
pub mod keys;
mod layout;
mod libraries;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;

use cloister_guardian_format::{SigningKey, VerifyingKey, envelope};
use sha2::{Digest, Sha256};

pub use error::{Error, Fault};
pub use libraries::Search;

/// Writes the adapted form of `program` to `output`. It replaces only an empty file or another adapted one.
pub fn adapt(
    program: &Path,
    output: &Path,
    search: &Search,
    guardian: &VerifyingKey,
    signer: &SigningKey,
) -> Result<(), Error> {
    if output.metadata().is_ok_and(|old| !old.is_file() || old.len() > 0 && !is_adapted(output)) {
        return Err(Error::at(
            output,
            io::Error::other("it exists, and is not an adapted program; choose another name"),
        ));
    }
    let bytes = file::read(program, file::open(program), layout::MAX_INPUT)?;
    if header::find_envelope(&bytes).is_some() {
        return Err(Error::unfit(program, Fault::Adapted));
    }
    let main = elf::Object::parse(bytes).map_err(|fault| Error::unfit(program, fault))?;
    let linked = search.link(program, &main)?;
    let adapted = layout::build(&main, linked.as_ref(), envelope::Draft::new(&keys::random()?, guardian), signer);
    file::write(output, &adapted.map_err(|fault| Error::unfit(program, fault))?, 0o777, file::Old::Replace)
}

/// Whether a file starts as an adapted program does.
pub fn is_adapted(path: &Path) -> bool {
    file::read_start(path, header::SIZE).is_ok_and(|start| header::find_envelope(&start).is_some())
}

/// Checks every byte of an adapted program, which the Guardian itself does only as each page is used.
pub fn check(path: &Path, guardian: &SigningKey, signer: &VerifyingKey) -> Result<(), Error> {
    let bytes = file::read(path, file::open(path), layout::MAX_INPUT + envelope::MAX_SIZE)?;
    check_bytes(&bytes, guardian, signer).map_err(|fault| Error::Refused { path: path.into(), fault })
}

fn check_bytes(bytes: &[u8], guardian: &SigningKey, signer: &VerifyingKey) -> Result<(), envelope::Fault> {
    let parts = header::find_envelope(bytes).and_then(|start| bytes.split_at_checked(start));
    let (covered, envelope) = parts.ok_or(envelope::Fault::Damaged)?;
    let (manifest, _) = envelope::open(envelope, guardian, signer)?;
    if Sha256::digest(covered) == manifest.digest { Ok(()) } else { Err(envelope::Fault::Signature) }
}
