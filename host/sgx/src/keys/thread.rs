//! What a thread arranges with Linux for one visit.

use core::arch::asm;
use core::time::Duration;

use cloister_abi::Errno;
use cloister_abi::linux::general as linux;
use cloister_linux::raw;

use super::Lack;
use crate::signals::Info;

/// What glibc registers with on x86.
const RSEQ_SIGNATURE: usize = 0x5305_3053;
const RSEQ_UNREGISTER: usize = 1;

/// How much processor time an enclave has before its thread comes out for signals.
const TICK: Duration = Duration::from_millis(10);
/// A signal that is pending swallows a second of its kind. Whatever raises this one raises it again.
const TICK_SIGNAL: u32 = linux::SIGBUS;
/// Tells our timers' signals from the application's.
const TICK_MARK: usize = usize::from_be_bytes(*b"cloister");

/// The smallest area for restartable sequences.
#[repr(C, align(32))]
struct Rseq([u8; 32]);

/// Proves that the thread has no area for restartable sequences.
///
/// Linux updates that area after each signal and preemption, with the thread's own PKRU, and kills a thread that has it closed.
pub struct WithoutRseq {
    /// The address and length to register again.
    glibcs: Option<[usize; 2]>,
}

/// # Safety
/// An area that this registers is Linux's until it is unregistered.
unsafe fn rseq([address, length]: [usize; 2], flags: usize) -> Result<usize, Errno> {
    // SAFETY: the caller's promise.
    unsafe { raw::syscall(linux::__NR_rseq, [address, length, flags, RSEQ_SIGNATURE]) }
}

/// The calling thread's, if the program has a glibc that makes them.
fn glibcs_area() -> Option<[usize; 2]> {
    let (offset, size, thread): (*const usize, *const u32, usize);
    // SAFETY: a weak symbol that is missing has the address zero. With glibc, FS points to its own address.
    unsafe {
        asm!(
            ".weak __rseq_offset, __rseq_size",
            "mov {}, [rip + __rseq_offset@GOTPCREL]",
            "mov {}, [rip + __rseq_size@GOTPCREL]",
            out(reg) offset, out(reg) size, options(nostack, readonly, preserves_flags),
        );
        let (&offset, &size) = offset.as_ref().zip(size.as_ref().filter(|&&size| size != 0))?;
        asm!("mov {}, fs:0", out(reg) thread, options(nostack, readonly, preserves_flags));
        Some([thread.wrapping_add(offset), size_of::<Rseq>().max(size as usize)])
    }
}

impl WithoutRseq {
    pub fn begin() -> Result<Self, Lack> {
        // SAFETY: no sequence is in progress across a call.
        let glibcs = glibcs_area().filter(|&area| unsafe { rseq(area, RSEQ_UNREGISTER) }.is_ok());
        if glibcs.is_none() {
            // A thread has at most one, so it has none if it can have ours.
            let mut trial = Rseq([0; _]);
            let trial = [&raw mut trial as usize, size_of::<Rseq>()];
            // SAFETY: the area outlasts both calls.
            match unsafe { rseq(trial, 0).and_then(|_| rseq(trial, RSEQ_UNREGISTER)) } {
                Ok(_) | Err(Errno::ENOSYS) => {}
                Err(Errno::EINVAL) => return Err(Lack::Rseq),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Self { glibcs })
    }
}

impl Drop for WithoutRseq {
    fn drop(&mut self) {
        // SAFETY: this thread had that area before.
        let _ = self.glibcs.map(|area| unsafe { rseq(area, 0) });
    }
}

/// Sends the calling thread a signal at each [`TICK`]. None is left pending when it has been dropped.
pub struct Ticker(u32);

/// Linux's `struct sigevent`.
#[repr(C)]
struct Event {
    value: usize,
    signal: u32,
    kind: u32,
    thread: i32,
    rest: [u32; 11],
}

impl Ticker {
    pub fn start() -> Result<Self, Errno> {
        let (thread, mut timer) = (rustix::thread::gettid().as_raw_pid(), 0_u32);
        let event = Event { value: TICK_MARK, signal: TICK_SIGNAL, kind: linux::SIGEV_THREAD_ID, thread, rest: [0; _] };
        let arguments = [linux::CLOCK_THREAD_CPUTIME_ID as usize, &raw const event as usize, &raw mut timer as usize];
        // SAFETY: Linux reads the event and writes the timer's number.
        unsafe { raw::syscall(linux::__NR_timer_create, arguments) }?;
        let (ticker, times) = (Self(timer), [[TICK.as_secs(), TICK.subsec_nanos().into()]; 2]);
        // SAFETY: Linux reads a `struct itimerspec`.
        unsafe { raw::syscall(linux::__NR_timer_settime, [timer as usize, 0, &raw const times as usize]) }?;
        Ok(ticker)
    }

    pub fn sent(info: &Info) -> bool {
        info.code == linux::SI_TIMER && info.value == TICK_MARK
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        // SAFETY: the call touches no memory.
        let _ = unsafe { raw::syscall(linux::__NR_timer_delete, [self.0 as usize]) };
    }
}
