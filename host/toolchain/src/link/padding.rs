//! Makes padding cheap.
//!
//! The assembler keeps an instruction within its bundle by putting one-byte nops before it. Here, where every address
//! is known, branches are aimed past padding, and what is left becomes prefixes of the instruction before it or a few
//! long nops. No instruction that does anything starts at a new address, so unwind and line tables stay right.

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
    /// A direct branch, whose last `width` bytes are the distance.
    Branch {
        target: usize,
        width: usize,
    },
    /// Its end must stay where it is.
    Fixed,
    /// It may have a distance from rip, this far into it.
    Plain {
        distance_at: Option<usize>,
    },
}

struct Instruction {
    start: usize,
    end: usize,
    kind: Kind,
}

/// Code that cannot be decoded is left as it is, for the verifier to refuse.
pub fn improve(code: &mut [u8]) {
    let Some(instructions) = decode(code) else { return };
    let mut is_target = vec![false; code.len()];
    for instruction in &instructions {
        let Kind::Branch { mut target, width } = instruction.kind else { continue };
        if let Ok(first) = instructions.binary_search_by_key(&target, |found| found.start)
            && let Some(useful) = instructions[first..].iter().find(|found| found.kind != Kind::Nop)
            && aim(code, instruction.end, width, useful.start).is_some()
        {
            target = useful.start;
        }
        if let Some(mark) = is_target.get_mut(target) {
            *mark = true;
        }
    }
    let is_entry = |at: usize| at.is_multiple_of(BUNDLE_SIZE) || is_target[at];
    for run in instructions.chunk_by(|_, next| next.kind == Kind::Nop && !is_target[next.start]) {
        let (first, end) = (&run[0], run[run.len() - 1].end);
        let mut start = if first.kind == Kind::Nop { first.start } else { first.end };
        if let Kind::Plain { distance_at } = first.kind
            && start < end
            && !is_entry(start)
        {
            let padding = end.min(start.next_multiple_of(BUNDLE_SIZE)) - start;
            if padding <= MOST_ADDED && first.end - first.start + padding <= LONGEST {
                lengthen(&mut code[first.start..start + padding], padding, distance_at);
                start += padding;
            }
        }
        while start < end {
            let length = (end - start).min(BUNDLE_SIZE - start % BUNDLE_SIZE).min(LONGEST_NOP);
            let (prefixes, nop) = code[start..start + length].split_at_mut(length.saturating_sub(NOPS.len()));
            prefixes.fill(0x66);
            nop.copy_from_slice(NOPS[nop.len() - 1]);
            start += length;
        }
    }
}

fn decode(code: &[u8]) -> Option<Vec<Instruction>> {
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    let mut instructions = Vec::new();
    while decoder.can_decode() {
        let start = decoder.position();
        let decoded = Some(decoder.decode()).filter(|decoded| !decoded.is_invalid())?;
        let offsets = decoder.get_constant_offsets(&decoded);
        let kind = match decoded.mnemonic() {
            Mnemonic::Nop => Kind::Nop,
            _ if decoded.op0_kind() == OpKind::NearBranch64 => {
                Kind::Branch { target: decoded.near_branch64().try_into().ok()?, width: offsets.immediate_size() }
            }
            Mnemonic::Call | Mnemonic::Jmp => Kind::Fixed,
            _ => Kind::Plain { distance_at: decoded.is_ip_rel_memory_operand().then(|| offsets.displacement_offset()) },
        };
        instructions.push(Instruction { start, end: decoder.position(), kind });
    }
    Some(instructions)
}

/// Changes the branch that ends at `end`, if it can reach `target`.
fn aim(code: &mut [u8], end: usize, width: usize, target: usize) -> Option<()> {
    let distance = i32::try_from(target.checked_signed_diff(end)?).ok()?;
    (width == 4 || i8::try_from(distance).is_ok())
        .then(|| code[end - width..end].copy_from_slice(&distance.to_le_bytes()[..width]))
}

/// Fills `room`, which has an instruction and then `extra` bytes, with that instruction. It gets more of the segment
/// prefix that it has, or of one that means nothing.
fn lengthen(room: &mut [u8], extra: usize, distance_at: Option<usize>) {
    if let Some(distance) = distance_at.and_then(|at| room[at..].first_chunk_mut()) {
        *distance = u32::from_le_bytes(*distance).wrapping_sub(extra.try_into().unwrap_or_default()).to_le_bytes();
    }
    let mut prefixes = room.iter().copied().filter(|byte| !matches!(byte, 0x66 | 0x67 | 0xf0 | 0xf2 | 0xf3));
    let segment = prefixes.next().filter(|byte| matches!(byte, 0x26 | 0x36 | 0x3e | 0x64 | 0x65)).unwrap_or(CS);
    room.rotate_right(extra);
    room[..extra].fill(segment);
}
