//! Goes through a program's statements, and writes each or what stands for it.

use std::collections::HashMap;
use std::fmt::{Display, Write};

use super::program::{Program, Section};
use super::syntax::{Instruction, Kind};
use super::{Fault, Reason};

/// The mnemonics, or their starts, of the forbidden instructions that programs are known to use. The verifier has the
/// last word, but it cannot name a line.
const FORBIDDEN: [&str; 22] = [
    "sysenter",
    "iret",
    "lret",
    "lcall",
    "ljmp",
    "enter",
    "popf",
    "xlat",
    "maskmov",
    "vmaskmovdqu",
    "xsave",
    "xrstor",
    "wrpkru",
    "wrfsbase",
    "wrgsbase",
    "rdfsbase",
    "rdgsbase",
    "encl",
    "vgather",
    "vpgather",
    "vscatter",
    "vpscatter",
];

pub const ALIGN: &str = ".p2align 5";
pub const ADD_BASE: &str = "addq %fs:8,";

/// What the unwind tables say of the statement being written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Frame {
    Undescribed,
    FromRsp,
    FromElsewhere,
}

pub struct Writer<'a> {
    pub program: &'a Program,
    /// The statement being written.
    pub index: usize,
    pub frame: Frame,
    remembered_frames: Vec<Frame>,
    /// Whether this is a sequence for thread-local storage, which the linker may replace as a whole.
    pub in_tls_call: bool,
    /// An access to the stack, to be written once the unwind tables have caught up.
    pub pending_touch: Option<&'static str>,
    loops: HashMap<usize, usize>,
    line: usize,
    out: String,
}

impl<'a> Writer<'a> {
    pub fn write(program: &'a Program) -> Result<String, Fault> {
        let mut writer = Self {
            program,
            index: 0,
            frame: Frame::Undescribed,
            remembered_frames: Vec::new(),
            in_tls_call: false,
            pending_touch: None,
            loops: program.short_loops(),
            line: 0,
            out: String::new(),
        };
        let mut tables = program.tables().into_iter().peekable();
        for (index, statement) in program.statements.iter().enumerate() {
            writer.index = index;
            while writer.line < statement.line {
                writer.out.push('\n');
                writer.line += 1;
            }
            let table = tables.peek().filter(|table| table.contains(&index));
            if table.is_some_and(|table| table.start == index) {
                writer.put(".pushsection .data.rel.ro,\"aw\"");
            }
            writer
                .statement(&statement.kind, table.is_none() && program.sections[index] == Section::Code)
                .map_err(|(text, reason)| Fault { line: statement.line, text, reason })?;
            let next = program.statements.get(index + 1).map(|next| &next.kind);
            let is_described_next = matches!(next, Some(Kind::Directive { name, .. }) if name.ends_with("_cfa_offset"));
            if let Some(touch) = writer.pending_touch.take_if(|_| !is_described_next) {
                writer.put(touch);
            }
            if tables.next_if(|table| table.end == index + 1).is_some() {
                writer.put(".popsection");
            }
        }
        Ok(writer.out)
    }

    pub fn put(&mut self, statement: impl Display) {
        if !self.out.is_empty() && !self.out.ends_with('\n') {
            self.out.push_str("; ");
        }
        let _ = write!(self.out, "{statement}");
    }

    /// Writes statements that must share a bundle.
    pub fn put_together(&mut self, statements: impl Display) {
        self.put(format_args!(".bundle_lock; {statements}; .bundle_unlock"));
    }

    fn statement(&mut self, kind: &Kind, is_code: bool) -> Result<(), (String, Reason)> {
        match kind {
            Kind::Label(name) => {
                if let Some(most) = self.loops.remove(&self.index) {
                    self.put(format_args!(".p2align 6,,{most}"));
                }
                if is_code && self.program.entries.contains(&self.index) {
                    self.put(ALIGN);
                }
                self.put(format_args!("{name}:"));
                Ok(())
            }
            Kind::Directive { name, arguments } => {
                self.directive(name, arguments, is_code).map_err(|reason| (format!("{name} {arguments}"), reason))
            }
            Kind::Instruction(instruction) if is_code => {
                self.instruction(instruction).map_err(|reason| (instruction.to_string(), reason))
            }
            Kind::Instruction(instruction) => {
                self.put(instruction);
                Ok(())
            }
        }
    }

    fn directive(&mut self, name: &str, arguments: &str, is_code: bool) -> Result<(), Reason> {
        let names_rsp = || matches!(arguments.split(',').next(), Some("7" | "%rsp" | "rsp"));
        match name {
            ".intel_syntax" => return Err("only AT&T syntax can be rewritten"),
            ".att_syntax" if arguments == "noprefix" => return Err("registers must be written with %"),
            ".code16" | ".code32" => return Err("a domain has only 64-bit code"),
            ".section" if arguments.starts_with(".note.GNU-stack") && arguments.contains("\"x\"") => {
                return Err("a domain cannot run code on its stack; do not take the address of a nested function");
            }
            ".cfi_startproc" => self.frame = Frame::FromRsp,
            ".cfi_endproc" => self.frame = Frame::Undescribed,
            ".cfi_def_cfa" | ".cfi_def_cfa_register" if names_rsp() => self.frame = Frame::FromRsp,
            ".cfi_def_cfa" | ".cfi_def_cfa_register" => self.frame = Frame::FromElsewhere,
            ".cfi_remember_state" => self.remembered_frames.push(self.frame),
            ".cfi_restore_state" => self.frame = self.remembered_frames.pop().unwrap_or(self.frame),
            _ => {}
        }
        match name {
            "#" | "" => self.put(arguments),
            // Probably an instruction that some assembler did not know.
            ".byte" if is_code && !self.in_tls_call && arguments.split(',').count() <= 15 => {
                self.put_together(format_args!("{name} {arguments}"));
            }
            _ => self.put(format_args!("{name} {arguments}")),
        }
        Ok(())
    }

    fn instruction(&mut self, instruction: &Instruction) -> Result<(), Reason> {
        if instruction.is(&["int", "in", "out"]) && instruction.operands != ["$3"]
            || FORBIDDEN.iter().any(|start| instruction.mnemonic.starts_with(start))
        {
            return Err("a domain may not use this instruction");
        }
        let has = |parts: &[&str]| {
            let relocations = instruction.operands.iter().filter_map(|operand| operand.split_once('@'));
            relocations.map(|(_, rest)| rest.to_ascii_lowercase()).any(|rest| parts.iter().any(|p| rest.starts_with(p)))
        };
        if has(&["tlsdesc", "tlscall"]) {
            return Err("TLS descriptors are not supported; use @tlsgd");
        }
        if has(&["tlsgd", "tlsld"]) {
            self.in_tls_call = true;
            self.put(format_args!(".bundle_lock; {instruction}"));
            return Ok(());
        }
        match instruction.mnemonic.as_str() {
            "syscall" => self.system_call(),
            "ret" | "retq" if instruction.operands.is_empty() => self.function_return(),
            "ret" | "retq" => return Err("a return cannot also pop arguments"),
            "leave" | "leaveq" => {
                self.set_rsp(&Instruction::parse("movq %rbp,%rsp"))?;
                self.put("popq %rbp");
            }
            // GCC's short ways to align the stack.
            "movb" | "xorb" if matches!(&*instruction.operands.concat(), "$0%spl" | "%spl%spl") => {
                self.set_rsp(&Instruction::parse("andq $-256,%rsp"))?;
            }
            "movw" | "xorw" if matches!(&*instruction.operands.concat(), "$0%sp" | "%sp%sp") => {
                self.set_rsp(&Instruction::parse("andq $-65536,%rsp"))?;
            }
            _ if instruction.is_branch() => self.branch(instruction)?,
            _ if instruction.operands.iter().any(|operand| operand == "%esp" || operand == "%rsp") => {
                self.use_rsp(instruction)?;
            }
            _ => self.access(instruction)?,
        }
        Ok(())
    }
}
