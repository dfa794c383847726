//! Giving an enclave a page that it touches, and the neighbours that it is likely to touch next.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use cloister_abi::PAGE_SIZE;
use cloister_platform::Protection;

use crate::ahead::SHORTEST_SWEEP;
use crate::frame::{batches, overlap, page_down, page_up, pages_in, run_around};
use crate::hold::Hold;
use crate::ledger::{Ledger, Loan};
use crate::regions::{Region, Source};
use crate::table::{Private, Table};

/// How many pages a lone fault brings in, if they are private and have no object behind them, or are stored.
const PRIVATE_BLOCK: usize = 8;
/// The same for reading an object, unless through a mapping that can change it. In that case, as for a write, a
/// neighbour that came unasked might have to be taken from another enclave, or given back.
const READ_BLOCK: usize = 16;

/// Why a page cannot be had.
pub enum Miss {
    Unmapped,
    Forbidden,
    /// It lies past the end of its object.
    PastTheEnd,
    /// Another thread has yet to have its time with it.
    Held(Hold),
    /// The instruction that writes this page needs it at another address too.
    Aliased(usize),
}

impl Table {
    /// The region at `address`, if it allows `access`.
    pub fn allowing(&self, address: usize, access: Protection) -> Result<&Region, Miss> {
        let region = self.regions.at(address).ok_or(Miss::Unmapped)?;
        if region.protection.contains(access) { Ok(region) } else { Err(Miss::Forbidden) }
    }

    /// Makes the page at `address` allow `access` in the enclave. A borrowed one comes under `hold`.
    pub fn touch(&mut self, address: usize, access: Protection, hold: &Hold) -> Result<(), Miss> {
        let (page, region) = (page_down(address), self.allowing(address, access)?.clone());
        let writes = access == Protection::WRITE;
        match &region.source {
            Some(source) if source.shared || !(writes || self.private.contains_key(&page)) => {
                self.borrow(&region, source, page, writes, hold)
            }
            _ => self.make_private(&region, page..page + PAGE_SIZE),
        }
    }

    /// Makes the first page of `wanted` private and present, and perhaps more of them.
    pub fn make_private(&mut self, region: &Region, wanted: Range<usize>) -> Result<(), Miss> {
        let page = page_down(wanted.start);
        let window = |block| {
            let window = self.sweeps.window(page, block);
            overlap(&(window.start..window.end.max(page_up(wanted.end))), &region.range)
        };
        let is_new = |page| !self.private.contains_key(&page);
        let stored = |page| match self.private.get(&page) {
            Some(Private::Stored(frame)) => Some(frame.as_slice()),
            _ => None,
        };
        let run = match (self.private.get(&page), &region.source) {
            (Some(Private::Present), _) => return Ok(()),
            (Some(Private::Stored(_)), _) => {
                let run = run_around(page, &window(PRIVATE_BLOCK), |page| stored(page).is_some());
                for batch in batches(run.clone()) {
                    let bytes = pages_in(batch.clone()).filter_map(stored).collect::<Vec<_>>().concat();
                    self.enclave.add(batch, region.protection, Some(&bytes));
                }
                run
            }
            (None, None) => {
                let run = run_around(page, &window(PRIVATE_BLOCK), is_new);
                self.enclave.add(run.clone(), region.protection, None);
                run
            }
            (None, Some(source)) => {
                // A page that is copied unasked stops following its object. So only a proven sweep goes ahead.
                let behind = overlap(&(page.saturating_sub(SHORTEST_SWEEP)..page), &region.range);
                let is_sweep = self.private.range(behind).count() == SHORTEST_SWEEP / PAGE_SIZE;
                let end = if is_sweep { window(1).end } else { page_up(wanted.end) };
                self.copy(region, source, page, run_around(page, &(page..end), is_new))?
            }
        };
        self.private.extend(pages_in(run.clone()).map(|page| (page, Private::Present)));
        self.sweeps.note(run);
        Ok(())
    }

    /// Gives the enclave its own copy of `page` and of others in `window`, and returns which.
    fn copy(&self, region: &Region, source: &Source, page: usize, window: Range<usize>) -> Result<Range<usize>, Miss> {
        let mut ledger = source.book.lock();
        if source.offset_of(page) >= ledger.end() {
            return Err(Miss::PastTheEnd);
        }
        let has = |page| ledger.loans_of(source.offset_of(page)).iter().any(|loan| self.borrows(source, loan));
        let had = has(page);
        let run = run_around(page, &window, |page| source.offset_of(page) < ledger.end() && has(page) == had);
        if had {
            // A reader's copy is up to date, so it need only stop being a loan.
            ledger.strike(source.offsets_of(&run), |loan| self.borrows(source, loan));
            self.enclave.protect(run.clone(), region.protection - Protection::WRITE, region.protection);
        } else {
            self.fill(&ledger, source, run.clone(), region.protection);
        }
        ledger.add_copier(&self.owner);
        Ok(run)
    }

    fn borrow(&mut self, region: &Region, source: &Source, page: usize, writes: bool, hold: &Hold) -> Result<(), Miss> {
        let (offset, mut ledger) = (source.offset_of(page), source.book.lock());
        if offset >= ledger.end() {
            return Err(Miss::PastTheEnd);
        }
        let is_own = |loan: &Loan| self.borrows(source, loan);
        let is_rival = |loan: &Loan| !is_own(loan) && (writes || loan.writes());
        for held in ledger.loans_of(offset).iter().filter(|loan| is_rival(loan)).filter_map(Loan::live_hold) {
            // A thread gathers what it reads before what it writes, so a reader may demote its own earlier page.
            match (held.is(hold), writes) {
                (false, _) => return Err(Miss::Held(held.clone())),
                (true, true) => return Err(Miss::Aliased(page)),
                (true, false) => {}
            }
        }
        if writes {
            ledger.recall(offset..offset + PAGE_SIZE, is_rival);
        } else if ledger.writer_of(offset).is_some_and(is_rival) {
            ledger.demote(offset);
        }

        let protection = if writes { region.protection } else { region.protection - Protection::WRITE };
        let own = |page| ledger.loans_of(source.offset_of(page)).iter().find(|loan| is_own(loan));
        let had = own(page).map(|loan| loan.protection);
        let comes_along = |page| {
            let offset = source.offset_of(page);
            offset < ledger.end()
                && !self.private.contains_key(&page)
                && own(page).map(|loan| loan.protection) == had
                && !ledger.loans_of(offset).iter().any(is_rival)
        };
        let is_contested = source.shared && region.protection.contains(Protection::WRITE);
        let window = self.sweeps.window(page, if is_contested { 1 } else { READ_BLOCK });
        let (run, protection) = match had {
            // Another thread was first, and only the hold is new.
            Some(had) if had.contains(protection) => (page..page + PAGE_SIZE, had),
            _ => (run_around(page, &overlap(&window, &region.range), comes_along), protection),
        };
        match had {
            None => self.fill(&ledger, source, run.clone(), protection),
            Some(had) if had != protection => self.enclave.protect(run.clone(), had, protection),
            Some(_) => {}
        }
        ledger.strike(source.offsets_of(&run), is_own);
        for address in pages_in(run.clone()) {
            let (enclave, hold) = (self.enclave.clone(), (address == page).then(|| hold.clone()));
            ledger.record(Loan { offset: source.offset_of(address), enclave, address, protection, hold });
        }
        self.sweeps.note(run);
        Ok(())
    }

    /// Adds pages that hold what the object does.
    fn fill(&self, ledger: &Ledger, source: &Source, run: Range<usize>, protection: Protection) {
        for batch in batches(run) {
            if ledger.is_hole(source.offsets_of(&batch)) {
                self.enclave.add(batch, protection, None);
            } else {
                let mut bytes = vec![0; batch.len()];
                ledger.read(source.offset_of(batch.start), &mut bytes);
                self.enclave.add(batch, protection, Some(&bytes));
            }
        }
    }
}
