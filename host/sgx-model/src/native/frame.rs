//! Signals, which are how enclave code comes back to the model.

use core::arch::{asm, naked_asm};
use core::sync::atomic::AtomicU8;

use cloister_abi::Errno;
use cloister_abi::linux::{general as linux, prctl};
use cloister_linux::raw;
use cloister_platform::Registers;
use cloister_sgx_abi::{GprSgx, vector};

use super::execute::Trap;
use super::link::INTERRUPT;
use super::process::crash;
use crate::processor::{Cpu, Exception};
use crate::word;

/// The signals that an instruction can cause.
pub const FAULTS: [u32; 6] =
    [linux::SIGSYS, linux::SIGSEGV, linux::SIGBUS, linux::SIGILL, linux::SIGFPE, linux::SIGTRAP];
/// A mask that blocks every other.
pub const ALL_BUT_FAULTS: u64 = {
    let [a, b, c, d, e, f] = FAULTS;
    !((1 << a | 1 << b | 1 << c | 1 << d | 1 << e | 1 << f) >> 1)
};
/// CS, GS, FS and SS in a 64-bit process.
const SELECTORS: [u16; 4] = [0x33, 0, 0, 0x2b];
/// More than the length of `restorer`.
const RESTORER_SIZE: usize = 8;

/// The start of `siginfo_t`.
#[repr(C)]
pub struct Info {
    signal: u32,
    errno: i32,
    pub code: i32,
    address: u64,
}

/// The start of `struct ucontext`.
#[repr(C)]
pub struct Context {
    flags_and_link: [usize; 2],
    /// The signal stack's lowest address, its flags and its size.
    pub stack: [usize; 3],
    pub registers: Registers,
    selectors: [u16; 4],
    error_code: [u32; 2],
    vector: [u8; 8],
    mask_and_address: [usize; 2],
    extended: *mut u8,
}

/// Linux's `struct sigaction`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Action {
    /// A function's address, `SIG_DFL` or `SIG_IGN`.
    pub handler: usize,
    flags: usize,
    restorer: usize,
    mask: u64,
}

impl Action {
    /// The handler runs on the signal stack, with every signal blocked.
    pub fn new(handler: extern "C" fn()) -> Self {
        let flags = (linux::SA_SIGINFO | linux::SA_ONSTACK | linux::SA_RESTORER) as usize;
        Self { handler: handler as usize, flags, restorer: restorer as *const () as usize, mask: u64::MAX }
    }

    /// Gives the action that it replaces.
    ///
    /// # Safety
    /// The handler keeps to Linux's conventions.
    pub unsafe fn install(&self, signal: u32) -> Result<Self, Errno> {
        let mut old = Self::default();
        let arguments = [signal as usize, &raw const *self as usize, &raw mut old as usize, size_of::<u64>()];
        // SAFETY: Linux reads one action and writes the other.
        unsafe { raw::syscall(linux::__NR_rt_sigaction, arguments) }.map(|_| old)
    }
}

/// Sets the calling thread's mask, and gives the old one.
pub fn set_signal_mask(mask: u64) -> u64 {
    let mut old = 0;
    let arguments = [linux::SIG_SETMASK as usize, &raw const mask as usize, &raw mut old as usize, size_of::<u64>()];
    // SAFETY: Linux reads one mask and writes the other. With these arguments the call cannot fail.
    let _ = unsafe { raw::syscall(linux::__NR_rt_sigprocmask, arguments) };
    old
}

/// Has Linux turn the calling thread's system calls into `SIGSYS` while `selector` is 1, or with `None` never.
///
/// # Safety
/// The selector lasts until the next call.
pub unsafe fn trap_system_calls(selector: Option<&AtomicU8>) -> Result<(), Errno> {
    let [request, on] = [prctl::PR_SET_SYSCALL_USER_DISPATCH, prctl::PR_SYS_DISPATCH_ON].map(|value| value as usize);
    let exempt = restorer as *const () as usize;
    let arguments =
        selector.map_or([request, 0, 0, 0, 0], |it| [request, on, exempt, RESTORER_SIZE, it.as_ptr() as usize]);
    // SAFETY: Linux only reads the selector.
    unsafe { raw::syscall(linux::__NR_prctl, arguments) }.map(drop)
}

#[unsafe(naked)]
extern "C" fn restorer() {
    naked_asm!("mov eax, {}", "syscall", const linux::__NR_rt_sigreturn)
}

/// NT and ID, which Linux does not take from a signal frame.
const UNRESTORED_FLAGS: u64 = 1 << 14 | 1 << 21;

/// Copies the registers that a signal frame and an SGX frame both have.
macro_rules! convert {
    ($from:expr, $to:expr, $change:expr) => {
        convert!($from, $to, $change; rax rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15 rflags rip)
    };
    ($from:expr, $to:expr, $change:expr; $($name:ident)*) => { $($to.$name = $change($from.$name);)* };
}

impl Context {
    /// What a signal that came in enclave code stands for.
    pub fn trap(&self, signal: u32, info: &Info) -> Trap {
        match (signal, self.vector[0]) {
            // A code of zero or less means that a process sent it.
            _ if signal == INTERRUPT || info.code <= 0 => Trap::Interrupt,
            (linux::SIGSYS, _) => Trap::SystemCall,
            (linux::SIGBUS, vector::PAGE) => crash("fill a page", Errno::ENOMEM),
            (linux::SIGTRAP, vector::DEBUG) if info.code.unsigned_abs() == linux::TRAP_TRACE => Trap::Step,
            (_, vector) => {
                let address = if vector == vector::PAGE { info.address } else { 0 };
                Trap::Exception(Exception { vector, error_code: self.error_code[0], address })
            }
        }
    }

    /// Lets `change` alter the registers with which the thread goes on. `size` is that of the model's XSAVE area.
    ///
    /// # Safety
    /// The caller handles the signal that has this context, and uses neither FS nor GS afterwards.
    pub unsafe fn edit(&mut self, size: usize, change: impl FnOnce(&mut Cpu<'_>)) {
        // SAFETY: Linux saved at least those components there, in the standard format.
        let extended = unsafe { core::slice::from_raw_parts_mut(self.extended, size) };
        let mut cpu = Cpu { registers: GprSgx::default(), extended };
        let registers = &mut cpu.registers;
        convert!(self.registers, registers, |value| value as u64);
        // SAFETY: these only read. Cloister needs FSGSBASE on every platform.
        unsafe {
            asm!("rdfsbase {}", "rdgsbase {}", out(reg) registers.fs_base, out(reg) registers.gs_base, options(nostack))
        };

        change(&mut cpu);

        convert!(cpu.registers, self.registers, word);
        self.selectors = SELECTORS;
        // SAFETY: the bases were checked at the entry, or read above, so they are canonical. We use neither.
        unsafe {
            asm!("wrfsbase {}", "wrgsbase {}", in(reg) cpu.registers.fs_base, in(reg) cpu.registers.gs_base, options(nostack))
        };
        // SAFETY: neither flag matters to us, and `rt_sigreturn` leaves both as it finds them.
        unsafe { asm!("push {}", "popfq", in(reg) cpu.registers.rflags & UNRESTORED_FLAGS) };
    }
}
