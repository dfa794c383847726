//! Entering an enclave, and the host's half of handling its exceptions and interrupts.

use core::arch::x86_64::_rdtsc;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use cloister_abi::linux::general::{__NR_clock_gettime, CLOCK_MONOTONIC};
use cloister_enclave_abi::{Entry, Exit};
use cloister_linux::raw;
use cloister_platform::Registers;
use cloister_sgx_abi::{Leaf, PageFault, vector};

use crate::{Enclave, Error, Passed, Seat};

/// How a thread came out of the enclave.
enum Departure {
    Exit(Exit),
    Exception {
        vector: u16,
        address: u64,
        /// Whether it is a fault on a page that Linux should have added.
        is_missing: bool,
    },
    /// It was interrupted, and may have had an exception as well.
    Interrupt,
}

/// What a thread was running.
#[derive(Clone, Copy)]
enum Stage {
    Thread,
    /// The enclave's handler of events, which cannot nest.
    Event,
    /// The same, after an interrupt that may have come too late for it.
    InterruptedEvent,
}

fn now() -> Duration {
    let mut time = [0_u64; 2];
    // SAFETY: Linux writes a `struct timespec`. With these arguments the call cannot fail.
    let _ = unsafe { raw::syscall(__NR_clock_gettime, [CLOCK_MONOTONIC as usize, &raw mut time as usize]) };
    Duration::from_secs(time[0]) + Duration::from_nanos(time[1])
}

impl Seat {
    /// A seat for the thread control structure at this address.
    pub fn new(tcs: usize) -> Self {
        let mut seat = Self::default();
        seat.run.get_mut().tcs = tcs as u64;
        seat
    }

    /// The page that the last page fault was about.
    ///
    /// # Safety
    /// The seat is the calling thread's.
    pub unsafe fn faulting_page(&self) -> u64 {
        // SAFETY: the caller's promise. A signal handler does not write it.
        unsafe { (*self.run.get()).exception_addr }
    }

    /// Stops an enclave that [`keys`](crate::keys) confines if it is still using this seat after `limit`.
    pub fn allow(&mut self, limit: Duration) {
        self.deadline = now().checked_add(limit);
    }

    pub(crate) fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| now() > deadline)
    }
}

impl Enclave {
    /// Runs a thread of the enclave until it asks for something. `on_event` hears of each asynchronous exit on the way,
    /// with its exception, and gives the one to report.
    ///
    /// # Safety
    /// The seat is the calling thread's. The enclave can write to all of the process's memory.
    pub unsafe fn call(
        &self,
        seat: &Seat,
        entry: Entry,
        on_event: impl Fn(Option<u8>) -> Option<u8>,
    ) -> Result<Exit, Error> {
        // The enclave looks for interrupts that came while the thread was outside.
        seat.interrupted.store(false, SeqCst);
        let (mut leaf, mut passed, mut stage) = (Leaf::EEnter, entry.encode(), Stage::Thread);
        let event = |vector| {
            let vector = on_event(vector);
            // SAFETY: every x86-64 processor has the instruction.
            let counter = usize::try_from(unsafe { _rdtsc() }).unwrap_or_default();
            (Leaf::EEnter, Entry::Event { vector, counter }.encode(), Stage::Event)
        };
        let resume = |stage| (Leaf::EResume, Passed::default(), stage);
        let mut last_missing = None;
        loop {
            // After ERESUME a thread comes out on the stack that EENTER saved, so both must be made from this one place.
            // SAFETY: the caller's promise.
            let departure = unsafe { self.enter(seat, leaf, passed) }?;
            let retried = last_missing.take();
            (leaf, passed, stage) = match (stage, departure) {
                // If two threads fault on one new page, Linux adds it for the first and reports the other's fault.
                (_, Departure::Exception { address, is_missing: true, .. }) if retried != Some(address) => {
                    last_missing = Some(address);
                    resume(stage)
                }
                (Stage::Thread, Departure::Exception { vector, .. }) => event(vector.try_into().ok()),
                (Stage::Thread, Departure::Interrupt) => event(None),
                (Stage::Event, Departure::Exit(Exit::Resume)) => resume(Stage::Thread),
                (Stage::InterruptedEvent, Departure::Exit(Exit::Resume)) => event(None),
                (_, Departure::Interrupt) => resume(Stage::InterruptedEvent),
                (_, Departure::Exception { vector, address, .. }) => return Err(Error::Nested { vector, address }),
                (_, Departure::Exit(exit)) => return Ok(exit),
            };
        }
    }

    /// Gets the thread of `seat` out of the enclave, so that [`Enclave::call`] can report an event to it.
    ///
    /// # Safety
    /// The caller is a signal handler on that thread, and `context` is where the signal found it.
    pub unsafe fn interrupt(&self, seat: &Seat, context: &mut Registers) {
        seat.interrupted.store(true, SeqCst);
        // SAFETY: the caller's promise.
        unsafe { self.device.interrupt(seat, context) };
    }

    /// Makes every later attempt to enter or resume fail with [`Error::Closed`]. Says whether this is the first call.
    pub fn close(&self) -> bool {
        self.device.close();
        !self.is_closed.swap(true, SeqCst)
    }

    /// Whether [`Enclave::close`] has been called.
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// # Safety
    /// As for [`Enclave::call`].
    unsafe fn enter(&self, seat: &Seat, leaf: Leaf, mut passed: Passed) -> Result<Departure, Error> {
        if self.is_closed() {
            return Err(Error::Closed);
        }
        self.arrivals.fetch_add(1, SeqCst);
        // SAFETY: the caller's promise.
        let result = unsafe { self.device.enter(leaf as u32, &mut passed, seat) };
        self.departures.fetch_add(1, SeqCst);
        result.map_err(|error| seat.refusal.take().unwrap_or(Error::Enter(error)))?;
        let run = seat.run.get();
        // SAFETY: a signal handler writes none of these.
        let (last, vector, address, error) =
            unsafe { ((*run).function, (*run).exception_vector, (*run).exception_addr, (*run).exception_error_code) };
        let is_present = PageFault::from_bits_retain(error.into()).contains(PageFault::PRESENT);
        let is_missing = vector == vector::PAGE.into() && !is_present && self.maps(address);
        match Leaf::from_raw(last) {
            Some(Leaf::EExit) => Exit::decode(passed).map(Departure::Exit).ok_or(Error::UnknownExit(passed[0])),
            Some(Leaf::EResume) if seat.interrupted.swap(false, SeqCst) => Ok(Departure::Interrupt),
            // If ERESUME itself faulted, so will the entry that reports it.
            Some(Leaf::EResume) => Ok(Departure::Exception { vector, address, is_missing }),
            _ => Err(Error::Lost(vector)),
        }
    }
}
