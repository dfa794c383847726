//! Opening the blocks of a mapped file as they are touched, and closing them again.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use cloister_platform::{CpuFault, Protection};

use super::{Need, PageCache, Paged, View};
use crate::memory::{Memory, Region, State, Traits, page_down};
use crate::prelude::*;

/// Each opening can split a mapping of the host's in three, and Linux allows a process 65,530 of those.
const MAX_OPENINGS: usize = 8192;
/// An address space may always open this many blocks, which is more than one instruction touches.
const MIN_OPENINGS: usize = 16;
/// It may also always open this share of the cache's budget, whatever others hold.
const SURE_SHARE: u64 = 8;
/// After a sync, a mapping keeps this many bytes open for stores. Searching them costs less than faulting again.
const KEPT_FOR_STORES: u64 = 256 << 10;

/// A page fault's vector, and the bits of its error code.
const PAGE_FAULT: usize = 14;
const WAS_WRITE: usize = 1 << 1;
const WAS_FETCH: usize = 1 << 4;

/// The way in which a page is touched.
#[derive(Clone, Copy)]
pub enum Access {
    /// Reading.
    Read,
    /// Writing.
    Write,
    /// Running.
    Execute,
}

impl Access {
    /// The access that caused a page fault.
    fn of(fault: &CpuFault) -> Self {
        match fault.error {
            error if error & WAS_WRITE != 0 => Self::Write,
            error if error & WAS_FETCH != 0 => Self::Execute,
            _ => Self::Read,
        }
    }

    /// Whether every processor allows it. Some can read pages that are only executable, and some cannot.
    fn is_allowed(self, protection: Protection) -> bool {
        protection.intersects(match self {
            Self::Read => Protection::READ | Protection::WRITE,
            Self::Write => Protection::WRITE,
            Self::Execute => Protection::EXECUTE,
        })
    }
}

/// What came of an access that faulted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Paging {
    /// It should be tried again.
    Done,
    /// The page lies past the end of its file, or cannot be fetched.
    Failed,
    /// The fault has another cause.
    Unrelated,
}

/// What an address space has opened since it last closed everything.
#[derive(Clone, Copy, Default)]
pub struct Opened {
    times: usize,
    /// The size of the blocks that were touched.
    bytes: u64,
}

impl Opened {
    fn is_over_its_share(self, cache: &PageCache) -> bool {
        self.times >= MIN_OPENINGS && self.bytes >= cache.budget / SURE_SHARE
    }
}

impl Memory {
    /// Deals with a program's fault on a page that was missing or closed, if its region allows the access.
    #[cold]
    pub fn resolve_fault(&self, fault: &CpuFault) -> Paging {
        // Another thread has replaced the page since the fault. Unless the platform agrees, a retry could go on for ever.
        self.page_in(fault.address, Access::of(fault), |region| {
            let page = page_down(fault.address)..page_down(fault.address) + PAGE_SIZE;
            let is_allowed = fault.vector == PAGE_FAULT && self.space.protect(page, region.protection).is_ok();
            if is_allowed { Paging::Done } else { Paging::Unrelated }
        })
    }

    /// Opens the block at `address`, if that is why `access` faulted there. If the region allows the access and has no
    /// blocks, `otherwise` decides, and no mapping changes while it does.
    #[cold]
    pub(in crate::memory) fn page_in(
        &self,
        address: usize,
        access: Access,
        otherwise: impl FnOnce(&Region) -> Paging,
    ) -> Paging {
        let allows = |region: &&Region| access.is_allowed(region.protection);
        let cache = match self.state.lock().regions.at(address).filter(allows) {
            Some(Region { view: Some(view), .. }) => &view.file.kernel.pages,
            Some(region) => return otherwise(region),
            None => return Paging::Unrelated,
        };
        self.make_room(cache);

        let find = |state: &State| {
            let region = state.regions.at(address).filter(allows)?;
            let stores = matches!(access, Access::Write) && region.traits.contains(Traits::SHARED);
            Some((region.view.clone()?, region.offset_of(address), stores))
        };
        let Some((view, offset, stores)) = find(&self.state.lock()) else { return Paging::Done };
        let (file, block) = (&view.file, offset / view.file.block_size);
        if offset - offset % PAGE_SIZE as u64 >= file.size() {
            return Paging::Failed;
        }
        file.note_touch(block);
        if view.fetch(block, Need::Now).is_err() || stores && view.admit_store(block).is_err() {
            return Paging::Failed;
        }
        self.edit(|state| {
            // Another thread may have changed the mapping in the meantime.
            let is_unchanged = find(state).is_some_and(|now| Arc::ptr_eq(&now.0, &view) && now.1 == offset);
            let region = state.regions.at(address).filter(|_| is_unchanged);
            match region.map(|region| self.open(region, &view, block, stores)) {
                Some(Ok(())) => {
                    state.opened = Opened { times: state.opened.times + 1, bytes: state.opened.bytes + file.block_size }
                }
                // The host has no mapping to spare, and closing gives some back.
                Some(Err(_)) if state.opened.times >= MIN_OPENINGS => self.close_all(state),
                Some(Err(_)) => return Paging::Failed,
                None => {}
            }
            Paging::Done
        })
    }

    /// Gives the region's protection to a block that was fetched, and to the full ones around it. But only a block
    /// that the view `stores` to can take stores that reach the file.
    fn open(&self, region: &Region, view: &View, block: u64, stores: bool) -> Result<()> {
        let (file, mapped) = (&view.file, region.offset..region.offset_of(region.range.end));
        let within =
            if stores || file.kernel.pages.is_full() { block..block + 1 } else { file.blocks_in(mapped.clone()) };
        let bytes = file.bytes_in(view.hold_around(block, within));
        let address =
            |offset: u64| region.range.start + (offset.clamp(mapped.start, mapped.end) - mapped.start).widen();
        let pages = address(bytes.start)..address(bytes.end.next_multiple_of(PAGE_SIZE as u64));
        let is_watched =
            !stores && region.traits.contains(Traits::SHARED) && region.protection.contains(Protection::WRITE);
        let protection =
            if is_watched { (region.protection - Protection::WRITE) | Protection::READ } else { region.protection };
        // The file may have been cut short since.
        if pages.is_empty() { Ok(()) } else { self.space.protect(pages, protection) }
    }

    /// Keeps the cache within its budget, and this address space within the host's limit on mappings.
    fn make_room(&self, cache: &PageCache) {
        if cache.is_full() {
            cache.trim();
        }
        let has_closed = self.edit(|state| {
            let must = state.opened.times >= MAX_OPENINGS || (cache.is_full() && state.opened.is_over_its_share(cache));
            must.then(|| self.close_all(state)).is_some()
        });
        if has_closed && cache.is_full() {
            cache.trim();
        }
    }

    /// Closes every block, and lets go of them. Private changes stay, and show again when their block is next opened.
    fn close_all(&self, state: &mut State) {
        self.close(state, |_| true);
        state.opened = Opened::default();
    }

    /// Closes the mappings in `range` that have stored to many blocks, so that later syncs need not search those.
    pub(in crate::memory) fn close_written(&self, range: &Range<usize>) {
        self.edit(|state| {
            let views = state.regions.overlapping(range).filter_map(|region| region.view.as_ref());
            let written: Vec<_> =
                views.filter(|view| view.written_bytes() > KEPT_FOR_STORES).map(Arc::as_ptr).collect();
            if !written.is_empty() {
                self.close(state, |view| written.contains(&Arc::as_ptr(view)));
            }
        });
    }

    fn close(&self, state: &mut State, is_wanted: impl Fn(&Arc<View>) -> bool) {
        let wanted = state.regions.all().filter(|region| region.view.as_ref().is_some_and(&is_wanted));
        let regions: Vec<_> = wanted.cloned().collect();
        let mut fresh = BTreeMap::new();
        for region in &regions {
            if let Some(old) = &region.view
                && self.space.protect(region.range.clone(), Protection::empty()).is_ok()
            {
                let view = fresh.entry(Arc::as_ptr(old)).or_insert_with(|| Arc::new(View::new(&old.file)));
                state.regions.insert(Region { view: Some(view.clone()), ..region.clone() });
            }
        }
    }

    /// Does what [`remap`](cloister_platform::AddressSpace::remap) does, for the start of a region that has a view.
    pub(in crate::memory) fn remap_closed(
        &self,
        (region, view): (&Region, &View),
        mut from: Range<usize>,
        mut to: Range<usize>,
    ) -> Result<()> {
        // New pages get the protection of the last old one.
        self.space.protect(from.start..from.end.max(from.start + PAGE_SIZE), Protection::empty())?;
        // Blocks that were written to in private may still be separate mappings of the host's, and it moves one at a time.
        let Paged { block_size, peak_size, .. } = &*view.file;
        let end = if region.traits.contains(Traits::SHARED) { 0 } else { peak_size.load(Relaxed) };
        for block in region.offset / block_size + 1..end.min(region.offset_of(from.end)).div_ceil(*block_size) {
            let length = (block * block_size - region.offset_of(from.start)).widen();
            if from.start != to.start {
                self.space.remap(from.start..from.start + length, to.start..to.start + length)?;
            }
            (from.start, to.start) = (from.start + length, to.start + length);
        }
        self.space.remap(from, to)
    }
}
