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
use cloister_sgx_driver::signals::{ALL_BUT_FAULTS, Action, Context, FAULTS, Info, set_signal_mask, trap_system_calls};

use super::execute::{Executor, Trap};
use super::link::{Ending, INTERRUPT, Lane, Link, Mailbox, Side, Visit};
use super::process::{STACK_SIZE, crash};
use super::{Machine, frame};
use crate::ARCH_SET_CPUID;
use crate::processor::{Cpu, Exception, Xsave};

/// The part of a lane's stack on which it starts, and keeps its `Thread`. The rest is for signals.
pub const STARTING_STACK_SIZE: usize = 32 << 10;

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

pub fn install_handler() -> Result<(), Errno> {
    FAULTS.into_iter().chain([INTERRUPT]).try_for_each(|signal| {
        // SAFETY: `entry` is such a handler.
        unsafe { Action::new(entry).install(signal) }.map(drop)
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
    // SAFETY: the signal stack is ours, and far larger than the handler needs. This frame never ends. Linux only reads
    // the stack's description and the selector. The model runs neither `cpuid` nor `rdtsc` on this thread.
    let prepare = || unsafe {
        anchor.write(Anchor { thread: &raw mut thread, selector: AtomicU8::new(0) });
        raw::syscall(linux::__NR_sigaltstack, [signal_stack.as_ptr() as usize])?;
        trap_system_calls(Some((*anchor).selector.as_ptr()))?;
        if machine.settings.forbids_rdtsc {
            raw::syscall(linux::__NR_prctl, [prctl::PR_SET_TSC, prctl::PR_TSC_SIGSEGV].map(|value| value as usize))?;
        }
        // Not every processor can make `cpuid` fault.
        raw::syscall(linux::__NR_arch_prctl, [ARCH_SET_CPUID as usize, 0]).or_else(|error| match error {
            Errno::ENODEV => Ok(0),
            error => Err(error),
        })
    };
    if let Err(error) = { prepare }() {
        crash("set up a thread", error);
    }
    set_signal_mask(ALL_BUT_FAULTS & !(1 << (INTERRUPT - 1)));
    // SAFETY: the handler takes the thread over, and never comes back here.
    unsafe { asm!("ud2", options(noreturn)) }
}

/// Linux leaves the alignment check on if the enclave had set it.
#[unsafe(naked)]
extern "C" fn entry() {
    naked_asm!("pushfq", "and dword ptr [rsp], ~{}", "popfq", "jmp {}", const Registers::ALIGNMENT_FLAG, sym handle)
}

extern "C" fn handle(signal: u32, info: &Info, context: &mut Context) {
    // SAFETY: only a lane unblocks signals, after it has anchored its thread. Handlers do not nest.
    let (selector, thread) = unsafe {
        let anchor = &*(context.stack[0] as *const Anchor);
        (&anchor.selector, &mut *anchor.thread)
    };
    selector.store(0, Relaxed);
    let (trap, size) = (frame::trap(signal, info, context), thread.xsave.size(thread.xsave.components));
    // SAFETY: this is the handler of that signal, and it uses neither FS nor GS.
    unsafe { frame::edit(context, size, |cpu| thread.serve(cpu, trap)) };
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
