//! One thread's processor.

use alloc::vec::Vec;
use core::any::Any;
use core::arch::asm;
use core::arch::x86_64::__cpuid_count;
use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use cloister_bare::xsave::{AREA_SIZE, Area, COMPONENTS, INITIAL, MXCSR};
use cloister_platform::sync::Once;
use cloister_platform::{Cpu, Driver, Exit, Fault, Registers, Segments, drive};

use crate::block::Block;
use crate::crossing::{self, Cause, DOMAIN_FLAGS, Detour, PLAIN_FLAGS, address};

/// Places in an XSAVE area.
const MXCSR_MASK: Range<usize> = 28..32;
const XMM: Range<usize> = 160..416;
const HEADER: Range<usize> = 512..576;
/// The bit for xmm0 to xmm15 in the header's first byte.
const SSE: u8 = 0b10;

struct Layout {
    size: usize,
    components: u64,
    /// The bits of MXCSR that may be set.
    mxcsr_mask: u32,
}

/// CPUID is slow in a virtual machine, so the first thread asks for all.
fn layout() -> &'static Layout {
    static LAYOUT: Once<Layout> = Once::new();
    LAYOUT.call_once(|| {
        let enabled: u32;
        // SAFETY: the launcher has checked that XSAVE is enabled. This only reads XCR0.
        unsafe { asm!("xgetbv", in("ecx") 0, out("eax") enabled, out("edx") _, options(nomem, nostack)) };
        let components = u64::from(enabled) & COMPONENTS;
        let ends = (2..32).filter(|index| components >> index & 1 == 1).map(|index| __cpuid_count(0xd, index));
        let size = ends.map(|leaf| (leaf.ebx + leaf.eax) as usize).fold(HEADER.end, usize::max);
        assert!(size <= AREA_SIZE, "found an XSAVE area of {size} bytes");
        Layout { size, components, mxcsr_mask: word(&save(components).0, MXCSR_MASK) }
    })
}

fn word(area: &[u8], place: Range<usize>) -> u32 {
    area[place].try_into().map_or(0, u32::from_le_bytes)
}

fn save(components: u64) -> Area {
    let mut area = Area([0; AREA_SIZE]);
    // SAFETY: the area is aligned, and `layout` checks that it is large enough.
    unsafe { asm!("xsave64 [{}]", in(reg) &raw mut area, in("rax") components, in("edx") 0, options(nostack)) };
    area
}

/// # Safety
/// The area's header and MXCSR must be valid.
unsafe fn restore(area: &Area) {
    // SAFETY: the area is aligned and valid. The kernel does no floating-point arithmetic, so the guest's rounding and
    // exception modes mean nothing to it.
    unsafe {
        asm!("xrstor64 [{}]", in(reg) area, in("rax") layout().components, in("edx") 0, clobber_abi("sysv64"), options(nostack))
    };
}

fn write_fs(base: usize) {
    // SAFETY: the launcher has checked for FSGSBASE. The kernel has no thread-local storage, so only the gate and the guest
    // use FS.
    unsafe { asm!("wrfsbase {}", in(reg) base, options(nomem, nostack, preserves_flags)) };
}

/// The processor of the thread that made it.
pub struct Gate {
    block: &'static Block,
    serves_domains: bool,
}

impl Gate {
    /// Makes the calling thread ready to run guest code.
    ///
    /// # Safety
    /// `block` must be the calling thread's, and have no other processor.
    pub unsafe fn new(block: &'static Block, detour: Detour) -> Self {
        let detour = match detour {
            Detour::Return => crossing::gate_by_return,
            Detour::Trap => crossing::gate_by_trap,
        };
        block.gate.store(address(crossing::gate_syscall), Relaxed);
        block.detour.store(address(detour), Relaxed);
        block.guest_gs.store(0, Relaxed);
        block.this.store(&raw const *block as usize, Relaxed);
        block.view.base.store(0, Relaxed);
        block.claim_gs();
        Self { block, serves_domains: false }
    }

    /// Makes the calling thread ready to run domains' code. In its [`Segments`], `gs` is the start of the slot, and `fs` is
    /// only a number that the domain can read.
    ///
    /// # Safety
    /// As for [`Gate::new`].
    pub unsafe fn for_domains(block: &'static Block) -> Self {
        block.view.gate.store(address(crossing::domain_syscall), Relaxed);
        write_fs((&raw const block.view).addr());
        // SAFETY: the caller vouches for the block.
        Self { serves_domains: true, ..unsafe { Self::new(block, Detour::Trap) } }
    }

    fn run_domain(&mut self, registers: &mut Registers) -> Cause {
        registers.rflags = registers.rflags & DOMAIN_FLAGS | PLAIN_FLAGS;
        // SAFETY: the block is this thread's, as a `Gate` cannot be sent. Only this type writes FS and GS.
        let cause = unsafe { crossing::cross(crossing::domain_enter, self.block, registers) };
        if cause == Cause::Syscall || registers.rip != address(crossing::domain_syscall) {
            return cause;
        }
        // It was stopped just as it arrived. An interrupt stays pending for the next run.
        (registers.rip, registers.r11) = (registers.rcx, registers.rflags);
        Cause::Syscall
    }

    fn vectors(&mut self) -> &mut [u8; XMM.end - XMM.start] {
        // SAFETY: only this thread touches them, and otherwise only inside `run`. The sizes are equal.
        unsafe { &mut *self.block.vectors.get().cast() }
    }
}

impl Cpu for Gate {
    /// A processor predicts each return from the latest call. In this loop no call is open while the guest runs, so the guest's
    /// returns and the kernel's are all predicted.
    fn driver(&self) -> Driver {
        #[inline(always)]
        fn run(cpu: &mut dyn Cpu, registers: &mut Registers) -> Exit {
            match (cpu as &mut dyn Any).downcast_mut::<Gate>() {
                Some(gate) => gate.run(registers),
                None => cpu.run(registers),
            }
        }
        |cpu, registers, serve| drive((cpu, registers), serve, run)
    }

    #[inline(always)]
    fn run(&mut self, registers: &mut Registers) -> Exit {
        let cause = if self.serves_domains {
            self.run_domain(registers)
        } else {
            // SAFETY: the block is this thread's, as a `Gate` cannot be sent, and GS points to it whenever the kernel
            // runs. Ordinary code could overwrite the kernel: an application that has any is one trust domain.
            unsafe { crossing::cross(crossing::gate_enter, self.block, registers) }
        };
        match cause {
            Cause::Syscall => Exit::Syscall,
            Cause::TrappedSyscall => Exit::TrappedSyscall,
            Cause::ForeignSyscall => Exit::ForeignSyscall,
            // SAFETY: this thread's handler wrote it, and has returned.
            Cause::Fault => Exit::Fault(unsafe { *self.block.fault.get() }),
            Cause::Interrupted => {
                self.block.interrupted.store(false, SeqCst);
                Exit::Interrupted
            }
        }
    }

    fn segments(&self) -> Segments {
        if self.serves_domains {
            return Segments {
                fs: self.block.view.thread_pointer.load(Relaxed),
                gs: self.block.view.base.load(Relaxed),
            };
        }
        let fs;
        // SAFETY: the launcher has checked for FSGSBASE.
        unsafe { asm!("rdfsbase {}", out(reg) fs, options(nomem, nostack, preserves_flags)) };
        Segments { fs, gs: self.block.guest_gs.load(Relaxed) }
    }

    fn set_segments(&mut self, segments: Segments) {
        if self.serves_domains {
            self.block.view.thread_pointer.store(segments.fs, Relaxed);
            self.block.view.base.store(segments.gs, Relaxed);
            self.block.claim_gs();
        } else {
            write_fs(segments.fs);
            self.block.guest_gs.store(segments.gs, Relaxed);
        }
    }

    fn extended_layout(&self) -> (usize, u64) {
        (layout().size, layout().components)
    }

    fn save_extended(&mut self) -> Vec<u8> {
        // With room for the trailer of a signal frame.
        let mut state = Vec::with_capacity(layout().size + size_of::<u32>());
        state.extend_from_slice(&save(layout().components).0[..layout().size]);
        state[XMM].copy_from_slice(self.vectors());
        state[HEADER.start] |= SSE;
        state
    }

    fn load_extended(&mut self, state: &[u8]) -> Result<(), Fault> {
        let layout = layout();
        let mut area = Area([0; AREA_SIZE]);
        area.0[..layout.size].copy_from_slice(state.get(..layout.size).ok_or(Fault)?);
        let (present, reserved) = area.0[HEADER].split_first_chunk().ok_or(Fault)?;
        let is_valid = u64::from_le_bytes(*present) & !layout.components == 0
            && reserved.iter().all(|&byte| byte == 0)
            && word(&area.0, MXCSR) & !layout.mxcsr_mask == 0;
        if !is_valid {
            return Err(Fault);
        }
        if area.0[HEADER.start] & SSE == 0 {
            area.0[XMM].fill(0);
        }
        self.vectors().copy_from_slice(&area.0[XMM]);
        // SAFETY: those are the conditions under which XRSTOR faults in the standard format.
        unsafe { restore(&area) };
        Ok(())
    }

    fn reset_extended(&mut self) {
        self.vectors().fill(0);
        // SAFETY: the header is all zeros, and MXCSR has its value at reset.
        unsafe { restore(&INITIAL) };
    }
}
