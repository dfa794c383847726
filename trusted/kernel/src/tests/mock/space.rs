//! An address space that is only a table, so that no guest address is a kernel address.

use std::any::Any;
use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use cloister_domain_abi::GUEST;
use cloister_platform::{
    AddressSpace, Advice, Backing, CpuFault, Fault, Founder, Protection, SpaceKind, ThreadBody, ThreadId,
};

use super::Mock;
use super::object::{Object, Page, blank_page, pieces};
use crate::memory::page_down;
use crate::prelude::*;

/// The guest's addresses, which end far below the test's own heap and stacks.
pub const BOUNDS: Range<usize> = 0x1_0000..64 << 30;
/// The most private memory that one mapping can reserve.
const SUPPLY: usize = 64 << 20;

thread_local! {
    /// The number of the address space that this thread runs in.
    static HOME: Cell<Option<usize>> = const { Cell::new(None) };
}

#[derive(Clone)]
struct Run {
    end: usize,
    protection: Protection,
    /// With none, the pages start as zeros.
    object: Option<Object>,
    /// Where in the object it starts.
    offset: usize,
    shared: bool,
}

#[derive(Clone, Default)]
struct Table {
    /// By start address.
    runs: BTreeMap<usize, Run>,
    /// The private pages that have been written, by address.
    written: BTreeMap<usize, Page>,
}

impl Table {
    fn run_at(&self, address: usize) -> Option<(usize, &Run)> {
        self.runs.range(..=address).next_back().filter(|(_, run)| address < run.end).map(|(&start, run)| (start, run))
    }

    /// Makes sure that no run crosses either end of `range`.
    fn split(&mut self, range: &Range<usize>) {
        for address in [range.start, range.end] {
            if let Some((start, run)) = self.run_at(address).map(|(start, run)| (start, run.clone())) {
                self.runs.insert(start, Run { end: address, ..run.clone() });
                self.runs.insert(address, Run { offset: run.offset + (address - start), ..run });
            }
        }
    }

    /// Takes out all that lies in `range`.
    fn cut(&mut self, range: &Range<usize>) -> Self {
        self.split(range);
        let runs = self.runs.extract_if(range.clone(), |_, _| true).collect();
        Self { runs, written: self.written.extract_if(range.clone(), |_, _| true).collect() }
    }

    fn assert_mapped(&self, range: &Range<usize>) {
        let mut address = range.start;
        while address < range.end {
            address = self.run_at(address).unwrap_or_else(|| panic!("{range:#x?} has a hole")).1.end;
        }
    }

    /// Lends `work` the bytes from `address` to the end of its page.
    fn touch<T>(&mut self, address: usize, writes: bool, work: impl FnOnce(&mut [u8]) -> T) -> Result<T, CpuFault> {
        let error = usize::from(writes) << 1;
        let fault = |signal, code: u32| CpuFault { signal, code: code.cast_signed(), address, vector: 14, error };
        let (start, run) = self.run_at(address).ok_or(fault(linux::SIGSEGV, linux::SEGV_MAPERR))?;
        if !run.protection.intersects(if writes { Protection::WRITE } else { Protection::READ | Protection::WRITE }) {
            return Err(fault(linux::SIGSEGV, linux::SEGV_ACCERR));
        }
        let (page, within, run) = (page_down(address), address % PAGE_SIZE, run.clone());
        let offset = run.offset + (page - start);
        let mut contents = run.object.as_ref().map(|object| object.0.lock());
        match &mut contents {
            Some(contents) if offset >= contents.length => return Err(fault(linux::SIGBUS, linux::BUS_ADRERR)),
            Some(contents) if run.shared => {
                return Ok(work(&mut contents.pages.entry(offset).or_insert_with(blank_page)[within..]));
            }
            _ => {}
        }
        let backing = || contents.and_then(|contents| contents.pages.get(&offset).cloned()).unwrap_or_else(blank_page);
        Ok(if writes || self.written.contains_key(&page) {
            work(&mut self.written.entry(page).or_insert_with(backing)[within..])
        } else {
            work(&mut backing()[within..])
        })
    }
}

/// One guest process's memory. Its own methods are the processor's, and any thread may call them.
pub struct Space {
    mock: &'static Mock,
    number: usize,
    kind: SpaceKind,
    table: Arc<Mutex<Table>>,
}

impl Space {
    pub(super) fn new(mock: &'static Mock, kind: SpaceKind) -> Self {
        Self { mock, kind, number: mock.spaces.fetch_add(1, SeqCst), table: Arc::default() }
    }

    /// Starts its first thread.
    pub(super) fn found(self, thread: ThreadId, founder: Founder<'_>) {
        let (mock, space) = (self.mock, Arc::new(self));
        mock.start(space.clone(), thread, founder(space));
    }

    /// Says that the calling thread runs here.
    pub(super) fn move_in(&self) {
        HOME.set(Some(self.number));
    }

    /// Reads as far as it can.
    pub fn read(&self, address: usize, buffer: &mut [u8]) -> Result<(), CpuFault> {
        pieces(address, buffer.len()).try_for_each(|(at, part)| {
            self.table.lock().touch(at, false, |page| buffer[part.clone()].copy_from_slice(&page[..part.len()]))
        })
    }

    /// Writes as far as it can.
    pub fn write(&self, address: usize, bytes: &[u8]) -> Result<(), CpuFault> {
        pieces(address, bytes.len()).try_for_each(|(at, part)| {
            self.table.lock().touch(at, true, |page| page[..part.len()].copy_from_slice(&bytes[part]))
        })
    }

    /// What is mapped, in order. Neighbours may be alike.
    pub fn mapped(&self) -> Vec<(Range<usize>, Protection)> {
        self.table.lock().runs.iter().map(|(&start, run)| (start..run.end, run.protection)).collect()
    }

    fn assert_home(&self) {
        assert_eq!(HOME.get(), Some(self.number), "a thread called an address space that it does not run in");
    }

    fn table_for(&self, range: &Range<usize>) -> MutexGuard<'_, Table> {
        self.assert_home();
        let whole = range.start.is_multiple_of(PAGE_SIZE) && range.end.is_multiple_of(PAGE_SIZE);
        let inside = self.bounds().start <= range.start && range.start < range.end && range.end <= self.bounds().end;
        assert!(whole && inside, "{range:#x?} is not whole pages within the bounds");
        self.table.lock()
    }

    fn mapped_table_for(&self, range: &Range<usize>) -> MutexGuard<'_, Table> {
        let table = self.table_for(range);
        table.assert_mapped(range);
        table
    }

    fn word(&self, address: usize, writes: bool, change: impl FnOnce(u32) -> u32) -> Result<u32, Fault> {
        self.assert_home();
        assert!(address.is_multiple_of(size_of::<u32>()), "the word at {address:#x} is misaligned");
        let exchange = |bytes: &mut [u8]| {
            let held = u32::read_from_prefix(bytes).unwrap().0;
            change(held).write_to_prefix(bytes).unwrap();
            held
        };
        self.table.lock().touch(address, writes, exchange).map_err(|_| Fault)
    }
}

impl AddressSpace for Space {
    /// A real domain would refuse to execute anything but verified code. This one leaves that to the kernel.
    fn kind(&self) -> SpaceKind {
        self.kind
    }

    fn bounds(&self) -> Range<usize> {
        if self.kind == SpaceKind::Domain { GUEST } else { BOUNDS }
    }

    fn maps_host_files(&self) -> bool {
        false
    }

    fn has_gate(&self) -> bool {
        self.mock.has_gate && self.kind == SpaceKind::Ordinary
    }

    fn map(&self, range: Range<usize>, protection: Protection, backing: Backing<'_>, reserve: bool) -> Result<()> {
        let mut table = self.table_for(&range);
        let (object, offset, shared) = match backing {
            Backing::Zero => (None, 0, false),
            Backing::Object { object, offset, shared } => {
                (Some((&**object as &dyn Any).downcast_ref::<Object>().unwrap().clone()), offset.widen(), shared)
            }
            Backing::HostFile { .. } => panic!("this address space does not map host files"),
            Backing::Code(code) => {
                assert_eq!((self.kind, code.length()), (SpaceKind::Domain, range.len()));
                (Some((&**code as &dyn Any).downcast_ref::<Object>().unwrap().clone()), 0, false)
            }
        };
        assert!(offset.is_multiple_of(PAGE_SIZE), "the offset {offset:#x} is misaligned");
        require(!reserve || shared || !protection.contains(Protection::WRITE) || range.len() <= SUPPLY, Errno::ENOMEM)?;
        table.cut(&range);
        table.runs.insert(range.start, Run { end: range.end, protection, object, offset, shared });
        Ok(())
    }

    fn unmap(&self, range: Range<usize>) -> Result<()> {
        self.table_for(&range).cut(&range);
        Ok(())
    }

    fn protect(&self, range: Range<usize>, protection: Protection) -> Result<()> {
        let mut table = self.mapped_table_for(&range);
        table.split(&range);
        table.runs.range_mut(range).for_each(|(_, run)| run.protection = protection);
        Ok(())
    }

    fn remap(&self, from: Range<usize>, to: Range<usize>) -> Result<()> {
        let source = from.start..from.end.max(from.start + PAGE_SIZE);
        let mut table = self.mapped_table_for(&source);
        table.split(&source);
        let (last_start, last) = table.run_at(source.end - 1).map(|(start, run)| (start, run.clone())).unwrap();
        drop(table);
        let mut table = self.table_for(&to);
        let in_place = to.start == from.start;
        assert!(from.len() <= to.len(), "{from:#x?} does not fit in {to:#x?}");
        assert!(in_place || to.end <= source.start || source.end <= to.start, "{from:#x?} overlaps {to:#x?}");
        assert!(!from.is_empty() || last.shared, "a second view of private pages");

        let (moved, replaced) = (table.cut(&from), table.cut(&to));
        assert!(!in_place || replaced.runs.is_empty(), "{from:#x?} has no room to grow to {to:#x?}");
        let shift = |address| address - from.start + to.start;
        table.written.extend(moved.written.into_iter().map(|(address, page)| (shift(address), page)));
        table
            .runs
            .extend(moved.runs.into_iter().map(|(start, run)| (shift(start), Run { end: shift(run.end), ..run })));
        table.runs.insert(shift(last_start), Run { end: to.end, ..last });
        Ok(())
    }

    fn advise(&self, range: Range<usize>, advice: Advice) -> Result<()> {
        let mut table = self.mapped_table_for(&range);
        match advice {
            Advice::Discard => table.written.retain(|address, _| !range.contains(address)),
            // Only a page past the end of an object can fault, and then so does the last.
            Advice::Populate(writes) => table.touch(range.end - 1, writes, |_| ()).map_err(|_| Errno::EFAULT)?,
            Advice::Lock(_) | Advice::Huge(_) => {}
        }
        Ok(())
    }

    fn residency(&self, start: usize, pages: &mut [u8]) -> Result<()> {
        drop(self.mapped_table_for(&(start..start + pages.len() * PAGE_SIZE)));
        pages.fill(1);
        Ok(())
    }

    fn copy_in(&self, address: usize, buffer: &mut [u8]) -> usize {
        self.assert_home();
        self.read(address, buffer).map_or_else(|fault| fault.address - address, |()| buffer.len())
    }

    fn copy_out(&self, address: usize, bytes: &[u8]) -> usize {
        self.assert_home();
        self.write(address, bytes).map_or_else(|fault| fault.address - address, |()| bytes.len())
    }

    fn load(&self, address: usize) -> Result<u32, Fault> {
        self.word(address, false, |held| held)
    }

    fn compare_exchange(&self, address: usize, expected: u32, new: u32) -> Result<u32, Fault> {
        self.word(address, true, |held| if held == expected { new } else { held })
    }

    fn spawn(&self, thread: ThreadId, body: ThreadBody) -> Result<()> {
        self.assert_home();
        self.mock.start(Arc::new(Self { table: self.table.clone(), ..*self }), thread, body);
        Ok(())
    }

    fn fork(&self, thread: ThreadId, founder: Founder<'_>) -> Result<()> {
        self.assert_home();
        if self.mock.refuses_forks.load(SeqCst) {
            drop(founder);
            return Err(Errno::EAGAIN);
        }
        let table = Arc::new(Mutex::new(self.table.lock().clone()));
        Self { table, ..Self::new(self.mock, self.kind) }.found(thread, founder);
        Ok(())
    }
}
