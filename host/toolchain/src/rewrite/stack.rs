//! rsp, which holds a real address where the program expects an offset.

use super::Reason;
use super::flow::SCRATCH;
use super::syntax::{Instruction, Memory, is_wide, low_half, number};
use super::writer::{ADD_BASE, Frame, Writer};

const RED_ZONE: i64 = 128;
/// An access to the stack that changes no flag, register or memory.
const QUIET_TOUCH: &str = "pushq -8(%rsp); popq -8(%rsp)";
/// Nothing is nearer than this to an end of the slot, so a shorter step from an address cannot wrap around.
pub const MARGIN: u64 = 0x1_0000;

impl Writer<'_> {
    /// Writes an instruction that has rsp or esp as an operand.
    pub fn use_rsp(&mut self, instruction: &Instruction) -> Result<(), Reason> {
        let operands: Vec<_> = instruction.operands.iter().map(String::as_str).collect();
        match operands[..] {
            _ if instruction.is(&["xchg", "xadd"]) => Err("rsp cannot be exchanged; use mov"),
            ["%rsp"] if instruction.is(&["push"]) => {
                self.put("pushq %rsp; movl $0,4(%rsp)");
                Ok(())
            }
            [.., "%rsp" | "%esp"] if !instruction.is(&["cmp", "test"]) => self.set_rsp(instruction),
            ["%rsp", target] if instruction.is(&["mov"]) && is_wide(target) => self.access(&instruction.narrowed()),
            _ if !operands.contains(&"%rsp") => self.access(instruction),
            _ => self.with_scratch(instruction, |writer, scratch, shift| {
                writer.put(format_args!("leal {shift}(%rsp),{}", low_half(scratch)));
                let mut changed = instruction.clone();
                for operand in &mut changed.operands {
                    *operand = match Memory::parse(operand) {
                        Some(memory) if memory.base == "%rsp" => Memory { base: scratch, ..memory }.to_string(),
                        _ => operand.replace("%rsp", scratch),
                    };
                }
                writer.access(&changed)
            }),
        }
    }

    pub fn set_rsp(&mut self, instruction: &Instruction) -> Result<(), Reason> {
        let ([source, target], true) =
            (instruction.operands.as_slice(), instruction.is(&["mov", "lea", "add", "sub", "and", "or", "xor"]))
        else {
            return Err("rsp can be set only by mov, lea, add, sub, and, or and xor");
        };
        let step = match Memory::parse(source) {
            Some(Memory { base: "%rsp", index: "", displacement, .. }) if instruction.is(&["lea"]) => {
                Some(displacement)
            }
            _ => source.strip_prefix('$').filter(|_| instruction.is(&["add", "sub"])),
        };
        if target == "%rsp" && step.and_then(number).is_some_and(|step| step.unsigned_abs() < MARGIN) {
            self.put(instruction);
            self.touch_stack();
            return Ok(());
        }
        let mut narrow = if target == "%rsp" { instruction.narrowed() } else { instruction.clone() };
        if !instruction.is(&["mov", "lea"]) || !self.program.needs_flags_after(self.index) {
            return self.guard_rsp(&narrow);
        }
        let scratch = self.program.free_register(instruction, &[self.index + 1]);
        let scratch = scratch.ok_or("its guard changes flags that are in use, and no register is free to keep them")?;
        narrow.operands[0] = narrow.operands[0].replace("%rax", scratch).replace("%eax", &low_half(scratch));
        self.put(format_args!("movq %rax,{scratch}; seto %al; lahf"));
        self.guard_rsp(&narrow)?;
        self.put(format_args!("addb $127,%al; sahf; movq {scratch},%rax"));
        Ok(())
    }

    fn guard_rsp(&mut self, sets_esp: &Instruction) -> Result<(), Reason> {
        self.put(".bundle_lock");
        self.access(sets_esp)?;
        self.put(format_args!("{ADD_BASE}%rsp; .bundle_unlock"));
        Ok(())
    }

    /// After a small step, an access that faults outside the slot is cheaper than a guard. Mostly one follows anyway.
    fn touch_stack(&mut self) {
        if self.program.touches_stack_after(self.index) {
            return;
        }
        // The directives that describe the step come first.
        self.pending_touch = Some(match self.program.needs_flags_after(self.index) {
            true => QUIET_TOUCH,
            false => "testb %al,(%rsp)",
        });
    }

    /// Writes `lea memory,target`, whose base is rsp.
    pub fn address_in_stack(&mut self, lea: &Instruction, memory: Memory, target: &str) -> Result<(), Reason> {
        if memory.index.is_empty() && number(memory.displacement).is_some_and(|by| by.unsigned_abs() < MARGIN) {
            self.put(lea.narrowed());
            return Ok(());
        }
        // The sum may be no pointer but a step on the way to one, and then all its bits count.
        let from = |writer: &mut Self, base: &str, shift: i64| {
            writer.put(format_args!("leal {shift}(%rsp),{}", low_half(base)));
            writer.put(lea.with_operand(0, Memory { base, ..memory }));
            Ok(())
        };
        if memory.index == target { self.with_scratch(lea, from) } else { from(self, target, 0) }
    }

    /// Lends `write` a register that `instruction` does not name, and tells it how far that has moved rsp down.
    pub fn with_scratch(
        &mut self,
        instruction: &Instruction,
        write: impl FnOnce(&mut Self, &str, i64) -> Result<(), Reason>,
    ) -> Result<(), Reason> {
        if let Some(free) = self.program.free_register(instruction, &[self.index + 1]) {
            return write(self, free, 0);
        }
        let register = SCRATCH.into_iter().find(|register| !instruction.mentions(register));
        let register = register.filter(|_| !instruction.is(&["push", "pop"])).ok_or("no register is free")?;
        self.spill(register);
        write(self, register, RED_ZONE + 8)?;
        self.unspill(register);
        Ok(())
    }

    /// Saves a register below the red zone. The flags stay as they are.
    pub fn spill(&mut self, register: &str) {
        self.move_rsp(format_args!("leaq -{RED_ZONE}(%rsp),%rsp"), RED_ZONE);
        self.push(register);
    }

    pub fn unspill(&mut self, register: &str) {
        self.pop(register);
        self.move_rsp(format_args!("leaq {RED_ZONE}(%rsp),%rsp"), -RED_ZONE);
        self.put(QUIET_TOUCH);
    }

    pub fn push(&mut self, register: &str) {
        self.move_rsp(format_args!("pushq {register}"), 8);
    }

    pub fn pop(&mut self, register: &str) {
        self.move_rsp(format_args!("popq {register}"), -8);
    }

    fn move_rsp(&mut self, instruction: std::fmt::Arguments, down: i64) {
        self.put(instruction);
        if self.frame == Frame::FromRsp {
            self.put(format_args!(".cfi_adjust_cfa_offset {down}"));
        }
    }
}
