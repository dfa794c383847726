//! What an enclave's measurement fixes about its application.
//!
//! The launcher's [`Boot`] comes from the host, so an enclave cannot believe it. The enclave's measured bytes hold a hash
//! of each [`Part`] of it, without what the host may choose: handles, facts about the machine, and the manifest's
//! [`Leeway`]. [`admit`] hashes the host's message in the same way, and compares.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod library;
mod parts;
#[cfg(test)]
mod tests;

use alloc::string::String;
use alloc::vec::Vec;

use cloister_boot::{Boot, Bytes};
use cloister_signed::Hash;
pub use library::Library;
pub use parts::Part;
use serde::{Deserialize, Serialize};

/// The longest boot message that an enclave reads.
pub const MAX_BOOT: usize = 64 << 20;
/// As many as Linux allows. The kernel makes a mask of them.
const MAX_PROCESSORS: u32 = 8192;

/// What a manifest leaves to the host. The default leaves it nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Leeway {
    /// If the host may add arguments, how many come before its own.
    pub arguments_before: Option<usize>,
    /// The variables that it may set.
    pub variables: Vec<Bytes>,
    /// Whether it says who the program runs as.
    pub user: bool,
    /// Whether it names the machine.
    pub hostname: bool,
    /// The ports at which its resolver says whom the program may reach.
    pub ports: Vec<u16>,
    /// Where it puts its resolver's answers, as a file.
    pub hosts: Option<Bytes>,
    /// The volumes, by index, whose root it may name.
    pub roots: Vec<usize>,
    /// The libraries that it must supply, in some release. They follow the application in [`Boot::signed`].
    pub libraries: Vec<Library>,
}

/// An enclave's measured bytes.
#[derive(Serialize, Deserialize)]
struct Measured {
    leeway: Leeway,
    hashes: [Hash; Part::ALL.len()],
}

/// Why an enclave will not start.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// One of the two messages cannot be read.
    #[error("the host's instructions are malformed; run the enclave with the release of Cloister that signed it")]
    Malformed,
    /// The host asks for something else than was measured.
    #[error("the host has changed {0} of the measured application; run it with `cloister run` and no other options")]
    Differs(Part),
    /// The library with this folder is not one that the manifest takes.
    #[error("the library in {0} is not a release that the manifest allows; check it with `cloister inspect`")]
    Library(String),
}

/// The measured bytes of an enclave that runs `boot`, or anything that differs from it only within `leeway`.
pub fn measure(boot: &Boot, leeway: Leeway) -> Result<Vec<u8>, Refusal> {
    let hashes = parts::hash(boot, &leeway)?;
    postcard::to_allocvec(&Measured { leeway, hashes }).map_err(|_| Refusal::Malformed)
}

/// Reads the host's encoded `boot`, if it is one that `measured` allows.
pub fn admit(measured: &[u8], boot: &[u8]) -> Result<Boot, Refusal> {
    let Measured { leeway, hashes } = postcard::from_bytes(measured).map_err(|_| Refusal::Malformed)?;
    let mut boot = Boot::decode(boot).map_err(|_| Refusal::Malformed)?;
    let found = parts::hash(&boot, &leeway)?;
    if let Some(index) = hashes.iter().zip(found).position(|(&measured, found)| measured != found) {
        return Err(Refusal::Differs(Part::ALL[index]));
    }
    (1..).zip(&leeway.libraries).try_for_each(|(index, library)| library.check(&boot, index))?;
    boot.machine.processors = boot.machine.processors.clamp(1, MAX_PROCESSORS);
    Ok(boot)
}
