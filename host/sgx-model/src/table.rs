//! Collections that live in mappings of their own, and take memory only as they grow.

use core::ops::{Deref, DerefMut, Range};
use core::ptr::{self, NonNull};

use cloister_abi::Errno;
use cloister_linux::errno;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::{PAGE, word};

/// Zeroed, readable and writable memory.
pub struct Mapping {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: it only holds an address, and gives access to nothing.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// `sharing` says whether a fork shares it or copies it.
    pub fn new(length: usize, sharing: MapFlags) -> Result<Self, Errno> {
        let (protection, flags) = (ProtFlags::READ | ProtFlags::WRITE, sharing | MapFlags::NORESERVE);
        // SAFETY: Linux chooses an address that is free.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), length, protection, flags) }.map_err(errno)?;
        Ok(Self { start: NonNull::new(start.cast()).ok_or(Errno::ENOMEM)?, length })
    }

    pub fn start<T>(&self) -> *mut T {
        self.start.as_ptr().cast()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and whatever points into it borrows its owner.
        let _ = unsafe { munmap(self.start(), self.length) };
    }
}

/// A vector that never moves.
pub struct List<T> {
    mapping: Mapping,
    length: usize,
    items: core::marker::PhantomData<T>,
}

impl<T> List<T> {
    pub fn new(capacity: usize) -> Result<Self, Errno> {
        let mapping = Mapping::new(capacity * size_of::<T>(), MapFlags::PRIVATE)?;
        Ok(Self { mapping, length: 0, items: core::marker::PhantomData })
    }

    /// How many more items fit.
    pub fn room(&self) -> usize {
        self.mapping.length / size_of::<T>() - self.length
    }

    /// Adds an item, and gives its index.
    pub fn push(&mut self, item: T) -> Result<usize, Errno> {
        if self.room() == 0 {
            return Err(Errno::ENOMEM);
        }
        // SAFETY: there is room, and a page is aligned enough for every type that we keep.
        unsafe { self.mapping.start::<T>().add(self.length).write(item) };
        self.length += 1;
        Ok(self.length - 1)
    }
}

impl<T: Copy> List<T> {
    pub fn insert(&mut self, index: usize, item: T) -> Result<(), Errno> {
        self.push(item)?;
        self[index..].rotate_right(1);
        Ok(())
    }

    pub fn remove(&mut self, range: Range<usize>) {
        self.copy_within(range.end.., range.start);
        self.length -= range.len();
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `push` wrote that many items.
        unsafe { core::slice::from_raw_parts(self.mapping.start(), self.length) }
    }
}

impl<T> DerefMut for List<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and the list is borrowed for as long.
        unsafe { core::slice::from_raw_parts_mut(self.mapping.start(), self.length) }
    }
}

impl<T> Drop for List<T> {
    fn drop(&mut self) {
        // SAFETY: the items are whole, and are never used again.
        unsafe { ptr::drop_in_place::<[T]>(&raw mut **self) };
    }
}

const LEAF_SIZE: usize = 64;
const BRANCH_SIZE: usize = 1024;
/// The bytes that one entry of a branch covers, at each level.
const SPANS: [u64; 3] = [1 << 38, 1 << 28, 1 << 18];
/// The end of the addresses that a table can hold.
const END: u64 = SPANS[0] * BRANCH_SIZE as u64;

/// A value for some of the pages of an address space: a radix tree. Any address in a page names it.
pub struct Table<T> {
    /// The root is first. An entry is zero, or one more than the index of a branch or, at the last level, of a leaf.
    branches: List<[u32; BRANCH_SIZE]>,
    leaves: List<[Option<T>; LEAF_SIZE]>,
}

impl<T: Copy> Table<T> {
    /// Makes a table with room for at least `count` pages, however they are scattered.
    pub fn new(count: usize) -> Result<Self, Errno> {
        let mut branches = List::new(count.min(1 << 18))?;
        branches.push([0; BRANCH_SIZE])?;
        Ok(Self { branches, leaves: List::new(count)? })
    }

    fn slot(address: u64) -> usize {
        word(address / PAGE) % LEAF_SIZE
    }

    /// The leaf for an address, or else the span of the empty entry that covers it.
    fn leaf(&self, address: u64) -> Result<usize, u64> {
        if address >= END {
            return Err(END);
        }
        SPANS.into_iter().try_fold(0, |branch: usize, span| {
            (self.branches[branch][word(address / span) % BRANCH_SIZE] as usize).checked_sub(1).ok_or(span)
        })
    }

    pub fn get(&self, address: u64) -> Option<T> {
        self.leaves[self.leaf(address).ok()?][Self::slot(address)]
    }

    pub fn get_mut(&mut self, address: u64) -> Option<&mut T> {
        let leaf = self.leaf(address).ok()?;
        self.leaves[leaf][Self::slot(address)].as_mut()
    }

    pub fn insert(&mut self, address: u64, value: T) -> Result<(), Errno> {
        if address >= END {
            return Err(Errno::ENOMEM);
        }
        let mut node = 0;
        for span in SPANS {
            let index = word(address / span) % BRANCH_SIZE;
            if self.branches[node][index] == 0 {
                let is_last = span == SPANS[SPANS.len() - 1];
                let new = if is_last { self.leaves.push([None; _]) } else { self.branches.push([0; _]) }?;
                self.branches[node][index] = u32::try_from(new + 1).map_err(|_| Errno::ENOMEM)?;
            }
            node = self.branches[node][index] as usize - 1;
        }
        self.leaves[node][Self::slot(address)] = Some(value);
        Ok(())
    }

    pub fn remove(&mut self, address: u64) {
        if let Ok(leaf) = self.leaf(address) {
            self.leaves[leaf][Self::slot(address)] = None;
        }
    }

    /// The pages of a range that have a value, in order. The range starts a page.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = (u64, T)> {
        let (mut next, end) = (range.start, range.end.min(END));
        core::iter::from_fn(move || {
            while next < end {
                let page = next;
                let found = self.leaf(page).map(|leaf| self.leaves[leaf][Self::slot(page)]);
                next = (page + 1).next_multiple_of(found.err().unwrap_or(PAGE));
                if let Ok(Some(value)) = found {
                    return Some((page, value));
                }
            }
            None
        })
    }
}
