//! Rewrites assembly so that the verifier accepts it. Nothing here is trusted.
//!
//! Each line of the result comes from the same line of the source, so the assembler's messages stay right.

mod branches;
mod flow;
mod loops;
mod macros;
mod memory;
mod program;
mod stack;
mod syntax;
#[cfg(test)]
mod tests;
mod writer;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use self::program::Program;
use self::syntax::Text;
use self::writer::Writer;
use crate::error::{Error, Result};

/// All that decides what a file is rewritten to.
pub const RECIPE: [&str; 9] = [
    include_str!("branches.rs"),
    include_str!("flow.rs"),
    include_str!("loops.rs"),
    include_str!("macros.rs"),
    include_str!("memory.rs"),
    include_str!("program.rs"),
    include_str!("stack.rs"),
    include_str!("syntax.rs"),
    include_str!("writer.rs"),
];

/// Why a statement cannot be rewritten.
type Reason = &'static str;

struct Fault {
    line: usize,
    text: String,
    reason: Reason,
}

/// Rewrites the file called `name`. `folders` are searched for the files that it includes.
pub fn rewrite(name: &[u8], source: &[u8], folders: &[PathBuf]) -> Result<Vec<u8>> {
    let (name, source) = (decode(name), decode(source));
    let body = macros::expand(syntax::split(&source), folders)
        .and_then(|texts| Writer::write(&Program::new(syntax::parse(texts))))
        .map_err(|fault| Error::Unsafe {
            place: readable(&place(&name, &syntax::split(&source), fault.line)),
            statement: readable(&fault.text),
            reason: fault.reason,
        })?;
    let name = name.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    Ok(encode(&format!(".bundle_align_mode 5\n# 1 \"{name}\"\n{body}\n")))
}

/// The file and line that the user wrote. Compilers mark where inline assembly came from, and name their source.
fn place(name: &str, texts: &[Text], line: usize) -> String {
    let mut before = texts.iter().take_while(|(at, _)| *at < line);
    match before.clone().filter_map(|(at, text)| Some((at, syntax::marker(text)?))).last() {
        Some((at, (first, file))) if !file.is_empty() => format!("{file}:{}", first.saturating_add(line - at - 1)),
        _ => match before.find_map(|(_, text)| text.trim_ascii().strip_prefix(".file")?.trim_ascii().strip_prefix('"'))
        {
            Some(source) => format!("{}, line {} of its assembly", source.trim_end_matches('"'), line + 1),
            None => format!("{name}:{}", line + 1),
        },
    }
}

/// Makes a character of each byte, so that a file in any encoding comes through unchanged.
fn decode(bytes: &[u8]) -> String {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).iter().copied().map(char::from).collect()
}

fn encode(text: &str) -> Vec<u8> {
    text.chars().filter_map(|character| u8::try_from(character).ok()).collect()
}

fn encode_path(text: &str) -> PathBuf {
    OsString::from_vec(encode(text)).into()
}

fn readable(text: &str) -> String {
    String::from_utf8_lossy(&encode(text)).into_owned()
}
