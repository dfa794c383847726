//! Why a manifest cannot be used.

use std::path::PathBuf;
use std::{fmt, io};

use crate::UnknownName;

/// A fault in a manifest, worded for the user.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file cannot be read.
    #[error("cannot read the manifest {}: {source}; check its path", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// The fault.
        source: io::Error,
    },
    /// The text is not a manifest.
    #[error("{}:{position}: {message}", file.display())]
    Invalid {
        /// The file, or `manifest` for text that came from elsewhere.
        file: PathBuf,
        /// Where the fault is.
        position: Position,
        /// What is wrong, and what to do.
        message: String,
    },
    /// A listed path cannot go in the program's tree.
    #[error("cannot use {path:?}: {source}; check `{key}` in the manifest")]
    Path {
        /// The path.
        path: PathBuf,
        /// The key that lists it.
        key: &'static str,
        /// The fault.
        source: io::Error,
    },
    /// `user` names no one.
    #[error("{0}; check `user` in the manifest and that `files` lists that file, or give a number")]
    User(#[from] UnknownName),
    /// It has no form in TOML.
    #[error("cannot write the manifest: {0}; rename the file whose name is not UTF-8")]
    Unwritable(#[from] toml::ser::Error),
}

/// A place in a text. Both numbers start at 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The line.
    pub line: usize,
    /// The character in that line.
    pub column: usize,
}

impl Position {
    /// The place that follows `before`.
    pub fn after(before: &str) -> Self {
        let last_line = before.rsplit('\n').next().unwrap_or_default();
        Self { line: before.matches('\n').count() + 1, column: last_line.chars().count() + 1 }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.line, self.column)
    }
}

/// A fault at a byte offset of the text.
pub(crate) struct Fault {
    pub offset: usize,
    pub message: String,
}

impl Fault {
    pub fn new(offset: usize, message: impl Into<String>) -> Self {
        Self { offset, message: message.into() }
    }
}

impl From<toml::de::Error> for Fault {
    fn from(error: toml::de::Error) -> Self {
        Self::new(error.span().map_or(0, |span| span.start), error.message())
    }
}
