//! The application's encrypted volumes. The launcher locks their files and passes their keys on, and only the kernel
//! looks inside.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use cloister_boot::volume as boot;
use cloister_manifest::{Mount, Root, Volume};
use cloister_volumes::{KeySource, RootFile, lock};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::Error;
use crate::error::Step;
use crate::spawn::Child;
use crate::view::View;

/// What stands for the layer where a flag names a volume by its folder.
const LAYER: &str = "/";

/// The volumes that the user asked for, and what goes with them.
#[derive(Debug, Default)]
pub struct VolumeRequest {
    /// Those that are folders of the tree.
    pub volumes: Vec<Volume>,
    /// The one that makes the rest of the tree writable.
    pub layer: Option<PathBuf>,
    /// Their keys.
    pub keys: Vec<PerVolume<KeySource>>,
    /// The roots that they must have.
    pub expected_roots: Vec<PerVolume<Root>>,
    /// Where to write their final roots.
    pub root_files: Vec<PerVolume<PathBuf>>,
}

/// The value of a flag that may name the volume that it is for.
#[derive(Clone, Debug)]
pub struct PerVolume<T> {
    /// The value itself.
    pub value: T,
    /// The volume's folder, or `/` for the layer.
    pub folder: Option<PathBuf>,
}

impl<T> PerVolume<T> {
    /// Reads `VALUE[:GUEST]`.
    pub fn parse(text: &OsStr, read: impl FnOnce(PathBuf) -> Result<T, &'static str>) -> Result<Self, &'static str> {
        let Mount { host, guest } = Mount::parse(text).or(Err("the value is empty"))?;
        Ok(Self { value: read(host)?, folder: guest })
    }
}

/// Why the volumes and the flags for them do not fit together.
#[derive(Debug, thiserror::Error)]
pub enum Mismatch {
    /// A volume's place in the tree cannot be had.
    #[error("cannot put {} at {}: {source}; choose another folder for it", file.display(), folder.display())]
    Place {
        /// The volume.
        file: PathBuf,
        /// Where it should go.
        folder: PathBuf,
        /// The fault.
        source: io::Error,
    },
    /// One file is two volumes.
    #[error("{} is named as a volume twice; give it one folder", .0.display())]
    Repeated(PathBuf),
    /// A flag has no volume to apply to.
    #[error("{0} is for a volume, and there is none; add --volume FILE:GUEST or leave it out")]
    NoVolume(&'static str),
    /// A flag names a folder that is no volume's.
    #[error("{0} names {folder}, and no volume is there; give a volume's folder, or / for the layer", folder = .1.display())]
    Unknown(&'static str, PathBuf),
    /// A flag that cannot be for all volumes names none.
    #[error("{0} does not say which volume it is for; end it with :GUEST, or with :/ for the layer")]
    Vague(&'static str),
    /// A flag has two values for one volume.
    #[error("{0} is given twice for one volume; end each with :GUEST to name its volume")]
    Twice(&'static str),
    /// Nothing gives a volume's key.
    #[error("{} has no key; add --key-file KEY or --key-fd NUMBER", .0.display())]
    NoKey(PathBuf),
    /// The manifest and the command line expect different roots.
    #[error("the manifest gives {} another root than --expect-root does; leave the flag out", .0.display())]
    OtherRoot(PathBuf),
    /// Two roots would go to one file.
    #[error("{} is the --root-file of two volumes; give each its own", .0.display())]
    SharedRootFile(PathBuf),
    /// The program could seek back to a key.
    #[error("standard input is the key's file, which the program could read again; use --key-fd 3 3< KEY")]
    KeyAsInput,
    /// The program would be able to use a key, a volume's file or a root's file.
    #[error("cannot keep {} from the program: {source}; take that away", file.display())]
    Exposed {
        /// The file.
        file: PathBuf,
        /// How.
        source: io::Error,
    },
}

impl VolumeRequest {
    /// Puts the volumes in `view`, apart from the first `placed`, which a manifest has put there.
    pub(crate) fn place(&self, view: &mut View, placed: usize) -> Result<(), Mismatch> {
        let mut rest = self.volumes.iter().enumerate().skip(placed);
        rest.try_for_each(|(index, volume)| view.add_volume(&volume.folder, index).map_err(misplaced(volume)))
    }

    /// Reads the keys and locks the volumes, and takes their files out of `view`, which must be complete.
    pub(crate) fn open(&self, view: &mut View) -> Result<Volumes, Error> {
        if let Some((_, volume)) = self.volumes.iter().enumerate().find(|&(index, _)| view.place_of(index).is_none()) {
            return Err(misplaced(volume)(io::Error::other("something else is there too")).into());
        }
        let layer = self.layer.clone().map(|file| Volume { file, folder: LAYER.into(), read_only: false, root: None });
        let all: Vec<_> = self.volumes.iter().cloned().chain(layer).collect();
        let choice = Choice { view, count: all.len(), layer: self.layer.as_ref().map(|_| self.volumes.len()) };
        let expected_roots = choice.each("--expect-root", &self.expected_roots)?;
        let root_files = choice.each("--root-file", &self.root_files)?;
        let (sources, layer) = (choice.keys(&self.keys, &all)?, choice.layer);

        let mut opened = Vec::<Opened>::new();
        for (index, (volume, key)) in all.into_iter().zip(send_keys(&sources)?).enumerate() {
            let expected_root = expected_roots.get(&index).map(|&&root| root);
            if volume.root.zip(expected_root).is_some_and(|(listed, given)| listed != given) {
                return Err(Mismatch::OtherRoot(volume.file).into());
            }
            if opened.iter().any(|other| is_same_file(&other.volume.file, &volume.file)) {
                return Err(Mismatch::Repeated(volume.file).into());
            }
            let file = lock(&volume.file, !volume.read_only)?;
            let volume = Volume { root: volume.root.or(expected_root), ..volume };
            opened.push(Opened { volume, file, key, final_root: None });
        }
        for (&index, &path) in &root_files {
            if root_files.range(..index).any(|(_, other)| is_same_file(other, path)) {
                return Err(Mismatch::SharedRootFile(path.clone()).into());
            }
            let from_kernel = memfd_create(c"root", MemfdFlags::CLOEXEC).step("make a file for a root")?.into();
            opened[index].final_root = Some((from_kernel, RootFile::open(path)?));
        }

        let files = opened.iter().map(|opened| opened.volume.file.clone()).chain(root_files.into_values().cloned());
        for file in files.chain(self.keys.iter().map(|key| key.value.path())) {
            view.hide(&file).map_err(|source| Mismatch::Exposed { file, source })?;
        }
        Ok(Volumes { opened, layer })
    }
}

fn misplaced(volume: &Volume) -> impl FnOnce(io::Error) -> Mismatch {
    |source| Mismatch::Place { file: volume.file.clone(), folder: volume.folder.clone(), source }
}

/// Whether both paths lead to one regular file.
fn is_same_file(first: &Path, second: &Path) -> bool {
    let both = first.metadata().ok().zip(second.metadata().ok());
    both.is_some_and(|(first, second)| first.is_file() && cloister_volumes::is_same_file(&first, &second))
}

/// A pipe for each of `sources`, with its key in it. A source is read only once, since it may be a pipe itself.
fn send_keys(sources: &[&KeySource]) -> Result<Vec<PipeReader>, Error> {
    let mut pipes = BTreeMap::new();
    for (first, source) in sources.iter().enumerate() {
        if pipes.contains_key(&first) {
            continue;
        }
        if is_same_file("/proc/self/fd/0".as_ref(), &source.path()) {
            return Err(Mismatch::KeyAsInput.into());
        }
        let users: Vec<_> = (first..sources.len()).filter(|&index| sources[index] == *source).collect();
        pipes.extend(users.iter().copied().zip(source.send(users.len())?));
    }
    Ok(pipes.into_values().collect())
}

/// Works out which volume each flag is for.
struct Choice<'a> {
    view: &'a View,
    count: usize,
    layer: Option<usize>,
}

impl Choice<'_> {
    /// The values by their volumes' numbers. One that names no volume is for the only one.
    fn each<'v, T>(
        &self,
        flag: &'static str,
        values: impl IntoIterator<Item = &'v PerVolume<T>>,
    ) -> Result<BTreeMap<usize, &'v T>, Mismatch> {
        let mut chosen = BTreeMap::new();
        for PerVolume { value, folder } in values {
            let index = match folder {
                _ if self.count == 0 => return Err(Mismatch::NoVolume(flag)),
                None if self.count == 1 => 0,
                None => return Err(Mismatch::Vague(flag)),
                Some(folder) => {
                    let index = if folder == Path::new(LAYER) { self.layer } else { self.view.volume_at(folder) };
                    index.ok_or_else(|| Mismatch::Unknown(flag, folder.clone()))?
                }
            };
            if chosen.insert(index, value).is_some() {
                return Err(Mismatch::Twice(flag));
            }
        }
        Ok(chosen)
    }

    /// The key of each of `volumes`. One that names no volume is for all that have none of their own.
    fn keys<'k>(&self, keys: &'k [PerVolume<KeySource>], volumes: &[Volume]) -> Result<Vec<&'k KeySource>, Mismatch> {
        const FLAG: &str = "--key-file or --key-fd";
        let (named, general): (Vec<_>, Vec<_>) = keys.iter().partition(|key| key.folder.is_some());
        let general = match general[..] {
            [] => None,
            [_, ..] if volumes.is_empty() => return Err(Mismatch::NoVolume(FLAG)),
            [key] => Some(&key.value),
            [_, _, ..] => return Err(Mismatch::Twice(FLAG)),
        };
        let named = self.each(FLAG, named)?;
        let key = |(index, volume): (usize, &Volume)| {
            named.get(&index).copied().or(general).ok_or_else(|| Mismatch::NoKey(volume.file.clone()))
        };
        volumes.iter().enumerate().map(key).collect()
    }
}

/// The volumes of an application that is ready to start.
#[derive(Debug)]
pub(crate) struct Volumes {
    opened: Vec<Opened>,
    pub layer: Option<usize>,
}

#[derive(Debug)]
struct Opened {
    volume: Volume,
    /// The kernel shares its lock, which so lasts until the last process that could write has gone.
    file: File,
    key: PipeReader,
    /// Where the kernel writes the final root, and where the user wants it.
    final_root: Option<(File, RootFile)>,
}

impl Volumes {
    /// The boot message's entries.
    pub fn give(&self, child: &mut Child) -> io::Result<Vec<boot::Volume>> {
        let mut give = |file: &dyn AsFd| file.as_fd().try_clone_to_owned().map(|copy| child.give(copy));
        let entry = |Opened { volume, file, key, final_root }: &Opened| {
            Ok(boot::Volume {
                file: give(file)?,
                name: volume.file.as_os_str().as_bytes().into(),
                writable: !volume.read_only,
                expected_root: volume.root.map(|root| root.0),
                key: boot::KeySource::Pipe(give(key)?),
                final_root: final_root.as_ref().map(|(from_kernel, _)| give(from_kernel)).transpose()?,
            })
        };
        self.opened.iter().map(entry).collect()
    }

    /// Writes the root of each volume that the kernel closed. A failure does not hold back the others.
    pub fn save_roots(&self) -> Result<(), Error> {
        let save = |(from_kernel, file): &(File, RootFile)| {
            let mut root = boot::Root::default();
            from_kernel.read_exact_at(&mut root, 0).map_or(Ok(()), |()| file.write(cloister_volumes::Root(root)))
        };
        Ok(self.opened.iter().filter_map(|opened| opened.final_root.as_ref()).map(save).fold(Ok(()), Result::and)?)
    }
}
