//! One address space's regions and private pages, and the changes that the kernel makes to them.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_platform::Protection;

use crate::ahead::Sweeps;
use crate::frame::{Frame, ZEROS, batches, pages_in, runs, try_frame};
use crate::ledger::{Book, Loan};
use crate::regions::{Region, Regions, Source};
use crate::{Pages, Space};

/// A page that may differ from its backing.
#[derive(Clone)]
pub enum Private {
    /// It is in the enclave, with its region's protection.
    Present,
    /// It waits in the kernel's heap to be touched, after a fork or a move.
    Stored(Arc<Frame>),
}

/// A page is in the enclave exactly if it is [present](Private::Present) here or lent in a ledger. So none is ever
/// accepted twice, which would let the host choose between two pages at one address.
pub struct Table {
    pub owner: Weak<Space>,
    pub enclave: Arc<dyn Pages>,
    pub regions: Regions,
    pub private: BTreeMap<usize, Private>,
    pub sweeps: Sweeps,
}

/// Copies of private pages, and how many bytes had to be read for them.
#[derive(Default)]
struct Snapshot {
    pages: Vec<(usize, Private)>,
    bytes_read: usize,
}

impl Table {
    pub fn new(owner: Weak<Space>, enclave: Arc<dyn Pages>) -> Self {
        Self { owner, enclave, regions: Regions::default(), private: BTreeMap::new(), sweeps: Sweeps::default() }
    }

    /// Whether a loan is what this address space has at the place where `source` shows its page.
    pub fn borrows(&self, source: &Source, loan: &Loan) -> bool {
        Arc::ptr_eq(&loan.enclave, &self.enclave) && source.offset_of(loan.address) == loan.offset
    }

    fn present_in(&self, range: Range<usize>) -> Vec<Range<usize>> {
        runs(self.private.range(range).filter(|(_, page)| matches!(page, Private::Present)).map(|(&page, _)| page))
    }

    fn return_loans(&self, part: &Region) {
        if let Some(source) = &part.source {
            source.book.lock().recall(source.offsets_of(&part.range), |loan| self.borrows(source, loan));
        }
    }

    fn drop_private(&mut self, range: Range<usize>) {
        let present = self.present_in(range.clone());
        self.private.extract_if(range, |_, _| true).for_each(drop);
        if !present.is_empty() {
            self.enclave.remove(&present);
        }
    }

    /// Takes every page of `range` out of the enclave, and forgets private changes.
    pub fn discard(&mut self, range: Range<usize>) {
        self.regions.parts(&range).iter().for_each(|part| self.return_loans(part));
        self.drop_private(range);
    }

    pub fn unmap(&mut self, range: Range<usize>) {
        self.discard(range.clone());
        self.regions.remove(&range);
    }

    pub fn map(&mut self, region: Region) {
        self.discard(region.range.clone());
        self.regions.insert(region);
    }

    pub fn protect(&mut self, range: Range<usize>, protection: Protection) {
        for part in self.regions.parts(&range).into_iter().filter(|part| part.protection != protection) {
            self.return_loans(&part);
            for run in self.present_in(part.range.clone()) {
                self.enclave.protect(run, part.protection, protection);
            }
            self.regions.insert(Region { protection, ..part });
        }
    }

    /// Forgets the private copies of an object's pages from `end` on.
    pub fn cut_off(&mut self, book: &Arc<Book>, end: usize) {
        let past_the_end = |region: &Region| {
            let source = region.source.as_ref().filter(|source| Arc::ptr_eq(&source.book, book))?;
            let kept = end.saturating_sub(source.offset_of(region.range.start)).min(region.range.len());
            Some(region.range.start + kept..region.range.end)
        };
        for range in self.regions.all().filter_map(past_the_end).collect::<Vec<_>>() {
            self.drop_private(range);
        }
    }

    /// Makes `to` go on from the page before it, or start as `from` does if that is empty.
    pub fn extend(&mut self, from: &Range<usize>, to: &Range<usize>) -> Result<(), Errno> {
        let rest = to.start + from.len()..to.end;
        let (model, address) = if from.is_empty() { (from.start, from.start) } else { (rest.start - 1, rest.start) };
        let region = self.regions.at(model).ok_or(Errno::EFAULT)?.moved(address, rest);
        self.map(region);
        Ok(())
    }

    /// Moves the pages of `from` to `start`. SGX cannot, so they are stored until they are next touched. No thread may
    /// be running.
    pub fn shift(&mut self, from: Range<usize>, start: usize) -> Result<(), Errno> {
        let (parts, snapshot) = (self.regions.parts(&from), self.snapshot(&from)?);
        let moved = |address: usize| address - from.start + start;
        self.unmap(from.clone());
        for part in parts {
            self.map(part.moved(part.range.start, moved(part.range.start)..moved(part.range.end)));
        }
        self.private.extend(snapshot.pages.into_iter().map(|(page, stored)| (moved(page), stored)));
        Ok(())
    }

    /// Makes an empty table a copy of `parent`, none of whose threads may be running. Returns the bytes that it read.
    pub fn inherit(&mut self, parent: &Self) -> Result<usize, Errno> {
        let snapshot = parent.snapshot(&(0..usize::MAX))?;
        (self.regions, self.private) = (parent.regions.clone(), snapshot.pages.into_iter().collect());
        for region in parent.regions.all().filter(|region| parent.private.range(region.range.clone()).next().is_some())
        {
            if let Some(Source { book, .. }) = &region.source {
                let mut ledger = book.lock();
                ledger.add_copier(&self.owner);
                // A truncation that is under way will not come to this table.
                self.cut_off(book, ledger.end());
            }
        }
        Ok(snapshot.bytes_read)
    }

    fn snapshot(&self, range: &Range<usize>) -> Result<Snapshot, Errno> {
        let mut snapshot = Snapshot::default();
        let stored = self.private.range(range.clone()).filter(|(_, page)| matches!(page, Private::Stored(_)));
        snapshot.pages.extend(stored.map(|(&page, stored)| (page, stored.clone())));
        let mut buffer = vec![];
        for part in self.regions.parts(range) {
            for batch in self.present_in(part.range.clone()).into_iter().flat_map(batches) {
                buffer.resize(buffer.len().max(batch.len()), 0);
                self.read_any(batch.start, part.protection, &mut buffer[..batch.len()]);
                snapshot.bytes_read += batch.len();
                for (page, bytes) in pages_in(batch).zip(buffer.chunks(PAGE_SIZE)) {
                    if part.source.is_some() || bytes != ZEROS {
                        snapshot.pages.push((page, Private::Stored(Arc::new(try_frame(bytes)?))));
                    }
                }
            }
        }
        Ok(snapshot)
    }

    /// Reads present pages, even if the guest may not.
    fn read_any(&self, start: usize, protection: Protection, buffer: &mut [u8]) {
        let range = start..start + buffer.len();
        if protection.is_empty() {
            self.enclave.protect(range.clone(), protection, Protection::READ);
        }
        self.enclave.read_present(start, buffer);
        if protection.is_empty() {
            self.enclave.protect(range, Protection::READ, protection);
        }
    }

    /// Gives back what was borrowed, and ends the enclave. With no thread left, nothing need be revoked first.
    pub fn end(&mut self) {
        let mut present = self.present_in(0..usize::MAX);
        for region in core::mem::take(&mut self.regions).all() {
            let Some(source) = &region.source else { continue };
            let mut ledger = source.book.lock();
            let mut loans = ledger.strike(source.offsets_of(&region.range), |loan| self.borrows(source, loan));
            present.extend(runs(loans.iter().map(|loan| loan.address)));
            loans.retain(Loan::writes);
            ledger.bring_home(&loans, |first, bytes| first.enclave.read_present(first.address, bytes));
        }
        self.private.clear();
        self.enclave.end(&present);
    }
}
