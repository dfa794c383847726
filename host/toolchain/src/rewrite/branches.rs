//! Calls, returns, indirect jumps and system calls.

use super::Reason;
use super::flow::{SCRATCH, Value};
use super::syntax::{Instruction, Kind, is_wide, low_half, number};
use super::writer::{ADD_BASE, ALIGN, Frame, Writer};

/// It carries nothing into a function or out of one.
const LINK: &str = SCRATCH[0];
/// A local label that no source is likely to use.
pub const OWN_LABEL: u32 = 19_460_214;

impl Writer<'_> {
    pub fn branch(&mut self, instruction: &Instruction) -> Result<(), Reason> {
        let [operand] = instruction.operands.as_slice() else { return Err("a branch has one operand") };
        let is_call = instruction.is(&["call"]);
        let (verb, source) = (if is_call { "call" } else { "jmp" }, operand.trim_start_matches('*').trim_ascii());
        if std::mem::take(&mut self.in_tls_call) {
            instruction.target().ok_or("__tls_get_addr must be called directly")?;
            self.put(format_args!("{instruction}; .bundle_unlock"));
        } else if instruction.target().is_some() {
            self.put(format_args!("{} {operand}", instruction.mnemonic));
        } else if let Some(function) = source.strip_suffix("@GOTPCREL(%rip)") {
            self.put(format_args!("{verb} {function}@PLT"));
        } else {
            let register = if is_call { LINK } else { self.register_for_jump(instruction, source)? };
            if register != source {
                self.access(&Instruction::parse(&format!("movl {},{}", low_half(source), low_half(register))))?;
            }
            self.masked(verb, register);
        }
        if is_call {
            self.put(ALIGN);
        }
        Ok(())
    }

    /// A return rounds its address up, over the padding that follows each call.
    pub fn function_return(&mut self) {
        let is_described = self.frame == Frame::FromRsp;
        self.put(format_args!("popq {LINK}"));
        if is_described {
            self.put(format_args!(".cfi_remember_state; .cfi_adjust_cfa_offset -8; .cfi_register %rip,{LINK}"));
        }
        self.put(format_args!("addl $31,{}", low_half(LINK)));
        self.masked("jmp", LINK);
        if is_described {
            self.put(".cfi_restore_state");
        }
    }

    /// The kernel goes on at ecx, or two bytes before that to repeat the call. The sequence fills a bundle, so that a
    /// label after it marks the very place where the call is complete. Cancellation relies on that.
    pub fn system_call(&mut self) {
        self.put(format_args!("{ALIGN}; .nops 16; leal .+16(%rip),%ecx; jmp *%fs:16; .byte 0xeb,-10"));
    }

    fn masked(&mut self, verb: &str, register: &str) {
        self.put_together(format_args!("andl $-32,{}; {ADD_BASE}{register}; {verb} *{register}", low_half(register)));
    }

    /// A guard changes the flags, so the labels that read them are tried one by one, and reached without one. GCC makes
    /// such labels when all the cases of a switch start with the same comparison.
    fn jump_directly(&mut self, source: &str, labels: &[usize]) -> Result<(), Reason> {
        const FLAGS_IN_USE: Reason = "code that it may reach reads the flags; use a register and labels with names";
        if source.contains("%rsp") {
            return Err(FLAGS_IN_USE);
        }
        self.spill("%rax");
        self.access(&Instruction::parse(&format!("movl {},%eax", low_half(source))))?;
        self.push("%rax");
        self.put("seto %al; lahf");
        self.push("%rax");
        let restore = |writer: &mut Self| {
            writer.pop("%rax");
            writer.put("addb $127,%al; sahf");
            writer.pop("%rax");
            writer.unspill("%rax");
        };
        for &label in labels {
            let name = match &self.program.statements[label].kind {
                Kind::Label(name) if number(name).is_none() => name,
                _ => return Err(FLAGS_IN_USE),
            };
            let is_described = self.frame == Frame::FromRsp;
            self.put(format_args!("leal {name}(%rip),%eax; cmpl %eax,8(%rsp); jne {OWN_LABEL}f"));
            if is_described {
                self.put(".cfi_remember_state");
            }
            restore(self);
            self.put(format_args!("jmp {name}; {OWN_LABEL}:"));
            if is_described {
                self.put(".cfi_restore_state");
            }
        }
        restore(self);
        Ok(())
    }

    /// The guard leaves a real address in its register, so it works on a copy if the original may be used again.
    fn register_for_jump<'a>(&mut self, jump: &Instruction, source: &'a str) -> Result<&'a str, Reason> {
        let mut targets = self.program.local_entries(self.index);
        let readers: Vec<_> = targets.extract_if(.., |&mut target| self.program.needs_flags_at(&[target])).collect();
        if !readers.is_empty() {
            self.jump_directly(source, &readers)?;
        }
        let previous = (0..self.index).rev().find_map(|index| self.program.instruction(index));
        let is_from_table =
            previous.is_some_and(|sum| sum.is(&["add"]) && sum.operands.last().is_some_and(|last| last == source));
        if is_wide(source) && is_from_table {
            Ok(source)
        } else if !self.program.is_live(Value::Scratch(LINK), &targets) {
            Ok(LINK)
        } else if is_wide(source) {
            Ok(source)
        } else {
            // With r11 in use this is no tail call, so the registers for arguments may be free.
            self.program.free_register(jump, &targets).ok_or("no register is free; load the address into one first")
        }
    }
}
