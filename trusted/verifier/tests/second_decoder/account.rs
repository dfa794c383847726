//! What each of three decoders says of an instruction, in the terms that the rules depend on.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use iced_x86::{Instruction, InstructionInfo, Mnemonic, OpAccess, OpKind, Register};
use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::long_mode::{InstDecoder, Opcode, Operand, RegSpec, Segment, register_class};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Account {
    length: usize,
    /// The address that it names, or for a string instruction nothing.
    address: Option<Address>,
    /// Whether it reaches memory at some other address.
    has_other_access: bool,
    writes_rsp: bool,
    /// How far it branches.
    distance: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Address {
    /// FS, GS or none.
    segment: Register,
    base: Register,
    index: Register,
    displacement: i32,
}

#[expect(clippy::cast_possible_truncation, reason = "a displacement has 32 bits")]
fn low_half(number: u64) -> i32 {
    number.cast_signed() as i32
}

/// The account of the verifier's own decoder.
pub fn by_iced(instruction: &Instruction, info: &InstructionInfo) -> Account {
    let named = (0..instruction.op_count()).find(|&operand| instruction.op_kind(operand) == OpKind::Memory);
    let origin = if instruction.is_ip_rel_memory_operand() { instruction.next_ip() } else { 0 };
    let address = named.filter(|_| instruction.mnemonic() != Mnemonic::Nop).map(|_| Address {
        segment: Some(instruction.memory_segment()).filter(|&segment| segment >= Register::FS).unwrap_or_default(),
        base: instruction.memory_base(),
        index: instruction.memory_index(),
        displacement: low_half(instruction.memory_displacement64().wrapping_sub(origin)),
    });
    let is_accessed = |operand| !matches!(info.op_access(operand), OpAccess::None | OpAccess::NoMemAccess);
    let mut written =
        info.used_registers().iter().filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead));
    Account {
        length: instruction.len(),
        address,
        has_other_access: info.used_memory().len() > named.is_some_and(is_accessed).into(),
        writes_rsp: written.any(|used| used.register().full_register() == Register::RSP),
        distance: (instruction.op0_kind() == OpKind::NearBranch64)
            .then(|| instruction.near_branch64().wrapping_sub(instruction.next_ip()).cast_signed()),
    }
}

/// The account of yaxpeax-x86, if it knows the instruction.
pub fn by_yaxpeax(bytes: &[u8]) -> Option<Account> {
    use Opcode::*;
    let instruction = InstDecoder::default().decode_slice(bytes).ok()?;
    let (opcode, behavior) = (instruction.opcode(), instruction.behavior());
    let named: Vec<_> = (0..instruction.operand_count()).map(|index| instruction.operand(index)).collect();
    // It gives no list for an instruction that it calls complex, and then only the named operands are known.
    let all: Vec<_> = match behavior.all_operands() {
        Ok(all) => all.iter().map(|(operand, access)| (operand, access.is_write())).collect(),
        Err(_) => named
            .iter()
            .cloned()
            .zip(0..)
            .map(|(operand, index)| (operand, behavior.operand_access(index).is_some_and(|access| access.is_write())))
            .collect(),
    };
    let is_string = matches!(opcode, MOVS | CMPS | STOS | LODS | SCAS);
    let segment = match instruction.prefixes.segment() {
        Segment::FS => Register::FS,
        Segment::GS => Register::GS,
        _ => Register::None,
    };
    let address = named.iter().find_map(address_in).filter(|_| !is_string && opcode != NOP);
    let count_addresses = |operands: &mut dyn Iterator<Item = &Operand>| operands.filter(|it| it.is_memory()).count();
    let is_branch = opcode.is_jcc() || matches!(opcode, JMP | CALL | LOOP | LOOPZ | LOOPNZ | JRCXZ | JECXZ);
    Some(Account {
        length: usize::try_from(instruction.len().to_const()).ok()?,
        address: address.map(|address| Address { segment, ..address }),
        has_other_access: is_string
            || count_addresses(&mut all.iter().map(|(it, _)| it)) > count_addresses(&mut named.iter()),
        writes_rsp: all.iter().any(|(operand, is_written)| {
            *is_written
                && matches!(operand, Operand::Register { reg } if translate(*reg).full_register() == Register::RSP)
        }),
        distance: match named.first() {
            Some(&Operand::ImmediateI8 { imm }) if is_branch => Some(imm.into()),
            Some(&Operand::ImmediateI32 { imm }) if is_branch => Some(imm.into()),
            _ => None,
        },
    })
}

fn address_in(operand: &Operand) -> Option<Address> {
    use Operand::*;
    let (base, index, displacement) = match *operand {
        AbsoluteU32 { addr } => (None, None, addr.cast_signed()),
        AbsoluteU64 { addr } => (None, None, low_half(addr)),
        MemDeref { base } | MemDerefMasked { base, .. } => (Some(base), None, 0),
        Disp { base, disp } | DispMasked { base, disp, .. } => (Some(base), None, disp),
        MemIndexScale { index, .. } | MemIndexScaleMasked { index, .. } => (None, Some(index), 0),
        MemIndexScaleDisp { index, disp, .. } | MemIndexScaleDispMasked { index, disp, .. } => {
            (None, Some(index), disp)
        }
        MemBaseIndexScale { base, index, .. } | MemBaseIndexScaleMasked { base, index, .. } => {
            (Some(base), Some(index), 0)
        }
        MemBaseIndexScaleDisp { base, index, disp, .. } | MemBaseIndexScaleDispMasked { base, index, disp, .. } => {
            (Some(base), Some(index), disp)
        }
        _ => return None,
    };
    let [base, index] = [base, index].map(|register| register.map(translate).unwrap_or_default());
    Some(Address { base, index, displacement, ..Address::default() })
}

fn translate(register: RegSpec) -> Register {
    let number = u32::from(register.num());
    match register.class() {
        register_class::Q => Register::RAX + number,
        register_class::D => Register::EAX + number,
        register_class::W => Register::AX + number,
        register_class::RB if number == 4 => Register::SPL,
        register_class::RIP => Register::RIP,
        register_class::EIP => Register::EIP,
        _ => Register::None,
    }
}

/// The accounts of binutils, for instructions of VEX and EVEX. These write no general register but their last operand,
/// and neither branch nor use the stack.
pub fn by_objdump(instructions: &[&[u8]]) -> Vec<Option<Account>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, instructions.concat()).unwrap();
    let options = ["-D", "-z", "-b", "binary", "-m", "i386:x86-64", "--insn-width=15"];
    let listing =
        String::from_utf8(Command::new("objdump").args(options).arg(file.path()).output().unwrap().stdout).unwrap();
    let registers = Register::values().map(|register| (format!("%{register:?}").to_lowercase(), register)).collect();
    let lines = listing.lines().filter_map(|line| line.split_once(":\t")?.1.split_once('\t'));
    lines.map(|(bytes, text)| read_line(bytes.split_whitespace().count(), text, &registers)).collect()
}

fn read_line(length: usize, text: &str, registers: &HashMap<String, Register>) -> Option<Account> {
    let register = |name: &str| registers.get(name).copied().unwrap_or_default();
    // It knows some instructions and still frowns at one operand, for bits that processors ignore.
    let text = text.replace("(bad),", "").replace(",(bad)", "");
    let operands = text.split('#').next()?.split_whitespace().last().filter(|_| !text.contains("(bad)"))?;
    let address = operands.split_once('(').map(|(before, inside)| {
        let before = before.rsplit(',').next().unwrap();
        let (segment, displacement) = before.split_once(':').unwrap_or(("", before));
        let size = u64::from_str_radix(displacement.trim_start_matches('-').trim_start_matches("0x"), 16).unwrap_or(0);
        let mut names = inside.split([',', ')']);
        Address {
            segment: register(segment),
            base: register(names.next().unwrap()),
            index: register(names.next().unwrap()),
            displacement: low_half(if displacement.starts_with('-') { size.wrapping_neg() } else { size }),
        }
    });
    let writes_rsp = register(operands.rsplit(',').next()?).full_register() == Register::RSP;
    Some(Account { length, address, has_other_access: false, writes_rsp, distance: None })
}
