//! The calls about the machine as a whole.

use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU16;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use cloister_abi::linux::general as linux;
use cloister_abi::{Errno, Timespec, Timeval};
use cloister_hostcall::system::{Account, Clock, System, ThreadId, Usage, Watched};
use cloister_hostcall::{Reply, Untrusted};
use rustix::time::ClockId;

use crate::park::sleeper;
use crate::wire::{Answer, Request};
use crate::{LinuxHost, client, raw};

/// The application's exit status, once it is below 256.
static STATUS: AtomicU16 = AtomicU16::new(u16::MAX);

/// The low bits of the id of a clock that counts a process's or a thread's time.
const PROCESS_CLOCK: u32 = 2;
const THREAD_CLOCK: u32 = 6;

impl LinuxHost {
    /// The processor time of a thread of the calling process, by Linux's number for it.
    pub fn thread_time(thread: u32) -> Result<Duration, Errno> {
        read_clock(!thread << 3 | THREAD_CLOCK)
    }

    /// Ends the calling process, and records the application's status for whoever is waiting for that.
    pub fn end(status: u8) -> ! {
        let _ = STATUS.compare_exchange(u16::MAX, status.into(), SeqCst, SeqCst);
        raw::exit_process(Self::final_status().unwrap_or(status))
    }

    /// The status that the application has ended with, if it has.
    pub fn final_status() -> Option<u8> {
        STATUS.load(SeqCst).try_into().ok()
    }
}

impl System for LinuxHost {
    fn park(&self, thread: ThreadId, timeout: Option<Duration>, watched: &mut [Watched]) {
        sleeper(thread).park(timeout, watched);
    }

    fn unpark(&self, thread: ThreadId) {
        sleeper(thread).unpark();
    }

    fn clock(&self, clock: Clock) -> Untrusted<Timespec> {
        let time = rustix::time::clock_gettime(match clock {
            Clock::Realtime => ClockId::Realtime,
            Clock::Monotonic => ClockId::Monotonic,
            Clock::RealtimeCoarse => ClockId::RealtimeCoarse,
            Clock::MonotonicCoarse => ClockId::MonotonicCoarse,
        });
        Untrusted::new(Timespec { seconds: time.tv_sec, nanoseconds: time.tv_nsec })
    }

    fn usage(&self, account: Account) -> Reply<Usage> {
        Untrusted::new(usage(account))
    }

    fn exit(&self, status: u8) {
        Self::end(status)
    }
}

/// Linux gives a caller the details of its own use, and only the total time of another's.
fn usage(account: Account) -> Result<Usage, Errno> {
    let (Account::Thread(name) | Account::Space(name)) = account;
    let (process, thread) = sleeper(name).ids().ok_or(Errno::ESRCH)?;
    let total = |id: u32, kind| Ok(Usage { user: read_clock(!id << 3 | kind)?, ..Usage::default() });
    match account {
        Account::Space(_) if process == rustix::process::getpid().as_raw_pid().unsigned_abs() => {
            own_usage(linux::RUSAGE_SELF)
        }
        // Without a pid namespace, such a clock could be any of the host's processes'.
        Account::Space(_) => total(process, PROCESS_CLOCK).or_else(|_: Errno| ask_broker(process, None)),
        Account::Thread(_) if thread == rustix::thread::gettid().as_raw_pid().unsigned_abs() => {
            // Reading the clock brings the thread's account up to date.
            total(thread, THREAD_CLOCK).and_then(|_| own_usage(linux::RUSAGE_THREAD))
        }
        // A thread's clock can be read only from its own process.
        Account::Thread(_) => total(thread, THREAD_CLOCK).or_else(|_: Errno| ask_broker(process, Some(thread))),
    }
}

fn ask_broker(process: u32, thread: Option<u32>) -> Result<Usage, Errno> {
    match client::get()?.ask(|_| Request::Time { process, thread }, &mut [])?.answer {
        Answer::Time(user) => Ok(Usage { user, ..Usage::default() }),
        _ => Err(Errno::EIO),
    }
}

fn read_clock(id: u32) -> Result<Duration, Errno> {
    let mut time = Timespec::default();
    // SAFETY: Linux writes one `struct timespec`, which is what `time` is.
    unsafe { raw::syscall(linux::__NR_clock_gettime, [id as usize, &raw mut time as usize]) }?;
    time.to_duration()
}

fn own_usage(who: u32) -> Result<Usage, Errno> {
    let mut raw = MaybeUninit::<linux::rusage>::uninit();
    // SAFETY: if the call succeeds, it has filled in the whole structure.
    let raw = unsafe {
        raw::syscall(linux::__NR_getrusage, [who as usize, raw.as_mut_ptr() as usize]).map(|_| raw.assume_init())
    }?;
    let time =
        |time: linux::__kernel_old_timeval| Timeval { seconds: time.tv_sec, microseconds: time.tv_usec }.to_duration();
    Ok(Usage {
        user: time(raw.ru_utime)?,
        system: time(raw.ru_stime)?,
        peak_memory: raw.ru_maxrss.unsigned_abs(),
        minor_faults: raw.ru_minflt.unsigned_abs(),
        major_faults: raw.ru_majflt.unsigned_abs(),
        sleeps: raw.ru_nvcsw.unsigned_abs(),
        preemptions: raw.ru_nivcsw.unsigned_abs(),
    })
}
