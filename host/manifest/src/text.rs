//! Shows text that someone else chose, so that it cannot steer a terminal or pass for a line of its own.

use std::ffi::OsStr;
use std::fmt::Display;
use std::ops::Range;

use toml::de::{DeTable, DeValue};

/// Whether a terminal shows `letter` as itself.
pub fn is_printable(letter: char) -> bool {
    // A combining accent is escaped only at the start of a string.
    matches!(letter, ' '..='~') || String::from_iter(['a', letter]).escape_debug().count() == 2
}

/// `text` on one line, with an escape for each character that is not printable.
pub fn printable(text: impl Display) -> String {
    let escape = |letter: char| if is_printable(letter) { letter.into() } else { letter.escape_debug().to_string() };
    text.to_string().chars().map(escape).collect()
}

/// The same for a path, which need not be UTF-8. A backslash is doubled, so that no two paths look alike.
pub fn printable_path(path: impl AsRef<OsStr>) -> String {
    let chunks = path.as_ref().as_encoded_bytes().utf8_chunks();
    chunks.map(|it| format!("{}{}", printable(it.valid().replace('\\', r"\\")), it.invalid().escape_ascii())).collect()
}

/// `text` as a printable TOML string.
pub fn toml_string(text: &str) -> String {
    let escape = |letter: char| match letter {
        '"' | '\\' | '\n' | '\r' | '\t' => letter.escape_debug().to_string(),
        _ if is_printable(letter) => letter.into(),
        _ => format!("\\U{:08X}", u32::from(letter)),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escape)))
}

/// `toml` with each key and string on one printable line. The lines of a longer string could be read as keys.
pub(crate) fn printable_toml(mut toml: String) -> String {
    let mut changes = Vec::new();
    if let Ok(table) = DeTable::parse(&toml) {
        find_unprintable(&DeValue::Table(table.into_inner()), 0..0, &mut changes);
    }
    changes.sort_by_key(|(span, _)| span.start);
    changes.into_iter().rev().for_each(|(span, string)| toml.replace_range(span, &string));
    toml
}

fn find_unprintable(value: &DeValue<'_>, span: Range<usize>, changes: &mut Vec<(Range<usize>, String)>) {
    match value {
        DeValue::String(text) if !text.chars().all(is_printable) => changes.push((span, toml_string(text))),
        DeValue::Array(list) => list.iter().for_each(|item| find_unprintable(item.get_ref(), item.span(), changes)),
        DeValue::Table(table) => {
            for (key, item) in table {
                find_unprintable(&DeValue::String(key.get_ref().clone()), key.span(), changes);
                find_unprintable(item.get_ref(), item.span(), changes);
            }
        }
        _ => {}
    }
}
