//! The list of an address space's regions. It only keeps the books: its callers tell the platform.

use core::ops::Range;

use cloister_abi::{DeviceId, Metadata};
use cloister_platform::{MemoryObject, Protection};

use super::gaps::Gaps;
use super::layout::{LOW_ZONE, Layout, STACK_GUARD};
use super::paged::View;
use super::patch::Patch;
use super::text_cache::Unpatched;
use crate::file::OpenFile;
use crate::prelude::*;
use crate::quota::Share;

const HUGE_PAGE: usize = 2 << 20;

bitflags::bitflags! {
    /// A region's attributes, other than its protection.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Traits: u8 {
        /// Stores reach the backing, and other processes.
        const SHARED = 1;
        /// It can never be made writable.
        const NEVER_WRITABLE = 1 << 1;
        /// A touch just below it extends it.
        const GROWS_DOWN = 1 << 2;
        /// A child does not get it.
        const NOT_FORKED = 1 << 3;
        /// A child finds zeros in it.
        const WIPED_ON_FORK = 1 << 4;
        /// It is kept out of swap.
        const LOCKED = 1 << 5;
        /// It was mapped with `MAP_NORESERVE`.
        const UNRESERVED = 1 << 6;
        /// It maps a trusted file, and has never been writable.
        const TRUSTED = 1 << 7;
    }
}

/// What the kernel made a region for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Whatever the program wants.
    Plain,
    /// The `brk` heap.
    Heap,
    /// The first thread's stack.
    Stack,
    /// The vDSO.
    Vdso,
    /// The stubs that patched code jumps to.
    Stubs,
}

/// Which file a region maps.
pub struct FileLabel {
    /// Its path when it was mapped.
    pub path: Vec<u8>,
    /// Its file system.
    pub device: DeviceId,
    /// Its number there.
    pub inode: u64,
    /// The file, for a shared mapping. A private one lets go of it, which spares a host handle for each library.
    pub file: Option<Arc<OpenFile>>,
    /// The pages of a copy, or of shared memory that is in no file system. They count until the last mapping goes.
    _charge: Option<Arc<Share>>,
}

impl FileLabel {
    /// The label of a file.
    pub fn of_file(path: Vec<u8>, metadata: &Metadata, file: Option<Arc<OpenFile>>) -> Arc<Self> {
        Arc::new(Self { path, device: metadata.device, inode: metadata.inode, file, _charge: None })
    }

    /// The label of a private copy of a file.
    pub fn of_copy(path: Vec<u8>, metadata: &Metadata, charge: Arc<Share>) -> Arc<Self> {
        Arc::new(Self { path, device: metadata.device, inode: metadata.inode, file: None, _charge: Some(charge) })
    }

    /// Makes `length` bytes of shared memory, and their label.
    pub fn shared_memory(
        kernel: &Kernel,
        path: Vec<u8>,
        (device, inode): (DeviceId, u64),
        length: usize,
    ) -> Result<(Arc<dyn MemoryObject>, Arc<Self>)> {
        let charge = kernel.memory.take((length / PAGE_SIZE) as u64).map_err(|_| Errno::ENOMEM)?;
        let object = kernel.platform.new_object()?;
        object.resize(length as u64)?;
        Ok((object, Arc::new(Self { path, device, inode, file: None, _charge: Some(Arc::new(charge)) })))
    }
}

/// A run of pages that are all alike.
#[derive(Clone)]
pub struct Region {
    /// Its addresses.
    pub range: Range<usize>,
    /// What the program may do with it.
    pub protection: Protection,
    /// Its other attributes.
    pub traits: Traits,
    /// What it is for.
    pub role: Role,
    /// The file that it maps.
    pub label: Option<Arc<FileLabel>>,
    /// The memory object that it maps.
    pub object: Option<Arc<dyn MemoryObject>>,
    /// Where in the file or object it starts.
    pub offset: u64,
    /// The patched code that it shows in place of the file's, or whose stubs it holds.
    pub(super) patch: Option<Patch>,
    /// The code that it shows as the file has it, while that may still be patched.
    pub(super) unpatched: Option<Arc<Unpatched>>,
    /// Its hold on a file whose pages are opened as they are touched.
    pub(super) view: Option<Arc<View>>,
}

impl Region {
    /// Whether it is private memory that started as zeros.
    pub fn is_anonymous(&self) -> bool {
        self.label.is_none() && self.object.is_none()
    }

    /// Where `address`, which it holds, lies in the file or object.
    pub fn offset_of(&self, address: usize) -> u64 {
        self.offset + (address - self.range.start) as u64
    }

    /// Whether the program can fill it with pages that are its own.
    pub fn is_committed(&self) -> bool {
        self.protection.contains(Protection::WRITE) && !self.traits.contains(Traits::SHARED)
    }

    /// Whether it counts against `RLIMIT_DATA`.
    pub fn is_data(&self) -> bool {
        self.is_committed() && !self.traits.contains(Traits::GROWS_DOWN)
    }

    /// The protection that the platform gives its pages, until they are touched.
    pub(super) fn first_protection(&self) -> Protection {
        if self.view.is_some() { Protection::empty() } else { self.protection }
    }

    /// How many of its bytes lie in `range`.
    pub(super) fn overlap(&self, range: &Range<usize>) -> usize {
        self.range.end.min(range.end).saturating_sub(self.range.start.max(range.start))
    }

    /// The part of it that lies in `range`.
    pub(super) fn clip(&self, range: &Range<usize>) -> Self {
        let range = range.start.max(self.range.start)..range.end.min(self.range.end);
        Self { offset: self.offset_of(range.start), range, ..self.clone() }
    }

    fn continues_with(&self, next: &Self) -> bool {
        fn same<T: ?Sized>(one: &Option<Arc<T>>, other: &Option<Arc<T>>) -> bool {
            let address = |value: &Option<Arc<T>>| value.as_ref().map(|value| Arc::as_ptr(value).addr());
            address(one) == address(other)
        }
        self.range.end == next.range.start
            && (self.protection, self.traits, self.role) == (next.protection, next.traits, next.role)
            && same(&self.label, &next.label)
            && same(&self.object, &next.object)
            && same(&self.unpatched, &next.unpatched)
            && same(&self.view, &next.view)
            && self.patch == next.patch
            && (self.is_anonymous() || self.offset_of(self.range.end) == next.offset)
    }
}

/// The bytes in some regions, by each measure that has a limit.
#[derive(Clone, Copy, Default)]
pub struct Sizes {
    pub total: usize,
    pub data: usize,
    pub committed: usize,
    pub locked: usize,
}

impl Sizes {
    /// The sizes of `length` bytes like those of `region`.
    pub(super) fn of(region: &Region, length: usize) -> Self {
        let counts = [region.is_data(), region.is_committed(), region.traits.contains(Traits::LOCKED)];
        let [data, committed, locked] = counts.map(|counts| if counts { length } else { 0 });
        Self { total: length, data, committed, locked }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        self.combine(other, |one, other| one + other)
    }

    fn minus(self, other: Self) -> Self {
        self.combine(other, |one, other| one - other)
    }

    fn combine(self, other: Self, join: impl Fn(usize, usize) -> usize) -> Self {
        Self {
            total: join(self.total, other.total),
            data: join(self.data, other.data),
            committed: join(self.committed, other.committed),
            locked: join(self.locked, other.locked),
        }
    }
}

#[derive(Clone)]
pub struct Regions {
    /// By end address. Neighbours that are alike are one region.
    by_end: BTreeMap<usize, Region>,
    code: Gaps,
    general: Gaps,
    pub sizes: Sizes,
    /// Regions that were taken out and hold a file, which must not be dropped under the lock.
    retired: Vec<Region>,
}

impl Regions {
    pub fn new(layout: &Layout) -> Self {
        let (code, general) = (Gaps::new(layout.code.clone()), Gaps::new(layout.general.clone()));
        Self { by_end: BTreeMap::new(), code, general, sizes: Sizes::default(), retired: Vec::new() }
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Region> {
        self.by_end.values()
    }

    /// The regions that end after `address`, in order.
    pub fn after(&self, address: usize) -> impl Iterator<Item = &Region> {
        self.by_end.range(address.saturating_add(1)..).map(|(_, region)| region)
    }

    /// The last region that ends at or before `address`.
    pub fn before(&self, address: usize) -> Option<&Region> {
        self.by_end.range(..=address).next_back().map(|(_, region)| region)
    }

    pub fn at(&self, address: usize) -> Option<&Region> {
        self.after(address).next().filter(|region| region.range.start <= address)
    }

    pub fn overlapping(&self, range: &Range<usize>) -> impl Iterator<Item = &Region> {
        self.after(range.start).take_while(|region| region.range.start < range.end)
    }

    /// Copies of the parts of regions that lie in `range`.
    pub fn parts(&self, range: &Range<usize>) -> Vec<Region> {
        self.overlapping(range).map(|region| region.clip(range)).collect()
    }

    /// What the sizes would be if `region` were inserted.
    pub fn sizes_with(&self, region: &Region) -> Sizes {
        let replaced = |old: &Region| Sizes::of(old, old.overlap(&region.range));
        self.overlapping(&region.range)
            .map(replaced)
            .fold(self.sizes, Sizes::minus)
            .plus(Sizes::of(region, region.range.len()))
    }

    pub fn is_free(&self, range: &Range<usize>) -> bool {
        self.overlapping(range).next().is_none()
    }

    /// Whether `range` is free, and leaves a stack above it its guard.
    pub fn has_room(&self, range: &Range<usize>) -> bool {
        self.after(range.start).next().is_none_or(|next| {
            let guard = if next.traits.contains(Traits::GROWS_DOWN) { STACK_GUARD } else { 0 };
            range.end <= next.range.start.saturating_sub(guard)
        })
    }

    /// The end of the mapped pages that run without a hole from the start of `range`, up to its end.
    pub fn mapped_until(&self, range: &Range<usize>) -> usize {
        let extend = |end, region: &Region| if region.range.start <= end { region.range.end } else { end };
        self.overlapping(range).fold(range.start, extend).min(range.end)
    }

    /// Free addresses, among the libraries if the mapping may be one.
    pub fn find(&self, length: usize, may_be_code: bool) -> Option<usize> {
        let alignment = if length.is_multiple_of(HUGE_PAGE) { HUGE_PAGE } else { PAGE_SIZE };
        let among_code = may_be_code.then(|| self.code.find(length, PAGE_SIZE)).flatten();
        among_code.or_else(|| self.general.find(length, alignment))
    }

    /// The lowest free addresses for `MAP_32BIT`.
    pub fn find_low(&self, length: usize) -> Option<usize> {
        let starts = core::iter::once(LOW_ZONE.start).chain(self.overlapping(&LOW_ZONE).map(|region| region.range.end));
        starts.take_while(|start| start + length <= LOW_ZONE.end).find(|&start| self.is_free(&(start..start + length)))
    }

    /// Adds a region in place of whatever was at its addresses.
    pub fn insert(&mut self, mut region: Region) {
        self.cut(&region.range);
        self.code.take(&region.range);
        self.general.take(&region.range);
        if self.by_end.get(&region.range.start).is_some_and(|before| before.continues_with(&region))
            && let Some(before) = self.unlink(region.range.start)
        {
            region = Region { range: before.range.start..region.range.end, ..before };
        }
        if let Some(end) =
            self.at(region.range.end).filter(|next| region.continues_with(next)).map(|next| next.range.end)
        {
            self.unlink(end);
            region.range.end = end;
        }
        self.link(region);
    }

    /// Takes out whatever lies in `range`.
    pub fn remove(&mut self, range: &Range<usize>) {
        self.cut(range);
        self.code.give(range);
        self.general.give(range);
    }

    /// The same, without counting the addresses as free.
    fn cut(&mut self, range: &Range<usize>) {
        loop {
            let end = self.overlapping(range).next().map(|region| region.range.end);
            let Some(region) = end.and_then(|end| self.unlink(end)) else { break };
            for rest in [region.range.start..range.start, range.end..region.range.end] {
                if !rest.is_empty() {
                    self.link(region.clip(&rest));
                }
            }
            if region.label.as_ref().is_some_and(|label| label.file.is_some()) {
                self.retired.push(region);
            }
        }
    }

    /// Applies `change` to the parts of regions that lie in `range`.
    pub fn update(&mut self, range: Range<usize>, change: impl Fn(&mut Region)) {
        for mut part in self.parts(&range) {
            change(&mut part);
            self.insert(part);
        }
    }

    pub fn take_retired(&mut self) -> Vec<Region> {
        core::mem::take(&mut self.retired)
    }

    fn link(&mut self, region: Region) {
        self.sizes = self.sizes.plus(Sizes::of(&region, region.range.len()));
        self.by_end.insert(region.range.end, region);
    }

    fn unlink(&mut self, end: usize) -> Option<Region> {
        let region = self.by_end.remove(&end)?;
        self.sizes = self.sizes.minus(Sizes::of(&region, region.range.len()));
        Some(region)
    }
}
