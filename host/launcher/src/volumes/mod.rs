//! The application's encrypted volumes. The launcher locks their files and passes their keys on, and only the kernel
//! looks inside.

mod choice;
mod mismatch;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use choice::Choice;
pub use choice::PerVolume;
use cloister_boot::volume as boot;
use cloister_manifest::{Root, Seal, Volume};
use cloister_volumes::{KeySource, RootFile, lock};
pub use mismatch::Mismatch;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::Error;
use crate::error::Step;
use crate::spawn::Child;
use crate::view::View;

/// What stands for the layer where a flag names a volume by its folder.
pub const LAYER: &str = "/";

/// The volumes that the user asked for, and what goes with them.
#[derive(Debug, Default)]
pub struct VolumeRequest {
    /// Those that are folders of the tree.
    pub volumes: Vec<Volume>,
    /// The one that makes the rest of the tree writable.
    pub layer: Option<PathBuf>,
    /// The name of the layer's key on the key server.
    pub layer_secret: Option<String>,
    /// Their keys.
    pub keys: Vec<PerVolume<KeySource>>,
    /// Whom their keys are sealed to, where the volumes themselves do not say.
    pub seals: Vec<PerVolume<Seal>>,
    /// The roots that they must have.
    pub expected_roots: Vec<PerVolume<Root>>,
    /// Where to write their final roots.
    pub root_files: Vec<PerVolume<PathBuf>>,
}

impl VolumeRequest {
    /// What `--seal` says of the volume at `folder`, as that was typed.
    pub fn seal_of(&self, folder: &Path) -> Option<Seal> {
        let named = self.seals.iter().find(|seal| seal.folder.as_deref() == Some(folder));
        named.or_else(|| self.seals.iter().find(|seal| seal.folder.is_none())).map(|seal| seal.value)
    }

    /// Puts the volumes in `view`, apart from the first `placed`, which a manifest has put there.
    pub(crate) fn place(&self, view: &mut View, placed: usize) -> Result<(), Mismatch> {
        let mut rest = self.volumes.iter().enumerate().skip(placed);
        rest.try_for_each(|(index, volume)| view.add_volume(&volume.folder, index).map_err(misplaced(volume)))
    }

    /// Reads the keys and locks the volumes, and takes their files out of `view`, which must be complete.
    pub(crate) fn open(&self, view: &mut View, in_enclave: bool) -> Result<Volumes, Error> {
        if let Some((_, volume)) = self.volumes.iter().enumerate().find(|&(index, _)| view.place_of(index).is_none()) {
            return Err(misplaced(volume)(io::Error::other("something else is there too")).into());
        }
        let layer = self.layer.clone().map(|file| Volume {
            file,
            folder: LAYER.into(),
            read_only: false,
            root: None,
            seal: None,
            secret: self.layer_secret.clone(),
        });
        let mut all: Vec<_> = self.volumes.iter().cloned().chain(layer).collect();
        let choice = Choice { view, count: all.len(), layer: self.layer.as_ref().map(|_| self.volumes.len()) };
        let expected_roots = choice.each("--expect-root", &self.expected_roots)?;
        let root_files = choice.each("--root-file", &self.root_files)?;
        let (seals, general) = choice.or_general("--seal", &self.seals)?;
        for (index, volume) in all.iter_mut().enumerate() {
            volume.seal = seals.get(&index).copied().or(general).copied().or(volume.seal);
        }
        if let Some(volume) = all.iter().find(|volume| volume.seal.is_some() && !in_enclave) {
            return Err(Mismatch::NoEnclave(volume.file.clone()).into());
        }
        let (sources, layer) = (choice.keys(&self.keys, &all)?, choice.layer);

        let mut opened = Vec::<Opened>::new();
        let mut keys = send_keys(&sources)?;
        for (index, volume) in all.into_iter().enumerate() {
            let expected_root = expected_roots.get(&index).map(|&&root| root);
            if volume.root.zip(expected_root).is_some_and(|(listed, given)| listed != given) {
                return Err(Mismatch::OtherRoot(volume.file).into());
            }
            if opened.iter().any(|other| is_same_file(&other.volume.file, &volume.file)) {
                return Err(Mismatch::Repeated(volume.file).into());
            }
            let (key, sealed) = (keys.remove(&index), volume.seal.map(|_| sealed_key_file(&volume)).transpose()?);
            if volume.secret.is_some() && !volume.read_only && !volume.file.exists() {
                create_empty(&volume.file).map_err(|source| Mismatch::Create { file: volume.file.clone(), source })?;
            }
            let file = lock(&volume.file, !volume.read_only)?;
            let volume = Volume { root: volume.root.or(expected_root), ..volume };
            opened.push(Opened { volume, file, key, sealed, final_root: None });
        }
        for (&index, &path) in &root_files {
            if root_files.range(..index).any(|(_, other)| is_same_file(other, path)) {
                return Err(Mismatch::SharedRootFile(path.clone()).into());
            }
            let from_kernel = memfd_create(c"root", MemfdFlags::CLOEXEC).step("make a file for a root")?.into();
            opened[index].final_root = Some((from_kernel, RootFile::open(path)?));
        }

        let volumes = opened.iter().map(|opened| opened.volume.file.clone());
        let sealed = opened.iter().filter(|opened| opened.sealed.is_some()).map(|opened| seal_path(&opened.volume));
        let files: Vec<_> = volumes.chain(sealed).chain(self.keys.iter().map(|key| key.value.path())).collect();
        for file in files.iter().chain(root_files.into_values()) {
            view.hide(file).map_err(|source| Mismatch::Exposed { file: file.clone(), source })?;
        }
        Ok(Volumes { opened, layer, files })
    }
}

fn misplaced(volume: &Volume) -> impl FnOnce(io::Error) -> Mismatch {
    |source| Mismatch::Place { file: volume.file.clone(), folder: volume.folder.clone(), source }
}

/// Whether both paths lead to one regular file.
pub(crate) fn is_same_file(first: &Path, second: &Path) -> bool {
    let both = first.metadata().ok().zip(second.metadata().ok());
    both.is_some_and(|(first, second)| first.is_file() && cloister_volumes::is_same_file(&first, &second))
}

fn seal_path(volume: &Volume) -> PathBuf {
    volume.file.with_added_extension("seal")
}

/// Makes the file in which the enclave will make a volume. Otherwise a crash could lose it after the server has its root.
fn create_empty(file: &Path) -> io::Result<()> {
    File::options().append(true).create(true).mode(0o600).open(file)?;
    sync_name(file)
}

fn sync_name(file: &Path) -> io::Result<()> {
    File::open(file.canonicalize()?.with_file_name("."))?.sync_all()
}

/// Opens the file of a volume's sealed key. For a writer, that and the volume are made, empty, where they are missing.
fn sealed_key_file(volume: &Volume) -> Result<File, Mismatch> {
    let open = |file: PathBuf| {
        let mut options = File::options();
        options.read(true).write(!volume.read_only).create(!volume.read_only).mode(0o600);
        // A FIFO must not keep us waiting.
        let opened = options.custom_flags(libc::O_NONBLOCK).open(&file).and_then(|opened| {
            opened.metadata()?.is_file().then_some(()).ok_or(io::Error::other("it is not a regular file"))?;
            // Otherwise a crash could lose the key and keep the volume.
            sync_name(&file).map(|()| opened)
        });
        opened.map_err(|source| Mismatch::SealFile { file, source })
    };
    let sealed = open(seal_path(volume))?;
    // A key with no volume means that the volume has been lost or moved, which `lock` will say.
    if sealed.metadata().is_ok_and(|sealed| sealed.len() == 0) && !volume.file.exists() {
        open(volume.file.clone())?;
    }
    Ok(sealed)
}

/// A pipe for each of `sources`, with its key in it. A source is read only once, since it may be a pipe itself.
fn send_keys(sources: &BTreeMap<usize, &KeySource>) -> Result<BTreeMap<usize, PipeReader>, Error> {
    let mut pipes = BTreeMap::new();
    for (first, source) in sources {
        if pipes.contains_key(first) {
            continue;
        }
        if is_same_file("/proc/self/fd/0".as_ref(), &source.path()) {
            return Err(Mismatch::KeyAsInput.into());
        }
        let users: Vec<_> = sources.keys().copied().filter(|index| sources[index] == *source).collect();
        pipes.extend(users.iter().copied().zip(source.send(users.len())?));
    }
    Ok(pipes)
}

/// The volumes of an application that is ready to start.
#[derive(Debug)]
pub(crate) struct Volumes {
    opened: Vec<Opened>,
    pub layer: Option<usize>,
    /// Their files, and those of their keys.
    pub files: Vec<PathBuf>,
}

#[derive(Debug)]
struct Opened {
    volume: Volume,
    /// The kernel shares its lock, which so lasts until the last process that could write has gone.
    file: File,
    /// Only a volume whose key is sealed or released may lack one.
    key: Option<PipeReader>,
    sealed: Option<File>,
    /// Where the kernel writes the final root, and where the user wants it.
    final_root: Option<(File, RootFile)>,
}

impl Volumes {
    /// The boot message's entries.
    pub fn give(&self, child: &mut Child) -> io::Result<Vec<boot::Volume>> {
        let mut give = |file: &dyn AsFd| file.as_fd().try_clone_to_owned().map(|copy| child.give(copy));
        let entry = |Opened { volume, file, key, sealed, final_root }: &Opened| {
            let key = match (sealed.as_ref().zip(volume.seal), key.as_ref().map(|key| give(key)).transpose()?) {
                (Some((file, seal)), import) => {
                    boot::KeySource::Sealed { file: give(file)?, holder: seal.into(), import }
                }
                (None, Some(pipe)) => boot::KeySource::Pipe(pipe),
                (None, None) => boot::KeySource::Released(volume.secret.clone().ok_or(io::ErrorKind::NotFound)?),
            };
            Ok(boot::Volume {
                file: give(file)?,
                name: volume.file.as_os_str().as_bytes().into(),
                writable: !volume.read_only,
                expected_root: volume.root.map(|root| root.0),
                key,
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
