//! Measures enclaves, and makes the SIGSTRUCT that EINIT checks them against.

#![forbid(unsafe_code)]

mod debug;
mod measurement;
mod sigstruct;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use cloister_enclave_abi::{LayoutError, layout};
use cloister_sgx_abi::{Measurement, SigStruct};
pub use debug::key as debug_key;
pub use measurement::measure;
pub use sigstruct::{Identity, complete, message, signer};

/// Why an enclave cannot be built.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Its pages cannot be laid out.
    #[error(transparent)]
    Layout(#[from] LayoutError),
    /// The key or the signature is not one that SGX takes.
    #[error("cannot sign the enclave: {0}")]
    Signature(#[from] rsa::Error),
}

/// All that an enclave's measurement depends on.
#[derive(Clone, Debug)]
pub struct Contents<'a> {
    /// The code: a static PIE.
    pub image: Cow<'a, [u8]>,
    /// What the code is told about its job.
    pub measured: Vec<u8>,
    /// The size of its range of addresses.
    pub size: usize,
    /// Whether it has the inspector, which confinement by a protection key needs.
    pub has_inspector: bool,
}

impl<'a> Contents<'a> {
    /// One with no inspector.
    pub fn new(image: &'a [u8], measured: Vec<u8>, size: usize) -> Self {
        Self { image: image.into(), measured, size, has_inspector: false }
    }

    /// Its MRENCLAVE.
    pub fn measurement(&self) -> Result<Measurement, Error> {
        let layout = layout(&self.image, &self.measured, self.size)?;
        Ok(measure(&if self.has_inspector { layout.with_inspector() } else { layout }))
    }
}

/// An enclave that is ready to load.
#[derive(Clone, Debug)]
pub struct Enclave<'a> {
    /// What to load.
    pub contents: Contents<'a>,
    /// What to give EINIT. Its attributes and MISCSELECT are the enclave's, but for XFRM, which follows the machine.
    pub sigstruct: SigStruct,
}

impl<'a> Enclave<'a> {
    /// A debug enclave, signed with a key that everyone has.
    pub fn debug(contents: Contents<'a>) -> Result<Self, Error> {
        Ok(Self { sigstruct: sign_for_debugging(contents.measurement()?)?, contents })
    }
}

/// The SIGSTRUCT of a debug enclave, signed with a key that everyone has.
pub fn sign_for_debugging(measurement: Measurement) -> Result<SigStruct, Error> {
    sign_with_common_key(Identity { product_id: 0, security_version: 0, is_debug: true }, measurement)
}

/// A SIGSTRUCT that is signed with the key that everyone has. Unless the enclave is for debugging, it must seal nothing to
/// its signer, and others must know it by its measurement.
pub fn sign_with_common_key(identity: Identity, measurement: Measurement) -> Result<SigStruct, Error> {
    let unsigned = identity.vouch_for(measurement);
    let key = debug::key()?;
    let signature = key.pkcs1v15_sign::<sha2::Sha256>(&message(&unsigned))?;
    Ok(complete(unsigned, &key.to_public_key(), &signature)?)
}
