//! Building an enclave, and changing its pages afterwards.

use alloc::boxed::Box;
use core::ops::Range;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicUsize};
use core::time::Duration;

use cloister_abi::Errno;
use cloister_abi::linux::general::{PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};
use cloister_platform::sync::Mutex;
use cloister_sgx_abi::linux::{
    AddPages, Create, Init, ModifyTypes, PAGE_MEASURE, RemovePages, Request, RestrictPermissions,
};
use cloister_sgx_abi::{PAGE_SIZE, PageType};

use crate::blueprint::Part;
use crate::{Blueprint, Device, Error, Step};

/// The usual `vm.mmap_min_addr`. An enclave's range may start below it, but has no page there.
const LOWEST_ADDRESS: usize = 0x1_0000;
/// What a page that Linux adds at its first use is mapped with.
const PROT_ALL: u32 = PROT_READ | PROT_WRITE | PROT_EXEC;
/// Linux never joins the device's mappings, and each new one can add two. After this many, one replaces them all.
pub(crate) const MOST_REMAPS: usize = 8192;

/// An enclave that has passed EINIT. Its methods take addresses, not offsets.
pub struct Enclave {
    pub(crate) device: Box<dyn Device>,
    range: Range<usize>,
    /// The addresses below the first page that was added. All that is ever removed lies there.
    dynamic: Range<usize>,
    /// Linux answers a request that overlaps another with `EBUSY`.
    requests: Mutex<()>,
    pub(crate) is_closed: AtomicBool,
    /// How often a thread has gone in, and how often one has come back.
    pub(crate) arrivals: AtomicUsize,
    pub(crate) departures: AtomicUsize,
    remaps: AtomicUsize,
}

fn address<T: ?Sized>(value: &T) -> u64 {
    core::ptr::from_ref(value).addr() as u64
}

impl Enclave {
    /// Builds an enclave on a device that has none.
    ///
    /// # Safety
    /// The calling process uses no address in the blueprint's range while the enclave lasts.
    pub unsafe fn build(device: Box<dyn Device>, blueprint: &Blueprint) -> Result<Self, Error> {
        let range = blueprint.range();
        let enclave = Self {
            device,
            dynamic: range.start.max(LOWEST_ADDRESS)..blueprint.parts.first().map_or(range.end, |it| it.range.start),
            range,
            requests: Mutex::new(()),
            is_closed: false.into(),
            arrivals: 0.into(),
            departures: 0.into(),
            remaps: 0.into(),
        };
        enclave.request(&mut Create { src: address(&*blueprint.secs) }).map_err(Step::Create.failed())?;
        blueprint.parts.iter().try_for_each(|part| enclave.add(part)).map_err(Step::Add.failed())?;
        // EINIT can take long, so Linux lets a signal cut it short.
        let mut init = Init { sigstruct: address(&*blueprint.signature) };
        while let Err(error) = enclave.request(&mut init) {
            if error != Errno::EINTR {
                return Err(Step::Init.failed()(error));
            }
        }
        enclave.map(&blueprint.parts).map_err(Step::Map.failed())?;
        enclave.prepare(blueprint.tcs).map_err(Step::Prepare.failed())?;
        Ok(enclave)
    }

    fn add(&self, part: &Part) -> Result<(), Errno> {
        let request = |offset: u64, length| AddPages {
            src: address(&*part.contents) + (offset - (part.range.start - self.range.start) as u64),
            offset,
            length,
            secinfo: address(&part.info),
            flags: PAGE_MEASURE,
            count: 0,
        };
        self.repeat(part.range.clone(), request, |done| done.count)
    }

    /// A page that was added faults if its mapping allows more than it did then. Linux adds any other page at its first
    /// use, and leaves its permissions to the processor.
    fn map(&self, parts: &[Part]) -> Result<(), Errno> {
        // SAFETY: `build` was given the range.
        unsafe { self.device.mmap(self.dynamic.start..self.range.end, PROT_NONE) }?;
        let mut end = self.dynamic.start;
        for part in parts {
            self.protect(end..part.range.start, PROT_ALL)?;
            self.protect(part.range.clone(), part.protection())?;
            end = part.range.end;
        }
        self.protect(end..self.range.end, PROT_ALL)
    }

    /// Changes what the host's page tables allow, as `PROT_*` bits.
    pub fn protect(&self, range: Range<usize>, protection: u32) -> Result<(), Errno> {
        if range.is_empty() {
            return Ok(());
        }
        // SAFETY: the range is inside the one that `build` was given.
        unsafe { self.device.mprotect(self.inside(range)?, protection) }
    }

    /// Takes away all but these bits of `PageFlags`. The enclave must then accept the change.
    pub fn restrict(&self, range: Range<usize>, permissions: u64) -> Result<(), Errno> {
        let request = |offset, length| RestrictPermissions { offset, length, permissions, result: 0, count: 0 };
        self.repeat(range, request, |done| done.count)
    }

    /// Turns pages into thread control structures, or marks them for removal. The enclave must then accept the change.
    pub fn retype(&self, range: Range<usize>, page_type: PageType) -> Result<(), Errno> {
        if page_type == PageType::Tcs {
            // From now on Linux treats them like a TCS that was added.
            self.protect(range.clone(), PROT_READ | PROT_WRITE)?;
        }
        let request = |offset, length| ModifyTypes { offset, length, page_type: page_type as u64, result: 0, count: 0 };
        self.repeat(range, request, |done| done.count)
    }

    /// Removes pages whose marking the enclave has accepted.
    ///
    /// Linux unmaps each page before it takes its lock to free it. A thread that touches the page in between maps it
    /// again, and no page could ever be added at that address. Only a new mapping undoes that.
    pub fn remove(&self, range: Range<usize>) -> Result<(), Errno> {
        let departures = self.departures.load(SeqCst);
        self.repeat(range.clone(), |offset, length| RemovePages { offset, length, count: 0 }, |done| done.count)?;
        if range.is_empty() || self.arrivals.load(SeqCst) == departures {
            return Ok(());
        }
        let is_crowded = (self.remaps.fetch_add(1, SeqCst) + 1).is_multiple_of(MOST_REMAPS);
        // SAFETY: both are inside the range that `build` was given, whose pages Linux maps again at their next use.
        unsafe { self.device.mmap(if is_crowded { self.dynamic.clone() } else { range }, PROT_ALL) }
    }

    /// Whether Linux would add a page here, if there were none.
    pub(crate) fn maps(&self, address: u64) -> bool {
        (self.dynamic.start as u64..self.range.end as u64).contains(&address)
    }

    /// See [`Device::prepare`].
    pub fn prepare(&self, tcs: usize) -> Result<(), Errno> {
        self.device.prepare(tcs)
    }

    /// See [`Device::time_elsewhere`].
    pub fn time_elsewhere(&self, tcs: usize) -> Duration {
        self.device.time_elsewhere(tcs)
    }

    /// Makes requests until all of `range` is done. Linux stops part of the way, with or without an error, at a signal or
    /// at a page that it is writing out. It refuses a request that still holds the last one's results.
    fn repeat<R: Request>(
        &self,
        range: Range<usize>,
        make: impl Fn(u64, u64) -> R,
        count: impl Fn(&R) -> u64,
    ) -> Result<(), Errno> {
        let range = self.inside(range)?;
        let (mut next, end) = ((range.start - self.range.start) as u64, (range.end - self.range.start) as u64);
        while next < end {
            let mut request = make(next, end - next);
            match self.request(&mut request) {
                Ok(()) | Err(Errno::EINTR) => {}
                Err(Errno::EAGAIN | Errno::EBUSY) => rustix::thread::sched_yield(),
                Err(error) => return Err(error),
            }
            next += count(&request);
        }
        Ok(())
    }

    fn inside(&self, range: Range<usize>) -> Result<Range<usize>, Errno> {
        let is_whole = range.start.is_multiple_of(PAGE_SIZE) && range.end.is_multiple_of(PAGE_SIZE);
        (is_whole && [self.range.start, range.start, range.end, self.range.end].is_sorted())
            .then_some(range)
            .ok_or(Errno::EINVAL)
    }

    fn request<R: Request>(&self, request: &mut R) -> Result<(), Errno> {
        let _turn = self.requests.lock();
        // SAFETY: the number is this structure's, and each address in it is that of a value which outlives the call.
        unsafe { self.device.ioctl(R::NUMBER, core::ptr::from_mut(request).cast()) }
    }
}
