//! Stage 2: the instructions that a domain may hold. Whatever is not listed is refused.
//!
//! Unless its [`Kind`] says otherwise, a listed instruction goes on to the next one or faults, reaches memory only
//! through the operand that it names, and leaves rsp alone unless it names it. None changes a segment, PKRU or the trap
//! and alignment flags.

mod vector;

use yaxpeax_x86::long_mode::{Opcode, Operand, register_class};

use crate::Rule;
use crate::disassembly::Instruction;

/// What the later stages must know of an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It accesses its memory operand, if it has one.
    Plain,
    /// It may access its memory operand, or may go on without a fault where there is no memory.
    Hesitant,
    /// It makes no access, though it may name an address.
    AddressOnly,
    /// It adds its second operand, a count of bits, to its address.
    BitString,
    /// It accesses the top of the stack and steps rsp over it.
    PushOrPop,
    /// It walks through memory from rsi, rdi or both.
    String {
        uses_rsi: bool,
        uses_rdi: bool,
    },
    Jump,
    Call,
}

#[inline]
pub fn kind(instruction: &Instruction<'_>) -> Result<Kind, Rule> {
    use Opcode::*;
    let Instruction { opcode, prefixes, body, operands, .. } = instruction;
    let Some(kind) = integer_kind(*opcode).or_else(|| vector::kind(*opcode)) else { return Err(Rule::NotAllowed) };
    let is_allowed = match opcode {
        // These also name the instructions that load and store segment, control and debug registers.
        MOV | PUSH | POP => !operands[..2].iter().any(is_system_register),
        // Vendors make new instructions of the other no-ops.
        NOP => matches!(body, [0x90]) || matches!(body, [0x0f, 0x1f, modrm, ..] if modrm & 0x38 == 0),
        INT => matches!(body, [0xcc]),
        _ => true,
    };
    if !is_allowed {
        return Err(Rule::NotAllowed);
    }

    // They also make new instructions by giving old ones 0xf2 or 0xf3.
    let may_repeat = || {
        matches!(opcode, TZCNT | LZCNT | POPCNT | CRC32 | ADOX | RDPID | ENDBR64)
            || matches!(kind, Kind::String { .. })
            || matches!((prefixes.repeat, body), (Some(0xf3), [0x90]))
            || vector::kind(*opcode).is_some()
    };
    // AMD's processors take 0x66 on a branch to mean a 16-bit target, and Intel's do not. REX.W overrides it on both.
    let is_short_branch = matches!(kind, Kind::Jump | Kind::Call) && prefixes.short_operand && !prefixes.wide;
    if is_short_branch || (prefixes.repeat.is_some() && !may_repeat()) {
        return Err(Rule::Prefixes);
    }
    Ok(kind)
}

fn is_system_register(operand: &Operand) -> bool {
    use register_class::{B, D, Q, RB, W};
    matches!(operand, Operand::Register { reg } if !matches!(reg.class(), Q | D | W | B | RB))
}

#[rustfmt::skip]
fn integer_kind(opcode: Opcode) -> Option<Kind> {
    use Opcode::*;
    Some(match opcode {
        MOV | MOVZX | MOVSX | MOVSXD | MOVBE | MOVNTI | BSWAP | CBW | CWDE | CDQE | CWD | CDQ | CQO
        | ADD | ADC | ADCX | ADOX | SUB | SBB | INC | DEC | NEG | MUL | MULX | IMUL | DIV | IDIV | CMP | CRC32
        | AND | ANDN | OR | XOR | NOT | TEST | RORX | SARX | SHLX | SHRX
        | BSF | BSR | TZCNT | LZCNT | POPCNT | BEXTR | BLSI | BLSMSK | BLSR | BZHI | PDEP | PEXT
        | XCHG | XADD | CMPXCHG | CMPXCHG8B | CMPXCHG16B | LFENCE | MFENCE | SFENCE
        | CLC | STC | CMC | CLD | STD | LAHF | SAHF
        | CPUID | XGETBV | RDTSC | RDTSCP | RDPID | RDRAND | RDSEED | ENDBR64
        // These only trap.
        | HLT | INT | UD2 => Kind::Plain,
        // A shift by zero changes nothing, and nothing here rests on its making an access all the same.
        ROL | ROR | RCL | RCR | SHL | SAL | SHR | SAR | SHLD | SHRD
        | PREFETCHNTA | PREFETCH0 | PREFETCH1 | PREFETCH2 | PREFETCHW | CLFLUSH | CLFLUSHOPT | CLWB => Kind::Hesitant,
        LEA | NOP => Kind::AddressOnly,
        BT | BTC | BTR | BTS => Kind::BitString,
        PUSH | POP | PUSHF => Kind::PushOrPop,
        MOVS | CMPS => Kind::String { uses_rsi: true, uses_rdi: true },
        STOS | SCAS => Kind::String { uses_rsi: false, uses_rdi: true },
        LODS => Kind::String { uses_rsi: true, uses_rdi: false },
        JMP | JRCXZ | JECXZ | LOOP | LOOPZ | LOOPNZ => Kind::Jump,
        CALL => Kind::Call,
        _ if opcode.is_jcc() => Kind::Jump,
        _ if opcode.is_cmovcc() || opcode.is_setcc() => Kind::Plain,
        _ => return None,
    })
}
