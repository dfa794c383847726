//! Stage 4: every load and store falls in the slot or in the guard regions around it, and so rsp stays near the slot.

use cloister_domain_abi::{FS_SLOT_BASE, FS_THREAD_POINTER, GUARD_SIZE, MAX_STACK_DRIFT};
use yaxpeax_x86::long_mode::{Opcode, Operand, RegSpec};

use crate::allowed::Kind;
use crate::control::enters_gate;
use crate::disassembly::{EVEX, FS, GS, Instruction, RSP, displacement_from, general_register, immediate};
use crate::guards::Part;
use crate::{Breach, Rule, Step};

// The farthest access: rsp was touched from afar, has drifted since, and now has the largest displacement and the largest
// count of bits. A page covers the operand's size and the steps of push and pop.
const _: () = assert!(2 * MAX_STACK_DRIFT as usize + (1 << 31) + (1 << 31) / 8 + 4096 <= GUARD_SIZE);

#[inline]
pub fn check(step: &Step<'_>) -> Result<(), Rule> {
    let Instruction { prefixes, operands, .. } = &step.instruction;
    // The other four segments have a base of zero.
    let is_flat = !prefixes.short_address && !matches!(prefixes.segment, Some(FS | GS));
    let operand = match (step.kind, operands.iter().find(|operand| operand.is_memory())) {
        (Kind::String { .. }, _) if step.is_guarded && is_flat => return Ok(()),
        (Kind::String { .. }, _) => return Err(Rule::UnguardedString),
        (Kind::AddressOnly, _) | (_, None) => return Ok(()),
        (Kind::BitString, _) if matches!(general_register(&operands[1]), Some((_, 8))) => return Err(Rule::BitOffset),
        (_, Some(operand)) => operand,
    };
    let is_based_on = |register| displacement_from(register, operand).is_some();
    match prefixes.segment {
        Some(GS) if prefixes.short_address => Ok(()),
        Some(FS) if reads_thread_block(&step.instruction) || enters_gate(&step.instruction) => Ok(()),
        Some(FS) => Err(Rule::ThreadBlock),
        _ if is_flat && (is_based_on(RegSpec::rsp()) || is_based_on(RegSpec::rip())) => Ok(()),
        _ => Err(Rule::UnguardedAccess),
    }
}

/// The N of an operand `%fs:N`.
pub fn thread_block_offset(instruction: &Instruction<'_>, operand: &Operand) -> Option<u32> {
    let Operand::AbsoluteU32 { addr } = *operand else { return None };
    (instruction.prefixes.segment == Some(FS) && !instruction.prefixes.short_address).then_some(addr)
}

/// Each of these only reads its second operand, and at most eight bytes of it.
fn reads_thread_block(instruction: &Instruction<'_>) -> bool {
    matches!(instruction.opcode, Opcode::MOV | Opcode::ADD | Opcode::SUB)
        && matches!(thread_block_offset(instruction, &instruction.operands[1]), Some(FS_THREAD_POINTER | FS_SLOT_BASE))
}

/// Follows rsp through a piece in the order of its bytes.
///
/// rsp is at rest when it is known to be near the slot: after its guard, or after an access near it did not fault. Every
/// branch leaves it at rest, so code that is reached by one has drifted no farther than code that is fallen into.
#[derive(Default)]
pub struct Stack {
    /// How far rsp may have moved since it was at rest.
    drift: u32,
    /// The instruction that moved it last.
    moved_at: usize,
}

impl Stack {
    #[inline]
    pub fn check(&mut self, step: &Step<'_>) -> Result<(), Breach> {
        let instruction = &step.instruction;
        if self.drift != 0 && touches_stack(step) {
            self.drift = 0;
        }
        if step.is_guarded && matches!(step.part, Part::SetEsp | Part::AddBase(RSP)) {
            self.drift = 0;
        } else if writes_rsp(instruction) {
            let drift = constant_move(instruction).and_then(|distance| self.drift.checked_add(distance.unsigned_abs()));
            let drift = drift.filter(|&drift| drift <= MAX_STACK_DRIFT);
            self.drift = drift.ok_or((instruction.offset, Rule::UnguardedStack))?;
            self.moved_at = instruction.offset;
        }
        if step.kind == Kind::Jump { self.check_at_rest() } else { Ok(()) }
    }

    pub fn check_at_rest(&self) -> Result<(), Breach> {
        if self.drift == 0 { Ok(()) } else { Err((self.moved_at, Rule::StackDrift)) }
    }
}

/// Whether it is sure to fault unless rsp is near the slot.
fn touches_stack(step: &Step<'_>) -> bool {
    let is_near =
        |operand| displacement_from(RegSpec::rsp(), operand).is_some_and(|by| by.unsigned_abs() <= MAX_STACK_DRIFT);
    match step.kind {
        Kind::PushOrPop | Kind::Call => true,
        // An EVEX instruction can mask its faults.
        Kind::Plain => !step.instruction.body.starts_with(&[EVEX]) && step.instruction.operands.iter().any(is_near),
        Kind::Hesitant | Kind::AddressOnly | Kind::BitString | Kind::String { .. } | Kind::Jump => false,
    }
}

/// Whether it may write a part of rsp that it names.
#[inline]
fn writes_rsp(instruction: &Instruction<'_>) -> bool {
    let written = match instruction.opcode {
        Opcode::CMP | Opcode::TEST | Opcode::PUSH => 0,
        Opcode::XCHG | Opcode::XADD | Opcode::MULX => 2,
        _ => 1,
    };
    instruction.operands[..written].iter().any(|operand| matches!(general_register(operand), Some((RSP, _))))
}

/// The constant that it adds to rsp or takes from it.
fn constant_move(instruction: &Instruction<'_>) -> Option<i32> {
    let [target, source, ..] = &instruction.operands;
    match (instruction.opcode, general_register(target)?) {
        (Opcode::ADD | Opcode::SUB, (RSP, 8)) => immediate(source),
        (Opcode::LEA, (RSP, 8)) if !instruction.prefixes.short_address => displacement_from(RegSpec::rsp(), source),
        _ => None,
    }
}
