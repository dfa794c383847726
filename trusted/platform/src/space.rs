//! Guest memory.

use alloc::sync::Arc;
use core::any::Any;
use core::ops::Range;

use cloister_abi::Errno;
use cloister_abi::linux::general as linux;
use cloister_hostcall::{Handle, Reply};

use crate::{Founder, ThreadBody, ThreadId};

/// Guest memory was missing, or did not allow the access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault;

impl From<Fault> for Errno {
    fn from(Fault: Fault) -> Self {
        Self::EFAULT
    }
}

bitflags::bitflags! {
    /// What guest code may do with a page.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Protection: u32 {
        /// Read it.
        const READ = linux::PROT_READ;
        /// Write it.
        const WRITE = linux::PROT_WRITE;
        /// Run it.
        const EXECUTE = linux::PROT_EXEC;
    }
}

/// Where the pages of a new mapping come from. Offsets are multiples of the page size.
#[derive(Clone, Copy)]
pub enum Backing<'a> {
    /// Private pages of zeros.
    Zero,
    /// A memory object that this platform made.
    Object {
        /// The object.
        object: &'a Arc<dyn MemoryObject>,
        /// Where in it the mapping starts.
        offset: u64,
        /// Whether writes reach the object, or stay in this address space.
        shared: bool,
    },
    /// A host file. Only for an address space that [maps host files](AddressSpace::maps_host_files).
    HostFile {
        /// The file. The mapping outlives the handle.
        handle: Handle,
        /// Where in it the mapping starts.
        offset: u64,
        /// Whether writes reach the file, or stay in this address space.
        shared: bool,
    },
    /// The whole of some code, which is all that a domain can run. It is mapped, unmapped and protected only as a whole.
    Code(&'a Arc<dyn Code>),
}

/// Whole pages that have passed the verifier, and can never change.
pub trait Code: Any + Send + Sync {
    /// The length in bytes.
    fn length(&self) -> usize;
}

/// Why bytes did not become [`Code`].
#[derive(Debug)]
pub enum CodeError {
    /// They break one of the verifier's rules.
    Refused(cloister_verifier::Refusal),
    /// The platform has no domains, or lacks some resource.
    Failed(Errno),
}

/// What an address space can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpaceKind {
    /// Any code.
    Ordinary,
    /// Only [`Code`], which cannot reach outside it.
    Domain,
}

/// How mapped pages should be kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advice {
    /// Forget private changes, so that the pages show their backing again.
    Discard,
    /// Never write them in the clear to swap, or stop promising that.
    Lock(bool),
    /// Bring them in now, for writing if `true`. It fails if an access would fault.
    Populate(bool),
    /// Prefer huge pages, or avoid them. It is only a hint.
    Huge(bool),
}

/// Bytes that several address spaces can map, and that any thread can read and write. Touching a mapped page that lies
/// wholly past the end raises `SIGBUS`.
pub trait MemoryObject: Any + Send + Sync {
    /// Sets the length. New bytes are zero, and take no memory until they are written.
    fn resize(&self, length: u64) -> Result<(), Errno>;

    /// Fills `buffer` from `offset`. The range lies within the length.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Errno>;

    /// Stores `bytes` at `offset`. The range lies within the length.
    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Errno>;

    /// Zeroes a range and frees its memory.
    fn discard(&self, range: Range<u64>) -> Result<(), Errno>;
}

/// The memory of one guest process.
///
/// Only a thread that runs in an address space may call its methods, other than the four that describe it. A guest
/// address is not a kernel address. The kernel keeps the list of regions: ranges given here are whole pages within
/// [`AddressSpace::bounds`], and dropping an address space unmaps nothing, since the last reference may go in another
/// process.
pub trait AddressSpace: Send + Sync {
    /// What it can run.
    fn kind(&self) -> SpaceKind {
        SpaceKind::Ordinary
    }

    /// The addresses that the guest may use.
    fn bounds(&self) -> Range<usize>;

    /// Whether [`Backing::HostFile`] works here. Otherwise the kernel keeps the file's pages itself.
    fn maps_host_files(&self) -> bool;

    /// Whether [`GATE_JUMP`](crate::GATE_JUMP) works here.
    fn has_gate(&self) -> bool;

    /// Maps `range`, replacing what was there. With `reserve`, it fails if the machine could never supply the pages.
    fn map(
        &self,
        range: Range<usize>,
        protection: Protection,
        backing: Backing<'_>,
        reserve: bool,
    ) -> Result<(), Errno>;

    /// Unmaps whatever is mapped in `range`.
    fn unmap(&self, range: Range<usize>) -> Result<(), Errno>;

    /// Changes the protection of mapped pages.
    fn protect(&self, range: Range<usize>, protection: Protection) -> Result<(), Errno>;

    /// Moves the pages of `from` to the start of `to`, which is at least as long and either starts at the same address
    /// or does not overlap it. The rest of `to` goes on with the backing of the last page. If `from` is empty, it
    /// starts at a shared page, and `to` is a second view from that page on.
    fn remap(&self, from: Range<usize>, to: Range<usize>) -> Result<(), Errno>;

    /// Says how mapped pages should be kept.
    fn advise(&self, range: Range<usize>, advice: Advice) -> Result<(), Errno>;

    /// Sets one byte for each mapped page from `start`: 1 if the page is in memory, or else 0.
    fn residency(&self, start: usize, pages: &mut [u8]) -> Result<(), Errno>;

    /// Copies from any guest address, and returns how many bytes came before the first fault.
    fn copy_in(&self, address: usize, buffer: &mut [u8]) -> usize;

    /// Copies to any guest address, and returns how many bytes came before the first fault.
    fn copy_out(&self, address: usize, bytes: &[u8]) -> usize;

    /// Has the host read a file straight to any guest address, if it can. A fault cuts the read short, or fails it.
    fn read_host_file(&self, _file: Handle, _offset: u64, _to: Range<usize>) -> Option<Reply<usize>> {
        None
    }

    /// Reads an aligned word in one step.
    fn load(&self, address: usize) -> Result<u32, Fault>;

    /// Replaces an aligned word in one step if it holds `expected`. Returns what it held.
    fn compare_exchange(&self, address: usize, expected: u32, new: u32) -> Result<u32, Fault>;

    /// Starts another thread in this address space.
    fn spawn(&self, thread: ThreadId, body: ThreadBody) -> Result<(), Errno>;

    /// Starts a thread in a copy of this address space. Shared mappings stay shared.
    fn fork(&self, thread: ThreadId, founder: Founder<'_>) -> Result<(), Errno>;
}
