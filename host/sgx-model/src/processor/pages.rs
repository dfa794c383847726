//! The leaves that change the pages of a running enclave. The operating system proposes, and the enclave accepts.

use core::ops::Range;

use cloister_sgx_abi::{AttributeFlags, ErrorCode, PAGE_SIZE, PageFlags, PageType, SecInfo, Tcs, TcsFlags};

use super::threads::Thread;
use super::{Epc, Exception, Failure, Page, PageTables, Processor, ensure, is_well_formed, is_write_only, require};
use crate::{PAGE, pages};

const SECINFO_ALIGNMENT: u64 = align_of::<SecInfo>() as u64;
/// What EAUG leaves.
const FRESH: PageFlags = PageFlags::RW.union(PageFlags::PENDING);

impl<E: Epc> Processor<E> {
    fn page(&self, address: u64) -> Result<Page, Exception> {
        self.epcm.get(address).ok_or(Exception::epcm(address, PageFlags::R))
    }

    fn update(&mut self, address: u64, kind: PageType, flags: PageFlags) {
        if let Some(page) = self.epcm.get_mut(address) {
            *page = Page { kind, flags };
        }
    }

    /// Notes that cached translations to a page may allow too much.
    fn await_tracking(&mut self, address: u64) {
        let range = self.untracked.get_or_insert(address..address);
        *range = range.start.min(address)..range.end.max(address + PAGE);
    }

    pub fn eaug(&mut self, address: u64) -> Result<(), Failure> {
        self.check_place(address, PAGE)?;
        require(self.has(AttributeFlags::INIT))?;
        self.epcm.insert(address, Page { kind: PageType::Regular, flags: FRESH }).map_err(|_| Failure::Full)
    }

    pub fn emodpr(&mut self, address: u64, kept: PageFlags) -> Result<(), Failure> {
        require(!is_write_only(kept))?;
        let page = self.page(address)?;
        ensure(!page.is_unsettled(), ErrorCode::PageNotModifiable)?;
        ensure(page.kind == PageType::Regular, Exception::epcm(address, PageFlags::R))?;
        require(self.has(AttributeFlags::INIT))?;
        self.update(address, page.kind, page.flags & kept | PageFlags::PR);
        self.await_tracking(address);
        Ok(())
    }

    pub fn emodt(&mut self, address: u64, kind: PageType) -> Result<(), Failure> {
        require(matches!(kind, PageType::Tcs | PageType::Trim))?;
        let page = self.page(address)?;
        let can_change = page.kind == PageType::Regular || (page.kind, kind) == (PageType::Tcs, PageType::Trim);
        ensure(can_change, Exception::epcm(address, PageFlags::R))?;
        ensure(!page.is_unsettled(), ErrorCode::PageNotModifiable)?;
        require(self.has(AttributeFlags::INIT))?;
        self.update(address, kind, PageFlags::MODIFIED);
        self.await_tracking(address);
        Ok(())
    }

    /// ETRACK. The cycle is complete at once, since the model drops every thread's translations itself.
    pub fn etrack(&mut self) {
        if let Some(range) = self.untracked.take() {
            self.epc.flush(range);
        }
    }

    /// EREMOVE, for each page of a range, or for none.
    pub fn eremove(&mut self, range: Range<u64>) -> Result<(), ErrorCode> {
        let is_given_up = |page: Page| page.kind == PageType::Trim && !page.is_unsettled();
        let is_safe = self.active == 0 || self.epcm.within(range.clone()).all(|(_, page)| is_given_up(page));
        ensure(is_safe, ErrorCode::EnclaveActive)?;
        for address in pages(range.clone()) {
            self.epcm.remove(address);
            self.threads.remove(address);
        }
        self.epc.flush(range.clone());
        self.epc.erase(range);
        Ok(())
    }

    /// Reads a SECINFO that the page tables have allowed.
    fn secinfo(&self, address: u64) -> Result<SecInfo, Exception> {
        self.check_epcm(address, PageFlags::R)?;
        let info = self.load(address);
        require(is_well_formed(&info)).map(|()| info)
    }

    pub(super) fn eaccept(&mut self, tables: &impl PageTables, info: u64, address: u64) -> Result<(), Failure> {
        self.check_place(info, SECINFO_ALIGNMENT)?;
        tables.translate(info, PageFlags::R)?;
        let info = self.secinfo(info)?;
        self.check_place(address, PAGE)?;
        tables.translate(address, PageFlags::R)?;
        let (kind, state) = (PageType::from_raw(info.page_type), info.flags - PageFlags::RWX);
        require(match kind {
            Some(PageType::Regular) => !state.is_empty() && !state.contains(PageFlags::MODIFIED),
            Some(PageType::Tcs | PageType::Trim) => state == PageFlags::MODIFIED,
            _ => false,
        })?;
        let page = self.page(address)?;
        // PR is not compared.
        let matches = Some(page.kind) == kind && page.flags - PageFlags::PR == info.flags - PageFlags::PR;
        ensure(matches, ErrorCode::PageAttributesMismatch)?;
        let is_untracked = page.flags.intersects(PageFlags::PR | PageFlags::MODIFIED)
            && self.untracked.as_ref().is_some_and(|range| range.contains(&address));
        ensure(!is_untracked, ErrorCode::NotTracked)?;
        if page.kind == PageType::Tcs {
            let tcs: Tcs = self.load(address);
            self.check_tcs(&tcs)?;
            require(!tcs.flags.contains(TcsFlags::DEBUG_OPT_IN) && tcs.cssa < tcs.nssa && tcs.aep | tcs.state == 0)?;
            self.threads.insert(address, Thread::from(&tcs)).map_err(|_| Failure::Full)?;
        }
        self.update(address, page.kind, page.flags & PageFlags::RWX);
        Ok(())
    }

    pub(super) fn eacceptcopy(
        &mut self,
        tables: &impl PageTables,
        info: u64,
        to: u64,
        from: u64,
    ) -> Result<(), Failure> {
        self.check_place(info, SECINFO_ALIGNMENT)?;
        self.check_place(to, PAGE)?;
        self.check_place(from, PAGE)?;
        tables.translate(info, PageFlags::R)?;
        tables.translate(to, PageFlags::RW)?;
        tables.translate(from, PageFlags::R)?;
        let info = self.secinfo(info)?;
        require(!is_write_only(info.flags) && info.page_type == PageType::Regular as u8)?;
        self.check_epcm(from, PageFlags::R)?;
        let is_fresh = self.epcm.get(to).is_some_and(|page| (page.kind, page.flags) == (PageType::Regular, FRESH));
        ensure(is_fresh, ErrorCode::PageAttributesMismatch)?;
        let contents: [u8; PAGE_SIZE] = self.load(from);
        self.epc.write(to, &contents);
        self.update(to, PageType::Regular, info.flags & PageFlags::RWX);
        Ok(())
    }

    pub(super) fn emodpe(&mut self, tables: &impl PageTables, info: u64, address: u64) -> Result<(), Exception> {
        self.check_place(info, SECINFO_ALIGNMENT)?;
        self.check_place(address, PAGE)?;
        tables.translate(info, PageFlags::R)?;
        tables.translate(address, PageFlags::R)?;
        let info = self.secinfo(info)?;
        let page = self.page(address)?;
        ensure(page.is_usable(), Exception::epcm(address, PageFlags::R))?;
        let flags = page.flags | info.flags & PageFlags::RWX;
        require(!is_write_only(flags))?;
        self.update(address, page.kind, flags);
        Ok(())
    }
}
