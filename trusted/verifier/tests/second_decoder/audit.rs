//! Judges accepted code again, by iced-x86's full account of what each instruction reads, writes and does next. The
//! verifier does not use that account, and the other decoders must bear it out.
//!
//! The audit knows no guard by its shape. It follows what is known of each register, and forgets all at each entry.

use cloister_domain_abi::{BUNDLE_SIZE, FS_GATE, FS_SLOT_BASE, FS_THREAD_POINTER, MAX_STACK_DRIFT};
use cloister_verifier::may_start;
use iced_x86::{
    CodeSize, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfo, InstructionInfoFactory, Mnemonic,
    OpAccess, OpKind, Register, RflagsBits, UsedMemory,
};

/// What is known of a general register.
#[derive(Clone, Copy, PartialEq)]
enum Value {
    Any,
    Offset { starts_bundle: bool },
    Address { starts_bundle: bool },
}

const RSP: usize = 4;

struct State {
    values: [Value; 16],
    /// How far rsp may have moved since the stack was touched.
    drift: u64,
}

macro_rules! require {
    ($condition:expr, $fault:literal) => {
        if !$condition {
            return Err($fault);
        }
    };
}

/// Audits a piece, and shows each instruction to `visit`. Gives the first that is at fault, and the fault.
pub fn audit(
    code: &[u8],
    factory: &mut InstructionInfoFactory,
    mut visit: impl FnMut(&Instruction, &InstructionInfo),
) -> Result<(), (Instruction, &'static str)> {
    let mut state = State { values: [Value::Any; 16], drift: 0 };
    state.values[RSP] = Value::Address { starts_bundle: false };
    let [intel, amd] = [DecoderOptions::NONE, DecoderOptions::AMD].map(|options| Decoder::new(64, code, options));
    let mut last = Instruction::new();
    for (instruction, on_amd) in intel.into_iter().zip(amd) {
        last = instruction;
        let info = factory.info(&instruction);
        visit(&instruction, info);
        let checked = is_harmless(&instruction, &on_amd).and_then(|()| state.step(code, &instruction, info));
        checked.map_err(|fault| (instruction, fault))?;
    }
    state.leave().map_err(|fault| (last, fault))
}

fn is_harmless(instruction: &Instruction, on_amd: &Instruction) -> Result<(), &'static str> {
    require!(!instruction.is_invalid() && instruction == on_amd, "is another instruction on AMD's processors");
    require!(instruction.ip() / 32 == (instruction.next_ip() - 1) / 32, "crosses a bundle's edge");
    require!(!instruction.is_privileged() || instruction.mnemonic() == Mnemonic::Hlt, "is privileged");
    let is_trap = instruction.mnemonic() == Mnemonic::Int3;
    require!(is_trap || instruction.rflags_modified() & (RflagsBits::AC | RflagsBits::IF) == 0, "changes system flags");
    Ok(())
}

fn is_entry(code: &[u8], offset: u64) -> bool {
    let offset = usize::try_from(offset).unwrap();
    let bundle = code.as_chunks().0.get(offset / BUNDLE_SIZE);
    offset % BUNDLE_SIZE == 0 || bundle.is_some_and(|bundle| may_start(bundle, offset % BUNDLE_SIZE))
}

impl State {
    fn step(&mut self, code: &[u8], instruction: &Instruction, info: &InstructionInfo) -> Result<(), &'static str> {
        let knows_something = (0..16).any(|n| self.values[n] != Value::Any && n != RSP) || !self.holds_address(RSP);
        if knows_something && is_entry(code, instruction.ip()) {
            self.enter()?;
        }
        for access in info.used_memory() {
            self.access(instruction, access)?;
        }
        self.branch(code, instruction)?;
        self.write(instruction, info)
    }

    fn holds_address(&self, register: usize) -> bool {
        matches!(self.values[register], Value::Address { .. })
    }

    fn enter(&mut self) -> Result<(), &'static str> {
        require!(self.holds_address(RSP), "is an entry at which rsp is not an address");
        self.values = [Value::Any; 16];
        self.values[RSP] = Value::Address { starts_bundle: false };
        Ok(())
    }

    fn leave(&self) -> Result<(), &'static str> {
        require!(self.drift == 0 && self.holds_address(RSP), "leaves with rsp astray");
        Ok(())
    }

    fn access(&mut self, instruction: &Instruction, access: &UsedMemory) -> Result<(), &'static str> {
        let (base, is_long) = (access.base(), access.address_size() == CodeSize::Code64);
        require!(access.vsib_size() == 0, "has many addresses");
        let counts_bits =
            matches!(instruction.mnemonic(), Mnemonic::Bt | Mnemonic::Btc | Mnemonic::Btr | Mnemonic::Bts);
        require!(!counts_bits || !instruction.op1_register().is_gpr64(), "adds 64 bits to its address");
        if access.segment() == Register::GS {
            require!(!is_long, "has a long address");
            return Ok(());
        }
        require!(is_long && access.index() == Register::None, "has a short or indexed address");
        if access.segment() == Register::FS {
            let only_reads = access.access() == OpAccess::Read && access.memory_size().size() <= 8;
            let may_read = [FS_THREAD_POINTER, FS_SLOT_BASE].into_iter().any(|word| reads_block(instruction, word));
            require!(only_reads && (may_read || enters_gate(instruction)), "misuses FS");
        } else if base == Register::None {
            require!(instruction.memory_base() == Register::RIP, "has an absolute address");
        } else {
            require!(self.holds_address(base.number()), "has any address");
            let is_near = access.displacement().cast_signed().unsigned_abs() <= MAX_STACK_DRIFT.into();
            let is_sure = matches!(
                access.access(),
                OpAccess::Read | OpAccess::Write | OpAccess::ReadWrite | OpAccess::ReadCondWrite
            );
            if base == Register::RSP && is_near && is_sure && !counts_bits && instruction.op_mask() == Register::None {
                self.drift = 0;
            }
        }
        Ok(())
    }

    fn branch(&self, code: &[u8], instruction: &Instruction) -> Result<(), &'static str> {
        use FlowControl::*;
        let is_safe = match instruction.flow_control() {
            Next | Exception => return Ok(()),
            Interrupt if instruction.mnemonic() == Mnemonic::Int3 => return Ok(()),
            UnconditionalBranch | ConditionalBranch | Call => {
                instruction.op0_kind() == OpKind::NearBranch64 && is_entry(code, instruction.near_branch64())
            }
            IndirectBranch | IndirectCall if instruction.op0_register().is_gpr64() => {
                self.values[instruction.op0_register().number()] == Value::Address { starts_bundle: true }
            }
            _ => enters_gate(instruction),
        };
        require!(is_safe, "may go anywhere");
        self.leave()
    }

    fn write(&mut self, instruction: &Instruction, info: &InstructionInfo) -> Result<(), &'static str> {
        let target = instruction.op0_register();
        let before = self.values;
        let names_rsp = |operand| {
            instruction.op_register(operand).full_register() == Register::RSP
                && info.op_access(operand) != OpAccess::Read
        };
        for used in info.used_registers() {
            if matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                continue;
            }
            let register = used.register().full_register();
            require!(!register.is_segment_register(), "writes a segment register");
            let is_step = matches!(instruction.stack_pointer_increment(), -8 | -2 | 2 | 8);
            if !register.is_gpr()
                || (register == Register::RSP && is_step && !(0..instruction.op_count()).any(names_rsp))
            {
                continue;
            }
            let is_sure =
                register == target.full_register() && matches!(used.access(), OpAccess::Write | OpAccess::ReadWrite);
            self.values[register.number()] = match (instruction.mnemonic(), before[register.number()]) {
                _ if !is_sure => Value::Any,
                (Mnemonic::And, _) if target.is_gpr32() => {
                    Value::Offset { starts_bundle: instruction.try_immediate(1).is_ok_and(|mask| mask % 32 == 0) }
                }
                _ if target.is_gpr32() => Value::Offset { starts_bundle: false },
                (Mnemonic::Add, Value::Offset { starts_bundle })
                    if target.is_gpr64() && reads_block(instruction, FS_SLOT_BASE) =>
                {
                    if target == Register::RSP {
                        self.drift = 0;
                    }
                    Value::Address { starts_bundle }
                }
                (_, value @ Value::Address { .. }) if target == Register::RSP => {
                    self.drift += constant_move(instruction).ok_or("moves rsp anywhere")?.cast_signed().unsigned_abs();
                    require!(self.drift <= MAX_STACK_DRIFT.into(), "moves rsp too far");
                    value
                }
                _ => Value::Any,
            };
        }
        require!(self.values[RSP] != Value::Any, "sets rsp to anything");
        Ok(())
    }
}

fn constant_move(instruction: &Instruction) -> Option<u64> {
    let is_from_rsp = instruction.memory_base() == Register::RSP && instruction.memory_index() == Register::None;
    match instruction.mnemonic() {
        Mnemonic::Add | Mnemonic::Sub => instruction.try_immediate(1).ok(),
        Mnemonic::Lea if is_from_rsp => Some(instruction.memory_displacement64()),
        _ => None,
    }
}

fn reads_block(instruction: &Instruction, word: u32) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && instruction.memory_segment() == Register::FS
        && (instruction.memory_base(), instruction.memory_index()) == (Register::None, Register::None)
        && instruction.memory_displacement64() == word.into()
}

fn enters_gate(instruction: &Instruction) -> bool {
    instruction.code() == iced_x86::Code::Jmp_rm64 && reads_block(instruction, FS_GATE)
}
