//! What an application chooses.

use std::path::PathBuf;
use std::time::Duration;

use cloister_capsule_abi::MAX_THREADS;
use cloister_enclave_abi::{MAX_IMAGE, slot};
use cloister_sgx_abi::{PAGE_SIZE, SigStruct};

use crate::Error;

/// What runs the enclave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Platform {
    /// `/dev/sgx_enclave`.
    Sgx,
    /// The software model, which keeps nothing from the host.
    SgxModel,
}

/// What keeps the enclave from the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Confinement {
    /// [`Self::KeysOrProcess`] on hardware, and [`Self::Process`] on the model, where an enclave can get round its key.
    Best,
    /// [`Self::Keys`] if the machine has one free and the enclave is fit for that, and otherwise [`Self::Process`].
    KeysOrProcess,
    /// It runs on the calling thread, with all memory closed that lacks its protection key. There is no fallback.
    Keys,
    /// It lives in a bare, filtered process, which shares only the parameter buffers.
    Process,
    /// Nothing. It runs on the calling thread, and can do whatever the application can.
    Unconfined,
}

/// How to load an enclave.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// What runs it.
    pub platform: Platform,
    /// What confines it.
    pub confinement: Confinement,
    /// How many threads can be in a call at once. Others wait their turn.
    pub threads: usize,
    /// The size of each thread's parameter buffer, which bounds a call's arguments and its results.
    pub buffer_size: usize,
    /// The size of the enclave's range of addresses, a power of two. Its heap can have 3/32 of that.
    pub enclave_size: usize,
    /// How long the enclave may take to start, and to return or make an OCALL. It must be confined.
    pub time_limit: Option<Duration>,
    /// The program `cloister-capsule`. A name with no folder is looked for on `PATH`.
    pub program: PathBuf,
    /// Its signer's SIGSTRUCT. Without one it is signed for debugging, and keeps nothing from the host.
    pub signature: Option<Vec<u8>>,
}

impl Options {
    /// The defaults: the best confinement, 4 threads, buffers of 1 MiB, a range of 16 GiB, no time limit and no signature.
    pub fn new(platform: Platform) -> Self {
        Self {
            platform,
            confinement: Confinement::Best,
            threads: 4,
            buffer_size: 1 << 20,
            enclave_size: 1 << 34,
            time_limit: None,
            program: "cloister-capsule".into(),
            signature: None,
        }
    }

    pub(crate) fn check(&self, image: &[u8]) -> Result<(), Error> {
        let fault = if !(1..=MAX_THREADS).contains(&self.threads) {
            format!("`threads` must be from 1 to {MAX_THREADS}")
        } else if !(PAGE_SIZE..=1 << 30).contains(&self.buffer_size) || !self.buffer_size.is_multiple_of(PAGE_SIZE) {
            "`buffer_size` must be a multiple of 4 KiB, up to 1 GiB".into()
        } else if !(1 << 28..=1 << 44).contains(&self.enclave_size) || !self.enclave_size.is_power_of_two() {
            "`enclave_size` must be a power of two from 256 MiB to 16 TiB".into()
        } else if self.threads * 64 * slot::SIZE > self.enclave_size {
            "`enclave_size` must be at least 32 MiB for each thread".into()
        } else if self.time_limit.is_some() && self.confinement == Confinement::Unconfined {
            "only a confined enclave can have a `time_limit`".into()
        } else if image.len() > MAX_IMAGE {
            "its image is larger than 64 MiB".into()
        } else if self.signature.as_ref().is_some_and(|bytes| bytes.len() != size_of::<SigStruct>()) {
            "`signature` must be a SIGSTRUCT, which has 1,808 bytes".into()
        } else {
            return Ok(());
        };
        Err(Error::Load(fault))
    }
}
