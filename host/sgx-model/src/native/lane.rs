//! A lane's thread, and the signals that bring it out of enclave code.
//!
//! The thread lives in its signal handler, where the frame holds the enclave's registers, and runs enclave code by
//! returning. FS and GS are the enclave's throughout, so nothing here may use thread-local storage.

use core::arch::{asm, naked_asm};
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use cloister_abi::Errno;
use cloister_abi::linux::{general as linux, prctl};
use cloister_linux::raw;
use cloister_platform::Registers;
use cloister_sgx_abi::{GprSgx, vector};

use super::Machine;
use super::execute::{Executor, Trap};
use super::link::{Ending, INTERRUPT, Lane, Link, Mailbox, Side, Visit};
use super::process::{STACK_SIZE, crash};
use crate::processor::{Cpu, Exception, Xsave};
use crate::word;

const HANDLED: [u32; 7] =
    [linux::SIGSYS, linux::SIGSEGV, linux::SIGBUS, linux::SIGILL, linux::SIGFPE, linux::SIGTRAP, INTERRUPT];
/// The part of a lane's stack on which it starts, and keeps its `Thread`. The rest is for signals.
pub const STARTING_STACK_SIZE: usize = 32 << 10;
/// CS, GS, FS and SS in a 64-bit process.
const SELECTORS: [u16; 4] = [0x33, 0, 0, 0x2b];
const ARCH_SET_CPUID: usize = 0x1012;
/// More than the length of `restorer`.
const RESTORER_SIZE: usize = 8;

/// The start of `siginfo_t`.
#[repr(C)]
struct Info {
    signal: u32,
    errno: i32,
    code: i32,
    address: u64,
}

/// The start of `struct ucontext`.
#[repr(C)]
struct Context {
    flags_and_link: [usize; 2],
    /// The signal stack's lowest address, its flags and its size.
    stack: [usize; 3],
    registers: Registers,
    selectors: [u16; 4],
    error_code: [u32; 2],
    vector: [u8; 8],
    mask_and_address: [usize; 2],
    extended: *mut u8,
}

struct Thread {
    machine: &'static Machine,
    lane: &'static Lane,
    mailbox: &'static Mailbox<Visit>,
    xsave: Xsave,
    executor: Executor,
}

/// What lies at the bottom of a signal stack.
#[repr(C)]
struct Anchor {
    thread: *mut Thread,
    /// While it is 1, Linux turns each system call into `SIGSYS`.
    selector: AtomicU8,
}

/// Sets the calling thread's mask, and gives the old one.
pub fn set_signal_mask(mask: u64) -> u64 {
    let mut old = 0;
    let arguments = [linux::SIG_SETMASK as usize, &raw const mask as usize, &raw mut old as usize, size_of::<u64>()];
    // SAFETY: Linux reads one mask and writes the other. With these arguments the call cannot fail.
    let _ = unsafe { raw::syscall(linux::__NR_rt_sigprocmask, arguments) };
    old
}

pub fn install_handler() -> Result<(), Errno> {
    let flags = (linux::SA_SIGINFO | linux::SA_ONSTACK | linux::SA_RESTORER) as usize;
    let action = [entry as *const () as usize, flags, restorer as *const () as usize, usize::MAX];
    HANDLED.into_iter().try_for_each(|signal| {
        let arguments = [signal as usize, action.as_ptr() as usize, 0, size_of::<u64>()];
        // SAFETY: Linux reads a `struct sigaction`, whose handler and restorer keep to its conventions.
        unsafe { raw::syscall(linux::__NR_rt_sigaction, arguments) }.map(drop)
    })
}

/// A lane's whole life.
///
/// # Safety
/// The caller is on the first part of the stack that starts at `stack`, and nothing uses the rest.
pub unsafe fn run(machine: &'static Machine, link: &'static Link, index: usize, stack: usize) -> ! {
    let xsave = machine.linux.lock().processor.xsave.clone();
    let executor = Executor::new(&machine.settings);
    let mut thread = Thread { machine, lane: &link.lanes[index], mailbox: &link.visits[index], xsave, executor };
    let anchor = (stack + STARTING_STACK_SIZE) as *mut Anchor;
    let signal_stack = [anchor as usize, 0, STACK_SIZE - STARTING_STACK_SIZE];
    let [dispatch, on] = [prctl::PR_SET_SYSCALL_USER_DISPATCH, prctl::PR_SYS_DISPATCH_ON].map(|value| value as usize);
    // SAFETY: the signal stack is ours, and far larger than the handler needs. This frame never ends. Linux only reads
    // the stack's description and the selector. The model runs neither `cpuid` nor `rdtsc` on this thread.
    let prepare = || unsafe {
        anchor.write(Anchor { thread: &raw mut thread, selector: AtomicU8::new(0) });
        raw::syscall(linux::__NR_sigaltstack, [signal_stack.as_ptr() as usize])?;
        let selector = (*anchor).selector.as_ptr() as usize;
        raw::syscall(linux::__NR_prctl, [dispatch, on, restorer as *const () as usize, RESTORER_SIZE, selector])?;
        if machine.settings.forbids_rdtsc {
            raw::syscall(linux::__NR_prctl, [prctl::PR_SET_TSC, prctl::PR_TSC_SIGSEGV].map(|value| value as usize))?;
        }
        // Not every processor can make `cpuid` fault.
        raw::syscall(linux::__NR_arch_prctl, [ARCH_SET_CPUID, 0]).or_else(|error| match error {
            Errno::ENODEV => Ok(0),
            error => Err(error),
        })
    };
    if let Err(error) = { prepare }() {
        crash("set up a thread", error);
    }
    set_signal_mask(!HANDLED.into_iter().map(|signal| 1 << (signal - 1)).sum::<u64>());
    // SAFETY: the handler takes the thread over, and never comes back here.
    unsafe { asm!("ud2", options(noreturn)) }
}

/// Linux leaves the alignment check on if the enclave had set it.
#[unsafe(naked)]
extern "C" fn entry() {
    naked_asm!("pushfq", "and dword ptr [rsp], ~{}", "popfq", "jmp {}", const Registers::ALIGNMENT_FLAG, sym handle)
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

extern "C" fn handle(signal: u32, info: &Info, context: &mut Context) {
    // SAFETY: only a lane unblocks signals, after it has anchored its thread. Handlers do not nest.
    let (selector, thread) = unsafe {
        let anchor = &*(context.stack[0] as *const Anchor);
        (&anchor.selector, &mut *anchor.thread)
    };
    selector.store(0, Relaxed);
    let trap = match (signal, context.vector[0]) {
        // A code of zero or less means that a process sent it.
        _ if signal == INTERRUPT || info.code <= 0 => Trap::Interrupt,
        (linux::SIGSYS, _) => Trap::SystemCall,
        (linux::SIGBUS, vector::PAGE) => crash("fill a page", Errno::ENOMEM),
        (linux::SIGTRAP, vector::DEBUG) if info.code.unsigned_abs() == linux::TRAP_TRACE => Trap::Step,
        (_, vector) => {
            let address = if vector == vector::PAGE { info.address } else { 0 };
            Trap::Exception(Exception { vector, error_code: context.error_code[0], address })
        }
    };
    // SAFETY: Linux saved at least those components there, in the standard format.
    let extended =
        unsafe { core::slice::from_raw_parts_mut(context.extended, thread.xsave.size(thread.xsave.components)) };
    let mut cpu = Cpu { registers: GprSgx::default(), extended };
    let registers = &mut cpu.registers;
    convert!(context.registers, registers, |value| value as u64);
    // SAFETY: these only read. Cloister needs FSGSBASE on every platform.
    unsafe {
        asm!("rdfsbase {}", "rdgsbase {}", out(reg) registers.fs_base, out(reg) registers.gs_base, options(nostack))
    };

    thread.serve(&mut cpu, trap);

    convert!(cpu.registers, context.registers, word);
    context.selectors = SELECTORS;
    // SAFETY: the bases were checked at the entry, or read above, so they are canonical. We use neither.
    unsafe {
        asm!("wrfsbase {}", "wrgsbase {}", in(reg) cpu.registers.fs_base, in(reg) cpu.registers.gs_base, options(nostack))
    };
    // SAFETY: neither flag matters to us, and `rt_sigreturn` leaves both as it finds them.
    unsafe { asm!("push {}", "popfq", in(reg) cpu.registers.rflags & UNRESTORED_FLAGS) };
    selector.store(1, Relaxed);
}

impl Thread {
    /// Deals with a trap, and returns when there is enclave code to run.
    fn serve(&mut self, cpu: &mut Cpu<'_>, trap: Trap) {
        let components = self.xsave.components;
        if self.executor.core.is_inside() {
            let trap = if trap == Trap::Interrupt && self.lane.is_recalled.load(SeqCst) { Trap::Recall } else { trap };
            let ending = self.executor.trap(&mut self.machine.linux.lock(), cpu, trap);
            if self.goes_on(cpu, ending) {
                return;
            }
        }
        loop {
            while !self.mailbox.wait(Side::Processor, None) {}
            // SAFETY: it is our turn, and the host wrote a visit before it passed that.
            let Visit { state, is_one_step, .. } = unsafe { &*self.mailbox.value() };
            (cpu.registers, self.executor.is_one_step) = (state.registers, *is_one_step);
            let ending = if self.xsave.restore(components, &state.extended, cpu.extended) {
                self.executor.enter(&mut self.machine.linux.lock(), cpu)
            } else {
                Err(Ending::Faulted(Exception::PROTECTION))
            };
            if self.goes_on(cpu, ending) {
                return;
            }
        }
    }

    /// Accounts for what the processor has just done. If that ended the visit, it hands the registers back.
    fn goes_on(&mut self, cpu: &Cpu<'_>, outcome: Result<(), Ending>) -> bool {
        let tally = core::mem::take(&mut self.executor.core.tally);
        self.machine.counters.add(&tally);
        spend(self.machine.settings.costs.of(&tally));
        let Err(ending) = outcome else { return true };
        // SAFETY: it is our turn during a visit.
        let visit = unsafe { &mut *self.mailbox.value() };
        (visit.state.registers, visit.ending) = (cpu.registers, ending);
        self.xsave.copy(self.xsave.components, cpu.extended, &mut visit.state.extended);
        self.mailbox.pass(Side::Host);
        false
    }
}

/// Keeps the processor busy for some nanoseconds.
fn spend(cost: u64) {
    // The vDSO would use `rdtsc`.
    let now = || {
        let mut time = [0_u64; 2];
        // SAFETY: Linux writes a `struct timespec`. With these arguments the call cannot fail.
        let _ = unsafe {
            raw::syscall(linux::__NR_clock_gettime, [linux::CLOCK_MONOTONIC as usize, &raw mut time as usize])
        };
        time[0] * 1_000_000_000 + time[1]
    };
    if cost != 0 {
        let end = now() + cost;
        while now() < end {}
    }
}
