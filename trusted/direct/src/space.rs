//! The guest's part of the calling host process.

use alloc::sync::Arc;
use core::any::Any;
use core::ffi::c_void;
use core::ops::Range;

use cloister_abi::Errno;
use cloister_abi::linux::general as linux;
use cloister_bare::guest::Guest;
use cloister_cell::LOW_ADDRESSES as GUEST;
use cloister_cell::thread::Kind;
use cloister_hostcall::{Handle, Reply, Untrusted};
use cloister_linux::{descriptor, errno, raw};
use cloister_platform::{AddressSpace, Advice, Backing, Fault, Founder, Protection, ThreadBody, ThreadId};
use rustix::fd::AsFd;
use rustix::mm::{self, MapFlags, MprotectFlags, MremapFlags, ProtFlags};

use crate::object::Memfd;
use crate::spares;

/// Whichever process calls it. The seam allows only a space's own threads to, so it needs no state.
pub struct Resident;

/// The start of a range that holds nothing of the kernel's. Every change to the process's mappings goes through this.
fn guest_pages(range: &Range<usize>) -> Result<*mut c_void, Errno> {
    let inside = GUEST.start <= range.start && range.start <= range.end && range.end <= GUEST.end;
    inside.then_some(range.start as *mut c_void).ok_or(Errno::EINVAL)
}

// SAFETY: nothing of the kernel's lies there, and the signal handler resumes a copy that faults.
const CONTENTS: Guest = unsafe { Guest::below(GUEST.end) };

impl AddressSpace for Resident {
    fn bounds(&self) -> Range<usize> {
        GUEST
    }

    fn maps_host_files(&self) -> bool {
        true
    }

    fn has_gate(&self) -> bool {
        true
    }

    fn map(
        &self,
        range: Range<usize>,
        protection: Protection,
        backing: Backing<'_>,
        reserve: bool,
    ) -> Result<(), Errno> {
        let (start, protection) = (guest_pages(&range)?, ProtFlags::from_bits_retain(protection.bits()));
        let flags = if reserve { MapFlags::FIXED } else { MapFlags::FIXED | MapFlags::NORESERVE };
        let (file, offset, shared) = match backing {
            Backing::Code(_) => return Err(Errno::ENODEV),
            Backing::Zero => (None, 0, false),
            Backing::HostFile { handle, offset, shared } => (Some(descriptor(handle)), offset, shared),
            Backing::Object { object, offset, shared } => {
                (Some((&**object as &dyn Any).downcast_ref::<Memfd>().ok_or(Errno::EINVAL)?.0.as_fd()), offset, shared)
            }
        };
        let flags = flags | if shared { MapFlags::SHARED } else { MapFlags::PRIVATE };
        // SAFETY: the pages are the guest's, and Rust holds no reference to any of those.
        let mapped = unsafe {
            match file {
                Some(file) => mm::mmap(start, range.len(), protection, flags, file, offset),
                None => mm::mmap_anonymous(start, range.len(), protection, flags),
            }
        };
        mapped.map(drop).map_err(errno)
    }

    fn unmap(&self, range: Range<usize>) -> Result<(), Errno> {
        // SAFETY: as in `map`.
        unsafe { mm::munmap(guest_pages(&range)?, range.len()) }.map_err(errno)
    }

    fn protect(&self, range: Range<usize>, protection: Protection) -> Result<(), Errno> {
        // SAFETY: as in `map`.
        unsafe { mm::mprotect(guest_pages(&range)?, range.len(), MprotectFlags::from_bits_retain(protection.bits())) }
            .map_err(errno)
    }

    fn remap(&self, from: Range<usize>, to: Range<usize>) -> Result<(), Errno> {
        let (old, new) = (guest_pages(&from)?, guest_pages(&to)?);
        // SAFETY: as in `map`, for both ranges.
        let moved = unsafe {
            if old == new {
                mm::mremap(old, from.len(), to.len(), MremapFlags::empty())
            } else {
                mm::mremap_fixed(old, from.len(), to.len(), MremapFlags::MAYMOVE, new)
            }
        };
        moved.map(drop).map_err(errno)
    }

    fn advise(&self, range: Range<usize>, advice: Advice) -> Result<(), Errno> {
        let (start, length) = (guest_pages(&range)?, range.len());
        // SAFETY: as in `map`.
        let result = unsafe {
            match advice {
                Advice::Discard => mm::madvise(start, length, mm::Advice::LinuxDontNeed),
                // Linux's plain lock fails on pages that allow no access. This one takes them as they come in.
                Advice::Lock(true) => mm::mlock_with(start, length, mm::MlockFlags::ONFAULT),
                Advice::Lock(false) => mm::munlock(start, length),
                Advice::Populate(true) => mm::madvise(start, length, mm::Advice::LinuxPopulateWrite),
                Advice::Populate(false) => mm::madvise(start, length, mm::Advice::LinuxPopulateRead),
                Advice::Huge(true) => mm::madvise(start, length, mm::Advice::LinuxHugepage),
                Advice::Huge(false) => mm::madvise(start, length, mm::Advice::LinuxNoHugepage),
            }
        };
        result.map_err(errno)
    }

    fn residency(&self, start: usize, pages: &mut [u8]) -> Result<(), Errno> {
        let length = pages.len() * cloister_abi::PAGE_SIZE;
        // SAFETY: Linux writes one byte for each page.
        unsafe { raw::syscall(linux::__NR_mincore, [start, length, pages.as_mut_ptr() as usize]) }.map(drop)
    }

    fn copy_in(&self, address: usize, buffer: &mut [u8]) -> usize {
        CONTENTS.read(address, buffer)
    }

    fn copy_out(&self, address: usize, bytes: &[u8]) -> usize {
        CONTENTS.write(address, bytes)
    }

    fn read_host_file(&self, file: Handle, offset: u64, to: Range<usize>) -> Option<Reply<usize>> {
        let arguments = [file.0 as usize, guest_pages(&to).ok()?.addr(), to.len(), offset.try_into().ok()?];
        // SAFETY: as in `map`.
        Some(Untrusted::new(unsafe { raw::syscall(linux::__NR_pread64, arguments) }))
    }

    fn load(&self, address: usize) -> Result<u32, Fault> {
        CONTENTS.load(address).ok_or(Fault)
    }

    fn compare_exchange(&self, address: usize, expected: u32, new: u32) -> Result<u32, Fault> {
        CONTENTS.compare_exchange(address, expected, new).ok_or(Fault)
    }

    fn spawn(&self, thread: ThreadId, body: ThreadBody) -> Result<(), Errno> {
        spares::start(thread, Kind::Thread, body)
    }

    fn fork(&self, thread: ThreadId, founder: Founder<'_>) -> Result<(), Errno> {
        spares::start(thread, Kind::Sibling, founder(Arc::new(Self)))
    }
}
