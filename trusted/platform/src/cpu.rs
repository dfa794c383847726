//! Running a thread's guest code.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;
use core::cell::RefCell;

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{AddressSpace, Fault};

/// `jmp *%gs:0`: how patched code makes a system call without trapping.
///
/// The registers are as for `syscall`, and `rcx` holds the address at which to go on. The two bytes before that address
/// must be a real `syscall` instruction, which is where an interrupted call starts again.
pub const GATE_JUMP: [u8; 8] = [0x65, 0xff, 0x24, 0x25, 0, 0, 0, 0];

/// Where [`GATE_JUMP`] works, the offset from GS of a byte that is not zero while the thread should enter the kernel.
pub const GATE_FLAG: u8 = 8;

/// The general registers, in the order of Linux's `struct sigcontext`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Serialize, Deserialize)]
#[repr(C)]
#[expect(missing_docs, reason = "the processor's manual names them")]
pub struct Registers {
    pub r8: usize,
    pub r9: usize,
    pub r10: usize,
    pub r11: usize,
    pub r12: usize,
    pub r13: usize,
    pub r14: usize,
    pub r15: usize,
    pub rdi: usize,
    pub rsi: usize,
    pub rbp: usize,
    pub rbx: usize,
    pub rdx: usize,
    pub rax: usize,
    pub rcx: usize,
    pub rsp: usize,
    pub rip: usize,
    pub rflags: usize,
}

impl Registers {
    /// The bit of `rflags` that makes the processor trap after each instruction.
    pub const TRAP_FLAG: usize = 1 << 8;
    /// The bit of `rflags` that makes string instructions run backwards.
    pub const DIRECTION_FLAG: usize = 1 << 10;
    /// The bit of `rflags` that makes a misaligned access fault.
    pub const ALIGNMENT_FLAG: usize = 1 << 18;

    /// The six arguments of a system call.
    pub fn arguments(&self) -> [usize; 6] {
        [self.rdi, self.rsi, self.rdx, self.r10, self.r8, self.r9]
    }
}

/// The bases of FS and GS. Each is zero or an address below the end of the address space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segments {
    /// The base of FS.
    pub fs: usize,
    /// The base of GS. A thread that sets one cannot use [`GATE_JUMP`].
    pub gs: usize,
}

/// An exception that guest code raised, in Linux's terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[repr(C)]
pub struct CpuFault {
    /// The signal that Linux sends for it.
    pub signal: u32,
    /// That signal's `si_code`.
    pub code: i32,
    /// That signal's `si_addr`.
    pub address: usize,
    /// The exception's vector.
    pub vector: usize,
    /// The error code that the processor pushed.
    pub error: usize,
}

/// Why [`Cpu::run`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// A system call. `rip` is past the instruction.
    Syscall,
    /// The same, from an instruction that could have used [`GATE_JUMP`] for much less.
    TrappedSyscall,
    /// A system call of another architecture, such as `int 0x80`.
    ForeignSyscall,
    /// An exception.
    Fault(CpuFault),
    /// [`Platform::interrupt`](crate::Platform::interrupt), or nothing at all.
    Interrupted,
}

/// A loop that runs a processor from some registers, and shows each exit to a function until that says to stop. Neither cell
/// is borrowed while that function runs.
pub type Driver = fn(&RefCell<Box<dyn Cpu>>, &RefCell<Registers>, &mut dyn FnMut(Exit) -> bool);

/// The body of a [`Driver`].
#[inline(always)]
pub fn drive(
    (cpu, registers): (&RefCell<Box<dyn Cpu>>, &RefCell<Registers>),
    serve: &mut dyn FnMut(Exit) -> bool,
    run: impl Fn(&mut dyn Cpu, &mut Registers) -> Exit,
) {
    loop {
        let exit = run(&mut **cpu.borrow_mut(), &mut registers.borrow_mut());
        if !serve(exit) {
            return;
        }
    }
}

/// One thread's processor. It keeps the parts of the context that system calls rarely need: the segment bases and the
/// extended state. A new one has them as a new program does.
pub trait Cpu: Any {
    /// Runs guest code from `registers` until the next system call, fault or interrupt. A full memory barrier comes first.
    fn run(&mut self, registers: &mut Registers) -> Exit;

    /// The quickest way to run it again and again.
    fn driver(&self) -> Driver {
        |cpu, registers, serve| drive((cpu, registers), serve, |cpu, registers| cpu.run(registers))
    }

    /// Moves a domain's thread to a new, empty domain, unless there is no room for one. All that the thread has used of the
    /// machine then counts towards that.
    fn relocate(&mut self) -> Option<Arc<dyn AddressSpace>> {
        None
    }

    /// The segment bases.
    fn segments(&self) -> Segments;

    /// Sets the segment bases.
    fn set_segments(&mut self, segments: Segments);

    /// The size of what [`Cpu::save_extended`] returns, and the mask of the XSAVE components in it.
    fn extended_layout(&self) -> (usize, u64);

    /// The floating-point and vector state, in XSAVE's standard format.
    fn save_extended(&mut self) -> Vec<u8>;

    /// Loads that state from bytes that the program may have changed. It fails if the processor would refuse them.
    fn load_extended(&mut self, state: &[u8]) -> Result<(), Fault>;

    /// Gives that state the values that a new program or signal handler starts with.
    fn reset_extended(&mut self);
}
