//! Writes a file so that it appears whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cloister_sgx_abi::SigStruct;
use tempfile::NamedTempFile;

use crate::{Error, as_bytes, is_key, is_signed};

/// A place to write a file. Its folder exists, and nothing has been written yet.
#[derive(Debug)]
pub struct Output {
    /// The path as the user gave it.
    name: PathBuf,
    /// The same with no link in it.
    path: PathBuf,
    may_replace: bool,
    is_private: bool,
}

impl Output {
    /// A file that may replace an empty one or an earlier output, unless that is one of `inputs`.
    pub fn replacing(name: &Path, inputs: &[&Path]) -> Result<Self, Error> {
        let output = Self::new(name, true)?;
        let problem = if output.path.exists() && !output.path.is_file() {
            "it is not a regular file"
        } else if is_key(&output.path) {
            "it holds a key"
        } else if inputs.iter().any(|input| resolve(input).is_ok_and(|input| input == output.path)) {
            "this command uses it for something else"
        } else if output.path.metadata().is_ok_and(|old| old.len() > 0) && !is_ours(&output.path) {
            "it exists, and `cloister sign` did not write it"
        } else {
            return Ok(output);
        };
        Err(output.fail(io::Error::other(problem)))
    }

    /// A file that must not exist yet.
    pub(crate) fn fresh(name: &Path) -> Result<Self, Error> {
        let output = Self::new(name, false)?;
        match name.symlink_metadata() {
            Ok(_) => Err(output.fail(io::Error::other("it already exists, and a key replaces nothing"))),
            Err(_) => Ok(output),
        }
    }

    /// The same, with mode 0600 from its first byte on.
    pub(crate) fn private(self) -> Self {
        Self { is_private: true, ..self }
    }

    /// Where the file will be, with no link on the way.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes the file.
    pub fn write(&self, bytes: &[u8]) -> Result<(), Error> {
        self.write_with(|file| file.write_all(bytes))
    }

    /// Writes two fresh files, or neither.
    pub(crate) fn write_both(first: (&Self, &[u8]), second: (&Self, &[u8])) -> Result<(), Error> {
        first.0.write(first.1)?;
        second.0.write(second.1).inspect_err(|_| drop(fs::remove_file(&first.0.path)))
    }

    pub(crate) fn write_with(&self, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<(), Error> {
        let write = || {
            let mut file = self.temporary()?;
            fill(file.as_file_mut())?;
            file.as_file().sync_all()?;
            if self.may_replace { file.persist(&self.path) } else { file.persist_noclobber(&self.path) }?;
            // A folder that cannot be read cannot be synced.
            File::open(self.folder()).map_or(Ok(()), |folder| folder.sync_all())
        };
        write().map_err(|source| self.fail(source))
    }

    /// A file with no name, on the same file system.
    pub(crate) fn scratch(&self) -> Result<File, Error> {
        tempfile::tempfile_in(self.folder()).map_err(|source| self.fail(source))
    }

    pub(crate) fn fail(&self, source: io::Error) -> Error {
        Error::Output { path: self.name.clone(), source }
    }

    fn new(name: &Path, may_replace: bool) -> Result<Self, Error> {
        let path = resolve(name).map_err(|source| Error::Output { path: name.into(), source })?;
        Ok(Self { name: name.into(), path, may_replace, is_private: false })
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    fn temporary(&self) -> io::Result<NamedTempFile> {
        let mode = Permissions::from_mode(if self.is_private { 0o600 } else { 0o666 });
        let file = tempfile::Builder::new().prefix(".cloister-").permissions(mode.clone()).tempfile_in(self.folder());
        // The crate's own message names the temporary file, which means nothing to the user.
        let file = file.map_err(|error| io::Error::from(error.kind()))?;
        if self.is_private {
            // The umask has had its say over the first mode.
            file.as_file().set_permissions(mode)?;
        }
        Ok(file)
    }
}

/// Whether `path` starts as a signed file does, or as the bytes to sign for an enclave.
fn is_ours(path: &Path) -> bool {
    let mut start = [0; SigStruct::HEADER.len()];
    is_signed(path)
        || File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == SigStruct::HEADER
}

/// `path` with no link in it. Only its folder need exist.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize().or_else(|error| {
        let path = std::path::absolute(path)?;
        match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) if !as_bytes(&path).ends_with(b"/") => Ok(folder.canonicalize()?.join(name)),
            _ => Err(error),
        }
    })
}
