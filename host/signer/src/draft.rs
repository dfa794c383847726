//! A signed file that lacks only its signature.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use cloister_manifest::Manifest;
use cloister_signed::{Mount, SIGNATURE, Statement};

use crate::envelope::{Envelope, FileHeap};
use crate::{Error, Fault, Output, PrivateKey, PublicKey};

/// What stands for the signature in a draft's file.
pub(crate) const BLANK: [u8; SIGNATURE] = [0; SIGNATURE];

/// A statement and its heap.
#[derive(Debug)]
pub struct Draft {
    message: Vec<u8>,
    signer: PublicKey,
    heap: FileHeap,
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
        let statement = Statement { signer: signer.der().into(), manifest, mounts, heap_length, heap_hash };
        Ok(Self { message: statement.encode().ok_or(Error::TooLong)?, signer: signer.clone(), heap })
    }

    /// Reads what [`Draft::write_unsigned`] wrote.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            let envelope = Envelope::read(path)?;
            envelope.check_length()?;
            envelope.heap.check(&envelope.statement.heap_hash)?;
            Ok(Self { message: envelope.message, signer: envelope.signer, heap: envelope.heap })
        };
        open().map_err(|fault: Fault| fault.of(path))
    }

    /// The bytes that the signature must cover.
    pub fn message(&self) -> &[u8] {
        &self.message
    }

    /// The key that must sign it.
    pub fn signer(&self) -> &PublicKey {
        &self.signer
    }

    /// Signs it, and writes it.
    pub fn sign(&self, key: &PrivateKey, output: &Output) -> Result<(), Error> {
        self.write(&key.sign(&self.message)?, output)
    }

    /// Writes it with room for a signature.
    pub fn write_unsigned(&self, output: &Output) -> Result<(), Error> {
        self.write(&BLANK, output)
    }

    /// Writes it with the signature in the file at `path`, if that is good.
    pub fn attach(&self, path: &Path, output: &Output) -> Result<(), Error> {
        let mut signature = Vec::new();
        let problem = match File::open(path)
            .and_then(|file| file.take(SIGNATURE as u64 + 1).read_to_end(&mut signature))
        {
            Ok(SIGNATURE) if self.signer.verifies(&self.message, &signature) => return self.write(&signature, output),
            Ok(SIGNATURE) => "it does not match this draft".into(),
            Ok(_) => "its length is wrong".into(),
            Err(error) => error.to_string(),
        };
        Err(Error::Signature { path: path.into(), problem, signer: self.signer.fingerprint() })
    }

    fn write(&self, signature: &[u8], output: &Output) -> Result<(), Error> {
        output.write_with(|file| {
            file.write_all(&self.message)?;
            file.write_all(signature)?;
            self.heap.each_piece(|piece| file.write_all(piece))
        })
    }
}
