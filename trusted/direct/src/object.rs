//! Memory objects, each of which is a memfd.

use core::ops::Range;

use cloister_abi::Errno;
use cloister_hostcall::Handle;
use cloister_linux::{descriptor, errno};
use cloister_platform::MemoryObject;
use rustix::fd::OwnedFd;
use rustix::fs::{FallocateFlags, MemfdFlags};

/// Every process shares the descriptor, so any of them can map or drop it.
pub struct Memfd(pub OwnedFd);

impl Memfd {
    pub fn new() -> Result<Self, Errno> {
        Self::opened(rustix::fs::memfd_create(c"cloister", MemfdFlags::CLOEXEC))
    }

    /// A host file, which maps just as a memfd does.
    pub fn of_file(handle: Handle) -> Result<Self, Errno> {
        Self::opened(rustix::io::dup(descriptor(handle)))
    }

    fn opened(file: rustix::io::Result<OwnedFd>) -> Result<Self, Errno> {
        // The application's table is full, not the calling process's.
        file.map(Self).map_err(|error| if error == rustix::io::Errno::MFILE { Errno::ENFILE } else { errno(error) })
    }
}

/// Repeats a transfer, which is given the count so far, until `length` bytes have moved.
fn transfer(length: usize, mut step: impl FnMut(usize) -> rustix::io::Result<usize>) -> Result<(), Errno> {
    let mut done = 0;
    while done < length {
        match rustix::io::retry_on_intr(|| step(done)).map_err(errno)? {
            0 => return Err(Errno::EIO),
            count => done += count,
        }
    }
    Ok(())
}

impl MemoryObject for Memfd {
    fn resize(&self, length: u64) -> Result<(), Errno> {
        rustix::fs::ftruncate(&self.0, length).map_err(errno)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Errno> {
        transfer(buffer.len(), |done| rustix::io::pread(&self.0, &mut buffer[done..], offset + done as u64))
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Errno> {
        transfer(bytes.len(), |done| rustix::io::pwrite(&self.0, &bytes[done..], offset + done as u64))
    }

    fn discard(&self, range: Range<u64>) -> Result<(), Errno> {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        if range.is_empty() {
            Ok(())
        } else {
            rustix::fs::fallocate(&self.0, flags, range.start, range.end - range.start).map_err(errno)
        }
    }
}
