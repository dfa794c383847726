//! Reads Intel's Enclave Definition Language, and writes the marshalling for both sides in C and in Rust.
//!
//! A file goes through `lex`, `parse` and `import` to become one [`syntax::Module`]. Then `plan` checks it and makes the
//! tables of `cloister-capsule-abi`, which `c` and `rust` print.

#![forbid(unsafe_code)]

mod c;
mod import;
mod lex;
mod parse;
mod plan;
mod rust;
mod scalar;
mod syntax;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs, io};

/// A position in a file. Lines and columns count from 1, and a column is a character.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// The file, as it was named or found.
    pub file: Arc<Path>,
    /// The line.
    pub line: usize,
    /// The column.
    pub column: usize,
}

impl Place {
    fn error(&self, message: impl Into<String>) -> Error {
        Error::Invalid { place: self.clone(), message: message.into() }
    }

    /// Fails with `message` if `is_wrong`.
    fn refuse(&self, is_wrong: bool, message: impl fmt::Display) -> Result<(), Error> {
        if is_wrong { Err(self.error(message.to_string())) } else { Ok(()) }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}:{}", self.file.display(), self.line, self.column)
    }
}

/// Why there is no marshalling.
#[derive(thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("{place}: {message}")]
    Invalid { place: Place, message: String },
    #[error("cannot read {}: {error}", path.display())]
    Read { path: PathBuf, error: io::Error },
    #[error("cannot write {}: {error}", path.display())]
    Write { path: PathBuf, error: io::Error },
    #[error("cannot preprocess {}: {reason}", path.display())]
    Preprocess { path: PathBuf, reason: String },
    #[error("OUT_DIR is not set; call `write_for_cargo` from a build script")]
    NoBuildScript,
}

/// A build script's `main` prints its error in this form.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// How to read a file.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Where to look for an import or an `#include` that is not beside the file that names it.
    pub search_path: Vec<PathBuf>,
    /// Macros for the preprocessor, each `NAME` or `NAME=VALUE`.
    pub defines: Vec<String>,
}

/// A language to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// A header and a source file.
    C,
    /// A file to `include!`, which holds one module.
    Rust,
}

/// A side of the interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The enclave, whose files end in `_t`.
    Trusted,
    /// The host, whose files end in `_u`.
    Untrusted,
}

/// An EDL file and its imports, checked.
pub struct Edl {
    /// The file's name without its extension.
    stem: String,
    module: syntax::Module,
    plan: plan::Plan,
    files: Vec<PathBuf>,
}

impl Edl {
    /// Reads and checks a file.
    pub fn read(path: &Path, options: &Options) -> Result<Self, Error> {
        let (module, files) = import::read(path, options)?;
        let plan = plan::Plan::new(&module)?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { stem, module, plan, files })
    }

    /// Writes one side's files into a folder, which is made if it is missing, and gives their paths.
    pub fn write(&self, language: Language, side: Side, folder: &Path) -> Result<Vec<PathBuf>, Error> {
        let base = format!("{}_{}", self.stem, if side == Side::Trusted { 't' } else { 'u' });
        let files = match language {
            Language::C => vec![("h", c::header(self, side)), ("c", c::source(self, side, &base))],
            Language::Rust => vec![("rs", rust::module(self, side))],
        };
        let write = |(extension, text)| {
            let path = folder.join(format!("{base}.{extension}"));
            match fs::create_dir_all(folder).and_then(|()| fs::write(&path, text)) {
                Ok(()) => Ok(path),
                Err(error) => Err(Error::Write { path, error }),
            }
        };
        files.into_iter().map(write).collect()
    }

    /// For a build script: writes one side in Rust into `OUT_DIR`, and has Cargo watch the EDL files.
    pub fn write_for_cargo(&self, side: Side) -> Result<(), Error> {
        self.files.iter().for_each(|file| println!("cargo::rerun-if-changed={}", file.display()));
        let folder = std::env::var_os("OUT_DIR").ok_or(Error::NoBuildScript)?;
        self.write(Language::Rust, side, Path::new(&folder)).map(drop)
    }

    /// The file's name as an identifier.
    fn name(&self) -> String {
        let name = self.stem.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let is_usable = name.starts_with(|first: char| first.is_ascii_alphabetic()) && !syntax::is_reserved(&name);
        if is_usable { name } else { format!("edl_{name}") }
    }
}

const NOTICE: &str = "// Written by `cloister edl`. Change the EDL file, not this one.\n";

/// Each item as text, with a separator between them.
fn join<T>(items: impl IntoIterator<Item = T>, separator: &str, text: impl FnMut(T) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(separator)
}
