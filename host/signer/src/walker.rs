//! Walks the trusted folders. What it finds does not depend on the order in which the host lists them.
//!
//! Links are not followed, and each name of a hard-linked file is a file of its own.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cloister_manifest::{Access, Manifest, PRIVATE, Tree};
use cloister_signed::{MAX_NAME, MAX_PATH, Time};

use crate::hashing::HostFile;
use crate::{Error, Note, as_bytes};

pub(crate) const VOLUME: &str = "a volume";
pub(crate) const VOLUME_KEY: &str = "a volume's key";

/// A file, folder or link that has not been hashed.
#[derive(Debug)]
pub(crate) struct Found {
    pub mode: u16,
    pub owner: (u32, u32),
    pub shape: Shape,
}

#[derive(Debug)]
pub(crate) enum Shape {
    /// Its index in [`Walker::files`], and when it was last written.
    File(usize, Time),
    Folder(Vec<(Vec<u8>, Found)>),
    Link(PathBuf),
}

pub(crate) struct Walker<'a> {
    tree: &'a Tree,
    /// Guest paths that something other than the tree covers.
    covered: Vec<&'a Path>,
    /// Host paths to leave out, and what they are.
    unwanted: BTreeMap<PathBuf, &'static str>,
    /// The regular files so far.
    pub files: Vec<HostFile>,
    pub notes: Vec<Note>,
}

impl<'a> Walker<'a> {
    pub fn new(manifest: &'a Manifest, tree: &'a Tree, unwanted: &[(&Path, &'static str)]) -> Self {
        let libraries = &manifest.libraries;
        let covered = PRIVATE.iter().map(Path::new).chain(libraries.iter().map(|library| &*library.folder)).collect();
        let unwanted = (manifest.files.writable.iter().map(|mount| (&*mount.host, "writable under another name")))
            .chain(libraries.iter().map(|library| (&*library.signed, "a library's signed file")))
            .chain(manifest.volume_files().map(|(file, _)| (file, VOLUME)))
            .chain(unwanted.iter().copied())
            .filter_map(|(path, what)| Some((path.canonicalize().ok()?, what)));
        Self { tree, covered, unwanted: unwanted.collect(), files: Vec::new(), notes: Vec::new() }
    }

    /// Visits a path that the manifest itself names, and so cannot be left out.
    pub fn visit_listed(&mut self, host: &Path, guest: &Path) -> Result<Found, Error> {
        let found = self.visit(host, guest)?.filter(|found| !matches!(found.shape, Shape::Link(_)));
        found.ok_or_else(|| Error::listed(host, Access::Trusted.key(), "neither a folder nor a regular file"))
    }

    /// `None` for a file that is left out.
    fn visit(&mut self, host: &Path, guest: &Path) -> Result<Option<Found>, Error> {
        let unreadable = |source| Error::Unreadable { path: host.into(), source };
        if as_bytes(guest).len() > MAX_PATH || guest.file_name().is_some_and(|name| name.len() > MAX_NAME) {
            return Err(unreadable(rustix::io::Errno::NAMETOOLONG.into()));
        }
        let metadata = host.symlink_metadata().map_err(unreadable)?;
        let shape = if metadata.is_file() && cloister_volumes::is_key(host) {
            self.notes.push(Note::LeftOut(host.into(), VOLUME_KEY));
            return Ok(None);
        } else if metadata.is_file() {
            self.files.push(HostFile::new(host.into(), &metadata));
            Shape::File(self.files.len() - 1, modified(&metadata))
        } else if metadata.is_symlink() {
            Shape::Link(fs::read_link(host).map_err(unreadable)?)
        } else if metadata.is_dir() {
            let names = fs::read_dir(host).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
            Shape::Folder(self.visit_children(host, guest, names.map_err(unreadable)?)?)
        } else {
            self.notes.push(Note::LeftOut(host.into(), "a device, a socket or a FIFO"));
            return Ok(None);
        };
        Ok(Some(Found { mode: (metadata.mode() & 0o7777) as u16, owner: (metadata.uid(), metadata.gid()), shape }))
    }

    fn visit_children(
        &mut self,
        host: &Path,
        guest: &Path,
        mut names: Vec<OsString>,
    ) -> Result<Vec<(Vec<u8>, Found)>, Error> {
        names.sort_unstable();
        let mut children = Vec::new();
        for name in names {
            let (host, guest) = (host.join(&name), guest.join(&name));
            if self.tree.get(&guest).is_some() || self.covered.contains(&&*guest) {
                continue;
            }
            match self.unwanted.get(&host) {
                Some(what) => self.notes.push(Note::LeftOut(host, what)),
                None => children.extend(self.visit(&host, &guest)?.map(|found| (name.into_encoded_bytes(), found))),
            }
        }
        Ok(children)
    }
}

fn modified(metadata: &Metadata) -> Time {
    Time { seconds: metadata.mtime(), nanoseconds: metadata.mtime_nsec().try_into().unwrap_or_default() }
}
