//! What the launcher tells the carrier of enclaves. It follows the encoded [`Boot`] in the boot file.

use alloc::string::String;
use alloc::vec::Vec;

use cloister_hostcall::Handle;
use serde::{Deserialize, Serialize};

use crate::Boot;

/// What runs an enclave's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Processor {
    /// The machine's own, through Linux's driver.
    Hardware,
    /// The software model.
    Model,
}

/// The enclave that the kernel, and each later process, runs in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    /// What runs it.
    pub processor: Processor,
    /// A file that holds its image.
    pub image: Handle,
    /// Its measured bytes.
    pub measured: Vec<u8>,
    /// The size of its range of addresses.
    pub size: usize,
    /// The bytes of its SIGSTRUCT.
    pub sigstruct: Vec<u8>,
    /// The bytes of the model's settings, if that is the processor.
    pub model: Vec<u8>,
    /// A file of zeros to count in, if the user wants statistics.
    pub counters: Option<Handle>,
    /// Whether the enclave has the inspector.
    pub has_inspector: bool,
    /// What keeps the enclaves from the carrier.
    pub confinement: Confinement,
    /// How a test wants the carrier to misbehave. A release build never sets it, and never looks at it.
    pub mischief: Option<String>,
    /// For the mischief that needs them, the measured bytes and SIGSTRUCT of an enclave with another measurement.
    pub stranger: Option<(Vec<u8>, Vec<u8>)>,
}

/// How the enclaves are confined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Confinement {
    /// Each has a bare process.
    Process(Nursery),
    /// Each runs in a process of the carrier's, with a protection key.
    Keys,
    /// Each runs in a process of the carrier's.
    None,
}

impl Confinement {
    /// The nursery, if there is one.
    pub fn nursery(self) -> Option<Nursery> {
        if let Self::Process(nursery) = self { Some(nursery) } else { None }
    }
}

/// The process that starts a bare one for each enclave. It reads the same boot file, and has the same numbers for the image
/// and the counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nursery {
    /// The carrier's end of a socket, on which it orders enclaves.
    pub orders: Handle,
    /// The nursery's end.
    pub inbox: Handle,
    /// The carrier's end of a pipe, which is the standard error of the nursery and of its children.
    pub last_words: Handle,
}

impl Launch {
    /// The bytes that follow the encoded [`Boot`].
    pub fn encode(&self) -> postcard::Result<Vec<u8>> {
        postcard::to_allocvec(self)
    }

    /// The two parts of a boot file, the first still encoded.
    pub fn split(file: &[u8]) -> Option<(&[u8], Self)> {
        let (_, rest) = postcard::take_from_bytes::<Boot>(file).ok()?;
        Some((&file[..file.len() - rest.len()], postcard::from_bytes(rest).ok()?))
    }
}
