//! The real processor, as the Guardian's logic sees it.

use core::arch::asm;
use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use core::{fmt, ptr};

use cloister_guardian_core::{Control, Machine};
use cloister_guardian_format::PAGE;
use cloister_guardian_format::board::LINUX;

use crate::registers::{read, write};
use crate::smmu::Smmu;
use crate::{console, heap};

/// The size of a cache line on the Cortex-A72.
const LINE: usize = 64;

pub struct Processor {
    pub smmu: Smmu,
}

/// A pointer to bytes of Linux's memory, where no Rust object lives. The logic never asks for others.
fn linux(address: usize, size: usize) -> *mut u8 {
    assert!(LINUX.contains(&address) && size <= LINUX.end - address);
    address as *mut u8
}

fn word(address: usize) -> &'static AtomicUsize {
    assert!(address.is_multiple_of(size_of::<usize>()));
    // SAFETY: it is aligned, and mapped for good.
    unsafe { AtomicUsize::from_ptr(linux(address, size_of::<usize>()).cast()) }
}

/// Gives each register's name once, for reading and for writing.
macro_rules! controls {
    ($($variant:ident $name:ident,)*) => {
        fn control(&self, register: Control) -> usize {
            match register { $(Control::$variant => read!($name),)* }
        }

        fn set_control(&mut self, register: Control, value: usize) {
            // SAFETY: these are EL1's, and do not affect the monitor.
            unsafe { match register { $(Control::$variant => write!($name, value),)* } }
        }
    };
}

impl Machine for Processor {
    fn load(&self, address: usize) -> usize {
        word(address).load(Ordering::Relaxed)
    }

    fn store(&mut self, address: usize, value: usize) {
        word(address).store(value, Ordering::Release);
        // SAFETY: a barrier changes nothing.
        unsafe { asm!("dsb ishst", options(nostack)) }
    }

    fn exchange(&mut self, address: usize, old: u32, new: u32) -> u32 {
        assert!(address.is_multiple_of(size_of::<u32>()));
        // SAFETY: it is aligned, and mapped for good.
        let word = unsafe { AtomicU32::from_ptr(linux(address, size_of::<u32>()).cast()) };
        word.compare_exchange(old, new, Ordering::SeqCst, Ordering::SeqCst).unwrap_or_else(|seen| seen)
    }

    fn read(&self, address: usize, bytes: &mut [u8]) {
        // SAFETY: both are mapped, and they are apart. Another core may be writing, but any bytes will do, and the
        // barrier keeps the compiler from reading them again.
        unsafe {
            ptr::copy_nonoverlapping(linux(address, bytes.len()), bytes.as_mut_ptr(), bytes.len());
            asm!("dmb ishld /* {} */", in(reg) bytes.as_mut_ptr(), options(nostack));
        }
    }

    fn write(&mut self, address: usize, bytes: &[u8]) {
        // SAFETY: both are mapped, and they are apart.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), linux(address, bytes.len()), bytes.len()) }
    }

    fn forget_translations(&mut self) {
        // SAFETY: this only empties caches.
        unsafe { asm!("dsb ish", "tlbi vmalle1is", "dsb ish", "isb", options(nostack)) }
    }

    fn forget_translation(&mut self, address: usize) {
        // SAFETY: this only empties caches.
        unsafe { asm!("dsb ish", "tlbi vaae1is, {}", "dsb ish", "isb", in(reg) address / PAGE, options(nostack)) }
    }

    fn write_back(&mut self, frame: usize) {
        for line in (frame..frame + PAGE).step_by(LINE) {
            // SAFETY: it is mapped, and cleaning loses nothing.
            unsafe { asm!("dc civac, {}", in(reg) linux(line, LINE), options(nostack)) }
        }
        // SAFETY: a barrier changes nothing.
        unsafe { asm!("dsb sy", options(nostack)) }
    }

    fn forget_instructions(&mut self, frame: usize) {
        self.write_back(frame);
        // SAFETY: this only empties caches.
        unsafe { asm!("ic ialluis", "dsb ish", options(nostack)) }
    }

    fn set_dma(&mut self, frame: usize, open: bool) {
        self.smmu.set(frame, open);
    }

    controls! {
        Sctlr sctlr_el1, Ttbr0 ttbr0_el1, Ttbr1 ttbr1_el1, Tcr tcr_el1, Afsr0 afsr0_el1, Afsr1 afsr1_el1,
        Esr esr_el1, Far far_el1, Mair mair_el1, Amair amair_el1, Contextidr contextidr_el1,
    }

    fn spare_memory(&self) -> usize {
        heap::spare()
    }

    fn report(&mut self, message: fmt::Arguments<'_>) {
        console::report(message);
    }
}
