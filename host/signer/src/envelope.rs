//! Takes a signed file apart. Nothing here checks the signature.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use cloister_signed::{HEADER, Hash, HeaderError, Heap, MAGIC, SIGNATURE, Statement};
use sha2::{Digest, Sha256};

use crate::{Fault, PublicKey};

/// The bytes of a heap that are read at a time. They stay in the processor's cache.
const STEP: usize = 64 << 10;

/// Whether `path` is a regular file that starts as a signed file does.
pub fn is_signed(path: &Path) -> bool {
    matches!(open(path).and_then(|file| read_header(&file)), Ok(_) | Err(Fault::CutOff(_)))
}

/// The parts of a signed file.
pub(crate) struct Envelope {
    /// The header and the statement.
    pub message: Vec<u8>,
    pub statement: Statement,
    /// The key that the statement gives.
    pub signer: PublicKey,
    pub signature: Vec<u8>,
    pub heap: FileHeap,
    /// The length of the file.
    size: u64,
}

impl Envelope {
    pub fn read(path: &Path) -> Result<Self, Fault> {
        let file = open(path)?;
        let length = Statement::length_after(&read_header(&file)?).map_err(|error| match error {
            HeaderError::NotSigned => Fault::NotSigned,
            HeaderError::Version(version) => Fault::Version(version),
            HeaderError::TooLong => Fault::Edited,
        })?;
        let (size, start) = (file.metadata()?.len(), (HEADER + length + SIGNATURE) as u64);
        if size < start {
            return Err(Fault::CutOff(size));
        }
        let mut message = vec![0; HEADER + length + SIGNATURE];
        file.read_exact_at(&mut message, 0)?;
        let signature = message.split_off(HEADER + length);
        let statement = Statement::decode(&message).map_err(|_| Fault::Edited)?;
        let signer = PublicKey::from_der(&statement.signer).ok_or(Fault::Edited)?;
        let heap = FileHeap { file, start, length: statement.heap_length };
        Ok(Self { message, statement, signer, signature, heap, size })
    }

    /// Checks that the file ends where its statement says.
    pub fn check_length(&self) -> Result<(), Fault> {
        let enclave = self.statement.enclave.as_ref().map_or(0, |it| SIGNATURE as u64 + u64::from(it.image_length));
        match self.size.checked_sub(self.heap.end().saturating_add(enclave)) {
            Some(0) => Ok(()),
            Some(more) => Err(Fault::Lengthened(more)),
            None => Err(Fault::CutOff(self.size)),
        }
    }
}

/// Opens only a regular file: a FIFO would block.
fn open(path: &Path) -> Result<File, Fault> {
    if path.metadata()?.is_file() { Ok(File::open(path)?) } else { Err(Fault::NotRegular) }
}

fn read_header(file: &File) -> Result<[u8; HEADER], Fault> {
    let mut header = [0; HEADER];
    let length = file.read_at(&mut header, 0)?;
    if length == 0 || !header.starts_with(&MAGIC[..length.min(MAGIC.len())]) {
        return Err(Fault::NotSigned);
    }
    if length == HEADER { Ok(header) } else { Err(Fault::CutOff(length as u64)) }
}

/// A heap in a file.
#[derive(Debug)]
pub(crate) struct FileHeap {
    pub file: File,
    pub start: u64,
    pub length: u64,
}

impl FileHeap {
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.length)
    }

    /// Hands all of it to `take`, a piece at a time.
    pub fn each_piece(&self, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let mut buffer = vec![0; STEP];
        for offset in (0..self.length).step_by(STEP) {
            let piece = &mut buffer[..usize::try_from(self.length - offset).unwrap_or(STEP).min(STEP)];
            self.file.read_exact_at(piece, self.start + offset)?;
            take(piece)?;
        }
        Ok(())
    }

    pub fn hash(&self) -> io::Result<Hash> {
        let mut hasher = Sha256::new();
        self.each_piece(|piece| {
            hasher.update(piece);
            Ok(())
        })?;
        Ok(hasher.finalize().into())
    }

    pub fn check(&self, hash: &Hash) -> Result<(), Fault> {
        if self.hash()? == *hash { Ok(()) } else { Err(Fault::Damaged) }
    }
}

impl Heap for FileHeap {
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), cloister_signed::Error> {
        let is_inside = offset.checked_add(into.len() as u64).is_some_and(|end| end <= self.length);
        let read = self
            .start
            .checked_add(offset)
            .filter(|_| is_inside)
            .and_then(|offset| self.file.read_exact_at(into, offset).ok());
        read.ok_or(cloister_signed::Error::Unreadable)
    }
}
