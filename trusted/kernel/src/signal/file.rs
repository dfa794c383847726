//! The file behind `signalfd`. It holds only a mask: the signals are those of whoever reads or polls it.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use cloister_abi::Metadata;

use super::{SigInfo, Signal, SignalSet};
use crate::file::{File, Notifier, Sink, Transfer, anonymous_metadata};
use crate::prelude::*;

/// `struct signalfd_siginfo`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    signal: u32,
    errno: i32,
    code: i32,
    pid: u32,
    uid: u32,
    fd: u32,
    timer: u32,
    band: u32,
    overrun: u32,
    trap: u32,
    status: u32,
    integer: u32,
    pointer: u64,
    user_time: u64,
    system_time: u64,
    address: u64,
    unused: [u64; 6],
}

const _: () = assert!(size_of::<Record>() == 128);

impl From<SigInfo> for Record {
    /// Spreads out the union, whose member the code and the signal choose.
    fn from(SigInfo { signal, errno, code, fields }: SigInfo) -> Self {
        const FAULTS: SignalSet = SignalSet::of(&[Signal::ILL, Signal::FPE, Signal::SEGV, Signal::BUS, Signal::TRAP]);
        const LAST_POLL_CODE: i32 = linux::NSIGPOLL.cast_signed();
        let [first, second, third, ..]: [u32; 8] = zerocopy::transmute!(fields);
        let plain = Self { signal: signal.number(), errno, code, ..Self::default() };
        match code {
            1..0x80 if FAULTS.contains(signal) => Self { address: fields[0], ..plain },
            1..=LAST_POLL_CODE if signal == Signal::CHLD => {
                Self { pid: first, uid: second, status: third, user_time: fields[2], system_time: fields[3], ..plain }
            }
            1..=LAST_POLL_CODE | linux::SI_SIGIO => Self { band: first, fd: third, ..plain },
            linux::SI_TIMER => Self { timer: first, overrun: second, integer: third, pointer: fields[1], ..plain },
            ..=-1 => Self { pid: first, uid: second, integer: third, pointer: fields[1], ..plain },
            _ => Self { pid: first, uid: second, ..plain },
        }
    }
}

/// What `signalfd` makes.
#[derive(Default)]
pub struct SignalFile(AtomicU64);

impl SignalFile {
    /// Says which signals it takes.
    pub fn set_mask(&self, task: &Task, mask: SignalSet) {
        self.0.store((mask & !SignalSet::UNBLOCKABLE).0, SeqCst);
        task.process.signal_arrived.wake(Events::READABLE);
    }

    fn mask(&self) -> SignalSet {
        SignalSet(self.0.load(SeqCst))
    }
}

impl File for SignalFile {
    fn stat(&self, _: &Task) -> Result<Metadata> {
        Ok(anonymous_metadata())
    }

    fn read(&self, transfer: &mut Transfer<'_>, sink: &mut Sink<'_>) -> SysResult {
        require(sink.remaining() >= size_of::<Record>(), Errno::EINVAL)?;
        let mut done = 0;
        while sink.remaining() >= size_of::<Record>() {
            let info = transfer.task.take_signal(self.mask()).ok_or(Errno::EAGAIN);
            match info.and_then(|info| sink.write_all(Record::from(info).as_bytes())) {
                Ok(count) => done += count,
                Err(error) if done == 0 => return Err(error),
                Err(_) => break,
            }
        }
        Ok(done)
    }

    fn seek(&self, _: &Task, _: u64, _: i64, _: u32) -> Result<u64> {
        Ok(0)
    }

    fn readiness(&self, task: &Task) -> Events {
        if (task.pending_signals() & self.mask()).is_empty() { Events::empty() } else { Events::IN }
    }

    fn notifiers(&self, visit: &mut dyn FnMut(Notifier<'_>)) {
        visit(Notifier::Signals);
    }

    fn describe(&self) -> String {
        String::from("anon_inode:[signalfd]")
    }
}
