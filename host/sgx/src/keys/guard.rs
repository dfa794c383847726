//! The device that the driver of a confined enclave sees.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::ffi::c_void;
use core::ops::Range;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use cloister_abi::Errno;
use cloister_inspector::verdict;
use cloister_platform::Registers;
use cloister_platform::sync::Mutex;
use cloister_sgx_abi::linux::{ModifyTypes, RemovePages, Request, RestrictPermissions};
use cloister_sgx_abi::{Exception, Leaf, PAGE_SIZE, PageFault, vector};

use super::code::{Inspector, Ledger, check_blueprint, overlap};
use super::key::{HOSTS_KEY, opening};
use super::visit::{Doorstep, Ending, Visit};
use super::{Bare, Breach, Key, Lack};
use crate::{Blueprint, Device, Enclave, Error, Passed, Seat};

struct Guard<D> {
    device: D,
    range: Range<usize>,
    /// Without one, the enclave has only the code that it starts with.
    inspector: Option<Inspector>,
    /// Held for every change to the page tables, and so for an inspection.
    ledger: Mutex<Ledger>,
    /// How many of those changes have ended.
    changes: AtomicUsize,
    is_closed: AtomicBool,
    doorstep: Doorstep,
    key: Arc<Key>,
}

/// Builds an enclave that can reach only memory which has `key`, and leave only as it came.
///
/// Its [`Enclave::call`] needs 64 KiB of stack, and fails with [`Error::Broke`] if it tries another way. A stray access is a
/// page fault, as ever. Changes of permission may split its mapping at `most_cuts` addresses.
///
/// # Safety
/// As for [`Enclave::build`]. The key outlasts the mapping of the blueprint's range.
pub unsafe fn confine(
    device: impl Bare + 'static,
    key: Arc<Key>,
    blueprint: &Blueprint,
    most_cuts: usize,
) -> Result<Enclave, Error> {
    check_blueprint(blueprint)?;
    let guard = Guard {
        device,
        range: blueprint.range(),
        inspector: Inspector::of(blueprint),
        ledger: Mutex::new(Ledger::new(blueprint, most_cuts)),
        changes: 0.into(),
        is_closed: false.into(),
        doorstep: Doorstep::new(&key).map_err(Lack::Call)?,
        key,
    };
    // SAFETY: the caller's promise.
    unsafe { Enclave::build(Box::new(guard), blueprint) }
}

impl<D: Bare> Guard<D> {
    fn change<R>(&self, ledger: &mut Ledger, change: impl FnOnce(&mut Ledger) -> R) -> R {
        let result = change(ledger);
        self.changes.fetch_add(1, SeqCst);
        result
    }

    fn visit(&self, leaf: Leaf, tcs: usize, passed: Passed, rights: u32) -> Result<Ending, Error> {
        // SAFETY: the blueprint and the ledger keep PKRU from the enclave. Only the inspector gets more than its key.
        unsafe { Visit { leaf, rights, tcs, passed, doorstep: &self.doorstep }.make(&self.device, &self.key) }
    }

    /// Runs a thread until there is something to tell the driver.
    fn run(&self, mut leaf: Leaf, tcs: usize, passed: Passed, seat: &Seat) -> Result<Ending, Error> {
        // The enclave names its own threads.
        if self.inspector.as_ref().is_some_and(|inspector| inspector.tcs == tcs) {
            return Err(Breach::Inspector.into());
        } else if !self.range.contains(&tcs) {
            return Err(Breach::Target.into());
        }
        loop {
            if self.is_closed.load(SeqCst) {
                return Err(Error::Closed);
            } else if seat.is_late() {
                return Err(Breach::Time.into());
            } else if leaf == Leaf::EResume && seat.interrupted.load(SeqCst) {
                return Ok(Ending::Interrupt(leaf));
            }
            let changes = self.changes.load(SeqCst);
            leaf = match self.visit(leaf, tcs, passed, self.key.alone())? {
                Ending::Interrupt(leaf) => leaf,
                Ending::Exception(leaf, exception) if self.mend(exception, changes)? => leaf,
                ending => return Ok(ending),
            };
        }
    }

    /// Deals with a fault that is the guard's doing, and says whether it was. `changes` is from before the visit.
    fn mend(&self, exception: Exception, changes: usize) -> Result<bool, Error> {
        let page = usize::try_from(exception.address).unwrap_or_default() & !(PAGE_SIZE - 1);
        if exception.vector != vector::PAGE || !self.range.contains(&page) {
            return Ok(false);
        } else if self.inspector.as_ref().is_some_and(|inspector| inspector.frames.contains(&page)) {
            return Err(Breach::Inspector.into());
        }
        let (ledger, cause) = (&mut *self.ledger.lock(), PageFault::from_bits_retain(exception.error_code));
        if self.changes.load(SeqCst) != changes {
            return Ok(true);
        }
        let inspector =
            self.inspector.as_ref().filter(|it| it.reach.contains(&page) && !cause.contains(PageFault::SGX));
        match (inspector, ledger.is_inspected(page)) {
            (Some(inspector), false) if cause.contains(PageFault::FETCH) => self.change(ledger, |ledger| {
                ledger.admit(&self.device, page, |overhangs| self.inspect(inspector, page, overhangs))
            }),
            (Some(_), true) if cause.contains(PageFault::WRITE) => {
                self.change(ledger, |ledger| ledger.revoke(&self.device, page..page + PAGE_SIZE))
                    .map_err(Lack::Call)?;
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    /// Whether the inspector could read a page. It is a breach if that holds WRPKRU.
    ///
    /// Its frames have the host's key, so that no other thread of the enclave can change its registers while it is
    /// interrupted. So it runs with that key open, which is safe since all its code is the host's.
    fn inspect(&self, inspector: &Inspector, page: usize, [before, after]: [usize; 2]) -> Result<bool, Error> {
        let finish = |mut leaf| loop {
            match self.visit(leaf, inspector.tcs, [page, before, after, 0, 0], self.key.alone() & opening(HOSTS_KEY))? {
                Ending::Interrupt(next) => leaf = next,
                Ending::Exit([verdict, ..]) => return Ok(Some(verdict)),
                Ending::Exception(Leaf::EResume, _) => return Ok(None),
                Ending::Exception(_, exception) => return Err(Error::Lost(exception.vector.into())),
            }
        };
        match finish(Leaf::EEnter)? {
            Some(verdict::CLEAN) => Ok(true),
            Some(verdict::FOUND) => Err(Breach::Wrpkru(page - self.range.start).into()),
            Some(_) => Ok(false),
            // A second entry has it give up.
            None => finish(Leaf::EEnter).and_then(|_| finish(Leaf::EResume)).map(|_| false),
        }
    }
}

impl<D: Bare> Device for Guard<D> {
    /// A page that is removed can come back with other bytes, so none may be code by then.
    unsafe fn ioctl(&self, request: u32, argument: *mut c_void) -> Result<(), Errno> {
        let ledger = &mut *self.ledger.lock();
        if [RestrictPermissions::NUMBER, ModifyTypes::NUMBER, RemovePages::NUMBER].contains(&request) {
            // SAFETY: each of these structures starts with the two.
            let [offset, length] = unsafe { argument.cast::<[usize; 2]>().read() };
            let start = self.range.start.saturating_add(offset);
            let range = start..start.saturating_add(length);
            let is_its = |inspector: &Inspector| overlap(&(inspector.frames.start..inspector.tcs + PAGE_SIZE), &range);
            if ledger.touches_loaded(&range) || self.inspector.as_ref().is_some_and(is_its) {
                return Err(Errno::EPERM);
            }
            self.change(ledger, |ledger| ledger.revoke(&self.device, range))?;
        }
        // The model reads pages in place.
        let _open = self.key.open();
        // SAFETY: the caller's promise.
        unsafe { self.device.ioctl(request, argument) }
    }

    /// A new mapping has the host's key until it is given the enclave's.
    unsafe fn mmap(&self, range: Range<usize>, protection: u32) -> Result<(), Errno> {
        let frames = self.inspector.as_ref().map(|it| it.frames.clone()).filter(|frames| overlap(frames, &range));
        let spared = frames.unwrap_or(range.end..range.end);
        // SAFETY: the caller's promise.
        let map = |protection| unsafe {
            self.device.mmap(range.clone(), protection)?;
            let mut parts = [range.start..spared.start, spared.end..range.end].into_iter().filter(|it| !it.is_empty());
            parts.try_for_each(|part| self.device.tag(part, protection, self.key.number()))
        };
        self.change(&mut self.ledger.lock(), |ledger| ledger.remap(range.clone(), protection, map))
    }

    unsafe fn mprotect(&self, range: Range<usize>, protection: u32) -> Result<(), Errno> {
        // SAFETY: the caller's promise.
        let protect = |protection| unsafe { self.device.mprotect(range.clone(), protection) };
        self.change(&mut self.ledger.lock(), |ledger| {
            ledger.cut(&range).map_err(|_| Errno::ENOMEM)?;
            ledger.remap(range.clone(), protection, protect)
        })
    }

    unsafe fn enter(&self, function: u32, passed: &mut Passed, seat: &Seat) -> Result<(), Errno> {
        let leaf = Leaf::from_raw(function).filter(|leaf| matches!(leaf, Leaf::EEnter | Leaf::EResume));
        // SAFETY: the seat is this thread's, and its signal handler touches only `interrupted`.
        let run = unsafe { &mut *seat.run.get() };
        let tcs = run.tcs.try_into().map_err(|_| Errno::EINVAL)?;
        match self.run(leaf.ok_or(Errno::EINVAL)?, tcs, *passed, seat) {
            Ok(Ending::Exit(left)) => (run.function, *passed) = (Leaf::EExit as u32, left),
            Ok(Ending::Interrupt(leaf)) => run.function = leaf as u32,
            Ok(Ending::Exception(leaf, exception)) => {
                run.function = leaf as u32;
                exception.describe(run, passed);
            }
            Err(error) => {
                seat.refusal.set(Some(error));
                return Err(Errno::EPERM);
            }
        }
        Ok(())
    }

    /// A handler runs only between visits, and each looks at the seat first.
    unsafe fn interrupt(&self, _: &Seat, _: &mut Registers) {}

    fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }
}
