//! Proves that a piece of machine code stays inside its domain, whoever made it and wherever in a slot it is mapped.
//!
//! Each bundle passes four stages: [`disassembly`], the list of [`allowed`] instructions, [`control`] transfers and
//! [`memory`] accesses. The last two rely on [`guards`], the few sequences that are safe only as a whole.
//! docs/verifier.md argues that the rules suffice.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod allowed;
mod control;
mod disassembly;
mod guards;
mod memory;
mod refusal;

use alloc::vec::Vec;

use cloister_domain_abi::{BUNDLE_SIZE, MAX_PIECE_SIZE};

use crate::allowed::Kind;
use crate::control::Branches;
use crate::disassembly::{Disassembler, Instruction};
use crate::guards::{Part, Place};
use crate::memory::Stack;
pub use crate::refusal::{Refusal, Rule};

/// Verifies a piece of code, which must be whole bundles. The verdict holds at any address that starts a bundle.
pub fn verify(code: &[u8]) -> Result<(), Refusal> {
    check(code).map_err(|(offset, rule)| Refusal::new(code, offset, rule))
}

/// Whether a thread may start at this offset in a bundle, with any registers and rsp in the slot. It may at the start
/// of an instruction that is not in a guard's interior.
///
/// Any bytes may be given, but the answer means something only for a bundle of verified code.
pub fn may_start(bundle: &[u8; BUNDLE_SIZE], offset: usize) -> bool {
    place_at(bundle, offset) == Some(Place::Entry)
}

/// Where a thread that stopped at this offset in a bundle can go on with the same effect, once its rsp has been cut to
/// 32 bits and given the slot's base. That is the offset itself, unless it is in a guard's interior. It may be the
/// start of the next bundle.
///
/// Any bytes may be given, as to [`may_start`].
pub fn settle(bundle: &[u8; BUNDLE_SIZE], offset: usize) -> usize {
    match place_at(bundle, offset) {
        Some(Place::Interior { edge }) => edge,
        Some(Place::Entry) | None => offset,
    }
}

/// A rule, and the offset of the instruction that breaks it.
type Breach = (usize, Rule);

/// An allowed instruction, and what it has to do with guards.
struct Step {
    instruction: Instruction,
    kind: Kind,
    part: Part,
    place: Place,
    /// Whether it belongs to a whole guard.
    is_guarded: bool,
}

fn check(code: &[u8]) -> Result<(), Breach> {
    if !code.len().is_multiple_of(BUNDLE_SIZE) || code.len() > MAX_PIECE_SIZE {
        return Err((0, Rule::Size));
    }
    let mut branches = Branches::new(code.len());
    let mut stack = Stack::default();
    walk(code, |step| {
        let breach = |rule| (step.instruction.offset(), rule);
        branches.check(step).map_err(breach)?;
        memory::check(step).map_err(breach)?;
        stack.check(step)
    })?;
    stack.check_at_rest()?;

    // Only now is every entry known. The branch to blame takes a second walk, which spares keeping them all.
    let Some(stray) = branches.stray_target() else { return Ok(()) };
    walk(code, |step| match control::target(step) == Some(stray) {
        true => Err((step.instruction.offset(), Rule::BranchTarget)),
        false => Ok(()),
    })?;
    Err((stray, Rule::BranchTarget))
}

/// Takes each bundle through the first two stages, finds its guards, and visits its instructions in order.
fn walk(code: &[u8], mut visit: impl FnMut(&Step) -> Result<(), Breach>) -> Result<(), Breach> {
    let mut steps = Vec::with_capacity(BUNDLE_SIZE);
    let mut disassembler = Disassembler::new(code);
    while let Some(instruction) = disassembler.next()? {
        let kind = allowed::kind(&instruction).map_err(|rule| (instruction.offset(), rule))?;
        let part = Part::of(&instruction);
        steps.push(Step { instruction, kind, part, place: Place::Entry, is_guarded: false });
        guards::mark_last(&mut steps);
        if instruction.end().is_multiple_of(BUNDLE_SIZE) {
            steps.iter().try_for_each(&mut visit)?;
            steps.clear();
        }
    }
    Ok(())
}

fn place_at(bundle: &[u8; BUNDLE_SIZE], offset: usize) -> Option<Place> {
    let mut place = None;
    let walked = walk(bundle, |step| {
        if step.instruction.offset() == offset {
            place = Some(step.place);
        }
        Ok(())
    });
    walked.ok().and(place)
}
