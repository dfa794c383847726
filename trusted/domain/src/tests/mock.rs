//! An arena that is a table of pages, and a processor that runs closures.

use std::any::Any;
use std::boxed::Box;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::vec::Vec;

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_hostcall::system::Usage;
use cloister_platform::{AddressSpace, Advice, Backing, Cpu, Exit, Fault, Founder, MemoryObject, Protection};
use cloister_platform::{Registers, Segments, ThreadBody, ThreadId};

use crate::Arena;

/// Room for this many slots.
pub const SLOTS: usize = 20;

#[derive(Default)]
pub struct Object(pub Mutex<Vec<u8>>);

impl MemoryObject for Object {
    fn resize(&self, length: u64) -> Result<(), Errno> {
        self.0.lock().unwrap().resize(length.try_into().unwrap(), 0);
        Ok(())
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Errno> {
        buffer.copy_from_slice(&self.0.lock().unwrap()[offset.try_into().unwrap()..][..buffer.len()]);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Errno> {
        self.0.lock().unwrap()[offset.try_into().unwrap()..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn discard(&self, _: Range<u64>) -> Result<(), Errno> {
        Err(Errno::ENOSYS)
    }
}

#[derive(Clone)]
pub struct Page {
    pub protection: Protection,
    /// The object, the page's offset in it, and whether writes reach it.
    source: Option<(Arc<Object>, usize, bool)>,
    /// A private page's bytes, once it has been written.
    pub written: Option<Vec<u8>>,
}

impl Page {
    /// Nothing past the end of an object.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        match (&self.written, &self.source) {
            (Some(bytes), _) => Some(bytes.clone()),
            (None, None) => Some(std::vec![0; PAGE_SIZE]),
            (None, Some((object, at, _))) => object.0.lock().unwrap().get(*at..at + PAGE_SIZE).map(Vec::from),
        }
    }

    fn store(&mut self, within: usize, part: &[u8]) -> Option<()> {
        let mut bytes = self.bytes().filter(|_| self.protection.contains(Protection::WRITE))?;
        bytes[within..][..part.len()].copy_from_slice(part);
        match &self.source {
            Some((object, at, true)) => object.write(*at as u64, &bytes).unwrap(),
            _ => self.written = Some(bytes),
        }
        Some(())
    }
}

/// What guest code does, given the processor's real registers and segments.
pub type Program = Arc<dyn Fn(ThreadId, &mut Registers, Segments) -> Exit + Send + Sync>;

#[derive(Default)]
pub struct Mock {
    pub pages: Mutex<BTreeMap<usize, Page>>,
    /// How many calls have changed mappings.
    pub changes: AtomicUsize,
    /// The change with this number stops halfway, and fails.
    pub failing_change: AtomicUsize,
    /// Whether every private page is reported as not resident.
    pub hides_pages: AtomicBool,
    pub admits_swapping: AtomicBool,
    pub program: Mutex<Option<Program>>,
    pub interrupted: Mutex<BTreeSet<u32>>,
    /// What every thread has used.
    pub time: Mutex<Duration>,
    pub threads: Mutex<BTreeMap<u32, std::thread::JoinHandle<()>>>,
    pub this: std::sync::OnceLock<&'static Self>,
}

impl Mock {
    fn change(
        &self,
        range: Range<usize>,
        mut step: impl FnMut(&mut BTreeMap<usize, Page>, usize),
    ) -> Result<(), Errno> {
        let fails = self.changes.fetch_add(1, SeqCst) + 1 == self.failing_change.load(SeqCst);
        let mut pages = self.pages.lock().unwrap();
        let mut addresses: Vec<_> = match range.len() {
            ..0x100_0000 => range.step_by(PAGE_SIZE).collect(),
            _ => pages.range(range).map(|(&address, _)| address).collect(),
        };
        addresses.truncate(if fails { addresses.len() / 2 } else { addresses.len() });
        addresses.into_iter().for_each(|address| step(&mut pages, address));
        if fails { Err(Errno::ENOMEM) } else { Ok(()) }
    }

    fn copy(
        &self,
        address: usize,
        length: usize,
        mut step: impl FnMut(&mut Page, usize, Range<usize>) -> Option<()>,
    ) -> usize {
        let (mut pages, mut done) = (self.pages.lock().unwrap(), 0);
        while done < length {
            let within = (address + done) % PAGE_SIZE;
            let end = length.min(done + PAGE_SIZE - within);
            match pages.get_mut(&(address + done - within)).and_then(|page| step(page, within, done..end)) {
                Some(()) => done = end,
                None => break,
            }
        }
        done
    }
}

impl AddressSpace for Mock {
    fn bounds(&self) -> Range<usize> {
        self.range()
    }

    fn maps_host_files(&self) -> bool {
        false
    }

    fn has_gate(&self) -> bool {
        true
    }

    fn map(&self, range: Range<usize>, protection: Protection, backing: Backing<'_>, _: bool) -> Result<(), Errno> {
        let source = match backing {
            Backing::Object { object, offset, shared } => {
                let object = (object.clone() as Arc<dyn Any + Send + Sync>).downcast::<Object>().unwrap();
                Some((object, usize::try_from(offset).unwrap(), shared))
            }
            _ => None,
        };
        // As on Linux, a failure may take the old pages away, but leaves no new ones.
        self.unmap(range.clone())?;
        self.pages.lock().unwrap().extend(range.clone().step_by(PAGE_SIZE).map(|address| {
            let source = source.clone().map(|(object, at, shared)| (object, at + (address - range.start), shared));
            (address, Page { protection, source, written: None })
        }));
        Ok(())
    }

    fn unmap(&self, range: Range<usize>) -> Result<(), Errno> {
        self.change(range, |pages, address| drop(pages.remove(&address)))
    }

    fn protect(&self, range: Range<usize>, protection: Protection) -> Result<(), Errno> {
        self.change(range, |pages, address| {
            pages.get_mut(&address).into_iter().for_each(|page| page.protection = protection)
        })
    }

    fn remap(&self, from: Range<usize>, to: Range<usize>) -> Result<(), Errno> {
        let mut pages = self.pages.lock().unwrap();
        let last = from.start.max(from.end - PAGE_SIZE);
        let model = Page { written: None, ..pages.get(&last).ok_or(Errno::EFAULT)?.clone() };
        let mut moved: BTreeMap<_, _> = pages.extract_if(from.clone(), |_, _| true).collect();
        pages.extend(to.clone().step_by(PAGE_SIZE).map(|address| {
            let old = address - to.start + from.start;
            let source =
                model.source.clone().map(|(object, at, shared)| (object, (at + old).wrapping_sub(last), shared));
            (address, moved.remove(&old).unwrap_or(Page { source, ..model.clone() }))
        }));
        Ok(())
    }

    fn advise(&self, range: Range<usize>, advice: Advice) -> Result<(), Errno> {
        self.change(range, |pages, address| {
            pages
                .get_mut(&address)
                .filter(|_| advice == Advice::Discard)
                .into_iter()
                .for_each(|page| page.written = None);
        })
    }

    fn residency(&self, start: usize, answers: &mut [u8]) -> Result<(), Errno> {
        let pages = self.pages.lock().unwrap();
        for (address, answer) in (start..).step_by(PAGE_SIZE).zip(answers) {
            *answer =
                u8::from(pages.get(&address).ok_or(Errno::ENOMEM)?.written.is_some() && !self.hides_pages.load(SeqCst));
        }
        Ok(())
    }

    fn copy_in(&self, address: usize, buffer: &mut [u8]) -> usize {
        self.copy(address, buffer.len(), |page, within, part| {
            let bytes = page.bytes().filter(|_| !page.protection.is_empty())?;
            buffer[part.clone()].copy_from_slice(&bytes[within..][..part.len()]);
            Some(())
        })
    }

    fn copy_out(&self, address: usize, bytes: &[u8]) -> usize {
        self.copy(address, bytes.len(), |page, within, part| page.store(within, &bytes[part]))
    }

    fn load(&self, address: usize) -> Result<u32, Fault> {
        let mut word = [0; 4];
        (self.copy_in(address, &mut word) == 4).then_some(u32::from_ne_bytes(word)).ok_or(Fault)
    }

    fn compare_exchange(&self, address: usize, expected: u32, new: u32) -> Result<u32, Fault> {
        let held = self.load(address)?;
        (held != expected || self.copy_out(address, &new.to_ne_bytes()) == 4).then_some(held).ok_or(Fault)
    }

    fn spawn(&self, _: ThreadId, _: ThreadBody) -> Result<(), Errno> {
        Err(Errno::ENOSYS)
    }

    fn fork(&self, _: ThreadId, _: Founder<'_>) -> Result<(), Errno> {
        Err(Errno::ENOSYS)
    }
}

impl Arena for Mock {
    fn range(&self) -> Range<usize> {
        0x1_0000..(2 * SLOTS + 2) << 32
    }

    fn space(&self, _: usize) -> &dyn AddressSpace {
        self
    }

    fn start(&self, thread: ThreadId, body: ThreadBody) -> Result<(), Errno> {
        // Its state is what another domain might have left.
        let cpu =
            Processor { mock: self.this.wait(), thread, segments: Segments { fs: 7, gs: 7 }, extended: std::vec![7] };
        self.threads.lock().unwrap().insert(thread.0, std::thread::spawn(|| body(Box::new(cpu))));
        Ok(())
    }

    fn interrupt(&self, thread: ThreadId) {
        self.interrupted.lock().unwrap().insert(thread.0);
    }

    fn usage(&self, _: ThreadId) -> Usage {
        Usage { user: *self.time.lock().unwrap(), ..Usage::default() }
    }

    fn new_object(&self) -> Result<Arc<dyn MemoryObject>, Errno> {
        Ok(Arc::new(Object::default()))
    }

    fn is_swapping(&self) -> bool {
        self.admits_swapping.load(SeqCst)
    }
}

struct Processor {
    mock: &'static Mock,
    thread: ThreadId,
    segments: Segments,
    extended: Vec<u8>,
}

impl Cpu for Processor {
    fn run(&mut self, registers: &mut Registers) -> Exit {
        let program = self.mock.program.lock().unwrap().clone();
        program.map_or(Exit::Interrupted, |program| program(self.thread, registers, self.segments))
    }

    fn segments(&self) -> Segments {
        self.segments
    }

    fn set_segments(&mut self, segments: Segments) {
        self.segments = segments;
    }

    fn extended_layout(&self) -> (usize, u64) {
        (1, 0)
    }

    fn save_extended(&mut self) -> Vec<u8> {
        self.extended.clone()
    }

    fn load_extended(&mut self, state: &[u8]) -> Result<(), Fault> {
        self.extended = state.into();
        Ok(())
    }

    fn reset_extended(&mut self) {
        self.extended = std::vec![0];
    }
}
