//! What Linux offers for one enclave: an open of `/dev/sgx_enclave`, and the vDSO's way in.

use core::cell::{Cell, UnsafeCell};
use core::ffi::c_void;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::time::Duration;

use cloister_abi::Errno;
use cloister_platform::Registers;
use cloister_sgx_abi::linux::Run;

use crate::Error;

/// The registers that pass through the vDSO, each way: `rdi`, `rsi`, `rdx`, `r8` and `r9`.
pub type Passed = [usize; 5];

/// What one host thread enters an enclave with. Only that thread and its signal handler touch it.
#[derive(Default)]
pub struct Seat {
    /// Linux's `struct sgx_enclave_run`. Its `user_handler` and `user_data` are the device's.
    pub run: UnsafeCell<Run>,
    /// Set by a signal. The driver clears it before it tells the enclave.
    pub interrupted: AtomicBool,
    /// See [`Seat::allow`]. It is a time of `CLOCK_MONOTONIC`.
    pub(crate) deadline: Option<Duration>,
    /// Why the guard of [`keys`](crate::keys) failed an entry.
    pub(crate) refusal: Cell<Option<Error>>,
}

/// One open of the device, which holds one enclave. Only threads of the process that opened it use it.
///
/// Each method behaves as the system call of that name does in Linux 6.1.
pub trait Device: Send + Sync {
    /// Carries out one of the `SGX_IOC_ENCLAVE_*` requests.
    ///
    /// # Safety
    /// `argument` points to that request's structure, and the addresses in it are readable.
    unsafe fn ioctl(&self, request: u32, argument: *mut c_void) -> Result<(), Errno>;

    /// Maps the device over `range` with `MAP_SHARED | MAP_FIXED`, and these `PROT_*` bits.
    ///
    /// # Safety
    /// Nothing but the enclave uses the range.
    unsafe fn mmap(&self, range: Range<usize>, protection: u32) -> Result<(), Errno>;

    /// Changes the `PROT_*` bits of pages that [`Device::mmap`] mapped.
    ///
    /// # Safety
    /// As for [`Device::mmap`].
    unsafe fn mprotect(&self, range: Range<usize>, protection: u32) -> Result<(), Errno>;

    /// `__vdso_sgx_enter_enclave`: does `function`, which is `EENTER` or `ERESUME`, on the TCS that the seat names.
    ///
    /// Afterwards the seat's `function` is `EEXIT`, and `passed` is what the enclave left. Or it is `ERESUME` after an
    /// exception inside, or the function that itself faulted, and the seat describes the exception.
    ///
    /// While the seat is `interrupted`, a thread that runs enclave code or is about to resume it comes back too, with
    /// `ERESUME` and an exception that means nothing. So does one that meets a breakpoint or a debug exception. An
    /// `EENTER` that has not begun may go ahead.
    ///
    /// # Safety
    /// The seat is the calling thread's. The enclave can write to all of the process's memory.
    unsafe fn enter(&self, function: u32, passed: &mut Passed, seat: &Seat) -> Result<(), Errno>;

    /// Makes [`Device::enter`] notice that the seat is `interrupted`. `context` is where the signal found the thread,
    /// which need not be in `enter`.
    ///
    /// # Safety
    /// The caller is a signal handler, on the thread whose seat it is.
    unsafe fn interrupt(&self, seat: &Seat, context: &mut Registers);

    /// Gets whatever an entry at a TCS needs of the machine, while a lack of it can still be an error. Hardware needs nothing.
    fn prepare(&self, _tcs: usize) -> Result<(), Errno> {
        Ok(())
    }

    /// Hears that the enclave has been closed, so that it need not resume a thread of its own accord.
    fn close(&self) {}

    /// The processor time that a TCS has had which Linux did not charge to the thread that entered it.
    fn time_elsewhere(&self, _tcs: usize) -> Duration {
        Duration::ZERO
    }
}
