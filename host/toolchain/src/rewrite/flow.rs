//! Looks ahead, to learn what a guard may overwrite and when one is needless.

use std::collections::HashSet;

use super::program::{Program, is_transparent};
use super::syntax::{self, Instruction, Kind};

/// The registers that only `syscall`, calls and returns use without naming them, best first.
pub const SCRATCH: [&str; 4] = ["%r11", "%r10", "%r9", "%r8"];
const NEAR: i64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Value {
    Carry,
    OtherFlags,
    Scratch(&'static str),
}

enum Effect {
    Read,
    Overwritten,
    None,
}

impl Program {
    /// Whether the flags that the statement at `index` leaves may be read.
    pub fn needs_flags_after(&self, index: usize) -> bool {
        self.needs_flags_at(&[index + 1])
    }

    pub fn needs_flags_at(&self, places: &[usize]) -> bool {
        self.is_live(Value::Carry, places) || self.is_live(Value::OtherFlags, places)
    }

    /// A register that `instruction` does not name, and that is free at all these places.
    pub fn free_register(&self, instruction: &Instruction, places: &[usize]) -> Option<&'static str> {
        SCRATCH.into_iter().find(|name| !instruction.mentions(name) && !self.is_live(Value::Scratch(name), places))
    }

    /// Whether some path from one of `places` may read the value before it is overwritten.
    pub fn is_live(&self, value: Value, places: &[usize]) -> bool {
        let (mut pending, mut seen, mut has_spread) = (places.to_vec(), HashSet::new(), false);
        // Arguments and a static chain may be in the others.
        let is_passed = matches!(value, Value::Scratch(name) if name != SCRATCH[0]);
        while let Some(index) = pending.pop() {
            let instruction = match self.statements.get(index).map(|statement| &statement.kind) {
                Some(Kind::Instruction(instruction)) => instruction,
                Some(Kind::Label(_)) if !seen.insert(index) => continue,
                Some(Kind::Directive { name, .. }) if name == ".cfi_endproc" => continue,
                Some(Kind::Directive { name, .. }) if !is_transparent(name) && matches!(value, Value::Scratch(_)) => {
                    // The instruction may be spelt in bytes, or the code may go on in another place.
                    if self.may_matter(index, value) {
                        return true;
                    }
                    continue;
                }
                Some(_) => {
                    pending.push(index + 1);
                    continue;
                }
                None => continue,
            };
            match effect(instruction, value) {
                Effect::Read => return true,
                Effect::Overwritten => continue,
                Effect::None if instruction.is(&["call", "syscall"]) && is_passed => return true,
                Effect::None if instruction.is(&["call"]) => continue,
                Effect::None => {}
            }
            if instruction.is_branch() {
                let label = instruction.target().and_then(|target| self.label(target, index));
                if label.is_none() && is_passed {
                    return true;
                }
                pending.extend(label);
                if instruction.target().is_none() && !std::mem::replace(&mut has_spread, true) {
                    pending.extend(self.local_entries(index));
                }
            }
            pending.extend((!instruction.is_dead_end()).then_some(index + 1));
        }
        false
    }

    /// Whether the register may matter anywhere in the function that `index` is in.
    fn may_matter(&self, index: usize, value: Value) -> bool {
        let mut function = self.function_around(index).filter_map(|index| self.instruction(index));
        value != Value::Scratch(SCRATCH[0]) || function.any(|instruction| instruction.mentions(SCRATCH[0]))
    }

    /// Whether the code after `index` is sure to touch the stack before it jumps. The verifier asks that of a change
    /// to rsp that has no guard.
    pub fn touches_stack_after(&self, index: usize) -> bool {
        for statement in &self.statements[index + 1..] {
            match &statement.kind {
                Kind::Instruction(next) if next.is(&["push", "pop", "call", "ret", "leave"]) => return true,
                Kind::Instruction(next) if next.is_branch() || next.is(&["syscall"]) || next.is_dead_end() => break,
                Kind::Instruction(next) if next.operands.last().is_some_and(|last| last == "%rsp") => break,
                Kind::Instruction(next) if is_near_rsp(next) => return true,
                Kind::Directive { name, .. } if !is_transparent(name) => break,
                _ => {}
            }
        }
        false
    }
}

fn is_near_rsp(instruction: &Instruction) -> bool {
    instruction.is(&["mov", "movaps", "movups", "movsd", "movss", "or"])
        && instruction.memory().is_some_and(|(_, memory)| {
            (memory.segment, memory.base, memory.index) == ("", "%rsp", "")
                && syntax::number(memory.displacement).is_some_and(|distance| distance.abs() < NEAR)
        })
}

fn effect(instruction: &Instruction, value: Value) -> Effect {
    match value {
        Value::Scratch(register) => effect_on_register(instruction, register),
        flags => effect_on_flags(instruction, flags == Value::Carry),
    }
}

fn effect_on_register(instruction: &Instruction, register: &str) -> Effect {
    let is_whole = |operand: &str| matches!(operand.strip_prefix(register), Some("" | "d"));
    let only_writes = instruction.mnemonic.starts_with("mov") || instruction.is(&["lea", "pop"]);
    match instruction.operands.as_slice() {
        _ if instruction.is(&["syscall"]) && register == SCRATCH[0] => Effect::Overwritten,
        _ if !instruction.mentions(register) => Effect::None,
        [first, second] if first == second && is_whole(first) && instruction.is(&["xor"]) => Effect::Overwritten,
        [sources @ .., last] if only_writes && is_whole(last) && !sources.concat().contains(register) => {
            Effect::Overwritten
        }
        _ => Effect::Read,
    }
}

fn effect_on_flags(instruction: &Instruction, is_carry: bool) -> Effect {
    const SET_ALL: [&str; 39] = [
        "add",
        "sub",
        "cmp",
        "test",
        "and",
        "or",
        "xor",
        "neg",
        "mul",
        "imul",
        "div",
        "idiv",
        "shl",
        "sal",
        "shr",
        "sar",
        "shld",
        "shrd",
        "bsf",
        "bsr",
        "popcnt",
        "lzcnt",
        "tzcnt",
        "xadd",
        "cmpxchg",
        "andn",
        "sahf",
        "blsi",
        "blsr",
        "blsmsk",
        "bextr",
        "bzhi",
        "cmps",
        "scas",
        "cmpxchg8b",
        "cmpxchg16b",
        "rdrand",
        "rdseed",
        "call",
    ];
    let mnemonic = instruction.mnemonic.as_str();
    let condition = ["j", "set", "cmov", "fcmov", "loop"].iter().find_map(|stem| mnemonic.strip_prefix(stem));
    if let Some(condition) = condition.filter(|rest| !matches!(*rest, "" | "mp" | "mpq" | "rcxz" | "ecxz")) {
        let condition = condition.trim_start_matches('n');
        let is_carry_alone = matches!(condition.trim_end_matches(['w', 'l', 'q']), "b" | "c" | "ae");
        let reads = if is_carry { condition.starts_with(['a', 'b', 'c']) } else { !is_carry_alone };
        return if reads { Effect::Read } else { Effect::None };
    }
    let compares_vectors = ["comi", "test", "cmpistr", "cmpestr"].iter().any(|part| mnemonic.contains(part));
    match is_carry {
        _ if instruction.is(&["pushf", "lahf"]) => Effect::Read,
        true if instruction.is(&["adc", "sbb", "rcl", "rcr", "adcx", "cmc"]) => Effect::Read,
        false if instruction.is(&["adox"]) => Effect::Read,
        _ if instruction.is_repeated_comparison() => Effect::None,
        _ if instruction.is(&SET_ALL) || compares_vectors => Effect::Overwritten,
        true if instruction.is(&["bt", "bts", "btr", "btc", "rol", "ror", "stc", "clc"]) => Effect::Overwritten,
        false if instruction.is(&["inc", "dec", "adc", "sbb"]) => Effect::Overwritten,
        _ => Effect::None,
    }
}
