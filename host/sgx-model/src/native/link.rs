//! The memory through which the host's process and the processor process talk.

use core::cell::UnsafeCell;
use core::hint::spin_loop;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use cloister_abi::Errno;
use cloister_abi::linux::general::SIGURG;
use cloister_linux::LinuxHost;
use cloister_sgx_abi::PageFlags;
use rustix::thread::futex::{self, Timespec};

use crate::linux::Argument;
use crate::processor::{Exception, State};

/// How many threads can be in an enclave at once.
pub const LANES: usize = 8192;
/// How many of the host's bytes cross at a time.
pub const WINDOW: usize = 128 << 10;
/// The signal that interrupts a lane.
pub const INTERRUPT: u32 = SIGURG;

/// All zeros is a valid value.
pub struct Link {
    pub control: Mailbox<Control>,
    /// Whoever has the turn at `control` may use it.
    pub window: UnsafeCell<[u8; WINDOW]>,
    /// How many lanes have a thread.
    pub started: AtomicUsize,
    pub lanes: [Lane; LANES],
    pub visits: [Mailbox<Visit>; LANES],
}

/// What the first thread is asked, and what it answers.
pub enum Control {
    Ioctl(u32, Argument),
    Map(Range<u64>, PageFlags),
    Protect(Range<u64>, PageFlags),
    /// Starts a lane for this TCS.
    StartLane(u64),
    /// Asks for the nanoseconds that a lane's thread has had. Only its own process can read its clock.
    Time(u32),
    End,
    /// Asks the host to fill the window from this address, and to pass the turn back.
    Read(u64, usize),
    Done(Result<(), Errno>, Argument),
}

pub struct Lane {
    /// The TCS that it serves. Each keeps its lane, so that Linux's account of that thread is the TCS's.
    pub tcs: AtomicU64,
    /// The address of the seat that has borrowed it, or zero.
    pub borrower: AtomicUsize,
    /// Linux's number for its thread.
    pub thread: AtomicU32,
    /// Whether the next interrupt ends the visit.
    pub is_recalled: AtomicBool,
}

/// The registers at the host's ENCLU, and then those with which the host goes on.
pub struct Visit {
    pub state: State,
    pub ending: Ending,
    /// Whether an interrupt follows the first instruction.
    pub is_one_step: bool,
}

/// How a visit to an enclave ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// By EEXIT.
    Exited,
    /// With an exception, of the host's ENCLU or inside, that Linux could not deal with.
    Faulted(Exception),
    /// With an interrupt that the host asked for.
    Interrupted,
}

impl Link {
    pub fn started_lanes(&self) -> &[Lane] {
        &self.lanes[..self.started.load(Acquire)]
    }
}

impl Lane {
    /// A `borrower` that is no seat.
    pub const LEAVING: usize = 1;

    /// Causes an asynchronous exit, now or as soon as the lane is next inside.
    pub fn interrupt(&self, process: u32) {
        LinuxHost::signal_thread(process, self.thread.load(Acquire), INTERRUPT);
    }
}

/// Who may use a mailbox.
#[derive(Clone, Copy)]
pub enum Side {
    Host = 0,
    Processor = 1,
}

/// Added to the turn while the other side sleeps.
const AWAITED: u32 = 2;
/// About as many tries as a short visit lasts.
const SPINS: usize = 400;
/// The most waits that go straight to sleep after spinning has been in vain.
const LONGEST_REST: u32 = 64;

/// A value that two threads take turns at. The host has the first turn.
pub struct Mailbox<T> {
    turn: AtomicU32,
    /// For each side, how many waits will not spin, and what that was last set to.
    rests: [[AtomicU32; 2]; 2],
    value: UnsafeCell<MaybeUninit<T>>,
}

impl<T> Mailbox<T> {
    /// Only the side that has the turn may use it.
    pub fn value(&self) -> *mut T {
        self.value.get().cast()
    }

    pub fn has_turn(&self, side: Side) -> bool {
        self.turn.load(Acquire) & !AWAITED == side as u32
    }

    pub fn pass(&self, to: Side) {
        if self.turn.swap(to as u32, AcqRel) & AWAITED != 0 {
            let _ = futex::wake(&self.turn, futex::Flags::empty(), 1);
        }
    }

    /// Waits for the turn. It may give up early, and says whether it has it.
    pub fn wait(&self, side: Side, timeout: Option<&Timespec>) -> bool {
        let other = side as u32 ^ 1;
        if !self.spin(side) && self.turn.compare_exchange(other, other | AWAITED, Relaxed, Relaxed) != Err(side as u32)
        {
            let _ = futex::wait(&self.turn, futex::Flags::empty(), other | AWAITED, timeout);
        }
        self.has_turn(side)
    }

    /// Spinning pays only while the other side has a processor of its own, so each failure doubles the rest from it.
    fn spin(&self, side: Side) -> bool {
        let [left, last] = &self.rests[side as usize];
        if let Some(fewer) = left.load(Relaxed).checked_sub(1) {
            left.store(fewer, Relaxed);
            return false;
        }
        let has_turn = (0..SPINS).any(|_| {
            spin_loop();
            self.has_turn(side)
        });
        let rest = if has_turn { 0 } else { (2 * last.load(Relaxed) + 1).min(LONGEST_REST) };
        left.store(rest, Relaxed);
        last.store(rest, Relaxed);
        has_turn
    }
}
