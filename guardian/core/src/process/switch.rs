//! The switch between a protected thread and Linux, in both directions.

use cloister_guardian_format::{PAGE, Rights};

use super::frame::Abort;
use super::{Registers, Running, Thread};
use crate::memory::{Miss, Need};
use crate::{Guardian, Machine, Refused};

/// The size of an instruction.
pub const INSTRUCTION: usize = 4;

// The classes of exception, in the top of a syndrome.
const CLASS_SHIFT: u32 = 26;
const SYSTEM_CALL: usize = 0x15;
const INSTRUCTION_ABORT: usize = 0x20;
const MISALIGNED_PC: usize = 0x22;
const DATA_ABORT: usize = 0x24;
// The rest of an abort's syndrome.
const LONG_INSTRUCTION: usize = 1 << 25;
/// These two bits are the Guardian's, in place of the size of the access. With the first, no page would help.
const FORBIDDEN: usize = 1 << 23;
/// The process needs a copy of the page.
const BUSY: usize = 1 << 22;
const CACHE_MAINTENANCE: usize = 1 << 8;
const WRITE: usize = 1 << 6;
const STATUS: usize = 0x3f;
/// Translation, access flag and permission faults, at any level.
const PAGE_FAULTS: core::ops::Range<usize> = 4..16;
const NO_PAGE: usize = 7;

/// The processor ignores the top byte of an address.
pub fn untagged(address: usize) -> usize {
    ((address << 8).cast_signed() >> 8).cast_unsigned()
}

/// The translation in which a protected thread runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View {
    /// The root of its tables.
    pub root: usize,
    /// An address space identifier that Linux cannot use.
    pub asid: u16,
}

/// Why a thread stopped running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exception {
    /// Something that it did.
    Synchronous {
        /// `ESR_EL1`.
        syndrome: usize,
        /// `FAR_EL1`.
        address: usize,
    },
    /// An interrupt.
    Asynchronous,
}

/// All that Linux learns of an exception. Every other register is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handover {
    /// What Linux is to handle. It may differ from what happened.
    pub exception: Exception,
    /// x0 to x5: the arguments that a system call uses.
    pub arguments: [usize; 6],
    /// x8: its number.
    pub number: usize,
    /// The name of the thread.
    pub name: usize,
}

impl Handover {
    /// The register that holds the name.
    pub const NAME_REGISTER: usize = 19;
    /// The program counter that Linux sees. It shows that it wants a call repeated by moving this back.
    pub const PC: usize = 2 * INSTRUCTION;
}

/// The registers by which Linux says how a system call ended. All others are ignored.
#[derive(Clone, Copy)]
pub struct Outcome {
    pub x0: usize,
    pub pc: usize,
    pub x8: usize,
}

impl<M: Machine> Guardian<M> {
    /// The registers of the protected thread that a core is running, if it is running one.
    pub fn registers(&mut self, core: usize) -> Option<&mut Registers> {
        self.cores[core].running.as_mut().map(|running| &mut running.thread.registers)
    }

    pub(crate) fn resume(&mut self, core: usize, root: usize, name: usize, outcome: Outcome) -> Result<(), Miss> {
        self.with_thread(root, name, |this, thread| {
            this.settle(thread, outcome)?;
            thread.signals.end_wait();
            if let Some(Need { address, access, .. }) = thread.fault.take() {
                // This only spares the thread a second fault.
                let _ = this.user_byte(root, address, access);
            }
            Ok(())
        })?;
        let asid = *self.cloaked.get(&root).ok_or(Refused)?;
        let thread = self.space(root)?.threads.remove(&name).ok_or(Refused)?;
        self.cores[core].running = Some(Running { view: View { root, asid }, thread });
        Ok(())
    }

    /// Handles an exception from the running thread, whose registers have been stored. With no handover, it goes on.
    pub fn exception(&mut self, core: usize, exception: Exception) -> Option<Handover> {
        let Running { view: view @ View { root, .. }, mut thread } = self.cores[core].running.take()?;
        self.counts.traps += 1;
        if !self.has_room(0) {
            self.stop(root, "the Guardian is out of memory");
        }
        let handover = self.handle(&mut thread, exception);
        match (self.spaces.get_mut(&root), handover) {
            (Some(_), None) => self.cores[core].running = Some(Running { view, thread }),
            (Some(space), Some(_)) => _ = space.threads.insert(thread.name, thread),
            // Linux finds out when it tries to resume the thread, and then kills the process.
            (None, _) => {
                return Some(Handover { number: usize::MAX, ..thread.handover(synchronous(SYSTEM_CALL, 0, 0)) });
            }
        }
        handover
    }

    fn handle(&mut self, thread: &mut Thread, exception: Exception) -> Option<Handover> {
        let Exception::Synchronous { syndrome, address } = exception else { return Some(thread.handover(exception)) };
        let class = syndrome >> CLASS_SHIFT & 0x3f;
        let access = match class {
            SYSTEM_CALL => return self.system_call(thread, synchronous(SYSTEM_CALL, 0, 0)),
            INSTRUCTION_ABORT => Rights::EXECUTE,
            DATA_ABORT if syndrome & (WRITE | CACHE_MAINTENANCE) == WRITE => Rights::WRITE,
            DATA_ABORT => Rights::READ,
            MISALIGNED_PC => return Some(thread.abort(class, 0, thread.registers.pc)),
            // The address is left from some earlier fault, which Linux may not have seen.
            _ => return Some(thread.handover(Exception::Synchronous { syndrome, address: 0 })),
        };
        let mut details = syndrome & (WRITE | CACHE_MAINTENANCE | STATUS);
        if PAGE_FAULTS.contains(&(syndrome & STATUS)) {
            match self.user_byte(thread.root, untagged(address), access) {
                Ok(_) => return None,
                Err(Miss::Absent(need)) => details |= thread.await_page(need),
                Err(Miss::Forbidden) => details |= FORBIDDEN,
            }
        }
        Some(thread.abort(class, details, address))
    }
}

impl Thread {
    pub(super) fn handover(&self, exception: Exception) -> Handover {
        Handover { exception, arguments: [0; 6], number: 0, name: self.name }
    }

    /// Linux learns the page, and not the place in it.
    fn abort(&mut self, class: usize, details: usize, address: usize) -> Handover {
        self.signals.abort = Abort { syndrome: syndrome(class, details & !(FORBIDDEN | BUSY)), address };
        self.handover(synchronous(class, details, untagged(address) - address % PAGE))
    }

    /// Gives what the syndrome must add.
    fn await_page(&mut self, need: Need) -> usize {
        self.fault = Some(need);
        if need.is_busy { BUSY } else { 0 }
    }

    /// Makes it look as if the thread had touched a page that its system call needs. It then makes the call again.
    pub(super) fn fault_for(&mut self, need: Need) -> Handover {
        self.registers.pc = self.registers.pc.wrapping_sub(INSTRUCTION);
        let details = NO_PAGE | self.await_page(need) | if need.access == Rights::WRITE { WRITE } else { 0 };
        self.abort(DATA_ABORT, details, need.address)
    }

    /// Has Linux send the thread SIGSEGV for its stack.
    pub(super) fn stack_fault(&mut self) -> Handover {
        self.abort(DATA_ABORT, FORBIDDEN | NO_PAGE, self.registers.sp)
    }
}

fn synchronous(class: usize, details: usize, address: usize) -> Exception {
    Exception::Synchronous { syndrome: syndrome(class, details), address }
}

fn syndrome(class: usize, details: usize) -> usize {
    class << CLASS_SHIFT | LONG_INSTRUCTION | details
}
