//! Makes padding cheap.
//!
//! The assembler keeps an instruction within its bundle by putting one-byte nops before it. Here, where every address
//! is known, branches are aimed past padding, and what is left becomes prefixes of the instructions before it or a few
//! long nops. Each instruction still starts within its old bytes, so unwind and line tables give the same answers.

use cloister_domain_abi::BUNDLE_SIZE;
use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind};

const NOPS: [&[u8]; 8] = [
    &[0x90],
    &[0x66, 0x90],
    &[0x0f, 0x1f, 0],
    &[0x0f, 0x1f, 0x40, 0],
    &[0x0f, 0x1f, 0x44, 0, 0],
    &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
    &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
    &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
];
const LONGEST: usize = 15;
const LONGEST_NOP: usize = 11;
/// Some processors are slow to decode many prefixes.
const MOST_ADDED: usize = 5;
const CS: u8 = 0x2e;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Nop,
    /// A conditional branch. It may move, but a prefix would be a hint.
    Branch,
    /// Padding after it never runs.
    Jump,
    Call,
    Plain,
}

struct Instruction {
    start: usize,
    end: usize,
    kind: Kind,
    /// Where it has a distance from its end, and in how many bytes.
    distance: Option<(usize, usize)>,
    /// Where a direct branch goes.
    target: Option<usize>,
}

/// Code that cannot be decoded is left as it is, for the verifier to refuse.
pub fn improve(code: &mut [u8]) {
    let Some(instructions) = decode(code) else { return };
    let mut is_target = vec![false; code.len()];
    for instruction in &instructions {
        let Some(old) = instruction.target else { continue };
        let new = destination(&instructions, instruction, old);
        let is_aimed = new.checked_signed_diff(old).and_then(|by| instruction.adjust(code, by)).is_some();
        if let Some(mark) = is_target.get_mut(if is_aimed { new } else { old }) {
            *mark = true;
        }
    }
    let is_entry = |at: usize| at.is_multiple_of(BUNDLE_SIZE) || is_target[at];
    let mut done = 0;
    for run in instructions.chunk_by(|_, next| next.kind == Kind::Nop && !is_target[next.start]) {
        let (first, end) = (&run[0], run[run.len() - 1].end);
        let mut start = if first.kind == Kind::Nop { first.start } else { first.end };
        if start < end && !is_entry(start) {
            let padding = end.min(start.next_multiple_of(BUNDLE_SIZE)) - start;
            start += absorb(code, &instructions[..=done], padding, is_entry).map_or(0, |()| padding);
        }
        while start < end {
            let length = (end - start).min(BUNDLE_SIZE - start % BUNDLE_SIZE).min(LONGEST_NOP);
            let (prefixes, nop) = code[start..start + length].split_at_mut(length.saturating_sub(NOPS.len()));
            prefixes.fill(0x66);
            nop.copy_from_slice(NOPS[nop.len() - 1]);
            start += length;
        }
        done += run.len();
    }
}

fn decode(code: &[u8]) -> Option<Vec<Instruction>> {
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    let mut instructions = Vec::new();
    while decoder.can_decode() {
        let start = decoder.position();
        let decoded = Some(decoder.decode()).filter(|decoded| !decoded.is_invalid())?;
        let offsets = decoder.get_constant_offsets(&decoded);
        let target =
            usize::try_from(decoded.near_branch64()).ok().filter(|_| decoded.op0_kind() == OpKind::NearBranch64);
        let kind = match decoded.mnemonic() {
            Mnemonic::Nop => Kind::Nop,
            Mnemonic::Jmp => Kind::Jump,
            Mnemonic::Call => Kind::Call,
            _ if target.is_some() => Kind::Branch,
            _ => Kind::Plain,
        };
        let distance = match target {
            Some(_) => Some((offsets.immediate_offset(), offsets.immediate_size())),
            None => decoded.is_ip_rel_memory_operand().then(|| (offsets.displacement_offset(), 4)),
        };
        instructions.push(Instruction { start, end: decoder.position(), kind, distance, target });
    }
    Some(instructions)
}

/// The first place where something happens after `branch` has gone to `target`. A call goes through a stub's jump.
fn destination(instructions: &[Instruction], branch: &Instruction, target: usize) -> usize {
    let Ok(first) = instructions.binary_search_by_key(&target, |found| found.start) else { return target };
    match instructions[first..].iter().find(|found| found.kind != Kind::Nop) {
        Some(&Instruction { kind: Kind::Jump, target: Some(next), .. })
            if branch.kind != Kind::Branch && next.is_multiple_of(BUNDLE_SIZE) =>
        {
            next
        }
        useful => useful.map_or(target, |useful| useful.start),
    }
}

/// Lengthens the last few of these instructions over the padding that follows them, if they can take all of it.
fn absorb(code: &mut [u8], before: &[Instruction], padding: usize, is_entry: impl Fn(usize) -> bool) -> Option<()> {
    let (mut shift, mut moved) = (padding, Vec::new());
    for instruction in before.iter().rev() {
        let length = instruction.end - instruction.start;
        let added = match instruction.kind {
            Kind::Plain => shift.min(MOST_ADDED).min(LONGEST - length),
            Kind::Branch => 0,
            Kind::Nop | Kind::Jump | Kind::Call => return None,
        };
        let mut bytes = code[instruction.start..instruction.end].to_vec();
        Instruction { start: 0, ..*instruction }.adjust(&mut bytes, -isize::try_from(shift).ok()?)?;
        // It gets more of the segment prefix that it has, or of one that means nothing.
        let first = bytes.iter().copied().find(|byte| !matches!(byte, 0x66 | 0x67 | 0xf0 | 0xf2 | 0xf3));
        let segment = first.filter(|byte| matches!(byte, 0x26 | 0x36 | 0x3e | 0x64 | 0x65)).unwrap_or(CS);
        moved.splice(..0, std::iter::repeat_n(segment, added).chain(bytes));
        shift -= added;
        if shift == 0 {
            code[instruction.start..][..moved.len()].copy_from_slice(&moved);
            return Some(());
        }
        if shift >= length || is_entry(instruction.start) {
            break;
        }
    }
    None
}

impl Instruction {
    /// Adds to the distance that it has, if any. Gives `None` if the sum does not fit.
    fn adjust(&self, code: &mut [u8], by: isize) -> Option<()> {
        let Some((at, width)) = self.distance else { return Some(()) };
        match &mut code[self.start + at..][..width] {
            [byte] => *byte = byte.cast_signed().checked_add(by.try_into().ok()?)?.cast_unsigned(),
            bytes => {
                let bytes = bytes.first_chunk_mut()?;
                *bytes = i32::from_le_bytes(*bytes).checked_add(by.try_into().ok()?)?.to_le_bytes();
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Improves a bundle that ends with `tail`, and returns what is there then.
    fn improved(tail: &[u8]) -> Vec<u8> {
        let mut code = [&[0xf4; BUNDLE_SIZE][tail.len()..], tail, &[0xf4; BUNDLE_SIZE]].concat();
        improve(&mut code);
        code[BUNDLE_SIZE - tail.len()..BUNDLE_SIZE].to_vec()
    }

    #[test]
    fn padding_becomes_prefixes_and_distances_follow() {
        // mov %gs:(%eax),%eax
        assert_eq!(improved(&[0x65, 0x67, 0x8b, 0, 0x90, 0x90]), [0x65, 0x65, 0x65, 0x67, 0x8b, 0]);
        // cmp 9(%rip),%eax; je .+7
        assert_eq!(improved(&[0x3b, 5, 9, 0, 0, 0, 0x74, 5, 0x90]), [CS, 0x3b, 5, 8, 0, 0, 0, 0x74, 4]);
    }

    #[test]
    fn no_instruction_leaves_its_old_bytes_or_a_branchs_target() {
        assert_eq!(improved(&[0x39, 0xc0, 0x74, 5, 0x90, 0x90]), [0x39, 0xc0, 0x74, 5, 0x66, 0x90]);
        assert_eq!(improved(&[0x39, 0xc0, 0x74, 0xfe, 0x90]), [0x39, 0xc0, 0x74, 0xfe, 0x90]);
    }

    #[test]
    fn a_branch_is_aimed_past_padding() {
        assert_eq!(improved(&[0xeb, 0, 0x90, 0x90, 0x90]), [0xeb, 3, 0x0f, 0x1f, 0]);
    }
}
