//! The enclave's pages: a file in memory, mapped so that a page's offset is its address.
//!
//! The real page tables serve as the model's TLB. They never allow more than the model does, and start by allowing
//! nothing: a fault fills them in. So accepting a page costs no system call, and when the process runs out of mappings
//! they can all be dropped.

use core::ffi::c_void;
use core::ops::Range;

use cloister_abi::Errno;
use cloister_linux::errno;
use cloister_sgx_abi::PageFlags;
use rustix::fd::OwnedFd;
use rustix::fs::{FallocateFlags, MemfdFlags};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags};

use super::process::crash;
use crate::processor::{Epc, SCATTERED_PAGES};
use crate::table::Table;
use crate::{PAGE, pages, word};

/// Where a process's addresses end.
const END: u64 = 1 << 47;

pub struct Memory {
    pub file: OwnedFd,
    /// What the real page tables allow.
    cached: Table<PageFlags>,
}

fn pointer(address: u64) -> *mut c_void {
    word(address) as *mut c_void
}

/// SECINFO's permissions are the same bits as `PROT_*`.
fn protect(range: &Range<u64>, allowed: PageFlags) -> Result<(), Errno> {
    // Linux would change the protection key of a page that was only executable.
    let allowed = if allowed == PageFlags::X { PageFlags::RX } else { allowed };
    let allowed = MprotectFlags::from_bits_retain(allowed.bits().into());
    // SAFETY: these are the enclave's pages, which the model touches only while they are cached.
    unsafe { rustix::mm::mprotect(pointer(range.start), word(range.end - range.start), allowed) }.map_err(errno)
}

impl Memory {
    pub fn new() -> Result<Self, Errno> {
        let file = rustix::fs::memfd_create(c"enclave", MemfdFlags::CLOEXEC).map_err(errno)?;
        rustix::fs::ftruncate(&file, END).map_err(errno)?;
        Ok(Self { file, cached: Table::new(SCATTERED_PAGES)? })
    }

    /// Maps the file, with no access.
    ///
    /// # Safety
    /// Nothing but the enclave uses the range.
    pub unsafe fn map(&mut self, range: Range<u64>) -> Result<(), Errno> {
        self.flush(range.clone());
        let (length, flags) = (word(range.end - range.start), MapFlags::SHARED | MapFlags::FIXED | MapFlags::NORESERVE);
        // SAFETY: the caller gives us the range.
        unsafe { rustix::mm::mmap(pointer(range.start), length, ProtFlags::empty(), flags, &self.file, range.start) }
            .map(drop)
            .map_err(errno)
    }

    pub fn cached(&self, address: u64) -> PageFlags {
        self.cached.get(address).unwrap_or_default()
    }

    /// Lets native code reach a range of pages.
    pub fn cache(&mut self, range: Range<u64>, allowed: PageFlags) {
        if protect(&range, allowed).is_err() {
            self.flush_all();
            protect(&range, allowed).unwrap_or_else(|error| crash("map a page", error));
        }
        for page in pages(range) {
            self.cached.insert(page, allowed).unwrap_or_else(|error| crash("record a page", error));
        }
    }

    /// The first stretch of cached pages in a range.
    fn stretch(&self, range: Range<u64>) -> Option<Range<u64>> {
        let (start, _) = self.cached.within(range.clone()).next()?;
        Some(start..pages(start..range.end).find(|&page| self.cached.get(page).is_none()).unwrap_or(range.end))
    }

    fn try_flush(&mut self, mut range: Range<u64>) -> Result<(), Errno> {
        while let Some(stretch) = self.stretch(range.clone()) {
            protect(&stretch, PageFlags::empty())?;
            range.start = stretch.end;
            pages(stretch).for_each(|page| self.cached.remove(page));
        }
        Ok(())
    }

    /// This only joins mappings, so it needs no new one.
    fn flush_all(&mut self) {
        self.try_flush(0..END).unwrap_or_else(|error| crash("unmap a page", error));
    }

    fn is_cached(&self, address: u64, length: usize, access: PageFlags) -> bool {
        address % PAGE + length as u64 <= PAGE && self.cached(address).contains(access)
    }
}

impl Epc for Memory {
    fn read(&self, address: u64, bytes: &mut [u8]) {
        if self.is_cached(address, bytes.len(), PageFlags::R) {
            // SAFETY: the page is readable while we are borrowed. Enclave code may change it, but any bytes will do.
            unsafe { pointer(address).cast::<u8>().copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        } else if let Err(error) = rustix::io::pread(&self.file, bytes, address) {
            crash("read a page", errno(error));
        }
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        if self.is_cached(address, bytes.len(), PageFlags::W) {
            // SAFETY: the page is writable while we are borrowed, and no reference points into it.
            unsafe { pointer(address).cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        } else if let Err(error) = rustix::io::pwrite(&self.file, bytes, address) {
            crash("write a page", errno(error));
        }
    }

    fn flush(&mut self, range: Range<u64>) {
        if self.try_flush(range).is_err() {
            self.flush_all();
        }
    }

    fn erase(&mut self, range: Range<u64>) {
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        if !range.is_empty()
            && let Err(error) = rustix::fs::fallocate(&self.file, hole, range.start, range.end - range.start)
        {
            crash("free a page", errno(error));
        }
    }
}
