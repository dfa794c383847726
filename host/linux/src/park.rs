//! Parking. A thread sleeps on a futex, or in `ppoll` if it watches handles.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicI64, AtomicU32};
use core::time::Duration;

use cloister_abi::linux::general as linux;
use cloister_abi::{Errno, Events, Timespec};
use cloister_hostcall::Untrusted;
use cloister_hostcall::system::{MAX_THREADS, ThreadId, Watched};
use rustix::thread::futex;

use crate::wire::Request;
use crate::{LinuxHost, client, raw};

/// What gets a thread out of `ppoll`. It must have a handler. By default it is ignored, so a stray one does no harm.
pub const WAKE_SIGNAL: u32 = linux::SIGURG;

const AWAKE: u32 = 0;
const UNPARKED: u32 = 1;
const ON_FUTEX: u32 = 2;
const IN_POLL: u32 = 3;

#[repr(align(64))]
pub(crate) struct Sleeper {
    state: AtomicU32,
    /// The host's numbers for the thread, or zero if it is not running.
    process: AtomicU32,
    thread: AtomicU32,
    /// The `struct timespec` that `ppoll` reads. A waker zeroes it, in case its signal comes just before the call.
    timeout: [AtomicI64; 2],
}

static SLEEPERS: [Sleeper; MAX_THREADS] = [const {
    Sleeper {
        state: AtomicU32::new(AWAKE),
        process: AtomicU32::new(0),
        thread: AtomicU32::new(0),
        timeout: [AtomicI64::new(0), AtomicI64::new(0)],
    }
}; MAX_THREADS];

pub(crate) fn sleeper(thread: ThreadId) -> &'static Sleeper {
    &SLEEPERS[thread.0 as usize % MAX_THREADS]
}

impl LinuxHost {
    /// Says that the calling thread is `thread`.
    pub fn attach(thread: ThreadId) {
        sleeper(thread).process.store(rustix::process::getpid().as_raw_pid().unsigned_abs(), SeqCst);
        sleeper(thread).thread.store(rustix::thread::gettid().as_raw_pid().unsigned_abs(), SeqCst);
    }

    /// Linux's number for a thread that is running.
    pub fn number_of(thread: ThreadId) -> Option<u32> {
        sleeper(thread).ids().map(|(_, thread)| thread)
    }

    /// Says that `thread` is about to end.
    pub fn detach(thread: ThreadId) {
        sleeper(thread).thread.store(0, SeqCst);
    }

    /// Sends [`WAKE_SIGNAL`] to `thread`.
    pub fn signal(thread: ThreadId) {
        sleeper(thread).signal();
    }

    /// Signals one of the application's host threads, if it still exists.
    pub fn signal_thread(process: u32, thread: u32, signal: u32) {
        if raw::signal_thread(process, thread, signal) == Err(Errno::EPERM) {
            let _ =
                client::get().and_then(|client| client.ask(|_| Request::Signal { process, thread, signal }, &mut []));
        }
    }
}

impl Sleeper {
    /// The host's numbers for the process and the thread, while it runs.
    pub fn ids(&self) -> Option<(u32, u32)> {
        let thread = self.thread.load(SeqCst);
        (thread != 0).then(|| (self.process.load(SeqCst), thread))
    }

    fn signal(&self) {
        if let Some((process, thread)) = self.ids() {
            LinuxHost::signal_thread(process, thread, WAKE_SIGNAL);
        }
    }

    pub fn park(&self, timeout: Option<Duration>, watched: &mut [Watched]) {
        let sleeps = |state| self.state.compare_exchange(AWAKE, state, SeqCst, SeqCst).is_ok();
        match (timeout, watched.is_empty()) {
            (Some(Duration::ZERO), true) => return rustix::thread::sched_yield(),
            (Some(Duration::ZERO), false) => return poll(watched, &Default::default()),
            (_, true) if !sleeps(ON_FUTEX) => {}
            (_, true) => {
                let timeout = timeout
                    .map(Timespec::from)
                    .map(|time| futex::Timespec { tv_sec: time.seconds, tv_nsec: time.nanoseconds });
                let _ = futex::wait(&self.state, futex::Flags::empty(), ON_FUTEX, timeout.as_ref());
            }
            (_, false) => {
                self.set_timeout(timeout.unwrap_or(Duration::MAX).into());
                if !sleeps(IN_POLL) {
                    self.set_timeout(Timespec::default());
                }
                poll(watched, &self.timeout);
            }
        }
        self.state.swap(AWAKE, SeqCst);
    }

    pub fn unpark(&self) {
        match self.state.swap(UNPARKED, SeqCst) {
            ON_FUTEX => drop(futex::wake(&self.state, futex::Flags::empty(), 1)),
            IN_POLL => {
                self.set_timeout(Timespec::default());
                self.signal();
            }
            _ => {}
        }
    }

    fn set_timeout(&self, time: Timespec) {
        self.timeout[0].store(time.seconds, Relaxed);
        self.timeout[1].store(time.nanoseconds, Relaxed);
    }
}

fn poll(watched: &mut [Watched], timeout: &[AtomicI64; 2]) {
    let entry = |watched: &Watched| linux::pollfd {
        fd: watched.handle.0.cast_signed(),
        events: i16::try_from(watched.interest.bits()).unwrap_or(i16::MAX),
        revents: 0,
    };
    let mut entries: Vec<_> = watched.iter().map(entry).collect();
    // SAFETY: Linux writes only to the entries and the timeout. The first are ours, and the second is atomic.
    let _ = unsafe {
        raw::syscall(linux::__NR_ppoll, [entries.as_mut_ptr() as usize, entries.len(), timeout.as_ptr() as usize])
    };
    for (watched, entry) in watched.iter_mut().zip(entries) {
        watched.ready = Untrusted::new(Events::from_bits_truncate(entry.revents.cast_unsigned().into()));
    }
}
