//! What the patcher needs to know about one instruction.

use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::long_mode::{self, InstDecoder, Opcode, Operand, RegSpec};

pub const SYSCALL: [u8; 2] = [0x0f, 0x05];
pub const WRPKRU: [u8; 3] = [0x0f, 0x01, 0xef];

/// Where the processor may go next. A distance counts from the end of the instruction.
pub enum Flow {
    Next,
    /// To the next instruction, or this far.
    Branch(i32),
    Jump(i32),
    /// This far, and later back to the next instruction.
    Call(i32),
    /// Nowhere that the instruction names.
    Stop,
}

/// How to make an instruction do the same at another address.
pub enum Move {
    Copy,
    /// Adjust this distance, which is stored at this offset in the instruction.
    Operand {
        distance: i32,
        at: usize,
    },
    /// Write a conditional branch with this condition code to the same target.
    Branch {
        distance: i32,
        condition: u8,
    },
}

pub struct Instruction<'a> {
    pub bytes: &'a [u8],
    decoded: long_mode::Instruction,
}

impl<'a> Instruction<'a> {
    /// The instruction at the start of `code`, if it is valid and whole.
    #[inline]
    pub fn decode(code: &'a [u8]) -> Option<Self> {
        let decoded = InstDecoder::default().decode_slice(code).ok()?;
        Some(Self { bytes: code.get(..usize::try_from(decoded.len().to_const()).ok()?)?, decoded })
    }

    pub fn flow(&self) -> Flow {
        use Opcode::*;
        match self.decoded.opcode() {
            RETURN | RETF | IRET | IRETD | IRETQ | JMPF | UD0 | UD1 | UD2 | HLT | INT => Flow::Stop,
            JMP => self.distance().map_or(Flow::Stop, Flow::Jump),
            CALL => self.distance().map_or(Flow::Next, Flow::Call),
            LOOP | LOOPZ | LOOPNZ | JRCXZ | JECXZ | XBEGIN => self.distance().map_or(Flow::Stop, Flow::Branch),
            opcode if opcode.is_jcc() => self.distance().map_or(Flow::Stop, Flow::Branch),
            _ => Flow::Next,
        }
    }

    /// Gives `None` unless the instruction is known to do exactly the same elsewhere.
    pub fn how_to_move(&self) -> Option<Move> {
        if let [code @ 0x70..=0x7f, _] | [0x0f, code @ 0x80..=0x8f, _, _, _, _] = *self.bytes {
            return Some(Move::Branch { distance: self.distance()?, condition: code & 0xf });
        }
        // Old C libraries branch past a lock prefix, into the middle of the instruction.
        if !is_plain(self.decoded.opcode()) || self.decoded.prefixes.lock() {
            return None;
        }
        for index in 0..self.decoded.operand_count() {
            let (base, distance) = match self.decoded.operand(index) {
                Operand::MemDeref { base } => (base, 0),
                Operand::Disp { base, disp } => (base, disp),
                _ => continue,
            };
            if base == RegSpec::eip() {
                return None;
            } else if base == RegSpec::rip() {
                return Some(Move::Operand { distance, at: self.offset_of(distance)? });
            }
        }
        Some(Move::Copy)
    }

    /// Whether it selects `rt_sigreturn`. Without an unwind table, unwinders recognise a signal frame by those very bytes.
    pub fn selects_signal_return(&self) -> bool {
        matches!(self.bytes, [0x48, 0xc7, 0xc0, 15, 0, 0, 0] | [0xb8, 15, 0, 0, 0])
    }

    fn distance(&self) -> Option<i32> {
        match self.decoded.operand(0) {
            Operand::ImmediateI8 { imm } => Some(imm.into()),
            Operand::ImmediateI32 { imm } => Some(imm),
            _ => None,
        }
    }

    /// The decoder does not say where a displacement is stored. Only an immediate can follow it, so there are four
    /// places to look, and a single match is the right one.
    fn offset_of(&self, displacement: i32) -> Option<usize> {
        let places = [0, 1, 2, 4].into_iter().filter_map(|immediate| self.bytes.len().checked_sub(immediate + 4));
        let mut matches = places.filter(|&at| self.bytes[at..at + 4] == displacement.to_le_bytes());
        matches.next().filter(|_| matches.next().is_none())
    }
}

/// Whether the operation neither branches nor records its own address. These are what compilers put before a call.
#[rustfmt::skip]
fn is_plain(opcode: Opcode) -> bool {
    use Opcode::*;
    opcode.is_cmovcc() || opcode.is_setcc() || matches!(opcode,
        MOV | MOVZX | MOVSX | MOVSXD | CDQE | LEA | XCHG | PUSH | POP | NOP | ENDBR64
        | ADD | ADC | SUB | SBB | INC | DEC | NEG | IMUL | CMP | TEST | AND | OR | XOR | NOT | SHL | SHR | SAR
        | MOVD | MOVQ | MOVAPS | MOVUPS | MOVDQA | MOVDQU | PXOR | XORPS | PUNPCKLQDQ)
}
