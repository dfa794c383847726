//! A host folder or file that the user lets the program see.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use cloister_manifest::Mount;

use crate::Error;

/// What the program may do with a grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read it and run programs from it.
    Read,
    /// Change it too.
    Write,
}

impl Access {
    /// The flag that grants it.
    pub(crate) fn flag(self) -> &'static str {
        match self {
            Self::Read => "--ro",
            Self::Write => "--rw",
        }
    }
}

/// The value of one `--ro` or `--rw`. Its paths have not been looked up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    /// The folder or file, which may be relative to the current folder.
    pub host: PathBuf,
    /// The absolute path at which the program sees it, if that is not the host's.
    pub guest: Option<PathBuf>,
    /// What the program may do with it.
    pub access: Access,
}

impl Grant {
    /// Reads `HOST[:GUEST]`.
    pub fn parse(text: &OsStr, access: Access) -> Result<Self, &'static str> {
        Mount::parse(text).map(|Mount { host, guest }| Self { host, guest, access })
    }

    /// The error for a grant that cannot be made.
    pub(crate) fn refuse(&self, source: io::Error) -> Error {
        let has_colon = self.host.as_os_str().as_bytes().contains(&b':');
        let is_missing = source.kind() == io::ErrorKind::NotFound;
        let flag = if has_colon && is_missing { "that GUEST in HOST:GUEST starts with /" } else { self.access.flag() };
        Error::Grant { path: self.host.clone(), flag, source }
    }
}
