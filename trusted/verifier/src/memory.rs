//! Stage 4: every load and store falls in the slot or in the guard regions around it, and so rsp stays near the slot.

use cloister_domain_abi::{FS_SLOT_BASE, FS_THREAD_POINTER, GUARD_SIZE, MAX_STACK_DRIFT};
use iced_x86::{Mnemonic, OpKind, Register};

use crate::allowed::Kind;
use crate::control::enters_gate;
use crate::disassembly::{FS, GS, Instruction};
use crate::guards::Part;
use crate::{Breach, Rule, Step};

// The farthest access: rsp was touched from afar, has drifted since, and now has the largest displacement and the
// largest count of bits. A page covers the operand's size and the steps of push and pop.
const _: () = assert!(2 * MAX_STACK_DRIFT as usize + (1 << 31) + (1 << 31) / 8 + 4096 <= GUARD_SIZE);

#[inline]
pub fn check(step: &Step) -> Result<(), Rule> {
    let instruction = &step.instruction;
    let prefixes = instruction.prefixes;
    // The other four segments have a base of zero.
    let is_flat = !prefixes.short_address && !matches!(prefixes.segment, Some(FS | GS));
    let is_based_on = |register| instruction.displacement_from(register).is_some();
    match (step.kind, prefixes.segment) {
        (Kind::String { .. }, _) if step.is_guarded && is_flat => Ok(()),
        (Kind::String { .. }, _) => Err(Rule::UnguardedString),
        _ if step.kind == Kind::AddressOnly || !instruction.names_address() => Ok(()),
        (Kind::BitString, _) if instruction.op1_register().is_gpr64() => Err(Rule::BitOffset),
        (_, Some(GS)) if prefixes.short_address => Ok(()),
        (_, Some(FS)) if reads_thread_block(instruction) || enters_gate(instruction) => Ok(()),
        (_, Some(FS)) => Err(Rule::ThreadBlock),
        _ if is_flat && (is_based_on(Register::RSP) || is_based_on(Register::RIP)) => Ok(()),
        _ => Err(Rule::UnguardedAccess),
    }
}

/// The N of an operand `%fs:N`.
pub fn thread_block_word(instruction: &Instruction) -> Option<u32> {
    let is_in_block = instruction.prefixes.segment == Some(FS) && !instruction.prefixes.short_address;
    is_in_block.then(|| instruction.displacement_from(Register::None)?.try_into().ok())?
}

/// Each of these only reads its second operand, and at most eight bytes of it.
fn reads_thread_block(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Add | Mnemonic::Sub)
        && instruction.op1_kind() == OpKind::Memory
        && matches!(thread_block_word(instruction), Some(FS_THREAD_POINTER | FS_SLOT_BASE))
}

/// Follows rsp through a piece in the order of its bytes.
///
/// rsp is at rest when it is known to be near the slot: after its guard, or after an access near it did not fault.
/// Every branch leaves it at rest, so code that is reached by one has drifted no farther than code that is fallen into.
#[derive(Default)]
pub struct Stack {
    /// How far rsp may have moved since it was at rest.
    drift: u32,
    /// The instruction that moved it last.
    moved_at: usize,
}

impl Stack {
    #[inline]
    pub fn check(&mut self, step: &Step) -> Result<(), Breach> {
        let instruction = &step.instruction;
        if self.drift != 0 && touches_stack(step) {
            self.drift = 0;
        }
        if step.is_guarded && matches!(step.part, Part::SetEsp | Part::AddBase(Register::RSP)) {
            self.drift = 0;
        } else if writes_rsp(instruction) {
            let drift = constant_move(instruction).and_then(small).and_then(|size| small((self.drift + size).into()));
            self.drift = drift.ok_or((instruction.offset(), Rule::UnguardedStack))?;
            self.moved_at = instruction.offset();
        }
        if step.kind == Kind::Jump { self.check_at_rest() } else { Ok(()) }
    }

    pub fn check_at_rest(&self) -> Result<(), Breach> {
        if self.drift == 0 { Ok(()) } else { Err((self.moved_at, Rule::StackDrift)) }
    }
}

/// Whether it is sure to fault unless rsp is near the slot.
fn touches_stack(step: &Step) -> bool {
    match step.kind {
        Kind::PushOrPop | Kind::Call => true,
        Kind::Plain => step.instruction.displacement_from(Register::RSP).and_then(small).is_some(),
        Kind::Hesitant | Kind::AddressOnly | Kind::BitString | Kind::String { .. } | Kind::Jump => false,
    }
}

/// Whether it may write a part of rsp that it names.
fn writes_rsp(instruction: &Instruction) -> bool {
    let is_rsp = |register| matches!(register, Register::RSP | Register::ESP | Register::SP | Register::SPL);
    let [first, second] = [instruction.op0_register(), instruction.op1_register()].map(is_rsp);
    match instruction.mnemonic() {
        Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push => false,
        Mnemonic::Xchg | Mnemonic::Xadd | Mnemonic::Mulx => first || second,
        _ => first,
    }
}

/// The constant that it adds to rsp or takes from it.
fn constant_move(instruction: &Instruction) -> Option<i64> {
    match (instruction.mnemonic(), instruction.op0_register()) {
        (Mnemonic::Add | Mnemonic::Sub, Register::RSP) => instruction.try_immediate(1).ok().map(u64::cast_signed),
        (Mnemonic::Lea, Register::RSP) => instruction.displacement_from(Register::RSP),
        _ => None,
    }
}

/// The size of a distance, if rsp may drift so far.
fn small(distance: i64) -> Option<u32> {
    distance.unsigned_abs().try_into().ok().filter(|&size| size <= MAX_STACK_DRIFT)
}
