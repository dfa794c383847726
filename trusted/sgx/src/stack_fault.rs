//! The stack fault, #SS, which SGX does not report to an enclave.
//!
//! A program raises one by using its stack or frame pointer when that is no valid address, as it does after a buffer has
//! overflowed. The host's word for it is taken only if the next instruction could do nothing else.

use cloister_platform::Registers;
use yaxpeax_x86::long_mode::{InstDecoder, Opcode, Operand, RegSpec, register_class};

use crate::cpu::is_canonical;

/// Whether the instruction that `code` starts with raises a stack fault, if it is a whole instruction.
pub fn is_certain(code: &[u8], registers: &Registers) -> Option<bool> {
    let instruction = InstDecoder::default().decode_slice(code).ok()?;
    let implied = match instruction.opcode() {
        Opcode::PUSH | Opcode::PUSHF | Opcode::CALL | Opcode::ENTER => Some(registers.rsp.wrapping_sub(8)),
        Opcode::POP | Opcode::POPF | Opcode::RETURN => Some(registers.rsp),
        Opcode::LEAVE => Some(registers.rbp),
        // These name an address and do not touch it.
        Opcode::LEA | Opcode::NOP | Opcode::PREFETCHNTA | Opcode::PREFETCHW => return Some(false),
        Opcode::PREFETCH0 | Opcode::PREFETCH1 | Opcode::PREFETCH2 => return Some(false),
        _ => None,
    };
    let has_segment = instruction.prefixes.fs() || instruction.prefixes.gs();
    let operands = (0..instruction.operand_count()).filter(|_| !has_segment).map(|index| instruction.operand(index));
    let named = operands.filter_map(|operand| stack_address(&operand, registers));
    Some(named.chain(implied).any(|address| !is_canonical(address)))
}

/// The address of an operand that is based on `rsp` or `rbp`.
fn stack_address(operand: &Operand, registers: &Registers) -> Option<usize> {
    let Registers { rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15, .. } = *registers;
    let values = [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15];
    let value = |name: RegSpec| values.get(usize::from(name.num())).filter(|_| name.class() == register_class::Q);
    let scaled = |index, scale: u8| Some(value(index)?.wrapping_mul(scale.into()));
    let (base, offset, displacement) = match *operand {
        Operand::MemDeref { base } => (base, 0, 0),
        Operand::Disp { base, disp } => (base, 0, disp),
        Operand::MemBaseIndexScale { base, index, scale } => (base, scaled(index, scale)?, 0),
        Operand::MemBaseIndexScaleDisp { base, index, scale, disp } => (base, scaled(index, scale)?, disp),
        _ => return None,
    };
    let base = value(base).filter(|_| [RegSpec::rsp(), RegSpec::rbp()].contains(&base))?;
    Some(base.wrapping_add(offset).wrapping_add_signed(displacement as isize))
}

#[cfg(test)]
mod tests {
    use super::*;

    const WILD: usize = 0x4141_4141_4141_4141;

    #[test]
    fn only_an_access_through_the_wild_pointer_counts() {
        let good = Registers { rsp: 0x1_0000, rbp: 0x1_0000, rax: WILD.wrapping_neg(), ..Registers::default() };
        let states = [good, Registers { rsp: WILD, ..good }, Registers { rbp: WILD, ..good }];
        let cases: [(&str, &[u8], _); 8] = [
            ("ret", &[0xc3], [false, true, false]),
            ("leave", &[0xc9], [false, false, true]),
            ("mov eax, [rbp - 4]", &[0x8b, 0x45, 0xfc], [false, false, true]),
            ("mov eax, [rsp]", &[0x8b, 0x04, 0x24], [false, true, false]),
            ("mov eax, [rbp + rax]", &[0x8b, 0x44, 0x05, 0x00], [true, true, false]),
            ("mov eax, [rax]", &[0x8b, 0x00], [false; 3]),
            ("lea eax, [rbp - 4]", &[0x8d, 0x45, 0xfc], [false; 3]),
            ("xor rax, rbp", &[0x48, 0x31, 0xe8], [false; 3]),
        ];
        for (name, code, expected) in cases {
            assert_eq!(states.map(|registers| is_certain(code, &registers)), expected.map(Some), "{name}");
        }
    }
}
