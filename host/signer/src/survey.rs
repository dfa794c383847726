//! Finds what a manifest trusts, and hashes it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use cloister_manifest::walk::walk;
use cloister_manifest::{Access, Manifest, Node as Listed, Tree};
use cloister_signed::{Builder, Contents, Entry, Kind, Mount, Node, Sink, Time};

use crate::audit::Nowhere;
use crate::hashing::{HostFile, hash_files};
use crate::walker::{Found, Shape, VOLUME, VOLUME_KEY, Walker};
use crate::{Draft, Error, Output, Progress, PublicKey, as_bytes, as_path, is_key, library};

/// The time of links and empty folders: the start of 2000, since ZIP cannot store 1970.
const NO_TIME: Time = Time { seconds: 946_684_800, nanoseconds: 0 };

/// Something that the signer should know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    /// This is in a trusted folder, but is not signed, for this reason.
    LeftOut(PathBuf, &'static str),
    /// The program is not among the trusted files.
    UntrustedProgram(PathBuf),
    /// The program can read the private key at this path of its own, through this list.
    ShownKey(PathBuf, Access),
}

impl fmt::Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LeftOut(path, reason) => write!(out, "left out {path:?}: it is {reason}"),
            Self::UntrustedProgram(path) => {
                write!(out, "the program {path:?} is not signed; list it in `files.trusted`")
            }
            Self::ShownKey(path, access) => {
                write!(out, "`{}` lets the program read the private key at {path:?}; keep it elsewhere", access.key())
            }
        }
    }
}

/// A manifest's trusted files, found but not yet read.
#[derive(Debug)]
pub struct Survey {
    manifest: Manifest,
    /// Each trusted folder or file and each link of the manifest, by its guest path.
    mounts: BTreeMap<Vec<u8>, Found>,
    files: Vec<HostFile>,
    notes: Vec<Note>,
}

impl Survey {
    /// Walks the trusted folders. `unwanted` gives host paths to leave out of them, each with what it is.
    pub fn of(manifest: &Manifest, unwanted: &[(&Path, &'static str)]) -> Result<Self, Error> {
        let mut manifest = manifest.canonical()?;
        refuse_listed(&manifest, unwanted)?;
        let tree = Tree::of(&manifest);
        let mut walker = Walker::new(&manifest, &tree, unwanted);
        let mut mounts = BTreeMap::new();
        for (guest, listed) in tree.nodes() {
            let found = match listed {
                Listed::Host(host, Access::Trusted) => walker.visit_listed(host, guest)?,
                Listed::Link(target) => Found { mode: 0o777, owner: (0, 0), shape: Shape::Link(target.clone()) },
                Listed::Host(_, Access::ReadOnly | Access::Writable) | Listed::Memory | Listed::Volume(_) => continue,
            };
            mounts.insert(as_bytes(guest).into(), found);
        }
        let Walker { files, mut notes, .. } = walker;
        notes.extend(untrusted_program(&manifest, &tree));
        notes.extend(unwanted.iter().filter(|(path, _)| is_key(path)).filter_map(|(key, _)| shown_key(key, &tree)));
        library::settle(&mut manifest, &tree)?;
        Ok(Self { manifest, mounts, files, notes })
    }

    /// What the signer should know.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// How many regular files there are.
    pub fn files(&self) -> usize {
        self.files.len()
    }

    /// How many bytes they hold.
    pub fn bytes(&self) -> u64 {
        self.files.iter().fold(0, |sum, file| sum.saturating_add(file.size()))
    }

    /// The manifest as it will be signed.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Reads every file. The hashes wait beside `output`, in a file with no name.
    pub fn hash(&self, signer: &PublicKey, output: &Output, progress: Progress<'_>) -> Result<Draft, Error> {
        let (mounts, HeapFile { file, result }) =
            self.build(HeapFile { file: output.scratch()?, result: Ok(()) }, progress)?;
        result.map_err(|source| output.fail(source))?;
        Draft::new(signer, self.manifest.to_toml()?, mounts, file, output)
    }

    /// Reads every file, and gives only what the statement would say of them.
    pub fn mounts(&self, progress: Progress<'_>) -> Result<Vec<Mount>, Error> {
        Ok(self.build(Nowhere, progress)?.0)
    }

    fn build<S: Sink>(&self, heap: S, progress: Progress<'_>) -> Result<(Vec<Mount>, S), Error> {
        let mut builder = Builder::new(heap);
        let contents = hash_files(&self.files, &mut builder, progress).collect::<Result<Vec<_>, _>>()?;
        let tree = Tree::of(&self.manifest);
        let mount = |(guest, found): (&Vec<u8>, &Found)| {
            let host = tree.host_path(as_path(guest)).map(|(host, _)| host).unwrap_or_default();
            Mount { guest: guest.clone(), host: as_bytes(&host).into(), node: found.write(&mut builder, &contents) }
        };
        Ok((self.mounts.iter().map(mount).collect(), builder.into_heap()))
    }
}

impl Found {
    fn write(&self, builder: &mut Builder<impl Sink>, contents: &[Contents]) -> Node {
        let (kind, modified) = match &self.shape {
            &Shape::File(index, modified) => (Kind::File(contents[index]), modified),
            Shape::Link(target) => (Kind::Link(as_bytes(target).into()), NO_TIME),
            Shape::Folder(children) => {
                let entry = |(name, child): &(Vec<u8>, Self)| Entry {
                    name: name.clone(),
                    node: child.write(builder, contents),
                };
                let entries: Vec<_> = children.iter().map(entry).collect();
                // The folder's own time would change with every name that is left out, the output's above all.
                let newest = entries.iter().map(|entry| entry.node.modified).max().unwrap_or(NO_TIME);
                (Kind::Folder(builder.folder(entries)), newest)
            }
        };
        Node { uid: self.owner.0, gid: self.owner.1, modified, ..builder.node(self.mode, kind) }
    }
}

/// Fails if the canonical `manifest` itself names one of `unwanted`.
fn refuse_listed(manifest: &Manifest, unwanted: &[(&Path, &str)]) -> Result<(), Error> {
    let mounts = manifest.files.mounts().map(|(mount, access)| (mount.host.clone(), access.key()));
    let libraries = manifest.libraries.iter().filter_map(|library| library.signed.canonicalize().ok());
    let listed: BTreeMap<_, _> = mounts.chain(libraries.map(|path| (path, "library.signed"))).collect();
    let volumes = manifest.volume_files().map(|(file, _)| (file, VOLUME));
    let keys = listed.keys().filter(|path| cloister_volumes::is_key(path)).map(|path| (&**path, VOLUME_KEY));
    for (path, what) in unwanted.iter().copied().chain(volumes).chain(keys) {
        if let Some((path, key)) = path.canonicalize().ok().and_then(|path| listed.get_key_value(&path)) {
            return Err(Error::listed(path, key, what));
        }
    }
    Ok(())
}

/// Only a trusted folder can leave a file out.
fn shown_key(key: &Path, tree: &Tree) -> Option<Note> {
    let key = key.canonicalize().ok()?;
    tree.nodes().find_map(|(guest, listed)| {
        let Listed::Host(folder, Access::ReadOnly | Access::Writable) = listed else { return None };
        let path = guest.join(key.strip_prefix(folder).ok()?);
        let (host, access) = tree.host_path(&path)?;
        (host == key && access != Access::Trusted).then_some(Note::ShownKey(path, access))
    })
}

fn untrusted_program(manifest: &Manifest, tree: &Tree) -> Option<Note> {
    let link_at = |path: &Path| match tree.get(path) {
        Some(Listed::Link(target)) => Some(target.clone()),
        _ => fs::read_link(tree.host_path(path)?.0).ok(),
    };
    let program = manifest.program.as_ref()?;
    let is_signed = walk(program, link_at).is_ok_and(|trail| {
        manifest.libraries.iter().any(|library| trail.end.starts_with(&library.folder))
            || tree.host_path(&trail.end).is_some_and(|(host, access)| access == Access::Trusted && host.is_file())
    });
    (!is_signed).then(|| Note::UntrustedProgram(program.clone()))
}

/// A heap on its way to the disk, and the first error in writing it.
struct HeapFile {
    file: File,
    result: io::Result<()>,
}

impl Sink for HeapFile {
    fn write(&mut self, offset: u64, bytes: &[u8]) {
        if self.result.is_ok() {
            self.result = self.file.write_all_at(bytes, offset);
        }
    }
}
