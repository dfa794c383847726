//! Stage 2: the instructions that a domain may hold. Whatever is not listed is refused.
//!
//! Unless its [`Kind`] says otherwise, a listed instruction goes on to the next one or faults, reaches memory only
//! through the operand that it names, and leaves rsp alone unless it names it. None changes a segment, PKRU or the trap
//! and alignment flags.

use iced_x86::{Code, CpuidFeature, Mnemonic, Register};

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
pub fn kind(instruction: &Instruction) -> Result<Kind, Rule> {
    let kind = by_name(instruction).or_else(|| by_extension(instruction)).ok_or(Rule::NotAllowed)?;
    // Vendors make new instructions by giving old ones 0xf2 or 0xf3. Those made so far do not count as repeated.
    let is_repeated = instruction.has_rep_prefix() || instruction.has_repne_prefix();
    // AMD's processors take 0x66 on a branch to mean a 16-bit target, and Intel's do not. REX.W overrides it on both.
    let is_short = instruction.prefixes.short_operand && !instruction.prefixes.wide;
    match kind {
        Kind::String { .. } => Ok(kind),
        _ if is_repeated => Err(Rule::Prefixes),
        Kind::Jump | Kind::Call if is_short => Err(Rule::Prefixes),
        _ => Ok(kind),
    }
}

#[rustfmt::skip]
fn by_name(instruction: &Instruction) -> Option<Kind> {
    use Mnemonic::*;
    // `mov`, `push` and `pop` also reach the segment, control and debug registers.
    let is_general = |register: Register| register == Register::None || register.is_gpr();
    let is_general = || is_general(instruction.op0_register()) && is_general(instruction.op1_register());
    Some(match instruction.mnemonic() {
        Mov if is_general() => Kind::Plain,
        Movzx | Movsx | Movsxd | Movbe | Bswap | Cbw | Cwde | Cdqe | Cwd | Cdq | Cqo
        | Add | Adc | Adcx | Adox | Sub | Sbb | Inc | Dec | Neg | Mul | Mulx | Imul | Div | Idiv | Cmp
        | And | Andn | Or | Xor | Not | Test | Rorx | Sarx | Shlx | Shrx
        | Bsf | Bsr | Tzcnt | Lzcnt | Popcnt | Bextr | Blsi | Blsmsk | Blsr | Bzhi | Pdep | Pext
        | Seto | Setno | Setb | Setae | Sete | Setne | Setbe | Seta | Sets | Setns | Setp | Setnp
        | Setl | Setge | Setle | Setg
        | Xchg | Xadd | Cmpxchg | Cmpxchg8b | Cmpxchg16b | Pause | Wait
        | Clc | Stc | Cmc | Cld | Std | Lahf | Sahf
        | Cpuid | Xgetbv | Rdtsc | Rdtscp | Rdpid | Rdrand | Rdseed | Endbr64
        // These only trap.
        | Hlt | Int3 | Ud2 => Kind::Plain,
        // A shift by zero changes nothing, and nothing here rests on its making an access all the same.
        Rol | Ror | Rcl | Rcr | Shl | Sal | Shr | Sar | Shld | Shrd
        | Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2 | Clflush | Clflushopt | Clwb
        | Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq => Kind::Hesitant,
        Prefetchw if instruction.code() == Code::Prefetchw_m8 => Kind::Hesitant,
        // The no-ops that vendors reserve for new instructions have another name.
        Lea | Nop => Kind::AddressOnly,
        Bt | Btc | Btr | Bts => Kind::BitString,
        Push | Pop | Pushfq if is_general() => Kind::PushOrPop,
        // SSE has a `movsd` and a `cmpsd` too.
        Movsb | Movsw | Movsd | Movsq | Cmpsb | Cmpsw | Cmpsd | Cmpsq if instruction.is_string_instruction() => {
            Kind::String { uses_rsi: true, uses_rdi: true }
        }
        Stosb | Stosw | Stosd | Stosq | Scasb | Scasw | Scasd | Scasq => {
            Kind::String { uses_rsi: false, uses_rdi: true }
        }
        Lodsb | Lodsw | Lodsd | Lodsq => Kind::String { uses_rsi: true, uses_rdi: false },
        Jo | Jno | Jb | Jae | Je | Jne | Jbe | Ja | Js | Jns | Jp | Jnp | Jl | Jge | Jle | Jg
        | Jrcxz | Jecxz | Loop | Loope | Loopne => Kind::Jump,
        Jmp if matches!(instruction.code(), Code::Jmp_rel8_64 | Code::Jmp_rel32_64 | Code::Jmp_rm64) => Kind::Jump,
        Call if matches!(instruction.code(), Code::Call_rel32_64 | Code::Call_rm64) => Kind::Call,
        _ => return None,
    })
}

/// Extensions that only compute. FXSR is here and XSAVE is not: `fxrstor` cannot load PKRU, and `xrstor` can.
#[rustfmt::skip]
fn by_extension(instruction: &Instruction) -> Option<Kind> {
    use CpuidFeature::*;
    let is_listed = instruction.cpuid_features().iter().all(|extension| matches!(extension,
        CMOV | FPU | FPU287 | FPU387 | FXSR | MMX | SSE | SSE2 | SSE3 | SSSE3 | SSE4_1 | SSE4_2 | SSE4A
        | AES | PCLMULQDQ | SHA | GFNI | VAES | VPCLMULQDQ
        | AVX | AVX2 | FMA | F16C | AVX_VNNI | AVX_VNNI_INT8 | AVX_IFMA | AVX_NE_CONVERT
        | AVX512F | AVX512VL | AVX512BW | AVX512DQ | AVX512CD | AVX512_IFMA | AVX512_VBMI | AVX512_VBMI2 | AVX512_VNNI
        | AVX512_BITALG | AVX512_VPOPCNTDQ | AVX512_VP2INTERSECT | AVX512_BF16 | AVX512_FP16));
    // Gathers and scatters have many addresses, and these three store through rdi without naming it.
    let hides_address = instruction.is_vsib()
        || matches!(instruction.mnemonic(), Mnemonic::Maskmovq | Mnemonic::Maskmovdqu | Mnemonic::Vmaskmovdqu);
    // A mask register suppresses faults. An x87 instruction may skip its store, and tell only the next one.
    let may_skip = instruction.has_op_mask() || matches!(instruction.cpuid_features(), [FPU | FPU287 | FPU387, ..]);
    (is_listed && !hides_address).then_some(if may_skip { Kind::Hesitant } else { Kind::Plain })
}
