//! Stage 1: every byte belongs to exactly one instruction, and every processor reads that instruction alike.
//!
//! Prefixes decide where an operand points, and are where decoders and processors most often differ. So they are read
//! here, from the bytes, and any mixture whose meaning depends on their order is refused.

use cloister_domain_abi::BUNDLE_SIZE;
use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::long_mode::{self, InstDecoder, Opcode, Operand, RegSpec, register_class};

use crate::Rule;

pub const FS: u8 = 0x64;
pub const GS: u8 = 0x65;
pub const EVEX: u8 = 0x62;

/// The number of rsp among the general registers.
pub const RSP: u8 = 4;
pub const RSI: u8 = 6;
pub const RDI: u8 = 7;

/// An instruction that lies within one bundle.
pub struct Instruction<'a> {
    /// Where it starts in the piece.
    pub offset: usize,
    pub prefixes: Prefixes,
    /// Its bytes after the prefixes. A VEX or EVEX prefix counts as part of these.
    pub body: &'a [u8],
    pub opcode: Opcode,
    /// The operands that it names, in Intel's order, and then `Nothing`.
    pub operands: [Operand; 4],
    length: usize,
}

#[derive(Default)]
pub struct Prefixes {
    pub segment: Option<u8>,
    /// 0xf2 or 0xf3.
    pub repeat: Option<u8>,
    /// 0x66.
    pub short_operand: bool,
    /// 0x67.
    pub short_address: bool,
    /// REX.W.
    pub wide: bool,
}

impl<'a> Instruction<'a> {
    #[inline]
    pub fn decode(code: &'a [u8], offset: usize) -> Result<Self, Rule> {
        let (decoded, bytes) = code.get(offset..).and_then(first).ok_or(Rule::Undecodable)?;
        if offset % BUNDLE_SIZE + bytes.len() > BUNDLE_SIZE {
            return Err(Rule::CrossesBundle);
        }
        let (prefixes, body) = split_prefixes(bytes).ok_or(Rule::Prefixes)?;
        let operand = |index| if index < decoded.operand_count() { decoded.operand(index) } else { Operand::Nothing };
        let operands = [operand(0), operand(1), operand(2), operand(3)];
        Ok(Self { offset, prefixes, body, opcode: decoded.opcode(), operands, length: bytes.len() })
    }

    pub fn end(&self) -> usize {
        self.offset + self.length
    }
}

/// The instruction that `code` starts with, and its bytes.
#[inline]
pub fn first(code: &[u8]) -> Option<(long_mode::Instruction, &[u8])> {
    let decoded = InstDecoder::default().decode_slice(code).ok()?;
    Some((decoded, code.get(..usize::try_from(decoded.len().to_const()).ok()?)?))
}

fn split_prefixes(mut bytes: &[u8]) -> Option<(Prefixes, &[u8])> {
    let mut prefixes = Prefixes::default();
    let mut has_rex = false;
    loop {
        let (&byte, rest) = bytes.split_first()?;
        let mut conflicts = false;
        match byte {
            0x26 | 0x2e | 0x36 | 0x3e | FS | GS => conflicts = prefixes.segment.replace(byte).unwrap_or(byte) != byte,
            0xf2 | 0xf3 => conflicts = prefixes.repeat.replace(byte).is_some(),
            0x66 => prefixes.short_operand = true,
            0x67 => prefixes.short_address = true,
            0xf0 => {}
            0x40..=0x4f => prefixes.wide = byte & 8 != 0,
            // Processors with APX give EVEX's two fixed bits a meaning: they choose other registers for the address.
            EVEX if !matches!(rest, [p0, p1, ..] if p0 & 8 == 0 && p1 & 4 != 0) => return None,
            _ => return Some((prefixes, bytes)),
        }
        // A REX prefix counts only if it comes last.
        if conflicts || has_rex {
            return None;
        }
        has_rex = byte & 0xf0 == 0x40;
        bytes = rest;
    }
}

/// The number and the width in bytes of a general register. ah to bh are left out, since they have others' numbers.
pub fn general_register(operand: &Operand) -> Option<(u8, u8)> {
    use register_class::{D, Q, RB, W};
    let Operand::Register { reg } = operand else { return None };
    matches!(reg.class(), Q | D | W | RB).then(|| (reg.num(), reg.width()))
}

/// A signed immediate of up to 32 bits.
pub fn immediate(operand: &Operand) -> Option<i32> {
    match *operand {
        Operand::ImmediateI8 { imm } => Some(imm.into()),
        Operand::ImmediateI32 { imm } => Some(imm),
        // An operation on 64 bits widens its immediate.
        Operand::ImmediateI64 { imm } => imm.try_into().ok(),
        _ => None,
    }
}

/// The displacement of a memory operand that has this base and no index.
pub fn displacement_from(register: RegSpec, operand: &Operand) -> Option<i32> {
    match *operand {
        Operand::MemDeref { base } | Operand::MemDerefMasked { base, .. } if base == register => Some(0),
        Operand::Disp { base, disp } | Operand::DispMasked { base, disp, .. } if base == register => Some(disp),
        _ => None,
    }
}
