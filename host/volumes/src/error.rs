//! What can go wrong, in the user's words.

use std::io;
use std::path::{Path, PathBuf};

use cloister_volume::Error as VolumeError;

/// Why a command failed.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {fault}", path.display())]
pub struct Error {
    action: &'static str,
    path: PathBuf,
    fault: Fault,
}

/// What was wrong with one file.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The host refused.
    #[error(transparent)]
    Host(#[from] io::Error),
    /// The volume refused.
    #[error("{}", explain(*.0))]
    Volume(#[from] VolumeError),
    /// We refused, for this reason.
    #[error("{0}")]
    Unfit(&'static str),
    /// So many files failed, and the watcher was told of each.
    #[error("{0} of its files failed, and the others are done")]
    Partly(u64),
}

impl From<rustix::io::Errno> for Fault {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Host(errno.into())
    }
}

fn explain(error: VolumeError) -> String {
    match error {
        VolumeError::Refused(errno) => io::Error::from_raw_os_error(errno.raw().cast_signed()).to_string(),
        other => other.explain(),
    }
}

/// Says what a failure was a failure of.
pub trait Context<T> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T, F: Into<Fault>> Context<T> for Result<T, F> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|fault| Error { action, path: path.into(), fault: fault.into() })
    }
}

/// Refuses unless the condition holds.
pub fn fit(condition: bool, otherwise: &'static str) -> Result<(), Fault> {
    if condition { Ok(()) } else { Err(Fault::Unfit(otherwise)) }
}
