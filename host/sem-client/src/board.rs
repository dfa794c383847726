//! The board: ringing its bells, and sleeping on them.

use core::num::NonZeroU32;
use core::ops::Deref;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use cloister_abi::linux::general::FUTEX_OWNER_DIED;
use cloister_sem_abi::Board;
use cloister_sem_abi::bell::Bell;
use rustix::fd::BorrowedFd;
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::thread::futex;
use rustix::time::ClockId;

use crate::sys::{now, timespec};
use crate::{Clock, Deadline, Error, Restart, Wait};

/// When the service ends, its keeper wakes every sleeper. In case both are killed at once, a sleeper also looks this often.
/// A handler that runs just then does not interrupt the wait, so it is seldom, and no time that a program would choose.
const TICK: Duration = Duration::from_micros(7_389_056);

/// This process's mapping of the board.
pub struct SharedBoard(NonNull<Board>);

// SAFETY: it is like a box, and a board has only atomics.
unsafe impl Send for SharedBoard {}
// SAFETY: as above.
unsafe impl Sync for SharedBoard {}

impl SharedBoard {
    /// Maps a file that has the board's size, and keeps it.
    pub fn map(file: BorrowedFd<'_>) -> Result<Self, Error> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: Linux chooses an address that is free.
        let start = unsafe { mmap(ptr::null_mut(), size_of::<Board>(), protection, MapFlags::SHARED, file, 0) };
        start.ok().and_then(|start| NonNull::new(start.cast())).map(Self).ok_or(Error::Unmappable)
    }

    /// The bell with this number.
    pub fn bell(&self, index: usize) -> Futex<'_> {
        Futex(&self.bells[index % self.bells.len()])
    }

    /// Fails if the service has ended.
    pub fn check_life(&self) -> Result<(), Error> {
        if self.life.0.load(SeqCst) & FUTEX_OWNER_DIED == 0 { Ok(()) } else { Err(Error::Lost) }
    }

    pub(crate) fn sleep(&self, wait: &Wait<'_>, deadline: Option<Deadline>, restart: Restart) -> Result<(), Error> {
        let clock = deadline.map_or(Clock::Monotonic, |deadline| deadline.clock);
        loop {
            self.check_life()?;
            let now = now(clock);
            let time = deadline.map_or(now + TICK, |deadline| deadline.time.min(now + TICK));
            if time <= now {
                return Err(Error::TimedOut);
            }
            match self.bell(wait.handle.index()).sleep(wait.rings, wait.tones, Deadline { clock, time }, restart) {
                Err(Error::TimedOut) => {}
                outcome => return outcome,
            }
        }
    }
}

impl Deref for SharedBoard {
    type Target = Board;

    fn deref(&self) -> &Board {
        // SAFETY: the mapping is ours. Others write to it, but any bytes are a board.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for SharedBoard {
    fn drop(&mut self) {
        // SAFETY: nothing borrows it any longer.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), size_of::<Board>()) };
    }
}

/// One of the board's bells.
pub struct Futex<'a>(&'a AtomicU32);

impl Futex<'_> {
    /// Sleeps while it has rung just `rings` times.
    pub fn sleep(&self, rings: u32, tones: u32, deadline: Deadline, restart: Restart) -> Result<(), Error> {
        let (time, is_real) = (timespec(deadline.time), deadline.clock == Clock::Realtime);
        let mut slept = Err(Errno::NOSYS);
        // Of the waits that have a time limit, Linux restarts only this one. It came with 5.16, and hears every tone.
        if restart == Restart::Yes {
            let mut word = futex::Wait::new();
            word.val = rings.into();
            (word.uaddr, word.flags) = (futex::WaitPtr::new(self.0.as_ptr().cast()), futex::WaitFlags::SIZE_U32);
            let clock = if is_real { ClockId::Realtime } else { ClockId::Monotonic };
            slept = futex::waitv(&[word], futex::WaitvFlags::empty(), Some(&time), clock).map(drop);
        }
        if let Err(Errno::NOSYS | Errno::PERM) = slept {
            let flags = if is_real { futex::Flags::CLOCK_REALTIME } else { futex::Flags::empty() };
            slept = futex::wait_bitset(self.0, flags, rings, Some(&time), bitset(tones));
        }
        match slept {
            Ok(()) | Err(Errno::AGAIN) => Ok(()),
            Err(Errno::INTR) => Err(Error::Interrupted),
            Err(Errno::TIMEDOUT) => Err(Error::TimedOut),
            Err(_) => Err(Error::Lost),
        }
    }
}

fn bitset(tones: u32) -> NonZeroU32 {
    NonZeroU32::new(tones).unwrap_or(NonZeroU32::MAX)
}

impl Bell for Futex<'_> {
    fn rings(&self) -> u32 {
        self.0.load(SeqCst)
    }

    fn ring(&self, tones: u32, count: u32) {
        self.0.fetch_add(1, SeqCst);
        let _ = futex::wake_bitset(self.0, futex::Flags::empty(), count.min(i32::MAX as u32), bitset(tones));
    }
}
