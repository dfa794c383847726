//! Command lines in the manner of GCC and binutils.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use tempfile::NamedTempFile;

use crate::error::{About, Error, Result};

const MOST_FILES: usize = 2000;

/// Replaces each `@FILE` with the arguments in that file. As with GCC, one that cannot be read stays as it is.
pub fn expand(mut arguments: Vec<OsString>) -> Result<Vec<OsString>> {
    let (mut expanded, mut files) = (Vec::new(), 0);
    arguments.reverse();
    while let Some(argument) = arguments.pop() {
        match after(&argument, "@").and_then(|path| fs::read(path).ok()) {
            Some(_) if files == MOST_FILES => return Err(Error::EndlessArguments(argument.into())),
            Some(text) => {
                files += 1;
                arguments.extend(words(&text).into_iter().rev());
            }
            None => expanded.push(argument),
        }
    }
    Ok(expanded)
}

/// The rest of an argument that starts with `prefix`.
pub fn after<'a>(argument: &'a OsStr, prefix: &str) -> Option<&'a OsStr> {
    argument.as_bytes().strip_prefix(prefix.as_bytes()).map(OsStr::from_bytes)
}

/// Joins each of these options to a value that is given as the next argument.
pub fn join(arguments: Vec<OsString>, options: &[&str]) -> Vec<OsString> {
    let mut joined: Vec<OsString> = Vec::new();
    for argument in arguments {
        match joined.last_mut() {
            Some(last) if options.iter().any(|option| last == option) => last.push(argument),
            _ => joined.push(argument),
        }
    }
    joined
}

/// A temporary file of these arguments, and the one that stands for them while it exists.
pub fn put_in_file(arguments: &[OsString]) -> Result<(NamedTempFile, OsString)> {
    let file = NamedTempFile::new().about(std::env::temp_dir())?;
    fs::write(&file, quote(arguments)).about(&file)?;
    let argument = ["@".as_ref(), file.path().as_os_str()].into_iter().collect();
    Ok((file, argument))
}

/// The text of a file that [`expand`] reads as these arguments.
fn quote(arguments: &[OsString]) -> Vec<u8> {
    let escaped = |argument: &OsString| argument.as_bytes().iter().flat_map(|&byte| [b'\\', byte]).collect::<Vec<_>>();
    arguments.iter().flat_map(|argument| [b"\"", &escaped(argument)[..], b"\"\n"].concat()).collect()
}

fn words(text: &[u8]) -> Vec<OsString> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<u8>>, None);
    let mut bytes = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => word.get_or_insert_default().extend(bytes.next()),
            _ if quote == Some(byte) => quote = None,
            b'"' | b'\'' if quote.is_none() => (quote, word) = (Some(byte), word.or(Some(Vec::new()))),
            _ if quote.is_none() && byte.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    words.into_iter().chain(word).map(OsString::from_vec).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_arguments_has_quotes_and_escapes() {
        let expected = ["-c", "a é.c", "", "it's", "\"\\"].map(OsString::from);
        assert_eq!(words("\u{feff}-c\r\n'a é'.c \"\" it\\'s '\"\\\\'".as_bytes()), expected);
        assert_eq!(words(&quote(&expected)), expected);
    }

    #[test]
    fn a_file_that_names_itself_is_refused() {
        let file = NamedTempFile::new().unwrap();
        let argument = format!("@{}", file.path().display());
        fs::write(&file, &argument).unwrap();
        assert!(matches!(expand(vec![argument.into()]), Err(Error::EndlessArguments(_))));
    }
}
