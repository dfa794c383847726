//! Reads the kernel's journal, once the application has ended.
//!
//! The kernel is not trusted here. Its journal is read up to a limit, and its paths are followed through the launcher's
//! own view. Nothing that the launcher learns goes back to the program.

mod advice;
mod denials;
mod footprint;
mod machine;
mod probes;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use advice::{Remedy, quoted};
use cloister_boot::journal::{Journal, MAX_SIZE};
pub(crate) use denials::Explainer;
pub use footprint::{Footprint, UsedFile};
pub use machine::is_of_the_machine;
use rustix::fs::{MemfdFlags, memfd_create};

/// How an application ended.
#[derive(Debug)]
pub struct Ending {
    /// The status that the command should exit with.
    pub status: u8,
    /// What the kernel says of the run. It is empty if the kernel said nothing, or nonsense.
    pub journal: Journal,
}

/// An empty file for the journal, twice: for the launcher and for the kernel.
pub(crate) fn create() -> io::Result<(File, File)> {
    let file = File::from(memfd_create(c"journal", MemfdFlags::CLOEXEC)?);
    Ok((file.try_clone()?, file))
}

pub(crate) fn read(file: File) -> Journal {
    let mut bytes = Vec::new();
    file.take(MAX_SIZE as u64).read_to_end(&mut bytes).ok().and_then(|_| Journal::decode(&bytes)).unwrap_or_default()
}

fn path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}
