//! The enclave in a signed file.
//!
//! The file carries the image, so its measurement, and what is sealed to that, outlast the release that signed it.

use std::os::unix::fs::FileExt;

use cloister_builder::{Contents, Enclave, complete};
use cloister_sgx_abi::SigStruct;
use cloister_signed::{Hash, Heap, SIGNATURE};
use sha2::{Digest, Sha256};
use zerocopy::FromBytes;

use crate::envelope::{Envelope, FileHeap};
use crate::{Error, Fault, Signed};

/// An enclave whose SIGSTRUCT the signer of the file signed. Its image has not been read.
#[derive(Debug)]
pub struct SignedEnclave {
    /// What EINIT takes.
    pub sigstruct: SigStruct,
    terms: cloister_signed::Enclave,
    image: FileHeap,
}

impl SignedEnclave {
    /// The enclave of a file that has the right length.
    pub(crate) fn of(envelope: &Envelope) -> Result<Option<Self>, Fault> {
        let Some(terms) = envelope.statement.enclave.clone() else { return Ok(None) };
        let mut signature = [0; SIGNATURE];
        envelope.heap.file.read_exact_at(&mut signature, envelope.heap.end())?;
        let sigstruct = complete(unsigned(&terms)?, envelope.signer.rsa(), &signature);
        let image = image_in(envelope, &terms)?;
        Ok(Some(Self { sigstruct: sigstruct.map_err(|_| Fault::DamagedEnclave)?, terms, image }))
    }

    pub(crate) fn check_image(&self) -> Result<(), Fault> {
        self.image.check(&self.terms.image_hash).map_err(|_| Fault::DamagedEnclave)
    }

    fn load(&self, has_inspector: bool) -> Result<Enclave<'static>, Fault> {
        let cloister_signed::Enclave { interface, size, ref measured, ref image_hash, .. } = self.terms;
        if interface != cloister_enclave_abi::VERSION {
            return Err(Fault::Interface(interface));
        }
        let size = size.try_into().map_err(|_| Fault::Malformed)?;
        let image = read(&self.image, image_hash)?.into();
        let contents = Contents { image, measured: measured.clone(), size, has_inspector };
        Ok(Enclave { contents, sigstruct: self.sigstruct })
    }
}

impl Signed {
    /// Reads its enclave.
    pub fn load_enclave(&self) -> Result<Enclave<'static>, Error> {
        self.enclave
            .as_ref()
            .ok_or(Fault::NoEnclave)
            .and_then(|enclave| enclave.load(self.manifest.enclave.inspector))
            .map_err(|fault| fault.of(&self.path))
    }
}

/// The SIGSTRUCT that `terms` vouch for.
pub(crate) fn unsigned(terms: &cloister_signed::Enclave) -> Result<SigStruct, Fault> {
    SigStruct::read_from_bytes(&terms.sigstruct).map_err(|_| Fault::Malformed)
}

/// Where the image is.
pub(crate) fn image_in(envelope: &Envelope, terms: &cloister_signed::Enclave) -> Result<FileHeap, Fault> {
    if terms.image_length as usize > cloister_enclave_abi::MAX_IMAGE {
        return Err(Fault::Malformed);
    }
    let (file, start) = (envelope.heap.file.try_clone()?, envelope.heap.end() + SIGNATURE as u64);
    Ok(FileHeap { file, start, length: terms.image_length.into() })
}

/// Reads an image that must have this hash.
pub(crate) fn read(image: &FileHeap, hash: &Hash) -> Result<Vec<u8>, Fault> {
    let mut bytes = vec![0; image.length.try_into().map_err(|_| Fault::Malformed)?];
    image.read(0, &mut bytes)?;
    if Sha256::digest(&bytes) == *hash { Ok(bytes) } else { Err(Fault::DamagedEnclave) }
}
