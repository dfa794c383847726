//! Reads assembly in GNU's AT&T syntax, as far as rewriting it needs.
//!
//! Each character stands for one byte of the file, so only ASCII has a meaning here.

use std::fmt;

const PREFIXES: [&str; 13] = [
    "lock", "rep", "repe", "repz", "repne", "repnz", "data16", "addr32", "rex64", "notrack", "bnd", "xacquire",
    "xrelease",
];

/// A statement's text, and the index of its line.
pub type Text = (usize, String);

pub struct Statement {
    pub line: usize,
    pub kind: Kind,
}

pub enum Kind {
    Label(String),
    /// Also an assignment, whose name is empty, and a preprocessor's line marker, whose name is `#`.
    Directive {
        name: String,
        arguments: String,
    },
    Instruction(Instruction),
}

#[derive(Clone)]
pub struct Instruction {
    pub prefixes: Vec<String>,
    pub mnemonic: String,
    pub operands: Vec<String>,
}

/// A memory operand. The parts that it lacks are empty.
#[derive(Clone, Copy, Default)]
pub struct Memory<'a> {
    pub segment: &'a str,
    pub displacement: &'a str,
    pub base: &'a str,
    pub index: &'a str,
    pub scale: &'a str,
    /// AVX-512's mask or broadcast.
    pub decoration: &'a str,
}

/// Cuts a file into statements, without its comments.
pub fn split(source: &str) -> Vec<Text> {
    let mut texts = Vec::new();
    let mut in_comment = false;
    for (line, mut rest) in source.lines().enumerate() {
        if !in_comment && marker(rest).is_some() {
            texts.push((line, rest.into()));
            continue;
        }
        let mut text = String::new();
        while !rest.is_empty() {
            let mut length = token_length(rest);
            if in_comment {
                in_comment = !rest.contains("*/");
                length = rest.find("*/").map_or(rest.len(), |end| end + 2);
            } else if rest.starts_with("/*") {
                (in_comment, length) = (true, 2);
            } else if rest.starts_with('#') || rest.starts_with('/') && text.trim_ascii().is_empty() {
                break;
            } else if rest.starts_with(';') {
                texts.push((line, std::mem::take(&mut text)));
            } else {
                text.push_str(&rest[..length]);
            }
            rest = &rest[length..];
        }
        texts.push((line, text));
    }
    texts
}

/// The line and file in a preprocessor's marker, such as `# 12 "a.c" 1`.
pub fn marker(text: &str) -> Option<(usize, &str)> {
    let (line, rest) = text.strip_prefix("# ")?.split_once(" \"")?;
    Some((line.parse().ok()?, rest.rsplit_once('"')?.0))
}

/// The length of the string, the character constant or else the one character that `text` starts with.
fn token_length(text: &str) -> usize {
    let mut characters = text.chars();
    match characters.next() {
        Some('"') => {
            while let Some(character) = characters.next().filter(|&character| character != '"') {
                if character == '\\' {
                    characters.next();
                }
            }
        }
        Some('\'') => {
            if characters.next() == Some('\\') {
                characters.next();
            }
            if characters.as_str().starts_with('\'') {
                characters.next();
            }
        }
        _ => {}
    }
    text.len() - characters.as_str().len()
}

pub fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '.' | '$') || !character.is_ascii()
}

/// The name that `text` starts with, which may be empty, and what follows it.
pub fn first_name(text: &str) -> (&str, &str) {
    let text = text.trim_ascii();
    let length = match text.starts_with('"') {
        true => token_length(text),
        false => text.find(|character| !is_in_name(character)).unwrap_or(text.len()),
    };
    (&text[..length], text[length..].trim_ascii())
}

/// The symbols and numbers in an expression.
pub fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character| !is_in_name(character))
        .map(|name| name.trim_start_matches('$'))
        .filter(|name| !name.is_empty())
}

/// The items between commas that are outside brackets and strings.
pub fn list(text: &str) -> Vec<&str> {
    let (mut items, mut start, mut at, mut depth) = (Vec::new(), 0, 0, 0);
    while let Some(byte) = text.as_bytes().get(at) {
        match byte {
            b'(' => depth += 1,
            b')' => depth -= 1,
            b',' if depth == 0 => {
                items.push(text[start..at].trim_ascii());
                start = at + 1;
            }
            _ => {}
        }
        at += token_length(&text[at..]);
    }
    items.extend(Some(text[start..].trim_ascii()).filter(|_| !text.is_empty()));
    items
}

pub fn number(text: &str) -> Option<i64> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let value = match digits.strip_prefix("0x") {
        Some(digits) => i64::from_str_radix(digits, 16),
        None if digits.is_empty() => Ok(0),
        None => digits.parse(),
    };
    value.ok()?.checked_mul(sign)
}

/// Parses statements that have no labels in front. A prefix that stands alone joins the instruction after it.
pub fn parse(texts: Vec<Text>) -> Vec<Statement> {
    let mut statements: Vec<Statement> = Vec::new();
    for (line, text) in texts {
        let mut kind = Kind::of(&text);
        if let Kind::Instruction(instruction) = &mut kind
            && let Some(Statement { kind: Kind::Instruction(last), .. }) = statements.last_mut()
            && PREFIXES.contains(&last.mnemonic.as_str())
        {
            instruction.prefixes.splice(..0, last.prefixes.drain(..).chain([last.mnemonic.clone()]));
            statements.pop();
        }
        statements.push(Statement { line, kind });
    }
    statements
}

impl Kind {
    fn of(text: &str) -> Self {
        match first_name(text) {
            (name, ":") => Self::Label(name.into()),
            _ if text.starts_with('#') => Self::Directive { name: "#".into(), arguments: text.into() },
            (_, rest) if rest.starts_with('=') => Self::Directive { name: String::new(), arguments: text.into() },
            (name, rest) if name.starts_with('.') => {
                Self::Directive { name: name.to_ascii_lowercase(), arguments: rest.into() }
            }
            _ => Self::Instruction(Instruction::parse(text)),
        }
    }
}

impl Instruction {
    pub fn parse(text: &str) -> Self {
        let (mut prefixes, mut rest) = (Vec::new(), text.trim_ascii());
        loop {
            let end = rest.find([' ', '\t', '*', '%', '$', '(']).unwrap_or(rest.len());
            let mnemonic = rest[..end].to_ascii_lowercase();
            rest = rest[end..].trim_ascii();
            if rest.is_empty() || !(PREFIXES.contains(&mnemonic.as_str()) || mnemonic.starts_with('{')) {
                return Self { prefixes, mnemonic, operands: list(rest).into_iter().map(lower_registers).collect() };
            }
            prefixes.push(mnemonic);
        }
    }

    /// Whether the mnemonic is one of these, with or without a size.
    pub fn is(&self, stems: &[&str]) -> bool {
        stems.iter().any(|stem| matches!(self.mnemonic.strip_prefix(stem), Some("" | "b" | "w" | "l" | "q")))
    }

    pub fn is_branch(&self) -> bool {
        self.mnemonic.starts_with('j') || self.mnemonic.starts_with("loop") || self.is(&["call", "xbegin"])
    }

    /// Whether the statement after it runs only if something jumps there.
    pub fn is_dead_end(&self) -> bool {
        self.is(&["jmp", "ret", "ud2", "hlt"])
    }

    pub fn is_repeated_comparison(&self) -> bool {
        self.is(&["cmps", "scas"]) && self.prefixes.iter().any(|prefix| prefix.starts_with("rep"))
    }

    /// Where a direct branch goes.
    pub fn target(&self) -> Option<&str> {
        self.operands.first().map(String::as_str).filter(|operand| self.is_branch() && !operand.contains(['*', '%']))
    }

    /// Its memory operand, and which operand that is.
    pub fn memory(&self) -> Option<(usize, Memory<'_>)> {
        self.operands.iter().enumerate().find_map(|(index, operand)| Some((index, Memory::parse(operand)?)))
    }

    /// Whether it names any part of a register from r8 up.
    pub fn mentions(&self, register: &str) -> bool {
        self.operands.iter().any(|operand| operand.contains(register))
    }

    pub fn with_operand(&self, index: usize, operand: impl ToString) -> Self {
        let mut changed = self.clone();
        changed.operands[index] = operand.to_string();
        changed
    }

    /// The same operation on the low halves of its registers. The mnemonic must be a stem, with or without `q`.
    pub fn narrowed(&self) -> Self {
        let operands = self.operands.iter().map(|operand| low_half(operand)).collect();
        Self { mnemonic: format!("{}l", self.mnemonic.trim_end_matches('q')), operands, ..self.clone() }
    }
}

fn lower_registers(operand: &str) -> String {
    let mut in_register = false;
    let lower = |character: char| {
        in_register = character == '%' || in_register && character.is_ascii_alphanumeric();
        if in_register { character.to_ascii_lowercase() } else { character }
    };
    operand.chars().map(lower).collect()
}

/// Whether it is a general register of 64 bits.
pub fn is_wide(operand: &str) -> bool {
    operand.strip_prefix("%r").is_some_and(|name| {
        matches!(name, "ax" | "bx" | "cx" | "dx" | "si" | "di" | "bp" | "sp") || name.parse::<u8>().is_ok()
    })
}

/// The low half of such a register. Any other operand stays as it is.
pub fn low_half(operand: &str) -> String {
    match is_wide(operand) {
        true if operand.ends_with(|last: char| last.is_ascii_digit()) => format!("{operand}d"),
        true => format!("%e{}", &operand[2..]),
        false => operand.into(),
    }
}

impl<'a> Memory<'a> {
    pub fn parse(operand: &'a str) -> Option<Self> {
        let (operand, decoration) = operand.split_at(operand.find('{').unwrap_or(operand.len()));
        let (segment, address) = match operand.trim_ascii() {
            operand if operand.is_empty() || operand.starts_with('$') => return None,
            operand if operand.starts_with('%') => operand.split_once(':')?,
            operand => ("", operand),
        };
        let (displacement, registers) = address
            .strip_suffix(')')
            .and_then(|address| address.rsplit_once('('))
            .filter(|(_, registers)| registers.trim_ascii().starts_with(['%', ',']))
            .unwrap_or((address, ""));
        let mut parts = registers.split(',').map(str::trim_ascii);
        let [base, index, scale] = [(); 3].map(|()| parts.next().unwrap_or_default());
        Some(Self { segment, displacement: displacement.trim_ascii(), base, index, scale, decoration })
    }
}

impl fmt::Display for Memory<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { segment, displacement, base, index, scale, decoration } = *self;
        write!(f, "{segment}{}{displacement}", if segment.is_empty() { "" } else { ":" })?;
        match (base, index, scale) {
            ("", "", _) => write!(f, "{decoration}"),
            (_, "", _) => write!(f, "({base}){decoration}"),
            (_, _, "") => write!(f, "({base},{index}){decoration}"),
            _ => write!(f, "({base},{index},{scale}){decoration}"),
        }
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.prefixes.iter().try_for_each(|prefix| write!(f, "{prefix} "))?;
        write!(f, "{}{}{}", self.mnemonic, if self.operands.is_empty() { "" } else { " " }, self.operands.join(","))
    }
}
