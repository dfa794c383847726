//! Expands `.macro`, `.irp`, `.irpc` and `.include`, since an operand must be known before it can be guarded.
//!
//! Conditions and `.rept` are left to the assembler.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use super::syntax::{self, Text, first_name, is_in_name};
use super::{Fault, decode, encode_path};

const DEEPEST: usize = 64;
const MOST_EXPANSIONS: usize = 1 << 20;

struct Macro {
    /// Each has a name and a default.
    parameters: Vec<(String, String)>,
    takes_rest: bool,
    body: Vec<Text>,
}

#[derive(Default)]
struct Expander<'a> {
    folders: &'a [PathBuf],
    macros: HashMap<String, Rc<Macro>>,
    expansions: usize,
    out: Vec<Text>,
}

/// Also makes each label a statement of its own. `folders` are searched for included files.
pub fn expand(texts: Vec<Text>, folders: &[PathBuf]) -> Result<Vec<Text>, Fault> {
    let mut expander = Expander { folders, ..Expander::default() };
    expander.run(texts, 0).map(|()| expander.out)
}

impl Expander<'_> {
    fn run(&mut self, texts: Vec<Text>, depth: usize) -> Result<(), Fault> {
        let mut texts = texts.into_iter();
        while let Some((line, text)) = texts.next() {
            let fault = |reason| Fault { line, text: text.trim_ascii().into(), reason };
            if depth > DEEPEST || self.expansions > MOST_EXPANSIONS {
                return Err(fault("macros that call themselves are not supported"));
            }
            let mut statement = text.trim_ascii();
            while let (label, rest) = first_name(statement)
                && let Some(rest) = rest.strip_prefix(':')
            {
                self.out.push((line, format!("{label}:")));
                statement = rest.trim_ascii();
            }
            let (name, arguments) = first_name(statement);
            match name.to_ascii_lowercase().as_str() {
                ".macro" => {
                    let body = block(&mut texts, &[".macro"], ".endm").ok_or_else(|| fault("it has no .endm"))?;
                    let (name, parameters) = first_name(arguments);
                    if self.macros.insert(name.to_ascii_lowercase(), Macro::new(parameters, body).into()).is_some() {
                        return Err(fault("a macro may have only one definition, even under a condition"));
                    }
                }
                ".purgem" => drop(self.macros.remove(&arguments.to_ascii_lowercase())),
                kind @ (".irp" | ".irpc") => {
                    let body = block(&mut texts, &[".irp", ".irpc", ".rept"], ".endr");
                    let body = body.ok_or_else(|| fault("it has no .endr"))?;
                    let (parameter, values) = first_name(arguments);
                    let mut values = words(values.trim_start_matches(','));
                    if kind == ".irpc" {
                        values = values.concat().chars().map(String::from).collect();
                    }
                    for value in values {
                        self.insert(line, &body, &[(parameter.into(), value)], depth)?;
                    }
                }
                ".include" => {
                    let name = encode_path(arguments.trim_matches('"'));
                    let mut paths = [name.clone()].into_iter().chain(self.folders.iter().map(|at| at.join(&name)));
                    let file = paths.find_map(|path| std::fs::read(path).ok());
                    let mut body = syntax::split(&decode(&file.ok_or_else(|| fault("the file cannot be read"))?));
                    body.retain(|(_, text)| !text.starts_with('#'));
                    self.run(body.into_iter().map(|(_, text)| (line, text)).collect(), depth + 1)?;
                }
                ".altmacro" | ".exitm" => return Err(fault("this kind of macro is not supported")),
                name => match self.macros.get(name).cloned() {
                    Some(called) => self.insert(line, &called.body, &called.bind(arguments), depth)?,
                    None if statement.is_empty() => {}
                    None => self.out.push((line, statement.into())),
                },
            }
        }
        Ok(())
    }

    fn insert(&mut self, line: usize, body: &[Text], values: &[(String, String)], depth: usize) -> Result<(), Fault> {
        self.expansions += 1;
        let body = body.iter().filter(|(_, text)| !text.starts_with('#'));
        self.run(body.map(|(_, text)| (line, substitute(text, values, self.expansions))).collect(), depth + 1)
    }
}

impl Macro {
    fn new(parameters: &str, body: Vec<Text>) -> Self {
        let parameter = |word: &String| (first_name(word).0.into(), word.split_once('=').unwrap_or_default().1.into());
        Self {
            parameters: words(parameters.trim_start_matches(',')).iter().map(parameter).collect(),
            takes_rest: parameters.contains(":vararg"),
            body,
        }
    }

    fn bind(&self, arguments: &str) -> Vec<(String, String)> {
        let (mut values, mut arguments) = (self.parameters.clone(), words(arguments));
        if self.takes_rest && arguments.len() > values.len() {
            let rest = arguments.split_off(values.len().saturating_sub(1));
            arguments.push(rest.join(","));
        }
        for (position, argument) in arguments.iter().enumerate().filter(|(_, argument)| !argument.is_empty()) {
            let named = argument.split_once('=').and_then(|(name, value)| {
                Some((self.parameters.iter().position(|(parameter, _)| parameter == name)?, value))
            });
            let (position, value) = named.unwrap_or((position, argument));
            if let Some((_, slot)) = values.get_mut(position) {
                *slot = value.into();
            }
        }
        values
    }
}

/// The statements up to the `end` that closes a block.
fn block(texts: &mut impl Iterator<Item = Text>, starts: &[&str], end: &str) -> Option<Vec<Text>> {
    let (mut body, mut depth) = (Vec::new(), 1);
    loop {
        let text = texts.next()?;
        let name = first_name(&text.1).0.to_ascii_lowercase();
        depth += i32::from(starts.contains(&name.as_str())) - i32::from(name == end);
        if depth == 0 {
            return Some(body);
        }
        body.push(text);
    }
}

/// Arguments are parted by commas, or by spaces that are not beside an operator.
fn words(text: &str) -> Vec<String> {
    const OPERATORS: [char; 10] = ['+', '-', '*', '/', '=', '<', '>', '|', '&', ','];
    let mut words: Vec<String> = Vec::new();
    for item in syntax::list(text.trim_ascii()) {
        if item.is_empty() || item.starts_with('"') {
            words.push(item.trim_matches('"').into());
            continue;
        }
        for (index, part) in item.split_ascii_whitespace().enumerate() {
            match words.last_mut() {
                Some(last) if index > 0 && (last.ends_with(OPERATORS) || part.starts_with(OPERATORS)) => *last += part,
                _ => words.push(part.into()),
            }
        }
    }
    words
}

fn substitute(text: &str, values: &[(String, String)], count: usize) -> String {
    let mut pieces = text.split('\\');
    let mut out = String::from(pieces.next().unwrap_or_default());
    let mut follows_value = false;
    for piece in pieces {
        let (name, rest) = piece.split_at(piece.find(|character| !is_in_name(character)).unwrap_or(piece.len()));
        let value = values.iter().find(|(parameter, _)| parameter == name);
        out += &match (value, piece.strip_prefix('@'), piece.strip_prefix("()")) {
            (Some((_, value)), ..) => format!("{value}{rest}"),
            (_, Some(rest), _) => format!("{count}{rest}"),
            // After a name that is not ours, the separator belongs to an inner block.
            (.., Some(rest)) if follows_value => rest.into(),
            _ => format!("\\{piece}"),
        };
        follows_value = value.is_some() || piece.starts_with('@');
    }
    out
}
