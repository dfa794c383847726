//! What a signal says about where it came from.

use super::Signal;
use crate::prelude::*;
use crate::process::Pid;

/// One signal that was sent.
#[derive(Clone, Copy, Debug)]
pub struct SigInfo {
    /// Which signal.
    pub signal: Signal,
    /// `si_errno`.
    pub errno: i32,
    /// `si_code`, which says what `fields` holds.
    pub code: i32,
    /// The union that follows, as far as Linux keeps it.
    pub fields: [u64; 4],
}

/// `siginfo_t`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RawSigInfo {
    signal: u32,
    errno: i32,
    code: i32,
    padding: u32,
    fields: [u64; 4],
    unused: [u64; 10],
}

const _: () = assert!(size_of::<RawSigInfo>() == size_of::<linux::siginfo>());

/// Two 32-bit fields that follow one another.
fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

impl SigInfo {
    fn new(signal: Signal, code: i32, fields: [u64; 4]) -> Self {
        Self { signal, errno: 0, code, fields }
    }

    /// From the kernel itself.
    pub fn kernel(signal: Signal) -> Self {
        Self::new(signal, linux::SI_KERNEL.cast_signed(), [0; 4])
    }

    /// From a process, with `code` `SI_USER` or `SI_TKILL`.
    pub fn sender(signal: Signal, code: i32, pid: Pid, uid: u32) -> Self {
        Self::new(signal, code, [pair(pid, uid), 0, 0, 0])
    }

    /// From an instruction.
    pub fn fault(signal: Signal, code: i32, address: usize) -> Self {
        Self::new(signal, code, [address as u64, 0, 0, 0])
    }

    /// From a POSIX timer.
    pub fn timer(signal: Signal, timer: i32, overrun: i32, value: u64) -> Self {
        Self::new(signal, linux::SI_TIMER, [pair(timer.cast_unsigned(), overrun.cast_unsigned()), value, 0, 0])
    }

    /// From a file that became ready, with a `POLL_*` code.
    pub fn poll(signal: Signal, code: i32, band: Events, fd: i32) -> Self {
        Self::new(signal, code, [band.bits().into(), fd.cast_unsigned().into(), 0, 0])
    }

    /// About a child, with a `CLD_*` code and its user and system time in ticks.
    pub fn child(signal: Signal, code: u32, pid: Pid, uid: u32, status: u32, ticks: [u64; 2]) -> Self {
        Self::new(signal, code.cast_signed(), [pair(pid, uid), status.into(), ticks[0], ticks[1]])
    }

    /// As a program wrote it.
    pub fn from_raw(signal: Signal, raw: &RawSigInfo) -> Self {
        Self { signal, errno: raw.errno, code: raw.code, fields: raw.fields }
    }

    /// As a program reads it.
    pub fn to_raw(self) -> RawSigInfo {
        let Self { signal, errno, code, fields } = self;
        RawSigInfo { signal: signal.number(), errno, code, fields, ..RawSigInfo::default() }
    }
}

impl RawSigInfo {
    /// Whether its code says that it came from the kernel or from `kill`, which one process may not claim to another.
    pub fn claims_authority(&self) -> bool {
        self.code >= 0 || self.code == linux::SI_TKILL
    }
}
