//! The one file in memory that the host shares with the cell, which is the enclave's process.
//!
//! ```text
//! | terms | report | a turn for each thread | a parameter buffer for each thread | image | signature |
//! ```
//! The last two are not mapped. The enclave can write all the rest. So the host never reads back what it wrote, and takes the report as a claim.

use std::hint::spin_loop;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::time::{Duration, Instant};

use cloister_capsule_abi::MAX_THREADS;
use rustix::thread::futex;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::error::printable;
use crate::memory::{Buffer, Mapping};
use crate::{Error, Rule};

/// The version of this layout. The library and the cell's program must have the same.
pub const VERSION: usize = 2;

const REPORT: usize = 128;
const TURNS: usize = 4096;
/// Each turn has a cache line of its own.
const TURN_SIZE: usize = 64;
const BUFFERS: usize = TURNS + MAX_THREADS * TURN_SIZE;

/// What the host asks of the cell. The version stays first.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Terms {
    pub version: usize,
    pub host: usize,
    pub is_model: usize,
    pub threads: usize,
    pub buffer_size: usize,
    pub enclave_size: usize,
    pub image_size: usize,
    /// Zero if there is none.
    pub signature_size: usize,
}

impl Terms {
    /// Where the image starts.
    pub fn mapped_size(&self) -> usize {
        BUFFERS + self.threads * self.buffer_size
    }
}

/// Why the cell ended by itself.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Report {
    /// Zero for none, `LOAD`, `FAILED`, or `BROKE` and the rule's index.
    kind: usize,
    /// Padded with zeros.
    text: [u8; 2048],
}

const LOAD: usize = 1;
const FAILED: usize = 2;
const BROKE: usize = 3;

pub struct Shared {
    mapping: Mapping,
    buffer_size: usize,
    pub threads: usize,
}

impl Shared {
    pub fn map(file: BorrowedFd<'_>, terms: &Terms) -> rustix::io::Result<Self> {
        let Terms { buffer_size, threads, .. } = *terms;
        Ok(Self { mapping: Mapping::shared(file, terms.mapped_size())?, buffer_size, threads })
    }

    pub fn buffer(&self, thread: usize) -> Buffer<'_> {
        Buffer { mapping: &self.mapping, offset: BUFFERS + thread * self.buffer_size, size: self.buffer_size }
    }

    /// The addresses of all the buffers.
    pub fn buffers(&self) -> Range<usize> {
        self.mapping.range().start + BUFFERS..self.mapping.range().end
    }

    pub fn turn(&self, thread: usize) -> Turn<'_> {
        let address = self.mapping.range().start + TURNS + thread % MAX_THREADS * TURN_SIZE;
        // SAFETY: the word is aligned and in the mapping, and we use it only through atomics.
        Turn(unsafe { AtomicU32::from_ptr(address as *mut u32) })
    }

    pub fn set_report(&self, error: &Error) {
        let (kind, text) = match error {
            Error::Load(text) => (LOAD, &**text),
            Error::Failed(text) => (FAILED, &**text),
            Error::Broke(rule) => (BROKE + *rule as usize, ""),
            Error::Refused(_) => (FAILED, ""),
        };
        let mut report = Report { kind, ..Report::new_zeroed() };
        report.text.iter_mut().zip(text.bytes()).for_each(|(place, byte)| *place = byte);
        self.mapping.write(REPORT, report.as_bytes());
    }

    pub fn report(&self) -> Option<Error> {
        let mut report = Report::new_zeroed();
        self.mapping.read(REPORT, report.as_mut_bytes());
        let text = printable(&report.text).trim_end().into();
        match report.kind {
            LOAD => Some(Error::Load(text)),
            FAILED => Some(Error::Failed(text)),
            kind => Rule::ALL.get(kind.checked_sub(BROKE)?).copied().map(Error::Broke),
        }
    }
}

/// Who may use a thread's buffer. The cell has the first turn.
#[derive(Clone, Copy)]
pub enum Side {
    Cell = 0,
    Host = 1,
}

/// Added to a turn while the other side sleeps.
const AWAITED: u32 = 2;

pub struct Turn<'a>(&'a AtomicU32);

impl Turn<'_> {
    pub fn pass(&self, to: Side) {
        if self.0.swap(to as u32, AcqRel) & AWAITED != 0 {
            self.wake();
        }
    }

    pub fn wake(&self) {
        let _ = futex::wake(self.0, futex::Flags::empty(), 1);
    }

    fn is(&self, side: Side) -> bool {
        self.0.load(Acquire) & 1 == side as u32
    }

    /// Sleeps until it is this side's turn, but may return early. Says whether it is.
    pub fn sleep(&self, side: Side, timeout: Option<Duration>) -> bool {
        let asleep = side as u32 ^ 1 | AWAITED;
        let word = self.0.fetch_update(Relaxed, Relaxed, |word| (word & 1 != side as u32).then_some(asleep));
        if word.is_ok() {
            let _ =
                futex::wait(self.0, futex::Flags::empty(), asleep, timeout.and_then(|it| it.try_into().ok()).as_ref());
        }
        self.is(side)
    }
}

/// About as long as a short call takes, and twice what a sleep and a wake-up cost.
const SPIN: Duration = Duration::from_micros(30);
/// The most waits that go straight to sleep after spinning has been in vain.
const LONGEST_REST: u32 = 64;

/// One side's private record of how spinning has gone. It pays only while the other side has a processor of its own and
/// is quick, so each failure doubles the rest from it.
#[derive(Default)]
pub struct Spinner {
    left: AtomicU32,
    rest: AtomicU32,
}

impl Spinner {
    /// Says whether the turn came.
    pub fn spin(&self, turn: &Turn<'_>, side: Side) -> bool {
        if self.left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
            return false;
        }
        let start = Instant::now();
        while !turn.is(side) && start.elapsed() < SPIN {
            spin_loop();
        }
        let has_turn = turn.is(side);
        let rest = if has_turn { 0 } else { (2 * self.rest.load(Relaxed) + 1).min(LONGEST_REST) };
        self.left.store(rest, Relaxed);
        self.rest.store(rest, Relaxed);
        has_turn
    }
}
