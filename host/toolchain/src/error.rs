//! Why the toolchain could not do its work.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

/// Why the toolchain could not do its work.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("cannot run {program}: {cause}; install it, or put it on the PATH")]
    Start { program: String, cause: io::Error },
    #[error("{program} failed ({status}):\n{said}")]
    Tool { program: String, status: ExitStatus, said: String },
    #[error("{place}: `{statement}` cannot be part of a domain: {reason}")]
    Unsafe { place: String, statement: String, reason: &'static str },
    #[error("{} cannot run as a domain: {fault}", path.display())]
    Unverified { path: PathBuf, fault: String },
    #[error("a domain has only 64-bit code; leave out -m32 and -mx32")]
    Not64Bit,
    #[error("{}: files of arguments name each other without end", .0.display())]
    EndlessArguments(PathBuf),
    #[error("{} should have `{expected}` once; set CLOISTER_SOURCES to a folder with musl 1.2.3", path.display())]
    UnknownLibc { path: PathBuf, expected: &'static str },
    #[error("there is nowhere to keep the libraries; set CLOISTER_CACHE to a folder")]
    NoCache,
    #[error("cannot write to the cache in {}: {cause}; set CLOISTER_CACHE to another folder", path.display())]
    Cache { path: PathBuf, cause: io::Error },
    #[error(
        "cannot download the source package {package}: {cause}\n\
         Put its release, {release}*.tar.*, in a folder, and set CLOISTER_SOURCES to that folder."
    )]
    Download { package: String, release: String, cause: Box<Error> },
    #[error("the machine's apt sources do not offer it")]
    NotOffered,
    #[error("g++ did not say where its header <{0}> is; install libstdc++'s headers")]
    NoHeader(String),
    #[error(
        "{} has neither {release}*.tar.* nor {package}_*.orig.tar.*; put one there, or unset CLOISTER_SOURCES to \
         download it",
        folder.display()
    )]
    NoTarball { folder: PathBuf, package: String, release: String },
}

pub type Result<T> = std::result::Result<T, Error>;

/// Adds a file's name to an error about it.
pub trait About<T> {
    /// Names the file.
    fn about(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> About<T> for io::Result<T> {
    fn about(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| Error::File { path: path.as_ref().into(), cause })
    }
}
