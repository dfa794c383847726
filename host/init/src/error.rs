//! Why no manifest was written.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

/// A failure, worded for the user. The manifest is as it was.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The manifest is faulty, or would be.
    #[error(transparent)]
    Manifest(#[from] cloister_manifest::Error),
    /// The manifest's text cannot be edited.
    #[error("cannot edit the manifest: {}", .0.message())]
    Syntax(#[from] toml_edit::TomlError),
    /// The file cannot be written.
    #[error("cannot write {}: {source}; check --output", path.display())]
    Output {
        /// The file.
        path: PathBuf,
        /// The fault.
        source: io::Error,
    },
    /// Someone else wrote the file meanwhile.
    #[error("{0} changed while the program ran, so it was left alone; the result is in {0}.new")]
    Changed(String),
    /// TOML has no form for a value.
    #[error("{0:?} is not UTF-8, so a manifest cannot hold it")]
    NotText(OsString),
    /// The kernel recorded no program.
    #[error("the program did not start, so no manifest was written")]
    NothingRan,
    /// The kernel's recording is incomplete.
    #[error("the program used more files than one run can record; record a smaller run, and grant folders with --ro")]
    Overflow,
    /// A Gramine manifest cannot be converted.
    #[error("cannot convert {}: {reason}", path.display())]
    Gramine {
        /// The file.
        path: PathBuf,
        /// The fault, and the next step.
        reason: String,
    },
}
