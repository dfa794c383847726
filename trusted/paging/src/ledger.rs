//! Where each page of a memory object is.
//!
//! A page has one writer, whose copy is then the only true one, or any number of readers, whose copies equal the one at
//! home. Positions are offsets in the object unless they are called addresses.

use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;
use alloc::sync::{Arc, Weak};
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_platform::Protection;
use cloister_platform::sync::Mutex;

use crate::frame::{BATCH, Frame, ZEROS, page_down, page_up, pages_in, runs, try_frame};
use crate::hold::Hold;
use crate::{Pages, Space};

pub type Book = Mutex<Ledger>;

/// A page of the object that is present at one address in one enclave.
#[derive(Clone)]
pub struct Loan {
    pub offset: usize,
    pub enclave: Arc<dyn Pages>,
    pub address: usize,
    pub protection: Protection,
    pub hold: Option<Hold>,
}

impl Loan {
    pub fn writes(&self) -> bool {
        self.protection.contains(Protection::WRITE)
    }

    pub fn live_hold(&self) -> Option<&Hold> {
        self.hold.as_ref().filter(|hold| hold.is_live())
    }

    /// Whether one call on the enclave can deal with both.
    fn precedes(&self, next: &Self) -> bool {
        Arc::ptr_eq(&self.enclave, &next.enclave)
            && (self.address + PAGE_SIZE, self.protection) == (next.address, next.protection)
    }
}

#[derive(Default)]
pub struct Ledger {
    pub length: usize,
    /// The pages that have no writer. One that is missing holds zeros.
    home: BTreeMap<usize, Frame>,
    /// No list is empty.
    loans: BTreeMap<usize, Vec<Loan>>,
    /// The address spaces that may have private copies of pages, which a truncation must reach.
    pub copiers: Vec<Weak<Space>>,
}

impl Ledger {
    /// The end of the last page.
    pub fn end(&self) -> usize {
        page_up(self.length)
    }

    pub fn loans_of(&self, page: usize) -> &[Loan] {
        self.loans.get(&page).map_or(&[], Vec::as_slice)
    }

    pub fn loans_in(&self, range: Range<usize>) -> impl Iterator<Item = &Loan> {
        self.loans.range(page_down(range.start)..range.end).flat_map(|(_, loans)| loans)
    }

    pub fn writer_of(&self, page: usize) -> Option<&Loan> {
        self.loans_of(page).first().filter(|loan| loan.writes())
    }

    pub fn is_resident(&self, page: usize) -> bool {
        self.home.contains_key(&page) || self.loans.contains_key(&page)
    }

    /// Whether whole pages are certain to hold zeros.
    pub fn is_hole(&self, range: Range<usize>) -> bool {
        self.home.range(range.clone()).next().is_none() && !self.loans_in(range).any(Loan::writes)
    }

    pub fn add_copier(&mut self, space: &Weak<Space>) {
        if !self.copiers.iter().any(|copier| copier.ptr_eq(space)) {
            self.copiers.retain(|copier| copier.strong_count() > 0);
            self.copiers.push(space.clone());
        }
    }

    /// Records a page that its enclave has been given.
    pub fn record(&mut self, loan: Loan) {
        if loan.writes() {
            self.home.remove(&loan.offset);
        }
        self.loans.entry(loan.offset).or_default().push(loan);
    }

    /// Strikes out the loans that `pick` chooses. The caller must deal with their pages.
    pub fn strike(&mut self, range: Range<usize>, pick: impl Fn(&Loan) -> bool) -> Vec<Loan> {
        let mut struck = Vec::new();
        let emptied = self.loans.extract_if(page_down(range.start)..range.end, |_, loans| {
            struck.extend(loans.extract_if(.., |loan| pick(loan)));
            loans.is_empty()
        });
        emptied.for_each(drop);
        struck
    }

    /// Takes back the pages that `pick` chooses, with what was written to them.
    pub fn recall(&mut self, range: Range<usize>, pick: impl Fn(&Loan) -> bool) {
        let (writers, readers): (Vec<_>, _) = self.strike(range, pick).into_iter().partition(Loan::writes);
        self.bring_home(&writers, |first, bytes| first.enclave.recall(first.address, first.protection, false, bytes));
        remove(readers);
    }

    /// Makes the writer of `page`, if it has one, a reader.
    pub fn demote(&mut self, page: usize) {
        let writer = self.strike(page..page + PAGE_SIZE, Loan::writes);
        self.bring_home(&writer, |loan, bytes| loan.enclave.recall(loan.address, loan.protection, true, bytes));
        for loan in writer {
            self.record(Loan { protection: loan.protection - Protection::WRITE, ..loan });
        }
    }

    /// Keeps what `fetch` gets from each run of former writers, of which it is given the first.
    pub fn bring_home(&mut self, writers: &[Loan], fetch: impl Fn(&Loan, &mut [u8])) {
        for batch in writers.chunk_by(Loan::precedes).flat_map(|run| run.chunks(BATCH)) {
            let mut bytes = vec![0; batch.len() * PAGE_SIZE];
            fetch(&batch[0], &mut bytes);
            let pages = batch.iter().zip(bytes.chunks(PAGE_SIZE)).filter(|(_, page)| *page != ZEROS);
            self.home.extend(pages.map(|(loan, page)| (loan.offset, page.to_vec())));
        }
    }

    /// The address of `offset` in its writer's enclave, if it has one, and how many of `length` bytes lie with it.
    fn locate(&self, offset: usize, length: usize) -> (Option<(&dyn Pages, usize)>, usize) {
        let (page, within) = (page_down(offset), offset % PAGE_SIZE);
        let Some(first) = self.writer_of(page) else { return (None, length.min(PAGE_SIZE - within)) };
        let follows = |page: &usize| {
            self.writer_of(page - PAGE_SIZE).zip(self.writer_of(*page)).is_some_and(|(last, next)| last.precedes(next))
        };
        let pages = 1 + pages_in(page + PAGE_SIZE..offset + length).take_while(follows).count();
        (Some((&*first.enclave, first.address + within)), length.min(pages * PAGE_SIZE - within))
    }

    /// Reads the pages where they are.
    pub fn read(&self, offset: usize, buffer: &mut [u8]) {
        let mut done = 0;
        while done < buffer.len() {
            let at = offset + done;
            let (writer, count) = self.locate(at, buffer.len() - done);
            let part = &mut buffer[done..][..count];
            match (writer, self.home.get(&page_down(at))) {
                (Some((enclave, address)), _) => enclave.read_present(address, part),
                (None, Some(frame)) => part.copy_from_slice(&frame[at % PAGE_SIZE..][..count]),
                (None, None) => part.fill(0),
            }
            done += count;
        }
    }

    /// Writes to the pages where they are. Readers lose theirs.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Errno> {
        self.recall(offset..offset + bytes.len(), |loan| !loan.writes());
        let mut done = 0;
        while done < bytes.len() {
            let at = offset + done;
            let (writer, count) = self.locate(at, bytes.len() - done);
            let part = &bytes[done..][..count];
            done += match writer {
                Some((enclave, address)) => enclave.write(address, part),
                None => {
                    self.frame(page_down(at))?[at % PAGE_SIZE..][..count].copy_from_slice(part);
                    count
                }
            };
        }
        Ok(())
    }

    /// The home of a page that has no writer.
    pub fn frame(&mut self, page: usize) -> Result<&mut Frame, Errno> {
        Ok(match self.home.entry(page) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(try_frame(&ZEROS)?),
        })
    }

    /// Zeroes a range, and frees the pages that lie wholly within it.
    pub fn clear(&mut self, range: Range<usize>) -> Result<(), Errno> {
        let head = range.start..page_up(range.start).min(range.end);
        let tail = page_down(range.end).max(head.end)..range.end;
        remove(self.strike(head.end..tail.start, |_| head.end < tail.start));
        self.home.extract_if(head.end..tail.start, |_, _| true).for_each(drop);
        for part in [head, tail] {
            if !part.is_empty() && !self.is_hole(page_down(part.start)..part.end) {
                self.write(part.start, &ZEROS[..part.len()])?;
            }
        }
        Ok(())
    }
}

/// Removes the pages of former loans, with one call on each enclave.
fn remove(mut loans: Vec<Loan>) {
    loans.sort_unstable_by_key(|loan| (Arc::as_ptr(&loan.enclave).addr(), loan.address));
    for loans in loans.chunk_by(|one, other| Arc::ptr_eq(&one.enclave, &other.enclave)) {
        loans[0].enclave.remove(&runs(loans.iter().map(|loan| loan.address)));
    }
}
