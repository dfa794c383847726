//! Reading a trusted file from the host, and checking it. Every byte that a program gets of one passes through here.

use cloister_abi::FileKind;
use cloister_signed::{CHUNK, Error, Tree};

use super::Signed;
use crate::host::OwnedHandle;
use crate::log::shown;
use crate::memory::{Need, Origin};
use crate::prelude::*;

/// The bytes that one block of a tree covers. A checker remembers one such block.
const REACH: u64 = 128 * CHUNK as u64;
/// The most checkers that a file keeps.
const CHECKERS: u64 = 32;

/// A file up to this long is checked whole when it is opened, so that none of a changed one is used.
const SMALL: u64 = 64 << 10;

/// Why a file is refused.
#[derive(Clone, Copy, Debug, thiserror::Error)]
enum Refusal {
    #[error("it is missing from the host; put it back")]
    Missing,
    #[error("the host has something other than a regular file in its place; put the signed one back")]
    Replaced,
    #[error("it has {found} bytes, but was signed with {signed}; put the signed one back, or sign again")]
    Resized { found: u64, signed: u64 },
    #[error("it is shorter than it was signed; put the signed one back, or sign again")]
    Shortened,
    #[error("its contents are not those that were signed; put the signed one back, or sign again")]
    Changed,
    #[error("the host has too many files open; raise `ulimit -n`")]
    NoHandle,
    #[error("the host cannot read it ({0}); check the file and its permissions")]
    Unreadable(Errno),
    /// The fault is the signed file's.
    #[error(transparent)]
    Unchecked(Error),
}

/// The contents of one file.
pub struct Contents {
    system: &'static Signed,
    pub number: u64,
    path: Vec<u8>,
    pub signed: cloister_signed::Contents,
    /// The host's copy, from the first read until one is refused.
    handle: Mutex<Option<Arc<OwnedHandle>>>,
    /// Checkers by the part of the file that they last saw. A thread takes one out, so that several can hash at once.
    checkers: Mutex<BTreeMap<u64, Tree>>,
}

impl Contents {
    pub fn new(system: &'static Signed, number: u64, path: Vec<u8>, signed: cloister_signed::Contents) -> Self {
        Self { system, number, path, signed, handle: Mutex::default(), checkers: Mutex::default() }
    }

    /// The host's copy, for a read of `length` bytes.
    fn handle(&self, length: usize) -> Result<Arc<OwnedHandle>, Refusal> {
        if let Some(handle) = &*self.handle.lock() {
            return Ok(handle.clone());
        }
        let (handle, found) = self.system.kernel.host.open_trusted(&self.path).map_err(|error| match error {
            Errno::ENOENT | Errno::ENOTDIR => Refusal::Missing,
            Errno::EINVAL | Errno::EISDIR | Errno::ELOOP | Errno::ENXIO => Refusal::Replaced,
            Errno::EMFILE | Errno::ENFILE => Refusal::NoHandle,
            other => Refusal::Unreadable(other),
        })?;
        // A host that lies about these gains nothing, but an honest one saves the user a surprise later.
        match (found.kind(), found.size, self.signed.size) {
            (FileKind::Regular, found, signed) if found != signed => return Err(Refusal::Resized { found, signed }),
            (FileKind::Regular, _, size @ ..=SMALL) if length < size.widen() => {
                self.read_chunks(&handle, 0, &mut vec![0; size.widen()])?
            }
            (FileKind::Regular, ..) => {}
            _ => return Err(Refusal::Replaced),
        }
        Ok(self.handle.lock().get_or_insert(Arc::new(handle)).clone())
    }

    /// Reads and checks whole chunks.
    fn read_chunks(&self, handle: &OwnedHandle, offset: u64, buffer: &mut [u8]) -> Result<(), Refusal> {
        if !self.system.read_all(handle.get(), offset, buffer).map_err(Refusal::Unreadable)? {
            return Err(Refusal::Shortened);
        }
        let slot = offset / REACH % CHECKERS;
        let kept = self.checkers.lock().remove(&slot);
        let mut checker = kept.unwrap_or_else(|| Tree::new(self.signed));
        let verdict = checker.check(self.system, offset, buffer);
        self.checkers.lock().insert(slot, checker);
        verdict.map_err(|error| match error {
            Error::Changed => Refusal::Changed,
            Error::Unreadable | Error::Damaged | Error::Malformed => Refusal::Unchecked(error),
        })
    }

    fn read_range(&self, mut offset: u64, mut buffer: &mut [u8]) -> Result<(), Refusal> {
        let handle = self.handle(buffer.len())?;
        while !buffer.is_empty() {
            let (skipped, left) = (offset.widen() % CHUNK, (self.signed.size - offset).widen());
            let whole = if buffer.len() == left { left } else { buffer.len() - buffer.len() % CHUNK };
            let count = if skipped == 0 && whole > 0 {
                self.read_chunks(&handle, offset, &mut buffer[..whole])?;
                whole
            } else {
                let chunk = &mut [0; CHUNK][..CHUNK.min(skipped + left)];
                self.read_chunks(&handle, offset - skipped as u64, chunk)?;
                let count = buffer.len().min(chunk.len() - skipped);
                buffer[..count].copy_from_slice(&chunk[skipped..][..count]);
                count
            };
            (offset, buffer) = (offset + count as u64, &mut buffer[count..]);
        }
        Ok(())
    }

    /// Tells the user, once for each file.
    #[cold]
    fn report(&self, refusal: Refusal) {
        if let Refusal::Unchecked(cause) = refusal {
            self.system.stop(&self.path, cause);
        } else if self.system.refused.lock().insert(self.number) {
            self.system.kernel.log(format_args!("refused the trusted file {}: {refusal}", shown(&self.path)));
        }
    }
}

impl Origin for Contents {
    fn read(&self, offset: u64, buffer: &mut [u8], need: Need) -> Result<()> {
        self.read_range(offset, buffer).map_err(|refusal| {
            buffer.fill(0);
            if need == Need::Now {
                self.report(refusal);
                // The next read opens the file again, in case the user has put the signed one back.
                *self.handle.lock() = None;
            }
            Errno::EIO
        })
    }
}
