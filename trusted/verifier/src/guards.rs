//! The sequences that are safe only as a whole. Each lies in one bundle, and may be entered only at its start.
//!
//! ```text
//! and $-32,%eR;    add %fs:8,%rR;   jmp *%rR or call *%rR
//! OP ...,%esp;     add %fs:8,%rsp
//! mov %edi,%edi;   add %fs:8,%rdi;  a string instruction, with the same pair for rsi if it uses that
//! ```

use cloister_domain_abi::{BUNDLE_SIZE, FS_SLOT_BASE};
use yaxpeax_x86::long_mode::Opcode;

use crate::Step;
use crate::allowed::Kind;
use crate::disassembly::{Instruction, RDI, RSI, RSP, general_register, immediate};
use crate::memory::thread_block_offset;

/// The part that an instruction could play in a guard. The numbers are general registers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// It always writes esp, and so clears the top half of rsp. `cmov`, `bsf` and the like may not.
    SetEsp,
    /// `and $-32,%eR`
    Mask(u8),
    /// `mov %eR,%eR`
    Cut(u8),
    /// `add %fs:8,%rR`
    AddBase(u8),
    /// `jmp *%rR` or `call *%rR`
    BranchTo(u8),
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
    #[inline]
    pub fn of(instruction: &Instruction<'_>, kind: Kind) -> Self {
        use Opcode::{ADD, AND, LEA, MOV, OR, SUB, XOR};
        let [target, source, ..] = &instruction.operands;
        let Some((register, width)) = general_register(target) else { return Self::None };
        let is_mask = || immediate(source).is_some_and(|mask| usize::try_from(!mask) == Ok(BUNDLE_SIZE - 1));
        match (instruction.opcode, width) {
            (MOV | LEA | ADD | SUB | AND | OR | XOR, 4) if register == RSP => Self::SetEsp,
            (AND, 4) if is_mask() => Self::Mask(register),
            (MOV, 4) if source == target => Self::Cut(register),
            (ADD, 8) if thread_block_offset(instruction, source) == Some(FS_SLOT_BASE) => Self::AddBase(register),
            (_, 8) if matches!(kind, Kind::Jump | Kind::Call) => Self::BranchTo(register),
            _ => Self::None,
        }
    }
}

/// Marks the guard, if there is one, that ends with the last of these instructions of a bundle.
#[inline]
pub fn mark_last(steps: &mut [Step<'_>]) {
    let Some(length) = length_of_last(steps) else { return };
    let start = steps.len() - length;
    let guard = &mut steps[start..];
    // The stack's guard cannot be repeated, but whoever resumes a thread adds the base. The others can be.
    let edge = match guard[0].part {
        Part::SetEsp => guard[1].instruction.end(),
        _ => guard[0].instruction.offset,
    };
    guard[0].is_guarded = true;
    for step in &mut guard[1..] {
        step.is_guarded = true;
        step.place = Place::Interior { edge };
    }
}

#[inline]
fn length_of_last(steps: &[Step<'_>]) -> Option<usize> {
    let (last, before) = steps.split_last()?;
    let follows = |parts: &[Part]| {
        let start = before.len().checked_sub(parts.len())?;
        before[start..].iter().map(|step| &step.part).eq(parts).then_some(parts.len() + 1)
    };
    let [rsi, rdi] = [RSI, RDI].map(|register| [Part::Cut(register), Part::AddBase(register)]);
    match (last.part, last.kind) {
        (Part::AddBase(RSP), _) => follows(&[Part::SetEsp]),
        (Part::BranchTo(register), _) => follows(&[Part::Mask(register), Part::AddBase(register)]),
        (_, Kind::String { uses_rsi: false, .. }) => follows(&rdi),
        (_, Kind::String { uses_rdi: false, .. }) => follows(&rsi),
        (_, Kind::String { .. }) => follows([rdi, rsi].as_flattened()).or_else(|| follows([rsi, rdi].as_flattened())),
        _ => None,
    }
}
