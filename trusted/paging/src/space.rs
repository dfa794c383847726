//! An enclave's guest memory, as the kernel sees it.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use core::any::Any;
use core::ops::Range;
use core::sync::atomic::Ordering::SeqCst;

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_platform::sync::Mutex;
use cloister_platform::{AddressSpace, Advice, Backing, Fault, Founder, Protection, ThreadBody, ThreadId};

use crate::cpu::PagedCpu;
use crate::crew::{Berth, Crew};
use crate::frame::{Frame, ZEROS, overlap, page_down, pages_in, position};
use crate::object::word_in;
use crate::regions::{Region, Source};
use crate::table::{Private, Table};
use crate::{Machine, Object, Pages, twins};

/// The address space of one enclave.
pub struct Space {
    this: Weak<Self>,
    pub(crate) machine: &'static dyn Machine,
    enclave: Arc<dyn Pages>,
    bounds: Range<usize>,
    /// Whether it outlives its threads.
    pub(crate) is_lasting: bool,
    pub(crate) table: Mutex<Table>,
    pub(crate) crew: Crew,
}

/// Where the kernel can find some bytes of the guest's. It copies them with no lock on the table: if they have left the
/// enclave by then, the copy stops short.
enum Place<'a> {
    Enclave(Option<Writing<'a>>),
    Object(Object, usize),
    /// At the same place in this page, or in one of zeros. Only for reading.
    Frame(Option<Arc<Frame>>),
}

/// A write that a fork must wait for.
struct Writing<'a>(&'a Crew);

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.0.writes.fetch_sub(1, SeqCst);
    }
}

/// What the processor allows, given what the guest asked for.
fn effective(protection: Protection) -> Protection {
    if protection.is_empty() { protection } else { protection | Protection::READ }
}

impl Space {
    /// Does what [`Platform::spawn`](cloister_platform::Platform::spawn) does.
    pub fn found(machine: &'static dyn Machine, thread: ThreadId, founder: Founder<'_>) -> Result<(), Errno> {
        let berth = Self::create(machine, thread)?;
        let body = founder(berth.space.clone());
        Self::start(berth, thread, body)
    }

    pub(crate) fn new(
        machine: &'static dyn Machine,
        enclave: Arc<dyn Pages>,
        range: Range<usize>,
        is_lasting: bool,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this| {
            let (table, bounds) = (Mutex::new(Table::new(this.clone(), enclave.clone())), twins::below_spare(range));
            Self { this: this.clone(), machine, enclave, bounds, is_lasting, table, crew: Crew::default() }
        })
    }

    /// An empty address space in a new enclave, and its first thread's place in it.
    fn create(machine: &'static dyn Machine, thread: ThreadId) -> Result<Berth, Errno> {
        Ok(Berth::new(Self::new(machine, machine.new_enclave()?, machine.bounds(), false), thread))
    }

    fn start(berth: Berth, thread: ThreadId, body: ThreadBody) -> Result<(), Errno> {
        let (enclave, berth) = (berth.space.enclave.clone(), Arc::new(berth));
        // The berth outlives the processor, which the kernel may drop before it has done with the memory.
        enclave.start(thread, Box::new(move |raw| body(Box::new(PagedCpu::new(raw, berth.clone(), None)))))
    }

    /// Where the first of `length` bytes is, and how many of them are there.
    fn locate(&self, address: usize, length: usize, access: Protection) -> Result<(Place<'_>, usize), Fault> {
        let (mut table, page, writes) = (self.table.lock(), page_down(address), access == Protection::WRITE);
        loop {
            let region = table.allowing(address, access).map_err(|_| Fault)?;
            let end = region.range.end.min(address.saturating_add(length));
            let mut private = table.private.range(page..end).peekable();
            let (place, reach) = match (private.peek().filter(|(first, _)| **first == page), &region.source) {
                (Some((_, Private::Present)), _) => {
                    let present = private.take_while(|(_, kind)| matches!(kind, Private::Present));
                    let count = pages_in(page..end).zip(present).take_while(|(next, (page, _))| next == *page).count();
                    let writing = writes.then(|| {
                        self.crew.writes.fetch_add(1, SeqCst);
                        Writing(&self.crew)
                    });
                    (Place::Enclave(writing), page + count * PAGE_SIZE)
                }
                _ if writes && !region.is_shared() => {
                    let region = region.clone();
                    table.make_private(&region, address..end).map_err(|_| Fault)?;
                    continue;
                }
                (Some((_, Private::Stored(frame))), _) => (Place::Frame(Some(frame.clone())), page + PAGE_SIZE),
                (None, None) => (Place::Frame(None), page + PAGE_SIZE),
                (None, Some(source)) => {
                    let place = Place::Object(Object::of(self.machine, &source.book), source.offset_of(address));
                    (place, private.next().map_or(end, |(&next, _)| next))
                }
            };
            return Ok((place, reach.min(end) - address));
        }
    }

    /// Has `step` copy parts of `0..length`, until it gives no count. Returns how many bytes it copied.
    fn copy(
        &self,
        (address, length): (usize, usize),
        access: Protection,
        mut step: impl FnMut(Place<'_>, usize, Range<usize>) -> Option<usize>,
    ) -> usize {
        let mut done = 0;
        while done < length
            && let Ok((place, count)) = self.locate(address + done, length - done, access)
            && let Some(count) = step(place, address + done, done..done + count)
        {
            done += count;
        }
        done
    }

    /// Reads an aligned word, and replaces it if it holds the first of `exchange`.
    fn word(&self, address: usize, exchange: Option<(u32, u32)>) -> Result<u32, Fault> {
        let access = if exchange.is_some() { Protection::WRITE } else { Protection::READ };
        while address.is_multiple_of(size_of::<u32>()) {
            let held = match self.locate(address, size_of::<u32>(), access)?.0 {
                Place::Enclave(_writing) => word_in(&*self.enclave, address, exchange),
                Place::Object(object, offset) => object.word(offset, exchange)?,
                Place::Frame(frame) => bytes_from(&frame, address).first_chunk().copied().map(u32::from_ne_bytes),
            };
            if let Some(held) = held {
                return Ok(held);
            }
        }
        Err(Fault)
    }

    fn populate(&self, range: Range<usize>, writes: bool) -> Result<(), Errno> {
        let (mut table, access) = (self.table.lock(), if writes { Protection::WRITE } else { Protection::READ });
        for page in pages_in(range.clone()) {
            let region = table.allowing(page, access).map_err(|_| Errno::EINVAL)?.clone();
            match &region.source {
                // Lending the page could take it from an enclave that has more use for it.
                Some(source) if source.shared || !writes => {
                    let (offset, mut ledger) = (source.offset_of(page), source.book.lock());
                    if offset >= ledger.end() {
                        return Err(Errno::EFAULT);
                    } else if !ledger.is_resident(offset) {
                        ledger.frame(offset)?;
                    }
                }
                _ => table.make_private(&region, overlap(&(page..range.end), &region.range)).map_err(|_| Fault)?,
            }
        }
        Ok(())
    }
}

/// The rest of a page that is not in the enclave.
fn bytes_from(frame: &Option<Arc<Frame>>, address: usize) -> &[u8] {
    &frame.as_ref().map_or(&ZEROS[..], |frame| frame)[address % PAGE_SIZE..]
}

impl AddressSpace for Space {
    fn bounds(&self) -> Range<usize> {
        self.bounds.clone()
    }

    fn maps_host_files(&self) -> bool {
        false
    }

    fn has_gate(&self) -> bool {
        true
    }

    fn map(
        &self,
        range: Range<usize>,
        protection: Protection,
        backing: Backing<'_>,
        reserve: bool,
    ) -> Result<(), Errno> {
        let source = match backing {
            Backing::Zero => None,
            Backing::Object { object, offset, shared } => {
                let book = (&**object as &dyn Any).downcast_ref::<Object>().ok_or(Errno::EINVAL)?.book.clone();
                Some(Source { book, shift: position(offset)?.wrapping_sub(range.start), shared })
            }
            Backing::HostFile { .. } | Backing::Code(_) => return Err(Errno::ENODEV),
        };
        let region = Region { range, protection: effective(protection), source };
        let needs_pages = reserve && protection.contains(Protection::WRITE) && !region.is_shared();
        if needs_pages && region.range.len() as u64 > self.machine.capacity() {
            return Err(Errno::ENOMEM);
        }
        self.table.lock().map(region);
        Ok(())
    }

    fn unmap(&self, range: Range<usize>) -> Result<(), Errno> {
        self.table.lock().unmap(range);
        Ok(())
    }

    fn protect(&self, range: Range<usize>, protection: Protection) -> Result<(), Errno> {
        self.table.lock().protect(range, effective(protection));
        Ok(())
    }

    fn remap(&self, from: Range<usize>, to: Range<usize>) -> Result<(), Errno> {
        if from.is_empty() || from.start == to.start {
            return self.table.lock().extend(&from, &to);
        }
        self.while_paused(|table| table.shift(from.clone(), to.start).and_then(|()| table.extend(&from, &to)))
    }

    fn advise(&self, range: Range<usize>, advice: Advice) -> Result<(), Errno> {
        match advice {
            Advice::Discard => self.table.lock().discard(range),
            Advice::Populate(writes) => self.populate(range, writes)?,
            // The processor encrypts an enclave's page before the host can swap it, and has no huge ones.
            Advice::Lock(_) | Advice::Huge(_) => {}
        }
        Ok(())
    }

    fn residency(&self, start: usize, pages: &mut [u8]) -> Result<(), Errno> {
        let table = self.table.lock();
        for (page, answer) in (start..).step_by(PAGE_SIZE).zip(pages) {
            let source = table.regions.at(page).ok_or(Errno::ENOMEM)?.source.as_ref();
            let in_object = |source: &Source| source.book.lock().is_resident(source.offset_of(page));
            *answer = u8::from(table.private.contains_key(&page) || source.is_some_and(in_object));
        }
        Ok(())
    }

    fn copy_in(&self, address: usize, buffer: &mut [u8]) -> usize {
        self.copy((address, buffer.len()), Protection::READ, |place, address, part| {
            let buffer = &mut buffer[part];
            match place {
                Place::Enclave(_) => Some(self.enclave.read(address, buffer)),
                Place::Object(object, offset) => Some(object.copy_in(offset, buffer)).filter(|&count| count > 0),
                Place::Frame(frame) => {
                    buffer.copy_from_slice(&bytes_from(&frame, address)[..buffer.len()]);
                    Some(buffer.len())
                }
            }
        })
    }

    fn copy_out(&self, address: usize, bytes: &[u8]) -> usize {
        self.copy((address, bytes.len()), Protection::WRITE, |place, address, part| match place {
            Place::Enclave(_writing) => Some(self.enclave.write_private(address, &bytes[part])),
            Place::Object(object, offset) => object.copy_out(offset, &bytes[part]).ok().filter(|&count| count > 0),
            Place::Frame(_) => None,
        })
    }

    fn load(&self, address: usize) -> Result<u32, Fault> {
        self.word(address, None)
    }

    fn compare_exchange(&self, address: usize, expected: u32, new: u32) -> Result<u32, Fault> {
        self.word(address, Some((expected, new)))
    }

    fn spawn(&self, thread: ThreadId, body: ThreadBody) -> Result<(), Errno> {
        Self::start(Berth::new(self.this.upgrade().ok_or(Errno::ESRCH)?, thread), thread, body)
    }

    fn fork(&self, thread: ThreadId, founder: Founder<'_>) -> Result<(), Errno> {
        let berth = Self::create(self.machine, thread)?;
        self.machine.count_fork(self.while_paused(|parent| berth.space.table.lock().inherit(parent))?);
        let body = founder(berth.space.clone());
        Self::start(berth, thread, body)
    }
}
