//! The Guardian at EL2. This crate drives the processor and the SMMU; `cloister-guardian-core` decides.
//!
//! It uses no second stage of translation. It runs with interrupts masked, and leaves the vector registers alone.

#![no_std]
#![no_main]

extern crate alloc;

mod console;
mod heap;
mod power;
mod processor;
mod registers;
mod smmu;
mod table;
mod trap;
mod view;

use core::arch::{asm, global_asm};
use core::panic::PanicInfo;

use cloister_guardian_core::{Guardian, Layout};
use cloister_guardian_format::board::{self, Provision};
use spin::mutex::SpinMutex;
use spin::{Once, RelaxStrategy};

use processor::Processor;
use registers::{read, write};
use view::Views;

/// The size of each core's stack. A refused table is undone at a depth of some 20 KiB.
const STACK: usize = 256 << 10;

global_asm!(
    include_str!("entry.s"),
    // Cached memory, then devices.
    mair = const 0x00ff,
    // 32-bit addresses and 4 KiB pages, with cached and shared walks.
    tcr = const 0x8080_3520_u64,
    // Translation, both caches, and a check of the stack's alignment.
    sctlr = const 0x30c5_183d,
    stack = const STACK,
    cores = const board::CORES,
    linux = const board::LINUX.start,
    guardian = const board::GUARDIAN.start,
    first_core = sym first_core,
    each_core = sym each_core,
    trap = sym trap::trap,
    unexpected = sym unexpected,
);

/// All of the monitor's state.
struct Monitor {
    guardian: Guardian<Processor>,
    views: Views,
}

// SAFETY: the reference counts in a `Guardian` are reached only through it, and so only under `MONITOR`'s lock.
unsafe impl Send for Monitor {}

static MONITOR: Once<SpinMutex<Monitor, Yield>> = Once::new();

/// Waits for the lock in a way that lets an emulator run the core that holds it.
struct Yield;

impl RelaxStrategy for Yield {
    fn relax() {
        // SAFETY: it is only a hint.
        unsafe { asm!("yield", options(nomem, nostack)) }
    }
}

extern "C" fn first_core() {
    // SAFETY: only the first core comes here.
    unsafe { heap::open() };
    // SAFETY: the trusted boot puts it at the start of the monitor's memory, before the image. Any bytes will do.
    let provision = unsafe { &*(board::GUARDIAN.start as *const Provision) };
    let Some(smmu) = smmu::Smmu::start() else { power::halt(format_args!("this machine has no SMMU that will do")) };
    let layout = Layout { memory: board::LINUX, devices: board::DEVICES, empty_table: table::Table::new().address() };
    let Some(guardian) = Guardian::new(Processor { smmu }, layout, provision) else {
        power::halt(format_args!("the signer's key is damaged"))
    };
    MONITOR.call_once(|| SpinMutex::new(Monitor { guardian, views: Views::new() }));
}

/// Sets the traps, and makes the next `eret` start Linux at `entry`.
extern "C" fn each_core(entry: usize) {
    /// EL1 is 64-bit. Writes to the translation registers trap, and so do SMC and the processor's own registers, some of
    /// which read the caches. Invalidating a cache by set also cleans it.
    const TRAPS: usize = 1 << 31 | 1 << 26 | 1 << 20 | 1 << 19 | 1 << 1;
    // Later processors have registers that the Guardian does not save, and ways to write memory that it does not check.
    const CORTEX_A72: usize = 0x4100_d080;
    if read!(midr_el1) & 0xff00_fff0 != CORTEX_A72 {
        power::halt(format_args!("this processor is not a Cortex-A72"));
    }
    // SAFETY: these shape only EL1, which has not started, and give it no way into EL2 but a trap.
    unsafe {
        write!(hcr_el2, TRAPS);
        write!(actlr_el2, 0);
        write!(vttbr_el2, 0);
        write!(vpidr_el2, read!(midr_el1));
        write!(vmpidr_el2, read!(mpidr_el1));
        // Linux has the vector registers, the timers and the counters.
        write!(cptr_el2, 0x33ff);
        write!(hstr_el2, 0);
        write!(cnthctl_el2, 3);
        write!(cntvoff_el2, 0);
        write!(mdcr_el2, read!(pmcr_el0) >> 11 & 0x1f);
        write!(sctlr_el1, 0x30d0_0800);
        write!(spsr_el2, view::KERNEL_MODE);
        write!(elr_el2, entry);
    }
}

extern "C" fn unexpected() -> ! {
    power::halt(format_args!("an exception in the monitor: {:#x} at {:#x}", read!(esr_el2), read!(elr_el2)))
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    // The message could hold a process's data.
    match info.location() {
        Some(location) => power::halt(format_args!("a fault in the monitor, at {location}")),
        None => power::halt(format_args!("a fault in the monitor")),
    }
}
