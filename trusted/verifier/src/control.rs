//! Stage 3: control goes only to an entry of this piece, to the start of a bundle, or to the gate.

use alloc::vec;
use alloc::vec::Vec;

use cloister_domain_abi::{BUNDLE_SIZE, FS_GATE};
use iced_x86::{Code, OpKind};

use crate::allowed::Kind;
use crate::disassembly::Instruction;
use crate::guards::Place;
use crate::memory::thread_block_word;
use crate::{Rule, Step};

/// What is known of a piece's direct branches. Each word has a bit for each byte of a bundle.
pub struct Branches {
    entries: Vec<u32>,
    targets: Vec<u32>,
}

impl Branches {
    pub fn new(piece_size: usize) -> Self {
        Self { entries: vec![0; piece_size / BUNDLE_SIZE], targets: vec![0; piece_size / BUNDLE_SIZE] }
    }

    #[inline]
    pub fn check(&mut self, step: &Step) -> Result<(), Rule> {
        if step.place == Place::Entry {
            set(&mut self.entries, step.instruction.offset());
        }
        if !matches!(step.kind, Kind::Jump | Kind::Call) || step.is_guarded || enters_gate(&step.instruction) {
            return Ok(());
        }
        let target = target(step).ok_or(Rule::UnguardedBranch)?;
        // Outside the piece, the start of a bundle is an entry of other verified code, or is not executable.
        if target.is_multiple_of(BUNDLE_SIZE) || set(&mut self.targets, target).is_some() {
            Ok(())
        } else {
            Err(Rule::BranchTarget)
        }
    }

    /// The first place that a branch goes to and that is not an entry.
    pub fn stray_target(&self) -> Option<usize> {
        let strays = self.targets.iter().zip(&self.entries).map(|(targets, entries)| targets & !entries);
        let (bundle, bits) = strays.enumerate().find(|&(_, bits)| bits != 0)?;
        Some(bundle * BUNDLE_SIZE + bits.trailing_zeros() as usize)
    }
}

/// Where a direct branch goes. An offset before the piece wraps around.
pub fn target(step: &Step) -> Option<usize> {
    let is_direct = step.instruction.op0_kind() == OpKind::NearBranch64;
    usize::try_from(step.instruction.near_branch64()).ok().filter(|_| is_direct)
}

/// Whether it is `jmp *%fs:16`.
pub fn enters_gate(instruction: &Instruction) -> bool {
    instruction.code() == Code::Jmp_rm64 && thread_block_word(instruction) == Some(FS_GATE)
}

/// Gives `None` if the offset is outside the piece.
fn set(bits: &mut [u32], offset: usize) -> Option<()> {
    *bits.get_mut(offset / BUNDLE_SIZE)? |= 1 << (offset % BUNDLE_SIZE);
    Some(())
}
