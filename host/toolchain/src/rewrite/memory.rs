//! Memory operands, string instructions, and addresses that are taken from rip.

use super::Reason;
use super::branches::OWN_LABEL;
use super::stack::MARGIN;
use super::syntax::{Instruction, Memory, is_wide, low_half, number};
use super::writer::{ADD_BASE, Writer};

impl Writer<'_> {
    /// Writes an instruction that is no branch, and does not have rsp as an operand.
    pub fn access(&mut self, instruction: &Instruction) -> Result<(), Reason> {
        if let Some(pointers) = string_pointers(instruction) {
            if self.move_one(instruction).is_none() {
                self.string(instruction, pointers);
            }
            return Ok(());
        }
        let Some((position, memory)) = instruction.memory().filter(|_| !instruction.is(&["nop"])) else {
            self.put(instruction);
            return Ok(());
        };
        if instruction.is(&["lea"]) {
            return self.take_address(instruction, memory);
        }
        // The linker may make this a `lea`, which must give an offset too.
        if instruction.is(&["mov"])
            && memory.displacement.to_ascii_uppercase().ends_with("@GOTPCREL")
            && instruction.operands.last().is_some_and(|target| is_wide(target))
        {
            return self.access(&instruction.narrowed());
        }
        if instruction.is(&["bt", "bts", "btr", "btc"]) && is_wide(&instruction.operands[0]) {
            return self.access(&instruction.narrowed());
        }
        match (memory.segment, memory.base, memory.index) {
            ("%gs", ..) => return Err("GS holds the domain's base"),
            ("%fs", ..) => return self.thread_local(instruction, position, memory),
            (_, "%rip" | "%rsp", "") => self.put(instruction),
            (_, "", "") => {
                let mut confined = instruction.with_operand(position, Memory { segment: "%gs", ..memory });
                confined.mnemonic = confined.mnemonic.replace("movabs", "mov");
                self.put(format_args!("addr32 {confined}"));
            }
            // The assembler refuses a signed relocation in a 32-bit address, so it must not see that this is one.
            _ if memory.displacement.contains('@') => {
                let confined = instruction.with_operand(position, Memory { segment: "%gs", ..memory });
                self.put_together(format_args!(".byte 0x67; {confined}"));
            }
            (_, base, index) => {
                let (base, index) = (&low_half(base), &low_half(index));
                self.put(instruction.with_operand(position, Memory { segment: "%gs", base, index, ..memory }));
            }
        }
        Ok(())
    }

    fn take_address(&mut self, lea: &Instruction, memory: Memory) -> Result<(), Reason> {
        match (memory.base, lea.operands.as_slice()) {
            ("%rip", [_, target]) if is_wide(target) => match far_below(memory.displacement) {
                Some((symbol, by)) => {
                    self.put(format_args!("leal {symbol}(%rip),{}; leaq {by}({target}),{target}", low_half(target)))
                }
                None => self.put(lea.narrowed()),
            },
            ("%rsp", [_, target]) if is_wide(target) => self.address_in_stack(lea, memory, target)?,
            _ => self.put(lea),
        }
        Ok(())
    }

    /// FS holds the thread pointer, and not the thread's storage.
    fn thread_local(&mut self, instruction: &Instruction, position: usize, memory: Memory) -> Result<(), Reason> {
        let is_pointer = (memory.displacement, memory.base, memory.index) == ("0", "", "");
        if is_pointer && position == 0 && instruction.is(&["mov", "add", "sub"]) {
            self.put(instruction);
            return Ok(());
        }
        self.with_scratch(instruction, |writer, scratch, _| {
            writer.put(format_args!("movq %fs:0,{scratch}"));
            if !memory.base.is_empty() {
                writer.put(format_args!("leal ({},{scratch}),{}", memory.base, low_half(scratch)));
            }
            writer.access(&instruction.with_operand(position, Memory { segment: "", base: scratch, ..memory }))
        })
    }

    /// A lone `movs` is cheaper as two moves than with its guards, if a register is free and it goes forwards.
    fn move_one(&mut self, instruction: &Instruction) -> Option<()> {
        let sizes = [("movsb", "b", 1), ("movsw", "w", 2), ("movsl", "d", 4), ("movsq", "", 8)];
        let (_, part, size) = sizes.into_iter().find(|(name, ..)| *name == instruction.mnemonic)?;
        if !instruction.prefixes.is_empty() || self.program.sets_direction {
            return None;
        }
        let free = self.program.free_register(instruction, &[self.index + 1])?;
        self.put(format_args!("mov %gs:(%esi),{free}{part}; mov {free}{part},%gs:(%edi)"));
        self.put(format_args!("leaq {size}(%rsi),%rsi; leaq {size}(%rdi),%rdi"));
        Some(())
    }

    /// These ignore GS, so their pointers are real addresses while they run.
    fn string(&mut self, instruction: &Instruction, pointers: &[&str]) {
        let cut = |pointer: &&str| format!("movl {0},{0}", low_half(pointer));
        let guard: String = pointers.iter().map(|pointer| format!("{}; {ADD_BASE}{pointer}; ", cut(pointer))).collect();
        let keeps_flags = !instruction.is(&["cmps", "scas"]) && self.program.needs_flags_after(self.index);
        // With a count of zero, a comparison leaves the flags as they were before it.
        let may_skip = instruction.is_repeated_comparison() && self.program.needs_flags_after(self.index);
        if may_skip {
            self.put(format_args!("jrcxz {OWN_LABEL}f"));
        }
        if keeps_flags {
            self.spill("%rax");
            self.put("seto %al; lahf");
            self.push("%rax");
            self.put("movq 8(%rsp),%rax");
        }
        self.put_together(format_args!("{guard}{instruction}"));
        pointers.iter().for_each(|pointer| self.put(cut(pointer)));
        if keeps_flags {
            self.put("movq %rax,8(%rsp)");
            self.pop("%rax");
            self.put("addb $127,%al; sahf");
            self.unspill("%rax");
        }
        if may_skip {
            self.put(format_args!("{OWN_LABEL}:"));
        }
    }
}

/// The parts of `-N+symbol` or `symbol-N`, if that may be below zero. A loop may count up from there.
fn far_below(sum: &str) -> Option<(&str, i64)> {
    let (symbol, by) =
        sum.split_once('+').map(|(by, symbol)| (symbol, by)).or_else(|| Some(sum.split_at(sum.find('-')?)))?;
    Some((symbol, number(by).filter(|&by| by < 0 && by.unsigned_abs() >= MARGIN && !symbol.is_empty())?))
}

fn string_pointers(instruction: &Instruction) -> Option<&'static [&'static str]> {
    let is = |stem| {
        instruction.is(&[stem])
            || instruction.operands.is_empty() && instruction.mnemonic.strip_prefix(stem) == Some("d")
    };
    let extends_sign = instruction.operands.last().is_some_and(|last| Memory::parse(last).is_none());
    if is("movs") && !extends_sign || is("cmps") {
        Some(&["%rsi", "%rdi"])
    } else if is("stos") || is("scas") {
        Some(&["%rdi"])
    } else {
        is("lods").then_some(&["%rsi"])
    }
}
