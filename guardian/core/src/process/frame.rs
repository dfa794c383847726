//! What a signal's handler finds on its stack, and the alternate stack.

use cloister_abi::Errno;
use cloister_abi::linux::general::{SS_AUTODISARM, SS_DISABLE, SS_ONSTACK};
use cloister_abi::syscalls::low;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::Registers;
use super::switch::untagged;

pub const MIN_ALTERNATE_STACK: usize = 5120;
const FPSIMD_MAGIC: u32 = 0x4650_8001;
const FPSIMD_SIZE: u32 = 528;
/// The header of the record that holds a syndrome.
const SYNDROME: [u32; 2] = [0x4553_5201, 16];
/// The mode, and the masks of interrupts.
const PRIVILEGED_FLAGS: usize = 0x3df;

/// A thread's latest abort.
#[derive(Clone, Copy, Default)]
pub struct Abort {
    pub syndrome: usize,
    /// With its tag.
    pub address: usize,
}

/// A `siginfo_t`.
pub type Info = [usize; 16];

/// A `stack_t`. It has no size if there is none.
#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct AlternateStack {
    start: usize,
    flags: usize,
    size: usize,
}

impl AlternateStack {
    fn disarms(self) -> bool {
        low(self.flags) & SS_AUTODISARM != 0
    }

    fn holds(self, sp: usize) -> bool {
        !self.disarms() && sp > self.start && sp - self.start <= self.size
    }

    /// Its top, unless there is none or a thread with this stack pointer is on it already.
    pub fn top_from(self, sp: usize) -> Option<usize> {
        (self.size != 0 && !self.holds(sp)).then_some(self.start.wrapping_add(self.size))
    }

    /// Whether a frame that ends at `top` is on it, and starts below it.
    pub fn is_overrun(self, top: usize, start: usize) -> bool {
        top > self.start && top - self.start <= self.size && start < self.start
    }

    /// What is left of it while a handler runs.
    pub fn in_handler(self) -> Self {
        if self.disarms() { Self::default() } else { self }
    }

    /// As a thread with this stack pointer is told of it.
    pub fn seen_from(self, sp: usize) -> Self {
        let state = if self.size == 0 { SS_DISABLE } else { u32::from(self.holds(sp)) * SS_ONSTACK };
        Self { flags: (state | low(self.flags) & SS_AUTODISARM) as usize, ..self }
    }

    /// The stack that takes its place, when a thread with this stack pointer asks for `new`.
    pub fn replaced(self, new: Self, sp: usize) -> Result<Self, Errno> {
        match low(new.flags) & !SS_AUTODISARM {
            _ if self.holds(sp) => Err(Errno::EPERM),
            SS_DISABLE => Ok(Self { start: 0, size: 0, ..new }),
            0 | SS_ONSTACK if new.size < MIN_ALTERNATE_STACK => Err(Errno::ENOMEM),
            0 | SS_ONSTACK => Ok(new),
            _ => Err(Errno::EINVAL),
        }
    }
}

/// Linux's `rt_sigframe` on arm64, and then the record that chains it to the interrupted function.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Frame {
    pub info: Info,
    flags_and_link: [usize; 2],
    pub stack: AlternateStack,
    pub blocked: usize,
    padding: [usize; 16],
    fault_address: usize,
    general: [usize; 31],
    sp: usize,
    pc: usize,
    flags: usize,
    alignment: usize,
    fpsimd: [u32; 2],
    fp_status: u32,
    fp_control: u32,
    vectors: [u128; 32],
    next: [u32; 2],
    syndrome: usize,
    reserved: [u8; 4096 - 16 - FPSIMD_SIZE as usize],
    pub record: [usize; 2],
}

impl Frame {
    /// One that holds these registers, and zeros in the fields that are left to fill in.
    pub fn saving(registers: &Registers, stack: AlternateStack, abort: Abort) -> Self {
        Self {
            fault_address: untagged(abort.address),
            next: if abort.syndrome == 0 { [0; 2] } else { SYNDROME },
            syndrome: abort.syndrome,
            stack: if stack.size == 0 { stack.seen_from(0) } else { stack },
            general: registers.general,
            sp: registers.sp,
            pc: registers.pc,
            flags: registers.flags,
            fpsimd: [FPSIMD_MAGIC, FPSIMD_SIZE],
            fp_status: low(registers.fp_status),
            fp_control: low(registers.fp_control),
            vectors: registers.vectors,
            record: [registers.general[29], registers.general[30]],
            ..Self::new_zeroed()
        }
    }

    /// The registers that it holds, if it is whole. It has no `tls`.
    pub fn registers(&self, tls: usize) -> Option<Registers> {
        let is_whole = self.fpsimd == [FPSIMD_MAGIC, FPSIMD_SIZE] && matches!(self.next, [0, 0] | SYNDROME);
        (is_whole && self.flags & PRIVILEGED_FLAGS == 0).then_some(Registers {
            vectors: self.vectors,
            general: self.general,
            sp: self.sp,
            pc: self.pc,
            flags: self.flags & Registers::FLAGS,
            tls,
            fp_status: self.fp_status as usize,
            fp_control: self.fp_control as usize,
        })
    }
}
