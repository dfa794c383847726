//! The parameter buffers: all the untrusted memory that an enclave is given. Each part has one address in every process.
//!
//! | Part | Holds | Who can reach it, if the enclaves are confined |
//! |---|---|---|
//! | The desk | The queue, and a [`Line`] and an area for each of the kernel's threads | The carrier, and the kernel's holder |
//! | [`RINGS`] | What the kernel's enclave allocates: its sleep words, and the channels between enclaves | Every holder |
//! | Own | A process enclave's areas and sleep words | Its holder alone |
//!
//! An enclave can change any of it at any time, so nothing here is a pointer or is believed.

use core::arch::asm;
use core::ffi::c_void;
use core::ops::Range;
use core::sync::atomic::AtomicU32;

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_enclave_abi::{DEFAULT_SIZE, MAX_THREADS, area};
use cloister_linux::errno;
use cloister_relay::{BUFFER_SIZE, Exposed, Queue};
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous};

use crate::line::Line;

/// They lie above the largest enclave, and below whatever Linux maps. They take memory only where they are touched.
pub const START: usize = 0x5c10_0000_0000;
const PART_SIZE: usize = 64 << 30;

const QUEUE: usize = START;
const LINES: usize = QUEUE + PAGE_SIZE;
const AREAS: usize = LINES + MAX_THREADS * size_of::<Line>();
const DESK: Range<usize> = START..AREAS + MAX_THREADS * area::SIZE;
pub const RINGS: Range<usize> = START + PART_SIZE..START + 2 * PART_SIZE;
const OWN: Range<usize> = RINGS.end..RINGS.end + PART_SIZE;

const _: () = assert!(DEFAULT_SIZE < START && DESK.end < RINGS.start && OWN.end < cloister_cell::LOW_ADDRESSES.end);
const _: () = assert!(size_of::<Queue>() <= PAGE_SIZE && area::BUFFER.start + BUFFER_SIZE <= area::SIZE);

const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const FLAGS: MapFlags = MapFlags::SHARED.union(MapFlags::FIXED_NOREPLACE).union(MapFlags::NORESERVE);

/// Maps a part, as zeros that the caller's children will share.
pub fn map(part: &Range<usize>) -> Result<(), Errno> {
    // SAFETY: it replaces nothing.
    unsafe { mmap_anonymous(part.start as *mut c_void, part.len(), ACCESS, FLAGS) }.map(drop).map_err(errno)
}

/// The parts that one enclave is given, all of which its holder has mapped.
pub struct Reach {
    /// Only the kernel's enclave has it, since only its threads make host calls.
    pub desk: Option<Desk>,
}

impl Reach {
    /// Maps what the calling process, which has the rings, still lacks.
    pub fn new(desk: Option<Desk>) -> Result<Self, Errno> {
        desk.map_or_else(|| map(&OWN), |_| Ok(())).map(|()| Self { desk })
    }

    pub fn parts(&self) -> [Range<usize>; 2] {
        [RINGS, if self.desk.is_some() { DESK } else { OWN }]
    }

    /// The part that the enclave allocates from, and no other does.
    pub fn room(&self) -> Range<usize> {
        if self.desk.is_some() { RINGS } else { OWN }
    }

    /// The word at `address`, if that is within reach.
    pub fn word(&self, address: usize) -> Result<&'static AtomicU32, Errno> {
        // SAFETY: the parts are mapped.
        self.parts().iter().find_map(|part| unsafe { word_in(part, address) }).ok_or(Errno::EINVAL)
    }
}

/// Proof that the calling process has mapped the desk, for good.
#[derive(Clone, Copy)]
pub struct Desk(());

impl Desk {
    /// A new desk, and the file through which another process can map it.
    pub fn new() -> Result<(Self, OwnedFd), Errno> {
        let file = memfd_create(c"desk", MemfdFlags::CLOEXEC).map_err(errno)?;
        ftruncate(&file, DESK.len() as u64).map_err(errno)?;
        Ok((Self::map(&file)?, file))
    }

    pub fn map(file: impl AsFd) -> Result<Self, Errno> {
        // SAFETY: it replaces nothing.
        unsafe { mmap(DESK.start as *mut c_void, DESK.len(), ACCESS, FLAGS, file, 0) }.map(|_| Self(())).map_err(errno)
    }

    pub fn queue(self) -> &'static Queue {
        // SAFETY: it is mapped and aligned. A queue is only atomic words, so any bits will do, at any time.
        unsafe { &*(QUEUE as *const Queue) }
    }

    /// The place of the kernel's thread with this number, if there can be one.
    pub fn place(self, thread: usize) -> Option<Place> {
        (thread < MAX_THREADS).then_some(Place(thread))
    }

    /// The place whose buffer starts at the address `ticket`.
    pub fn place_of(self, ticket: u64) -> Option<Place> {
        let offset = usize::try_from(ticket).ok()?.checked_sub(AREAS + area::BUFFER.start)?;
        self.place(offset / area::SIZE).filter(|_| offset.is_multiple_of(area::SIZE))
    }
}

/// One thread's part of a desk that is mapped.
#[derive(Clone, Copy)]
pub struct Place(usize);

impl Place {
    pub fn number(self) -> usize {
        self.0
    }

    pub fn line(self) -> &'static Line {
        // SAFETY: as for the queue.
        unsafe { &*(LINES as *const Line).add(self.0) }
    }

    /// The address of its [`area`].
    pub fn area(self) -> usize {
        AREAS + self.0 * area::SIZE
    }

    fn locate(self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset <= BUFFER_SIZE && length <= BUFFER_SIZE - offset, "ran past the end of a buffer");
        (self.area() + area::BUFFER.start + offset) as *mut u8
    }
}

impl Exposed for Place {
    fn get(&self, offset: usize, bytes: &mut [u8]) {
        // SAFETY: that much is mapped, and any bytes will do. After the empty block the compiler must take the copy for
        // unknown bytes, so it cannot go back to the original for them.
        unsafe {
            self.locate(offset, bytes.len()).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len());
            asm!("/* {} */", in(reg) bytes.as_mut_ptr(), options(nostack, preserves_flags));
        }
    }

    fn put(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: that much is mapped, and this process holds no reference into it.
        unsafe { self.locate(offset, bytes.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }
}

/// The word at `address`, if that is in a part.
///
/// # Safety
/// The calling process has mapped that part.
pub unsafe fn word_in(part: &Range<usize>, address: usize) -> Option<&'static AtomicU32> {
    let is_there = part.contains(&address) && address.is_multiple_of(align_of::<AtomicU32>());
    // SAFETY: it is aligned and mapped for good, and any bits will do.
    is_there.then(|| unsafe { AtomicU32::from_ptr(address as *mut u32) })
}
