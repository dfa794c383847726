//! One thread's processor, and the second stage of handling an exception: what Linux would have made of it.

use alloc::vec::Vec;

use cloister_abi::linux::general as linux;
use cloister_bare::xsave::MXCSR;
use cloister_enclave::{counter, cpuid, disbelieve, map};
use cloister_gate::{Detour, Gate};
use cloister_platform::{Cpu, CpuFault, Exit, Fault, Registers, Segments};
use cloister_sgx_abi::{PageFault, vector};

use crate::instruction::{self, Instruction, LONGEST};
use crate::thread::Local;
use crate::{memory, stack_fault};

/// The bit of `rflags` that a fault leaves set.
const RESUME_FLAG: usize = 1 << 16;
/// #OF, which besides #BP is the only exception that Linux lets `int` raise.
const OVERFLOW: u8 = 4;

/// The processor of the thread that made it.
pub struct EnclaveCpu {
    gate: Gate,
    local: &'static Local,
}

pub fn is_canonical(address: usize) -> bool {
    address.wrapping_add(1 << 47) < 1 << 48
}

/// The guest's bytes from `address`, up to the first that faults.
fn code(address: usize) -> impl Iterator<Item = u8> {
    let byte = |address| {
        let mut byte = [0];
        (memory::contents().read(address, &mut byte) == 1).then_some(byte[0])
    };
    (address..map().free().end).map_while(byte)
}

fn signal(signal: u32, code: u32, address: usize, vector: u8, error: usize) -> Exit {
    Exit::Fault(CpuFault { signal, code: code.cast_signed(), address, vector: vector.into(), error })
}

fn protection_fault(error: usize) -> Exit {
    signal(linux::SIGSEGV, linux::SI_KERNEL, 0, vector::PROTECTION, error)
}

impl EnclaveCpu {
    /// # Safety
    /// `local` must be the calling thread's, and have no other processor.
    pub unsafe fn new(local: &'static Local) -> Self {
        // SAFETY: the caller vouches for the block.
        Self::with(unsafe { Gate::new(&local.block, Detour::Trap) }, local)
    }

    /// # Safety
    /// As for [`EnclaveCpu::new`].
    pub unsafe fn for_domains(local: &'static Local) -> Self {
        // SAFETY: the caller vouches for the block.
        Self::with(unsafe { Gate::for_domains(&local.block) }, local)
    }

    fn with(mut gate: Gate, local: &'static Local) -> Self {
        gate.set_segments(Segments::default());
        gate.reset_extended();
        Self { gate, local }
    }

    /// What the kernel should hear of an exception. With `None`, the guest goes on.
    fn interpret(&mut self, registers: &mut Registers, fault: CpuFault) -> Option<Exit> {
        let (rip, vector) = (registers.rip, u8::try_from(fault.vector).ok()?);
        let is_guests = map().free().contains(&rip);
        if is_guests && matches!(vector, vector::INVALID_OPCODE | vector::PROTECTION) {
            // The processor has just fetched these bytes. If they have gone, running them again will say so.
            let (instruction, length) = instruction::decode(code(rip))?;
            if instruction != Instruction::Other {
                return self.emulate(instruction, length, registers);
            }
        }
        Some(match vector {
            vector::PAGE => signal(linux::SIGSEGV, linux::SEGV_MAPERR, fault.address, vector, fault.error),
            // This is how a jump out of the enclave faults. For the guest, nothing is mapped there.
            vector::PROTECTION if !is_guests && is_canonical(rip) => {
                let error = (PageFault::USER | PageFault::FETCH).bits();
                signal(linux::SIGSEGV, linux::SEGV_MAPERR, rip, vector::PAGE, error as usize)
            }
            vector::STACK => {
                if !stack_fault::is_certain(&Vec::from_iter(code(rip).take(LONGEST)), registers)? {
                    disbelieve(vector);
                }
                signal(linux::SIGBUS, linux::SI_KERNEL, 0, vector, 0)
            }
            vector::DIVIDE => signal(linux::SIGFPE, linux::FPE_INTDIV, rip, vector, 0),
            vector::DEBUG => signal(linux::SIGTRAP, linux::TRAP_BRKPT, rip, vector, 0),
            vector::BREAKPOINT => signal(linux::SIGTRAP, linux::SI_KERNEL, 0, vector, 0),
            vector::INVALID_OPCODE => signal(linux::SIGILL, linux::ILL_ILLOPN, rip, vector, 0),
            vector::ALIGNMENT => signal(linux::SIGBUS, linux::BUS_ADRALN, 0, vector, 0),
            vector::X87 | vector::SIMD => signal(linux::SIGFPE, self.arithmetic_code(vector)?, rip, vector, 0),
            _ => signal(linux::SIGSEGV, linux::SI_KERNEL, 0, vector, fault.error),
        })
    }

    /// Does what an instruction would have done outside an enclave.
    fn emulate(&self, instruction: Instruction, length: usize, registers: &mut Registers) -> Option<Exit> {
        let exit = match instruction {
            Instruction::Syscall => {
                (registers.rcx, registers.r11) = (registers.rip + length, registers.rflags & !RESUME_FLAG);
                Some(Exit::TrappedSyscall)
            }
            Instruction::Interrupt(0x80) => Some(Exit::ForeignSyscall),
            Instruction::Interrupt(vector::BREAKPOINT) => {
                Some(signal(linux::SIGTRAP, linux::SI_KERNEL, 0, vector::BREAKPOINT, 0))
            }
            Instruction::Interrupt(OVERFLOW) => Some(signal(linux::SIGSEGV, linux::SI_KERNEL, 0, OVERFLOW, 0)),
            // The error code names the entry of the interrupt table.
            Instruction::Interrupt(number) => return Some(protection_fault(usize::from(number) << 3 | 2)),
            Instruction::Privileged | Instruction::Other => return Some(protection_fault(0)),
            Instruction::Cpuid => {
                [registers.rax, registers.rbx, registers.rcx, registers.rdx] =
                    cpuid::emulate(registers.rax as u64, registers.rcx as u64).map(|value| value as usize);
                None
            }
            Instruction::Rdtsc | Instruction::Rdtscp => {
                let count = counter::read(self.local.counter.get());
                [registers.rax, registers.rdx] =
                    [count & 0xffff_ffff, count >> 32].map(|half| half.try_into().unwrap_or(0));
                if instruction == Instruction::Rdtscp {
                    // The number of the processor, which only the host knows.
                    registers.rcx = 0;
                }
                None
            }
        };
        registers.rip += length;
        registers.rflags &= !RESUME_FLAG;
        exit
    }

    /// The `si_code` of the floating-point exception that is raised and not masked, if there is one.
    fn arithmetic_code(&mut self, vector: u8) -> Option<u32> {
        let state = self.gate.save_extended();
        let word = |at: usize| u16::from_le_bytes([state[at], state[at + 1]]);
        let (raised, masked) =
            if vector == vector::X87 { (word(2), word(0)) } else { (word(MXCSR.start), word(MXCSR.start) >> 7) };
        let codes = [
            (0x01, linux::FPE_FLTINV),
            (0x04, linux::FPE_FLTDIV),
            (0x08, linux::FPE_FLTOVF),
            (0x12, linux::FPE_FLTUND),
            (0x20, linux::FPE_FLTRES),
        ];
        codes.into_iter().find(|(bits, _)| raised & !masked & bits != 0).map(|(_, code)| code)
    }
}

impl Cpu for EnclaveCpu {
    fn run(&mut self, registers: &mut Registers) -> Exit {
        loop {
            // An enclave cannot step itself, and has no breakpoints to resume from.
            registers.rflags &= !(Registers::TRAP_FLAG | RESUME_FLAG);
            let exit = match self.gate.run(registers) {
                Exit::Fault(fault) => self.interpret(registers, fault),
                exit => Some(exit),
            };
            if let Some(exit) = exit {
                return exit;
            }
        }
    }

    fn segments(&self) -> Segments {
        self.gate.segments()
    }

    fn set_segments(&mut self, segments: Segments) {
        self.gate.set_segments(segments);
    }

    fn extended_layout(&self) -> (usize, u64) {
        self.gate.extended_layout()
    }

    fn save_extended(&mut self) -> Vec<u8> {
        self.gate.save_extended()
    }

    fn load_extended(&mut self, state: &[u8]) -> Result<(), Fault> {
        self.gate.load_extended(state)
    }

    fn reset_extended(&mut self) {
        self.gate.reset_extended();
    }
}
