//! The sequences that are safe only as a whole. Each lies in one bundle, and may be entered only at its start.
//!
//! ```text
//! and $-32,%eR;    add %fs:8,%rR;   jmp *%rR or call *%rR
//! OP ...,%esp;     add %fs:8,%rsp
//! mov %edi,%edi;   add %fs:8,%rdi;  a string instruction, with the same pair for rsi if it uses that
//! ```

use cloister_domain_abi::{BUNDLE_SIZE, FS_SLOT_BASE};
use iced_x86::{Mnemonic, Register};

use crate::Step;
use crate::allowed::Kind;
use crate::disassembly::Instruction;
use crate::memory::thread_block_word;

/// The part that an instruction could play in a guard. Registers go by their 64-bit names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// It always writes esp, and so clears the top half of rsp. `cmov`, `bsf` and the like may not.
    SetEsp,
    /// `and $-32,%eR`
    Mask(Register),
    /// `mov %eR,%eR`
    Cut(Register),
    /// `add %fs:8,%rR`
    AddBase(Register),
    /// `jmp *%rR` or `call *%rR`
    BranchTo(Register),
    None,
}

/// Whether a thread may start at an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Entry,
    /// It relies on the instruction before it. A thread that stops here can go on from this offset instead.
    Interior {
        edge: usize,
    },
}

impl Part {
    pub fn of(instruction: &Instruction) -> Self {
        use Mnemonic::{Add, And, Call, Jmp, Lea, Mov, Or, Sub, Xor};
        let target = instruction.op0_register();
        let is_mask = || instruction.try_immediate(1).is_ok_and(|mask| !mask & 0xffff_ffff == BUNDLE_SIZE as u64 - 1);
        match instruction.mnemonic() {
            Mov | Lea | Add | Sub | And | Or | Xor if target == Register::ESP => Self::SetEsp,
            And if target.is_gpr32() && is_mask() => Self::Mask(target.full_register()),
            Mov if target.is_gpr32() && instruction.op1_register() == target => Self::Cut(target.full_register()),
            Add if target.is_gpr64() && thread_block_word(instruction) == Some(FS_SLOT_BASE) => Self::AddBase(target),
            Jmp | Call if target.is_gpr64() => Self::BranchTo(target),
            _ => Self::None,
        }
    }
}

/// Marks the guard, if there is one, that ends with the last of these instructions of a bundle.
#[inline]
pub fn mark_last(steps: &mut [Step]) {
    let Some(length) = length_of_last(steps) else { return };
    let start = steps.len() - length;
    let guard = &mut steps[start..];
    // The stack's guard cannot be repeated, but whoever resumes a thread adds the base. The others can be.
    let edge = match guard[0].part {
        Part::SetEsp => guard[1].instruction.end(),
        _ => guard[0].instruction.offset(),
    };
    guard[0].is_guarded = true;
    for step in &mut guard[1..] {
        step.is_guarded = true;
        step.place = Place::Interior { edge };
    }
}

#[inline]
fn length_of_last(steps: &[Step]) -> Option<usize> {
    let (last, before) = steps.split_last()?;
    let follows = |parts: &[Part]| {
        let start = before.len().checked_sub(parts.len())?;
        before[start..].iter().map(|step| &step.part).eq(parts).then_some(parts.len() + 1)
    };
    let [rsi, rdi] = [Register::RSI, Register::RDI].map(|register| [Part::Cut(register), Part::AddBase(register)]);
    match (last.part, last.kind) {
        (Part::AddBase(Register::RSP), _) => follows(&[Part::SetEsp]),
        (Part::BranchTo(register), _) => follows(&[Part::Mask(register), Part::AddBase(register)]),
        (_, Kind::String { uses_rsi: false, .. }) => follows(&rdi),
        (_, Kind::String { uses_rdi: false, .. }) => follows(&rsi),
        (_, Kind::String { .. }) => follows([rdi, rsi].as_flattened()).or_else(|| follows([rsi, rdi].as_flattened())),
        _ => None,
    }
}
