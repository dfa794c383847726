//! The manifest's file. It is read before the run, and replaced in one step after it.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use cloister_manifest::{MAX_SIZE, Manifest};
use rustix::fs::{Access, AtFlags, Mode, OFlags, accessat, open, openat, renameat, unlinkat};
use rustix::io::Errno;

use crate::document::Document;
use crate::{Error, Report};

/// Where the manifest goes, and what is there now.
#[derive(Debug)]
pub struct Target {
    /// The path as the user gave it.
    path: PathBuf,
    /// The folder that its relative paths start at.
    pub(crate) base: PathBuf,
    /// The folder that holds the file. It is open, since a program that may write above it could swap it for a link.
    folder: OwnedFd,
    name: OsString,
    old: Option<(Vec<u8>, Permissions)>,
    /// What the file says, if it exists.
    pub(crate) manifest: Option<Manifest>,
}

impl Target {
    /// Checks that `path` can be written, and that it is missing, empty or a manifest.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let mut target = Self::find(path).map_err(|source| Error::Output { path: path.into(), source })?;
        let text = target.old.as_ref().map(|(text, _)| &text[..]).filter(|text| !text.is_empty());
        target.manifest = text.map(|text| Manifest::read_from(text, path)).transpose()?;
        Ok(target)
    }

    /// Whether there is a manifest already.
    pub fn exists(&self) -> bool {
        self.manifest.is_some()
    }

    fn find(path: &Path) -> io::Result<Self> {
        let absolute = std::path::absolute(path)?;
        let (base, name) = absolute.parent().zip(absolute.file_name()).ok_or(Errno::ISDIR)?;
        let base = base.canonicalize()?;
        let real = if path.is_symlink() { path.canonicalize()? } else { base.join(name) };
        let (folder, name) = real.parent().zip(real.file_name()).ok_or(Errno::ISDIR)?;
        let folder = open(folder, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        accessat(&folder, ".", Access::WRITE_OK, AtFlags::empty())?;
        let old = read(&folder, name)?;
        if old.is_some() {
            accessat(&folder, name, Access::WRITE_OK, AtFlags::empty())?;
        }
        Ok(Self { path: path.into(), base, folder, name: name.into(), old, manifest: None })
    }

    pub(crate) fn refuse(&self, source: io::Error) -> Error {
        Error::Output { path: self.path.clone(), source }
    }

    /// Adds `additions`, whose paths are absolute. A new file starts with the comment `heading`.
    pub(crate) fn write(&self, heading: &str, additions: &Manifest, report: &mut Report) -> Result<(), Error> {
        let old = self.old.as_ref().map(|(text, _)| String::from_utf8_lossy(text)).filter(|_| self.exists());
        let mut document = old.as_deref().map_or_else(|| Ok(Document::new(heading)), Document::parse)?;
        document.add(additions, &self.base, report)?;
        if !self.exists() {
            report.added.clear();
        } else if report.added.is_empty() {
            return Ok(());
        }
        let text = document.text();
        Manifest::read_from(text.as_bytes(), &self.path)?;
        if read(&self.folder, &self.name).is_ok_and(|now| now == self.old) {
            return self.replace(&self.name, &text).map_err(|source| self.refuse(source));
        }
        self.replace(&self.name_with(".new"), &text).map_err(|source| self.refuse(source))?;
        Err(Error::Changed(self.name.display().to_string()))
    }

    fn name_with(&self, ending: &str) -> OsString {
        OsString::from_iter([&self.name, OsStr::new(ending)])
    }

    fn replace(&self, name: &OsStr, text: &str) -> io::Result<()> {
        let temporary = self.name_with(&format!(".{}.tmp", std::process::id()));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(openat(&self.folder, &temporary, flags, Mode::from(0o666))?);
        let mut fill = || -> io::Result<()> {
            if let Some((_, permissions)) = &self.old {
                file.set_permissions(permissions.clone())?;
            }
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            Ok(renameat(&self.folder, &temporary, &self.folder, name)?)
        };
        fill().inspect_err(|_| _ = unlinkat(&self.folder, &temporary, AtFlags::empty()))
    }
}

/// The regular file `name`, up to just past a manifest's limit, if there is one.
fn read(folder: &OwnedFd, name: &OsStr) -> io::Result<Option<(Vec<u8>, Permissions)>> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = match openat(folder, name, flags, Mode::empty()) {
        Err(Errno::NOENT) => return Ok(None),
        opened => File::from(opened?),
    };
    let (metadata, mut text) = (file.metadata()?, Vec::new());
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    file.take(MAX_SIZE as u64 + 1).read_to_end(&mut text)?;
    Ok(Some((text, metadata.permissions())))
}
