//! Which of an enclave's pages may run.
//!
//! The host's page tables decide that, whatever the enclave does to the EPCM. They never let a page be writable and
//! executable at once, and let it be executable only if no WRPKRU has a byte in it.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::ops::Range;

use cloister_abi::Errno;
use cloister_abi::linux::general::{PROT_EXEC, PROT_READ, PROT_WRITE};
use cloister_enclave_abi::slot;
use cloister_inspector::OVERHANG;
use cloister_sgx_abi::{PAGE_SIZE, PageType, Tcs, XFRM_PKRU};
use zerocopy::{FromBytes, IntoBytes};

use super::{Breach, Lack};
use crate::blueprint::Part;
use crate::{Blueprint, Device, Error};

/// Says how an enclave could change PKRU from its start, if it could.
pub fn check_blueprint(blueprint: &Blueprint) -> Result<(), Breach> {
    if blueprint.secs.attributes.xfrm & XFRM_PKRU != 0 {
        return Err(Breach::Xfrm);
    }
    let parts: Vec<_> = code_of(blueprint).collect();
    if parts.iter().any(|part| part.protection() & PROT_WRITE != 0) {
        return Err(Breach::WritableCode);
    }
    parts.chunk_by(|earlier, later| earlier.range.end == later.range.start).try_for_each(|stretch| {
        let bytes: Vec<_> = stretch.iter().map(|part| part.contents.as_bytes()).collect();
        let start = stretch[0].range.start - blueprint.range().start;
        cloister_inspector::find(&bytes.concat()).map_or(Ok(()), |offset| Err(Breach::Wrpkru(start + offset)))
    })
}

fn code_of(blueprint: &Blueprint) -> impl Iterator<Item = &Part> {
    blueprint.parts.iter().filter(|part| part.protection() & PROT_EXEC != 0)
}

/// Where an enclave has its inspector.
pub struct Inspector {
    pub tcs: usize,
    pub frames: Range<usize>,
    /// The pages that it agrees to read, and so the only ones that can become code.
    pub reach: Range<usize>,
}

impl Inspector {
    #[expect(clippy::cast_possible_truncation, reason = "addresses have 64 bits")]
    pub fn of(blueprint: &Blueprint) -> Option<Self> {
        let (base, at) = (blueprint.range().start, |offset| blueprint.tcs - slot::TCS + offset);
        let (tcs, frames) = (at(slot::INSPECTOR_TCS), at(slot::INSPECTOR_FRAMES.start)..at(slot::INSPECTOR_FRAMES.end));
        let is_it = |part: &&Part| part.range.start == tcs && part.info.page_type == PageType::Tcs as u8;
        let (fields, _) = Tcs::read_from_prefix(blueprint.parts.iter().find(is_it)?.contents.as_bytes()).ok()?;
        Some(Self { tcs, frames, reach: base + fields.ofs_base as usize..base + fields.ogs_base as usize })
    }
}

/// Every page that the page tables let run is in here.
pub struct Ledger {
    /// What was searched before EINIT.
    loaded: Vec<Range<usize>>,
    inspected: BTreeSet<usize>,
    /// Where the mapping has been split. Linux never joins the device's.
    cuts: BTreeSet<usize>,
    most_cuts: usize,
}

pub fn overlap(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start < other.end && other.start < one.end
}

impl Ledger {
    /// For a blueprint that has passed [`check_blueprint`].
    pub fn new(blueprint: &Blueprint, most_cuts: usize) -> Self {
        let loaded = code_of(blueprint).map(|part| part.range.clone()).collect();
        Self { loaded, inspected: BTreeSet::new(), cuts: BTreeSet::new(), most_cuts }
    }

    /// Asks to give a range a mapping of its own.
    pub fn cut(&mut self, range: &Range<usize>) -> Result<(), Breach> {
        let new = [range.start, range.end].into_iter().filter(|edge| !self.cuts.contains(edge)).count();
        (self.cuts.len() + new <= self.most_cuts)
            .then(|| self.cuts.extend([range.start, range.end]))
            .ok_or(Breach::Mappings)
    }

    /// Whether a range has any of the code that the enclave started with.
    pub fn touches_loaded(&self, range: &Range<usize>) -> bool {
        self.loaded.iter().any(|code| overlap(code, range))
    }

    pub fn is_inspected(&self, page: usize) -> bool {
        self.inspected.contains(&page)
    }

    /// Has `change` give a range as much of `protection` as it may have.
    pub fn remap(
        &mut self,
        range: Range<usize>,
        protection: u32,
        change: impl FnOnce(u32) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        // That code is never searched again.
        if protection & PROT_WRITE != 0 && self.touches_loaded(&range) {
            return Err(Errno::EACCES);
        }
        change(if self.loaded.contains(&range) { protection } else { protection & !PROT_EXEC })?;
        self.inspected.extract_if(range, |_| true).for_each(drop);
        Ok(())
    }

    /// Makes the inspected pages of a range writable, and so no longer code.
    pub fn revoke(&mut self, device: &impl Device, range: Range<usize>) -> Result<(), Errno> {
        while let Some(&page) = self.inspected.range(range.clone()).next() {
            protect(device, page, PROT_READ | PROT_WRITE)?;
            self.inspected.remove(&page);
        }
        Ok(())
    }

    /// Makes a page code if `is_clean` says so, and tells whether it did. That is told how far the code on each side reaches
    /// into an instruction, and no thread can write to any of those bytes meanwhile.
    pub fn admit(
        &mut self,
        device: &impl Device,
        page: usize,
        is_clean: impl FnOnce([usize; 2]) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        self.cut(&(page..page + PAGE_SIZE))?;
        let protect = |protection| protect(device, page, protection).map_err(Lack::Call);
        protect(PROT_READ)?;
        let neighbours = [page.wrapping_sub(PAGE_SIZE), page + PAGE_SIZE];
        if !is_clean(neighbours.map(|neighbour| if self.is_inspected(neighbour) { OVERHANG } else { 0 }))? {
            protect(PROT_READ | PROT_WRITE)?;
            return Ok(false);
        }
        self.inspected.insert(page);
        protect(PROT_READ | PROT_EXEC)?;
        Ok(true)
    }
}

fn protect(device: &impl Device, page: usize, protection: u32) -> Result<(), Errno> {
    // SAFETY: the page is in the inspector's reach, which is the enclave's.
    unsafe { device.mprotect(page..page + PAGE_SIZE, protection) }
}
