//! What Linux does with the processor: one open of `/dev/sgx_enclave`, and the handling of faults at the vDSO's ENCLU.
//!
//! It follows `arch/x86/kernel/cpu/sgx` in Linux 6.12, on a machine that never has to swap a page out.

#![forbid(unsafe_code)]

mod ioctl;
mod mappings;

use core::ops::Range;

use cloister_abi::Errno;
use cloister_sgx_abi::{PageFault, PageFlags, PageType, vector};

pub use self::ioctl::{Argument, User, argument_size};
use self::mappings::Mappings;
use crate::page_of;
use crate::processor::{Core, Cpu, Epc, Exception, PageTables, Processor, SCATTERED_PAGES, ensure};
use crate::table::Table;

/// If Linux loses races, it does so for one added page in this many.
const RACE_PERIOD: u32 = 8;

/// The driver's record of a page.
#[derive(Clone, Copy)]
struct Record {
    kind: PageType,
    /// `vm_max_prot_bits`: the most that a mapping of it may allow.
    most: PageFlags,
}

/// What decides the page tables. A page is in them as soon as a fault would put it there.
pub struct Tables {
    records: Table<Record>,
    mappings: Mappings<PageFlags>,
    /// Protection keys. Where there is none, it is key 0.
    pub keys: Mappings<u32>,
    /// PKRU, of the thread that is using the processor.
    pub rights: u32,
    /// A page that a thread mapped again while it was being removed. It causes no fault that Linux could repair.
    stale: Option<u64>,
}

impl PageTables for Tables {
    fn permissions(&self, address: u64) -> PageFlags {
        match (self.records.get(address), self.mappings.get(address)) {
            // On x86, whatever is present can be read.
            (Some(record), Some(allowed)) if !allowed.is_empty() && record.most.contains(allowed) => {
                allowed | PageFlags::R
            }
            (None, Some(allowed)) if self.stale == Some(page_of(address)) => allowed,
            _ => PageFlags::empty(),
        }
    }

    fn closed(&self, address: u64) -> PageFlags {
        match self.rights >> (2 * self.keys.get(address).unwrap_or(0)) & 0b11 {
            0 => PageFlags::empty(),
            0b10 => PageFlags::W,
            _ => PageFlags::RW,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Open,
    Created,
    Initialized,
}

pub struct Linux<E> {
    pub processor: Processor<E>,
    pub tables: Tables,
    stage: Stage,
    loses_races: bool,
    added_pages: u32,
    /// Set when Linux would interrupt every thread in the enclave. Whoever carries the threads does that, and clears it.
    pub wants_interrupts: bool,
}

impl<E: Epc> Linux<E> {
    pub fn new(processor: Processor<E>, loses_races: bool) -> Result<Self, Errno> {
        let (records, mappings, keys) = (Table::new(SCATTERED_PAGES)?, Mappings::new()?, Mappings::new()?);
        let tables = Tables { records, mappings, keys, rights: 0, stale: None };
        Ok(Self { processor, tables, stage: Stage::Open, loses_races, added_pages: 0, wants_interrupts: false })
    }

    /// `sgx_encl_may_map`.
    pub fn may_map(&self, range: &Range<u64>, allowed: PageFlags) -> Result<(), Errno> {
        let elrange = self.processor.elrange();
        let is_inside = elrange.start <= range.start && range.end <= elrange.end;
        ensure(self.stage != Stage::Initialized || is_inside, Errno::EACCES)?;
        ensure(
            self.tables.records.within(range.clone()).all(|(_, record)| record.most.contains(allowed)),
            Errno::EACCES,
        )
    }

    pub fn mmap(&mut self, range: Range<u64>, allowed: PageFlags) -> Result<(), Errno> {
        self.allow(range.clone(), allowed)?;
        self.tables.stale.take_if(|page| range.contains(page));
        self.tables.keys.set(range, 0)
    }

    fn allow(&mut self, range: Range<u64>, allowed: PageFlags) -> Result<(), Errno> {
        self.may_map(&range, allowed)?;
        self.tables.mappings.set(range.clone(), allowed)?;
        self.processor.epc.flush(range);
        Ok(())
    }

    pub fn mprotect(&mut self, range: Range<u64>, allowed: PageFlags) -> Result<(), Errno> {
        ensure(self.tables.mappings.covers(&range), Errno::ENOMEM)?;
        self.allow(range, allowed)
    }

    /// Runs the vDSO's ENCLU. Gives the exception that Linux reports, unless the thread is now inside.
    pub fn enter(&mut self, core: &mut Core, cpu: &mut Cpu<'_>) -> Result<(), Exception> {
        loop {
            match self.processor.enter(&self.tables, core, cpu) {
                Err(exception) => self.repair(core, exception)?,
                Ok(()) => return Ok(()),
            }
        }
    }

    /// Handles an exception or an interrupt in the enclave. If Linux can deal with it alone, the thread goes on at the
    /// vDSO's ENCLU, which resumes it.
    pub fn handle(
        &mut self,
        core: &mut Core,
        cpu: &mut Cpu<'_>,
        exception: Option<Exception>,
    ) -> Result<(), Exception> {
        if let Some(exception) = self.processor.raise(core, cpu, exception) {
            self.repair(core, exception)?;
        }
        self.enter(core, cpu)
    }

    /// `sgx_vma_fault`: adds a page where a mapping allows the access and the enclave has none.
    fn repair(&mut self, core: &mut Core, exception: Exception) -> Result<(), Exception> {
        let (page, access) = (page_of(exception.address), exception.access());
        let is_missing = exception.vector == vector::PAGE
            && !PageFault::from_bits_retain(exception.error_code).contains(PageFault::SGX)
            && self.tables.records.get(page).is_none();
        // Linux takes a fetch for a read until the page is present.
        let allows =
            |allowed: PageFlags| if access == PageFlags::W { allowed.contains(access) } else { !allowed.is_empty() };
        ensure(is_missing && self.tables.mappings.get(page).is_some_and(allows), exception)?;
        ensure(self.stage == Stage::Initialized, exception)?;
        self.tables
            .records
            .insert(page, Record { kind: PageType::Regular, most: PageFlags::RWX })
            .map_err(|_| exception)?;
        if self.processor.eaug(page).is_err() {
            self.tables.records.remove(page);
            return Err(exception);
        }
        core.tally.added_pages += 1;
        self.added_pages = self.added_pages.wrapping_add(1);
        // `sgx_encl_eaug_page` gives SIGBUS if another thread has just added the page.
        ensure(!(self.loses_races && self.added_pages.is_multiple_of(RACE_PERIOD)), exception)
    }
}
