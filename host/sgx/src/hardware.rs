//! The real device: `/dev/sgx_enclave`, and `__vdso_sgx_enter_enclave`.
//!
//! After a signal the processor would go straight back into the enclave, because the vDSO's ENCLU is also where an
//! asynchronous exit lands. To get the thread out, the handler makes the address of the TCS misaligned. ERESUME then
//! raises #GP before it has done anything, and the vDSO returns as it does for any exception.

use core::arch::x86_64::{__cpuid_count, _xgetbv};
use core::arch::{asm, naked_asm};
use core::ffi::c_void;
use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU32, AtomicU64};

use cloister_abi::Errno;
use cloister_abi::linux::general as linux;
use cloister_enclave_abi::XFRM_ALLOWED;
use cloister_linux::{errno, raw};
use cloister_platform::Registers;
use cloister_sgx_abi::Leaf;
use cloister_sgx_abi::linux::{Run, UserHandler};
use rustix::fd::{AsRawFd, OwnedFd};
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

use crate::keys::{self, Bare, Cause};
use crate::signals::{Context, Info};
use crate::{Device, Function, Passed, Seat};

/// Where Linux puts the device.
pub const DEVICE_PATH: &str = "/dev/sgx_enclave";

/// The leaf of CPUID that describes SGX.
pub const CPUID_LEAF: u32 = 0x12;

/// The XSAVE components that an enclave gets on this machine. SGX may offer fewer than Linux has enabled.
pub fn available_xfrm(on_hardware: bool) -> u64 {
    let offered = if on_hardware { __cpuid_count(CPUID_LEAF, 1).ecx.into() } else { u64::MAX };
    // SAFETY: Linux has enabled XSAVE on every machine that Cloister supports.
    XFRM_ALLOWED & offered & unsafe { _xgetbv(0) }
}

/// The bit that makes the address of a TCS misaligned.
const SPOILED: u8 = 1;
const ERESUME: u32 = Leaf::EResume as u32;

/// One open of [`DEVICE_PATH`].
pub struct Hardware {
    /// The device, open for reading and writing.
    pub file: OwnedFd,
    /// [`Function::enter_enclave`].
    pub enter: Function,
}

/// The seat's `tcs` and `function`, which the signal handler uses.
fn shared_fields(seat: &Seat) -> (&AtomicU64, &AtomicU32) {
    let run = seat.run.get();
    // SAFETY: the fields are aligned and live as long as the seat. No other thread touches them.
    unsafe { (AtomicU64::from_ptr(&raw mut (*run).tcs), AtomicU32::from_ptr(&raw mut (*run).function)) }
}

/// Keeps the registers that the enclave left with, and has the vDSO return. It also turns off the alignment check, which an
/// asynchronous exit leaves as the program had it.
///
/// # Safety
/// The run's `user_data` is the address of five words that may be written.
#[unsafe(naked)]
unsafe extern "C" fn keep_registers(rdi: u64, rsi: u64, rdx: u64, rsp: u64, r8: u64, r9: u64, run: *mut Run) -> i32 {
    naked_asm!(
        "mov rax, [rsp + 8]",
        "mov rax, [rax + {user_data}]",
        "mov [rax], rdi",
        "mov [rax + 8], rsi",
        "mov [rax + 16], rdx",
        "mov [rax + 24], r8",
        "mov [rax + 32], r9",
        "pushfq",
        "and qword ptr [rsp], ~{ALIGNMENT}",
        "popfq",
        "xor eax, eax",
        "ret",
        user_data = const offset_of!(Run, user_data),
        ALIGNMENT = const Registers::ALIGNMENT_FLAG,
    )
}

/// Linux mends only the faults at the vDSO's ENCLU. At any other, an exception in the enclave is an ordinary signal.
impl Bare for Hardware {
    type Core = ();

    fn descriptor(&self) -> i32 {
        self.file.as_raw_fd()
    }

    unsafe fn tag(&self, range: Range<usize>, protection: u32, key: u32) -> Result<(), Errno> {
        // SAFETY: the caller's promise.
        unsafe { keys::tag(range, protection, key) }
    }

    fn core(&self) {}

    unsafe fn interpret(&self, (): &mut (), _: usize, _: u32, info: &Info, context: &mut Context) -> Option<Cause> {
        Some(Cause::of(info, context))
    }
}

impl Device for Hardware {
    unsafe fn ioctl(&self, request: u32, argument: *mut c_void) -> Result<(), Errno> {
        let file = self.file.as_raw_fd().cast_unsigned();
        // SAFETY: the caller's promise.
        unsafe { raw::syscall(linux::__NR_ioctl, [file as usize, request as usize, argument as usize]) }.map(drop)
    }

    unsafe fn mmap(&self, range: Range<usize>, protection: u32) -> Result<(), Errno> {
        let (protection, flags) = (ProtFlags::from_bits_retain(protection), MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: the caller's promise.
        unsafe { mm::mmap(range.start as *mut _, range.len(), protection, flags, &self.file, 0) }
            .map(drop)
            .map_err(errno)
    }

    unsafe fn mprotect(&self, range: Range<usize>, protection: u32) -> Result<(), Errno> {
        // SAFETY: the caller's promise.
        unsafe { mm::mprotect(range.start as *mut _, range.len(), MprotectFlags::from_bits_retain(protection)) }
            .map_err(errno)
    }

    unsafe fn enter(&self, function: u32, passed: &mut Passed, seat: &Seat) -> Result<(), Errno> {
        // SAFETY: the caller's promise.
        unsafe { self.enter.call(function, passed, seat) }
    }

    unsafe fn interrupt(&self, seat: &Seat, context: &mut Registers) {
        let (tcs, coming) = shared_fields(seat);
        // The vDSO has loaded the address, or an asynchronous exit has.
        let is_loaded =
            self.enter.0.contains(&context.rip) && context.rbx as u64 == tcs.load(SeqCst) & !u64::from(SPOILED);
        if is_loaded && context.rax == ERESUME as usize {
            context.rbx |= usize::from(SPOILED);
        }
        if coming.load(SeqCst) == ERESUME {
            tcs.fetch_or(SPOILED.into(), SeqCst);
        }
    }
}

impl Function {
    /// [`Device::enter`], which needs no descriptor: any process that has mapped the enclave may do it.
    ///
    /// # Safety
    /// As for that, and this is [`Function::enter_enclave`].
    pub unsafe fn call(&self, function: u32, passed: &mut Passed, seat: &Seat) -> Result<(), Errno> {
        let ([rdi, rsi, rdx, r8, r9], run) = (*passed, seat.run.get());
        // SAFETY: the seat is this thread's, and its handler does not use these.
        unsafe {
            (*run).user_handler = keep_registers as UserHandler as usize as u64;
            (*run).user_data = passed.as_mut_ptr() as u64;
        }
        // The vDSO does not read `function`, so it can tell the handler what is about to happen. In this order, a signal
        // either is seen below or leaves the address spoiled, and never spoils it for an EENTER.
        let (tcs, coming) = shared_fields(seat);
        coming.store(function, SeqCst);
        tcs.fetch_and(!u64::from(SPOILED), SeqCst);
        if function == ERESUME && seat.interrupted.load(SeqCst) {
            return Ok(());
        }
        let result: i32;
        // SAFETY: this is the C convention, but for r12 to r15, which an exit clears. The run is pushed twice to keep the
        // stack aligned, and `rax` is cleared so that the handler cannot take it for a leaf. The caller answers for what the enclave does.
        unsafe {
            asm!(
                "push r10",
                "push r10",
                "call r11",
                "add rsp, 16",
                in("r11") self.0.start,
                inlateout("eax") 0 => result,
                in("rdi") rdi, in("rsi") rsi, in("rdx") rdx, in("ecx") function, in("r8") r8, in("r9") r9,
                in("r10") run,
                out("r12") _, out("r13") _, out("r14") _, out("r15") _,
                clobber_abi("C"),
            );
        }
        if result == 0 { Ok(()) } else { Err(Errno::from_raw(result.unsigned_abs())) }
    }
}
