//! The first stage of handling an asynchronous exit.
//!
//! An exception is what the processor wrote in the thread's frame, and is taken from there once. What the host says can
//! only stop the enclave. But the host owns the page tables, so it can cause a true page fault at any access, or enter
//! after one that it has already mended.

use core::mem;

use cloister_bare::bytes::resume_after_fault;
use cloister_bare::image;
use cloister_enclave_abi::Exit;
use cloister_hostcall::Untrusted;
use cloister_sgx_abi::{ExInfo, GprSgx, vector};

use crate::thread::Block;
use crate::{Application, cpuid, door, fail};

/// An exception that the processor reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exception {
    /// Its [number](vector).
    pub vector: u8,
    /// The address of a page fault, or else zero.
    pub address: usize,
    /// The error code of a page fault or a protection fault, or else zero.
    pub error: u32,
}

/// An asynchronous exit.
#[derive(Clone, Copy)]
pub struct Event {
    /// What caused it, unless that was an interrupt.
    pub exception: Option<Exception>,
    /// Whether the host says that it was a stack fault, which the processor never reports. To deal with such an event is
    /// to promise to check that.
    pub claims_stack_fault: bool,
    /// The host's time-stamp counter.
    pub counter: Untrusted<u64>,
}

/// The end of a frame.
#[repr(C)]
struct Saved {
    details: ExInfo,
    registers: GprSgx,
}

impl Saved {
    /// Clearing the report means that no later entry can find it again.
    #[expect(clippy::cast_possible_truncation, reason = "addresses have 64 bits")]
    fn take_exception(&mut self) -> Option<Exception> {
        let vector = mem::take(&mut self.registers.exit_info).vector()?;
        let details =
            if matches!(vector, vector::PAGE | vector::PROTECTION) { self.details } else { ExInfo::default() };
        Some(Exception { vector, address: details.address as usize, error: details.error_code })
    }
}

/// Handles an event. `claim` is the exception that the host says there was.
pub fn handle<A: Application>(claim: Option<u8>, counter: Untrusted<u64>) -> ! {
    let block = Block::current();
    let saved = (&raw const *block).addr() - door::REGISTERS_BELOW_BLOCK - size_of::<ExInfo>();
    // SAFETY: this is the thread's first frame. The processor leaves it alone until ERESUME, and events do not nest.
    let saved = unsafe { &mut *(saved as *mut Saved) };
    // A signal can follow a page fault that Linux has mended, as by reading a page back in. One that stands comes again.
    let exception = saved.take_exception().filter(|it| claim.is_some() || it.vector != vector::PAGE);
    let registers = &mut saved.registers;
    let claims_stack_fault = claim == Some(vector::STACK) && exception.is_none();
    let is_unfounded = |&claim: &u8| !claims_stack_fault && exception.is_none_or(|it| it.vector != claim);
    if let Some(claim) = claim.filter(is_unfounded) {
        disbelieve(claim);
    }
    let is_handled = exception.is_some_and(|exception| mend(block, registers, exception))
        || A::event(registers, Event { exception, claims_stack_fault, counter });
    if claims_stack_fault && !is_handled {
        disbelieve(vector::STACK);
    }
    // With no claim, the thread tries the instruction again.
    if let (false, Some(vector)) = (is_handled, claim) {
        fail(format_args!(
            "the enclave got exception {vector} at offset {:#x}. Either the host took its memory away, the program \
             overwrote it, or this is a bug in Cloister; please report it.",
            registers.rip.wrapping_sub(image::code().start as u64)
        ));
    }
    // SAFETY: the block is this thread's, and nothing else uses the stack of an event.
    unsafe { door::leave(&Exit::Resume.encode(), block, true) }
}

/// Stops the enclave, because the host has invented or replayed an exception.
pub fn disbelieve(vector: u8) -> ! {
    fail(format_args!("the host reported exception {vector}, and the processor did not"))
}

/// Deals with the exceptions that the image's own code is expected to raise.
fn mend(block: &Block, registers: &mut GprSgx, exception: Exception) -> bool {
    let Some(rip) = registers.rip.try_into().ok().filter(|rip| image::code().contains(rip)) else { return false };
    match exception.vector {
        vector::PAGE if block.grow_stack(exception.address) => true,
        vector::PAGE | vector::PROTECTION => resume_after_fault(rip).map(|rip| registers.rip = rip as u64).is_some(),
        // SAFETY: the image's code is readable, and no instruction that raises this is shorter.
        vector::INVALID_OPCODE if unsafe { *(rip as *const [u8; 2]) } == cpuid::INSTRUCTION => {
            [registers.rax, registers.rbx, registers.rcx, registers.rdx] =
                cpuid::emulate(registers.rax, registers.rcx).map(u64::from);
            registers.rip += cpuid::INSTRUCTION.len() as u64;
            true
        }
        _ => false,
    }
}
