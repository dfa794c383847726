//! Small things from Linux.

use core::time::Duration;

use cloister_abi::linux::general as linux;
use cloister_linux::raw;
use cloister_sgx_driver::signals::set_signal_mask;
use rustix::fd::{AsRawFd, OwnedFd};
use rustix::thread::{nanosleep, sched_yield};
use rustix::time::Timespec;

use crate::Clock;

/// How long the service may take to answer.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn now(clock: Clock) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    let clock = if clock == Clock::Realtime { libc::CLOCK_REALTIME } else { libc::CLOCK_MONOTONIC };
    // SAFETY: it writes one structure, and with these clocks does not fail.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    Duration::new(time.tv_sec.try_into().unwrap_or(0), time.tv_nsec.try_into().unwrap_or(0))
}

/// The time that a set records.
pub fn seconds() -> u32 {
    // SAFETY: with no pointer it only returns the time.
    unsafe { libc::time(core::ptr::null_mut()) }.try_into().unwrap_or(u32::MAX)
}

pub fn timespec(time: Duration) -> Timespec {
    time.try_into().unwrap_or(Timespec { tv_sec: i64::MAX, tv_nsec: 0 })
}

/// The user that listened at a Unix socket. rustix's function cannot have the zero that stands for a process out of sight.
pub fn peer_user(connection: &OwnedFd) -> Option<u32> {
    let (mut peer, mut length) =
        (libc::ucred { pid: 0, uid: 0, gid: 0 }, u32::try_from(size_of::<libc::ucred>()).ok()?);
    let [socket, level, name] =
        [connection.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED].map(|it| it.cast_unsigned() as usize);
    let arguments = [socket, level, name, &raw mut peer as usize, &raw mut length as usize];
    // SAFETY: Linux writes at most `length` bytes, and then that.
    unsafe { raw::syscall(linux::__NR_getsockopt, arguments) }.ok().map(|_| peer.uid)
}

/// Lets another thread finish what it is doing. `tries` counts how often the caller has waited for that.
pub fn give_way(tries: u32) {
    match tries {
        0..4 => (0..32).for_each(|_| core::hint::spin_loop()),
        4..16 => sched_yield(),
        _ => drop(nanosleep(&timespec(Duration::from_micros(tries.min(1000).into())))),
    }
}

/// While it lasts, no handler runs on this thread. So none can wait for what the thread holds, or jump away with it.
pub struct Undisturbed(u64);

impl Undisturbed {
    pub fn new() -> Self {
        Self(set_signal_mask(u64::MAX))
    }
}

impl Drop for Undisturbed {
    fn drop(&mut self) {
        set_signal_mask(self.0);
    }
}
