//! A file tree that is being unpacked, and a model of it in which its links are followed.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};

use crate::fault;

/// Linux's limits.
const MAX_LINKS: usize = 40;
const MAX_PATH: usize = 4095;
const MAX_ENTRIES: usize = 1_000_000;
/// Removing a tree takes a descriptor for each level.
const MAX_DEPTH: usize = 256;
/// What each entry counts as, besides its contents.
const ENTRY_COST: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Attributes {
    pub mode: u32,
    pub owner: (u32, u32),
    pub modified: u64,
}

const PLAIN_FOLDER: Attributes = Attributes { mode: 0o755, owner: (0, 0), modified: 0 };

#[derive(Clone)]
enum Kind {
    /// It gets these at the end, since they might keep us out.
    Folder(Attributes),
    File,
    Link(PathBuf),
}

/// Where a path does not lead.
enum Astray {
    Outside,
    Loop,
}

impl From<Astray> for io::Error {
    fn from(astray: Astray) -> Self {
        Self::other(match astray {
            Astray::Outside => "a link leaves the image's root",
            Astray::Loop => "too many links lead to it",
        })
    }
}

pub struct Tree {
    top: PathBuf,
    /// All that is below `top`, by relative paths with no link in them, each with the last layer that needed it.
    entries: BTreeMap<PathBuf, (Kind, usize)>,
    layer: usize,
    is_root: bool,
    /// How many more bytes the image may take.
    room: u64,
}

impl Tree {
    pub fn new(top: PathBuf, room: u64) -> io::Result<Self> {
        fs::create_dir(&top)?;
        let entries = [(PathBuf::new(), (Kind::Folder(PLAIN_FOLDER), 0))].into();
        Ok(Self { top, entries, layer: 0, is_root: rustix::process::geteuid().is_root(), room })
    }

    /// Counts an entry of `size` bytes against the limit.
    pub fn charge(&mut self, size: u64) -> io::Result<()> {
        let rest = self.room.checked_sub(size.saturating_add(ENTRY_COST));
        self.room = rest.ok_or_else(|| {
            io::Error::other("it takes the image past its limit; if you trust it, raise --image-limit")
        })?;
        Ok(())
    }

    pub fn start_layer(&mut self) {
        self.layer += 1;
    }

    /// Where `path` leads, as it will for the program. Nothing need exist there.
    fn follow(&self, path: &Path) -> Result<PathBuf, Astray> {
        let (mut here, mut links) = (PathBuf::new(), 0);
        let mut rest: Vec<_> = path.components().rev().collect();
        while let Some(part) = rest.pop() {
            match part {
                Component::RootDir | Component::Prefix(_) => here.clear(),
                Component::CurDir => {}
                Component::ParentDir => here.pop().then_some(()).ok_or(Astray::Outside)?,
                Component::Normal(name) => {
                    here.push(name);
                    if let Some((Kind::Link(target), _)) = self.entries.get(&here) {
                        links += 1;
                        (links <= MAX_LINKS).then_some(()).ok_or(Astray::Loop)?;
                        rest.extend(target.components().rev());
                        here.pop();
                    }
                }
            }
        }
        Ok(here)
    }

    /// The same, without following the last name.
    fn place_of(&self, path: &Path) -> io::Result<PathBuf> {
        let Some((folder, name)) = path.parent().zip(path.file_name()) else { return fault("it is the root") };
        Ok(self.follow(folder)?.join(name))
    }

    /// Makes the folder that `path` leads to, and those above it, where they are missing.
    pub fn reach_folder(&mut self, path: &Path) -> io::Result<PathBuf> {
        if path.as_os_str().len() > MAX_PATH {
            return fault("its path is too long");
        }
        let (mut here, place) = (PathBuf::new(), self.follow(path)?);
        if place.iter().count() > MAX_DEPTH {
            return fault(format!("it is more than {MAX_DEPTH} folders deep"));
        }
        for name in &place {
            here.push(name);
            match self.entries.get_mut(&here) {
                Some((Kind::Folder(_), layer)) => *layer = self.layer,
                Some(_) => return fault(format!("{here:?} is not a folder")),
                None => self.charge(0).and_then(|()| self.make_folder(here.clone()))?,
            }
        }
        Ok(here)
    }

    fn make_folder(&mut self, place: PathBuf) -> io::Result<()> {
        fs::create_dir(self.top.join(&place)).and_then(|()| self.note(place, Kind::Folder(PLAIN_FOLDER)))
    }

    fn note(&mut self, place: PathBuf, kind: Kind) -> io::Result<()> {
        self.entries.insert(place, (kind, self.layer));
        if self.entries.len() > MAX_ENTRIES {
            fault(format!("the image has more than {MAX_ENTRIES} files"))
        } else {
            Ok(())
        }
    }

    /// Makes room for something new at `path`, and returns its place.
    fn clear(&mut self, path: &Path) -> io::Result<PathBuf> {
        let place = self.place_of(path)?;
        self.reach_folder(place.parent().unwrap_or(&place))?;
        self.remove(&place, |_, _| true).map(|()| place)
    }

    /// Removes the entries from `place` down that `choose` picks by their paths and layers.
    fn remove(&mut self, place: &Path, choose: impl Fn(&Path, usize) -> bool) -> io::Result<()> {
        let below = self.entries.range(place.to_owned()..).take_while(|(path, _)| path.starts_with(place));
        let chosen: Vec<_> =
            below.filter(|(path, (_, layer))| choose(path, *layer)).map(|(path, _)| path.clone()).collect();
        chosen.iter().rev().try_for_each(|path| match self.entries.remove(path) {
            Some((Kind::Folder(_), _)) => fs::remove_dir(self.top.join(path)),
            _ => fs::remove_file(self.top.join(path)),
        })
    }

    /// Removes what earlier layers have at `path`.
    pub fn hide(&mut self, path: &Path) -> io::Result<()> {
        let current = self.layer;
        self.remove(&self.place_of(path)?, |_, layer| layer < current)
    }

    /// Removes what earlier layers have inside `folder`.
    pub fn hide_inside(&mut self, folder: &Path) -> io::Result<()> {
        let (folder, current) = (self.reach_folder(folder)?, self.layer);
        self.remove(&folder, |path, layer| layer < current && path != folder)
    }

    pub fn add_folder(&mut self, path: &Path, attributes: Attributes) -> io::Result<()> {
        if path.file_name().is_some() && !matches!(self.entries.get(&self.place_of(path)?), Some((Kind::Folder(_), _)))
        {
            self.clear(path).and_then(|place| self.make_folder(place))?;
        }
        self.reach_folder(path).and_then(|place| self.note(place, Kind::Folder(attributes)))
    }

    pub fn add_file(
        &mut self,
        path: &Path,
        attributes: Attributes,
        contents: &mut impl Read,
        size: u64,
    ) -> io::Result<()> {
        let place = self.clear(path)?;
        if io::copy(contents, &mut File::create_new(self.top.join(&place))?)? != size {
            return fault("it is cut off");
        }
        self.describe(&place, &Kind::File, attributes).and_then(|()| self.note(place, Kind::File))
    }

    pub fn add_link(&mut self, path: &Path, target: &Path, attributes: Attributes) -> io::Result<()> {
        let (place, kind) = (self.clear(path)?, Kind::Link(target.into()));
        symlink(target, self.top.join(&place))?;
        self.describe(&place, &kind, attributes).and_then(|()| self.note(place, kind))
    }

    pub fn add_hard_link(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        let (place, original) = (self.clear(path)?, self.place_of(target)?);
        let Some((kind @ (Kind::File | Kind::Link(_)), _)) = self.entries.get(&original).cloned() else {
            return fault(format!("it is a hard link to {target:?}, which is no file of the image"));
        };
        fs::hard_link(self.top.join(original), self.top.join(&place)).and_then(|()| self.note(place, kind))
    }

    /// Gives a file its owner, mode and time. On the host nothing is set-user-ID, and nothing keeps out the user who unpacks it.
    fn describe(&self, place: &Path, kind: &Kind, Attributes { mode, owner, modified }: Attributes) -> io::Result<()> {
        let (path, needed) = (self.top.join(place), |bits: u32| if self.is_root { 0 } else { bits });
        if self.is_root {
            match lchown(&path, Some(owner.0), Some(owner.1)) {
                // The root of a user namespace may know no other user.
                Err(error) if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::PermissionDenied) => {
                }
                result => result?,
            }
        }
        match kind {
            Kind::Folder(_) => fs::set_permissions(&path, Permissions::from_mode(mode & 0o3777 | needed(0o700)))?,
            Kind::File => fs::set_permissions(&path, Permissions::from_mode(mode & 0o777 | needed(0o400)))?,
            Kind::Link(_) => {}
        }
        let time = Timespec { tv_sec: modified.try_into().unwrap_or_default(), tv_nsec: 0 };
        Ok(utimensat(
            CWD,
            &path,
            &Timestamps { last_access: time, last_modification: time },
            AtFlags::SYMLINK_NOFOLLOW,
        )?)
    }

    /// Checks every link, now that nothing can change where it leads, and gives the folders their attributes.
    pub fn finish(self) -> io::Result<()> {
        for (place, (kind, _)) in &self.entries {
            if let Kind::Link(target) = kind
                && let Err(Astray::Outside) = self.follow(place)
            {
                return fault(format!(
                    "{place:?} is refused: it is a link to {target:?}, which leaves the image's root"
                ));
            }
        }
        self.entries.iter().rev().try_for_each(|(place, (kind, _))| match kind {
            &Kind::Folder(attributes) => self.describe(place, kind, attributes),
            Kind::File | Kind::Link(_) => Ok(()),
        })
    }
}
