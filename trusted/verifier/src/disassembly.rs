//! Stage 1: every byte belongs to exactly one instruction, and every processor reads that instruction alike.
//!
//! Prefixes decide where an operand points, and are where decoders and processors most often differ. So they are read
//! here, from the bytes, and any mixture whose meaning depends on their order is refused.

use core::ops::Deref;

use cloister_domain_abi::BUNDLE_SIZE;
use iced_x86::{Decoder, DecoderOptions, OpKind, Register};

use crate::{Breach, Rule};

pub const FS: u8 = 0x64;
pub const GS: u8 = 0x65;
/// One more would fit before an opcode of one byte, but some decoders give up there.
const MAX_PREFIXES: usize = 13;

/// Reads a piece from its first byte to its last, as if it were at address zero.
pub struct Disassembler<'a> {
    code: &'a [u8],
    decoder: Decoder<'a>,
}

/// A valid instruction that lies within one bundle.
#[derive(Clone, Copy)]
pub struct Instruction {
    decoded: iced_x86::Instruction,
    pub prefixes: Prefixes,
}

#[derive(Clone, Copy, Default)]
pub struct Prefixes {
    pub segment: Option<u8>,
    /// 0x66.
    pub short_operand: bool,
    /// 0x67.
    pub short_address: bool,
    /// REX.W.
    pub wide: bool,
}

impl<'a> Disassembler<'a> {
    pub fn new(code: &'a [u8]) -> Self {
        Self { code, decoder: Decoder::new(64, code, DecoderOptions::NONE) }
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<Instruction>, Breach> {
        let offset = self.decoder.position();
        let Some(bytes @ [_, ..]) = self.code.get(offset..) else { return Ok(None) };
        let decoded = self.decoder.decode();
        if decoded.is_invalid() {
            return Err((offset, Rule::Undecodable));
        }
        if offset % BUNDLE_SIZE + decoded.len() > BUNDLE_SIZE {
            return Err((offset, Rule::CrossesBundle));
        }
        Ok(Some(Instruction { decoded, prefixes: Prefixes::read(bytes).ok_or((offset, Rule::Prefixes))? }))
    }
}

impl Prefixes {
    fn read(bytes: &[u8]) -> Option<Self> {
        let mut prefixes = Self::default();
        let (mut has_repeat, mut has_rex) = (false, false);
        for &byte in bytes.iter().take(MAX_PREFIXES + 1) {
            match byte {
                0x26 | 0x2e | 0x36 | 0x3e | FS | GS if *prefixes.segment.get_or_insert(byte) != byte => return None,
                0x26 | 0x2e | 0x36 | 0x3e | FS | GS | 0xf0 => {}
                0xf2 | 0xf3 if has_repeat => return None,
                0xf2 | 0xf3 => has_repeat = true,
                0x66 => prefixes.short_operand = true,
                0x67 => prefixes.short_address = true,
                0x40..=0x4f => prefixes.wide = byte & 8 != 0,
                _ => return Some(prefixes),
            }
            // A REX prefix counts only if it comes last.
            if has_rex {
                return None;
            }
            has_rex = byte & 0xf0 == 0x40;
        }
        None
    }
}

impl Instruction {
    /// Where it starts in the piece.
    #[expect(clippy::cast_possible_truncation, reason = "it is a position in a slice")]
    pub fn offset(&self) -> usize {
        self.ip() as usize
    }

    pub fn end(&self) -> usize {
        self.offset() + self.len()
    }

    /// Whether one of its operands is an address. Those of a string instruction do not count.
    pub fn names_address(&self) -> bool {
        [self.op0_kind(), self.op1_kind(), self.op2_kind(), self.op3_kind()].contains(&OpKind::Memory)
    }

    /// The displacement of the address that it names, if that has this base and no index.
    pub fn displacement_from(&self, base: Register) -> Option<i64> {
        let is_based = self.memory_base() == base && self.memory_index() == Register::None && self.names_address();
        is_based.then(|| self.memory_displacement64().cast_signed())
    }
}

impl Deref for Instruction {
    type Target = iced_x86::Instruction;

    fn deref(&self) -> &Self::Target {
        &self.decoded
    }
}
