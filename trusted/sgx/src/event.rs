//! The first stage of handling an exception or an interrupt in guest code.
//!
//! It only moves the guest's registers from the thread's frame to the gate, and points the frame at the kernel. So
//! ERESUME puts the guest's extended state and FS back in the processor, where the kernel expects them. It finds the
//! thread by the event's own stack, and uses nothing that the guest's stack pointer, FS or GS points to.

use cloister_enclave::{Event, Exception};
use cloister_gate::{Block, Cause, Place};
use cloister_platform::{CpuFault, Registers};
use cloister_sgx_abi::{GprSgx, PAGE_SIZE, PageFault, vector};

use crate::cpu::is_canonical;
use crate::thread::Local;

macro_rules! conversions {
    ($($name:ident)*) => {
        #[expect(clippy::cast_possible_truncation, reason = "registers have 64 bits")]
        fn read(frame: &GprSgx) -> Registers {
            Registers { $($name: frame.$name as usize),* }
        }

        /// It leaves alone the host's stack pointers, which an exit gives back.
        fn write(frame: &mut GprSgx, registers: &Registers, gs: usize) {
            $(frame.$name = registers.$name as u64;)*
            frame.gs_base = gs as u64;
        }
    };
}

conversions!(rax rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15 rflags rip);

/// Whether a page fault was that of reading or writing the block, which the enclave always allows.
fn is_in(block: &Block, address: usize, error: u32) -> bool {
    address / PAGE_SIZE == (&raw const *block).addr() / PAGE_SIZE && error & PageFault::FETCH.bits() == 0
}

/// Ends the thread's run, if it stopped in one.
pub fn handle(frame: &mut GprSgx, event: Event) -> bool {
    let (Local { block, counter }, stopped) = (Local::of(cloister_enclave::thread::current()), read(frame));
    let Some(place) = block.place(stopped.rip) else { return false };
    let exception = match (place, event.exception) {
        (Place::Trap, Some(Exception { vector: vector::INVALID_OPCODE, .. })) => {
            // SAFETY: the block is this thread's, and that is where it stopped.
            let (registers, gs) = unsafe { block.destination() };
            // ERESUME would refuse any other address, and only the host would hear of it.
            if is_canonical(registers.rip) && !block.is_interrupted() {
                write(frame, &registers, gs);
                return true;
            }
            (!is_canonical(registers.rip)).then_some(Exception { vector: vector::PROTECTION, ..Exception::default() })
        }
        // The gate touches only our own memory, so this is the host's doing.
        (Place::Entering | Place::Trap, Some(Exception { vector: vector::PAGE, .. })) => None,
        // So is this: guest code reads the block to find the gate, and a domain's does in every guard.
        (Place::Guest, Some(Exception { vector: vector::PAGE, address, error })) if is_in(block, address, error) => {
            None
        }
        // The second stage checks it.
        (Place::Guest, None) if event.claims_stack_fault => {
            Some(Exception { vector: vector::STACK, ..Exception::default() })
        }
        (_, None) if event.claims_stack_fault => return false,
        (_, exception) => exception,
    };
    let cause = if exception.is_some() { Cause::Fault } else { Cause::Interrupted };
    let Exception { vector, address, error } = exception.unwrap_or_default();
    let fault = CpuFault { address, vector: vector.into(), error: error as usize, ..CpuFault::default() };
    counter.set(event.counter);
    // SAFETY: as above.
    let registers = unsafe { block.divert(place, &stopped, cause, fault) };
    write(frame, &registers, block.kernel_gs());
    true
}
