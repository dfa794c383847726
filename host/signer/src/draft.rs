//! A signed file that lacks only its signatures.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use cloister_builder::{Contents, Identity, message};
use cloister_manifest::Manifest;
use cloister_signed::{Enclave, Mount, SIGNATURE, Statement};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use crate::envelope::{Envelope, FileHeap};
use crate::{Error, Fault, Output, PrivateKey, PublicKey, enclave};

/// What stands for a signature in a draft's file.
pub(crate) const BLANK: [u8; SIGNATURE] = [0; SIGNATURE];

/// A statement and its heap.
#[derive(Debug)]
pub struct Draft {
    statement: Statement,
    message: Vec<u8>,
    signer: PublicKey,
    heap: FileHeap,
    enclave: Option<DraftEnclave>,
}

#[derive(Debug)]
struct DraftEnclave {
    /// The signed bytes of its SIGSTRUCT.
    message: Vec<u8>,
    image: Vec<u8>,
}

impl Draft {
    pub(crate) fn new(
        signer: &PublicKey,
        manifest: String,
        mounts: Vec<Mount>,
        heap: File,
        output: &Output,
    ) -> Result<Self, Error> {
        // The canonical form can break a limit that the user's text kept to. That should show now, not when it is run.
        Manifest::parse(&manifest, "/".as_ref())?;
        let heap_length = heap.metadata().map_err(|source| output.fail(source))?.len();
        let heap = FileHeap { file: heap, start: 0, length: heap_length };
        let heap_hash = heap.hash().map_err(|source| output.fail(source))?;
        let statement =
            Statement { signer: signer.der().into(), manifest, mounts, heap_length, heap_hash, enclave: None };
        Ok(Self {
            message: statement.encode().ok_or(Error::TooLong)?,
            statement,
            signer: signer.clone(),
            heap,
            enclave: None,
        })
    }

    /// Reads what [`Draft::write_unsigned`] wrote.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            let envelope = Envelope::read(path)?;
            envelope.check_length()?;
            envelope.heap.check(&envelope.statement.heap_hash)?;
            let read_enclave = |terms| -> Result<_, Fault> {
                let image = enclave::read(&enclave::image_in(&envelope, terms)?, &terms.image_hash)?;
                Ok(DraftEnclave { message: message(&enclave::unsigned(terms)?), image })
            };
            let enclave = envelope.statement.enclave.as_ref().map(read_enclave).transpose()?;
            let Envelope { statement, message, signer, heap, .. } = envelope;
            Ok(Self { statement, message, signer, heap, enclave })
        };
        open().map_err(|fault: Fault| fault.of(path))
    }

    /// What it says of each trusted path and link.
    pub fn mounts(&self) -> &[Mount] {
        &self.statement.mounts
    }

    /// Adds the enclave that runs the application. The signer's exponent must be 3.
    pub fn add_enclave(&mut self, contents: Contents<'_>, identity: Identity) -> Result<(), Error> {
        let sigstruct = identity.vouch_for(contents.measurement()?);
        self.statement.enclave = Some(Enclave {
            interface: cloister_enclave_abi::VERSION,
            size: contents.size as u64,
            measured: contents.measured,
            sigstruct: sigstruct.as_bytes().into(),
            image_length: contents.image.len().try_into().map_err(|_| Error::TooLong)?,
            image_hash: Sha256::digest(&contents.image).into(),
        });
        self.message = self.statement.encode().ok_or(Error::TooLong)?;
        self.enclave = Some(DraftEnclave { message: message(&sigstruct), image: contents.image.into() });
        Ok(())
    }

    /// The bytes that the signature must cover.
    pub fn message(&self) -> &[u8] {
        &self.message
    }

    /// The bytes that the enclave's signature must cover.
    pub fn enclave_message(&self) -> Option<&[u8]> {
        self.enclave.as_ref().map(|enclave| &enclave.message[..])
    }

    /// The key that must sign it.
    pub fn signer(&self) -> &PublicKey {
        &self.signer
    }

    /// Signs it, and writes it.
    pub fn sign(&self, key: &PrivateKey, output: &Output) -> Result<(), Error> {
        let of_enclave = self.enclave_message().map(|message| key.sign(message)).transpose()?;
        self.write(&key.sign(&self.message)?, &of_enclave.unwrap_or_default(), output)
    }

    /// Writes it with room for its signatures.
    pub fn write_unsigned(&self, output: &Output) -> Result<(), Error> {
        self.write(&BLANK, &BLANK, output)
    }

    /// Writes it with the signatures in these files, if they are good.
    pub fn attach(&self, signature: &Path, of_enclave: Option<&Path>, output: &Output) -> Result<(), Error> {
        let of_enclave = match (self.enclave_message(), of_enclave) {
            (Some(message), Some(path)) => self.read_signature(path, message, "--enclave-to-sign")?,
            (None, None) => Vec::new(),
            (Some(_), None) => return Err(Error::NoEnclaveSignature),
            (None, Some(_)) => return Err(Error::NeedlessSignature),
        };
        self.write(&self.read_signature(signature, &self.message, "--to-sign")?, &of_enclave, output)
    }

    fn read_signature(&self, path: &Path, message: &[u8], option: &'static str) -> Result<Vec<u8>, Error> {
        let mut signature = Vec::new();
        let problem =
            match File::open(path).and_then(|file| file.take(SIGNATURE as u64 + 1).read_to_end(&mut signature)) {
                Ok(SIGNATURE) if self.signer.verifies(message, &signature) => return Ok(signature),
                Ok(SIGNATURE) => "it does not match this draft".into(),
                Ok(_) => "its length is wrong".into(),
                Err(error) => error.to_string(),
            };
        Err(Error::Signature { path: path.into(), problem, option, signer: self.signer.fingerprint() })
    }

    fn write(&self, signature: &[u8], of_enclave: &[u8], output: &Output) -> Result<(), Error> {
        output.write_with(|file| {
            file.write_all(&self.message)?;
            file.write_all(signature)?;
            self.heap.each_piece(|piece| file.write_all(piece))?;
            self.enclave.iter().try_for_each(|enclave| file.write_all(&[of_enclave, &enclave.image].concat()))
        })
    }
}
