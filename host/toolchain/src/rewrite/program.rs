//! Finds which statements are code, and which labels an indirect branch may reach.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use super::syntax::{self, Instruction, Kind, Statement};

const DATA: [&str; 22] = [
    ".byte", ".value", ".word", ".short", ".2byte", ".int", ".long", ".4byte", ".quad", ".8byte", ".octa", ".ascii",
    ".asciz", ".string", ".float", ".single", ".double", ".zero", ".fill", ".incbin", ".uleb128", ".sleb128",
];
const ALIGNMENTS: [&str; 3] = [".p2align", ".align", ".balign"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Code,
    Data,
    /// It describes code, and nothing jumps to the labels that it names.
    Description,
}

pub struct Program {
    pub statements: Vec<Statement>,
    /// The section of each statement.
    pub sections: Vec<Section>,
    /// The labels in code that must start a bundle.
    pub entries: BTreeSet<usize>,
    /// Whether it has `std`, after which string instructions go backwards.
    pub sets_direction: bool,
    /// The labels that start functions, in order.
    functions: Vec<usize>,
    /// Where each label is defined. A number may have several definitions, and so may a name under `.if`.
    labels: HashMap<String, Vec<usize>>,
}

fn is_data(directive: &str) -> bool {
    DATA.contains(&directive) || directive.starts_with(".dc.")
}

/// Whether a directive leaves the instructions before and after it next to each other, or with only nops between.
pub fn is_transparent(directive: &str) -> bool {
    directive.starts_with(".cfi_")
        || ALIGNMENTS.contains(&directive)
        || matches!(directive, "#" | ".loc" | ".file" | ".type" | ".size" | ".globl" | ".global" | ".hidden" | ".weak")
}

impl Program {
    pub fn new(statements: Vec<Statement>) -> Self {
        let mut labels: HashMap<_, Vec<_>> = HashMap::new();
        for (index, statement) in statements.iter().enumerate() {
            if let Kind::Label(name) = &statement.kind {
                labels.entry(name.trim_matches('"').into()).or_default().push(index);
            }
        }
        let sections = sections(&statements);
        let is_std =
            |statement: &Statement| matches!(&statement.kind, Kind::Instruction(found) if found.mnemonic == "std");
        let sets_direction = statements.iter().any(is_std);
        let mut program =
            Self { statements, sections, sets_direction, entries: BTreeSet::new(), functions: Vec::new(), labels };
        program.find_entries();
        program
    }

    pub fn instruction(&self, index: usize) -> Option<&Instruction> {
        match &self.statements.get(index)?.kind {
            Kind::Instruction(instruction) => Some(instruction),
            _ => None,
        }
    }

    /// The label that `name` means in the statement at `from`.
    pub fn label(&self, name: &str, from: usize) -> Option<usize> {
        if !name.starts_with(|first: char| first.is_ascii_digit()) {
            return self.labels.get(name)?.first().copied();
        }
        let places = self.labels.get(name.strip_suffix(['f', 'b'])?)?;
        let next = places.partition_point(|&place| place < from);
        places.get(if name.ends_with('f') { next } else { next.checked_sub(1)? }).copied()
    }

    /// The statements of the function that `index` is in, less its first label.
    pub fn function_around(&self, index: usize) -> Range<usize> {
        let next = self.functions.partition_point(|&start| start < index);
        let start = next.checked_sub(1).map_or(0, |this| self.functions[this] + 1);
        start..self.functions.get(next).copied().unwrap_or(self.statements.len())
    }

    /// The labels that an indirect jump at `index` may reach without leaving its function.
    pub fn local_entries(&self, index: usize) -> Vec<usize> {
        self.entries.range(self.function_around(index)).copied().collect()
    }

    fn find_entries(&mut self) {
        for (index, statement) in self.statements.iter().enumerate() {
            let (mut named, mut are_functions) = (Vec::new(), false);
            match &statement.kind {
                Kind::Instruction(instruction) if instruction.target().is_none() => {
                    named.extend(instruction.operands.iter().flat_map(|operand| syntax::names(operand)));
                }
                Kind::Directive { name, arguments } => match name.as_str() {
                    ".globl" | ".global" | ".weak" | ".type" => {
                        named.extend(syntax::names(arguments));
                        // The rarely run part of a function still belongs to it.
                        are_functions = !arguments.contains(".cold");
                    }
                    "" | ".set" | ".equ" | ".symver" => named.extend(syntax::names(arguments)),
                    ".ascii" | ".asciz" | ".string" => {}
                    name if is_data(name) && self.sections[index] != Section::Description => {
                        // GCC's names for the ends of a region that may throw.
                        named.extend(syntax::names(arguments).filter(|name| !name.starts_with(".LEH")));
                    }
                    _ => {}
                },
                _ => {}
            }
            for name in named {
                let definitions = self.labels.get(name).filter(|_| syntax::number(name).is_none()).cloned();
                let labels = definitions.unwrap_or_else(|| self.label(name, index).into_iter().collect());
                for label in labels.into_iter().filter(|&label| self.sections[label] == Section::Code) {
                    self.entries.insert(label);
                    self.functions.extend(are_functions.then_some(label));
                }
            }
        }
        self.functions.sort_unstable();
    }

    /// The runs of labelled data in code that nothing runs into or branches to.
    pub fn tables(&self) -> Vec<Range<usize>> {
        let mut code = HashSet::new();
        for (index, statement) in self.statements.iter().enumerate() {
            let name = match &statement.kind {
                Kind::Instruction(instruction) => instruction.target(),
                Kind::Directive { name, arguments } if name == ".type" && arguments.contains("function") => {
                    syntax::names(arguments).next()
                }
                _ => None,
            };
            code.extend(name.and_then(|name| self.label(name, index)));
        }
        let (mut tables, mut start, mut end, mut has_label) = (Vec::new(), Some(0), 0, false);
        for (index, statement) in self.statements.iter().enumerate() {
            let next = match &statement.kind {
                Kind::Label(_) if !code.contains(&index) => {
                    has_label = true;
                    continue;
                }
                Kind::Directive { name, .. } if is_data(name) && has_label && self.sections[index] == Section::Code => {
                    end = index + 1;
                    continue;
                }
                Kind::Directive { name, .. } if is_transparent(name) && !name.starts_with(".cfi_") => continue,
                Kind::Directive { name, .. } => start.filter(|_| !is_data(name)).map(|_| index + 1),
                Kind::Instruction(instruction) => instruction.is_dead_end().then_some(index + 1),
                Kind::Label(_) => None,
            };
            tables.extend(start.map(|start| start..end));
            (start, has_label) = (next, false);
        }
        tables.extend(start.map(|start| start..end));
        // A line marker must have its line to itself, so a table cannot start with one.
        let is_marker =
            |&index: &usize| matches!(&self.statements[index].kind, Kind::Directive { name, .. } if name == "#");
        for table in &mut tables {
            table.start += table.clone().take_while(is_marker).count();
        }
        tables.retain(|table| !table.is_empty());
        tables
    }
}

fn sections(statements: &[Statement]) -> Vec<Section> {
    let (mut current, mut previous) = (Section::Code, Section::Code);
    let (mut stack, mut known) = (Vec::new(), HashMap::new());
    let section_of = |statement: &Statement| {
        let Kind::Directive { name, arguments } = &statement.kind else { return current };
        match name.as_str() {
            ".text" => (previous, current) = (current, Section::Code),
            ".data" | ".bss" => (previous, current) = (current, Section::Data),
            ".previous" => (previous, current) = (current, previous),
            ".popsection" => (previous, current) = stack.pop().unwrap_or((previous, current)),
            ".section" | ".pushsection" => {
                stack.extend((name == ".pushsection").then_some((previous, current)));
                let arguments = syntax::list(arguments);
                let [name, flags] = [0, 1].map(|index| arguments.get(index).unwrap_or(&"").trim_matches('"'));
                (previous, current) = (current, *known.entry(name.to_owned()).or_insert(Section::of(name, flags)));
            }
            _ => {}
        }
        current
    };
    statements.iter().map(section_of).collect()
}

impl Section {
    fn of(name: &str, flags: &str) -> Self {
        if flags.contains('x') || name.starts_with(".text.") || matches!(name, ".text" | ".init" | ".fini") {
            Self::Code
        } else if name.starts_with(".debug") || name == ".eh_frame" {
            Self::Description
        } else {
            Self::Data
        }
    }
}
