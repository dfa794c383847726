//! Which files go into an image. A signed manifest names the host's files by absolute paths, so they keep those.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cloister_manifest::Mount;
use cloister_signed::Kind;
use cloister_signer::{Comparison, Signed};

use super::{AUTHORITY, COMMAND, LIBRARIES, Order, SIGNED, STATE};
use crate::fault;

/// What every container has.
const MOUNTED: [&str; 3] = ["/dev", "/proc", "/sys"];
/// What an engine covers with its own. A bare runtime does not, and the application cannot start if they are missing.
const OF_THE_ENGINE: [&str; 3] = ["/etc/hostname", "/etc/hosts", "/etc/resolv.conf"];

/// The first is the same for every application, so a registry and a node keep one copy.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    Runtime,
    Application,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Item {
    Folder,
    /// A copy of this file.
    File(PathBuf),
    Program(PathBuf),
    Empty,
    /// It is empty, and the container's user's.
    Writable {
        is_folder: bool,
    },
    Link(PathBuf),
}

#[derive(Default)]
pub struct Contents {
    items: BTreeMap<PathBuf, (Item, BTreeSet<Layer>)>,
    /// The folders that should outlast a container.
    pub changing: BTreeSet<PathBuf>,
    pub notes: Vec<String>,
}

impl Contents {
    pub fn of(order: &Order<'_>) -> io::Result<Self> {
        let (mut this, manifest) = (Self::default(), order.manifest());
        this.add(Layer::Runtime, COMMAND.as_ref(), Item::Program(order.command.clone()))?;
        for (name, file) in &order.libraries {
            // The dynamic linker's name is an absolute path.
            this.add(Layer::Runtime, &Path::new(LIBRARIES).join(name), Item::Program(file.canonicalize()?))?;
        }
        this.add_signed(order.signed, SIGNED.as_ref())?;
        for library in &manifest.libraries {
            this.add_signed(&Signed::library(library).map_err(io::Error::other)?, &library.signed)?;
        }
        order.authority.iter().try_for_each(|file| this.put(AUTHORITY.as_ref(), Item::File(file.clone())))?;
        manifest.files.writable.iter().try_for_each(|mount| this.add_writable(mount))?;
        manifest.files.read_only.iter().try_for_each(|mount| this.add_unchecked(mount))?;
        for volume in &manifest.volumes {
            match volume.read_only && volume.seal.is_none() {
                true => this.put(&volume.file, Item::File(volume.file.clone()))?,
                false => this.add_state(&volume.file, volume.seal.is_some())?,
            }
        }
        manifest.layer.iter().try_for_each(|layer| this.add_state(&layer.file, layer.seal.is_some()))?;
        if order.needs_key() {
            this.notes.push(format!("no key is in the image; put the volumes' key at {}", super::KEY));
        }
        Ok(this)
    }

    /// In order of their paths, so each folder comes before what it holds.
    pub fn items_of(&self, layer: Layer) -> impl Iterator<Item = (&Path, &Item)> {
        self.items
            .iter()
            .filter(move |(_, (_, layers))| layers.contains(&layer))
            .map(|(path, (item, _))| (&**path, item))
    }

    fn put(&mut self, path: &Path, item: Item) -> io::Result<()> {
        self.add(Layer::Application, path, item)
    }

    fn add(&mut self, layer: Layer, path: &Path, item: Item) -> io::Result<()> {
        let folders = path.ancestors().skip(1).map(|folder| (folder, Item::Folder));
        for (path, new) in folders.chain([(path, item)]).filter(|(path, _)| path.parent().is_some()) {
            let (old, layers) = self.items.entry(path.into()).or_insert((new.clone(), BTreeSet::new()));
            match (&*old, new) {
                (Item::Folder, new @ Item::Writable { is_folder: true }) => *old = new,
                (Item::Writable { is_folder: true }, Item::Folder) => {}
                (Item::Program(one), Item::File(other)) if *one == other => {}
                (old, new) if *old == new => {}
                _ => {
                    return fault(format!(
                        "the image needs {} for two things; move one, and sign again",
                        path.display()
                    ));
                }
            }
            layers.insert(layer);
        }
        Ok(())
    }

    /// Only the files that were signed are taken from a trusted folder.
    fn add_signed(&mut self, signed: &Signed, place: &Path) -> io::Result<()> {
        let items = signed.items().map_err(io::Error::other)?;
        if let Some((item, _)) = Comparison::of(&items).finish(&|_| {}).first() {
            return fault(format!(
                "{} is not the file that was signed; put that back, or sign again",
                item.host.display()
            ));
        }
        let mut files = items.iter().filter(|item| matches!(item.node.kind, Kind::File(_)));
        files.try_for_each(|item| self.put(&item.host, Item::File(item.host.clone())))?;
        self.put(place, Item::File(signed.path.clone()))
    }

    fn add_writable(&mut self, Mount { host, .. }: &Mount) -> io::Result<()> {
        let is_folder = !host.is_file();
        if self.items.keys().any(|path| path.starts_with(host)) {
            self.notes.push(format!(
                "{} holds trusted files, so nothing is mounted there and its changes do not last",
                host.display()
            ));
        } else if is_folder {
            self.changing.insert(host.clone());
        }
        self.put(host, Item::Writable { is_folder })
    }

    /// Nothing says that such a file may be published, unless it is a setting which any user of the host may read.
    fn add_unchecked(&mut self, Mount { host, .. }: &Mount) -> io::Result<()> {
        if MOUNTED.iter().any(|path| host.starts_with(path)) {
            return Ok(());
        }
        if OF_THE_ENGINE.iter().any(|path| host == *path) {
            return self.put(host, Item::Empty);
        }
        if host.starts_with("/etc") && host.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o004 != 0) {
            return self.put(host, Item::File(host.clone()));
        }
        self.notes.push(format!("{} is not trusted, so it is empty in the image; mount it there", host.display()));
        self.put(host, if host.is_file() { Item::Empty } else { Item::Folder })
    }

    /// Has a volume that changes lie in the folder of state, behind a link.
    fn add_state(&mut self, volume: &Path, is_sealed: bool) -> io::Result<()> {
        self.changing.insert(STATE.into());
        self.put(STATE.as_ref(), Item::Writable { is_folder: true })?;
        for file in [volume.to_owned()].into_iter().chain(is_sealed.then(|| volume.with_added_extension("seal"))) {
            let place = Path::new(STATE).join(file.file_name().unwrap_or_default());
            if self.items.values().any(|(item, _)| *item == Item::Link(place.clone())) {
                return fault(format!("two volumes would be {}; rename one, and sign again", place.display()));
            }
            if place != file {
                self.put(&file, Item::Link(place))?;
            }
        }
        self.notes.push(format!("{} is not in the image; a container keeps it in {STATE}", volume.display()));
        Ok(())
    }
}
