//! The part of the program's file tree that a manifest describes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::{Files, Manifest, Mount, Volume};

/// How the program may use a host folder or file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It may read it. Once the manifest is signed, what it reads is checked.
    Trusted,
    /// It may read it.
    ReadOnly,
    /// It may read and change it.
    Writable,
}

impl Access {
    /// The key that lists such files.
    pub fn key(self) -> &'static str {
        match self {
            Self::Trusted => "files.trusted",
            Self::ReadOnly => "files.read-only",
            Self::Writable => "files.writable",
        }
    }
}

impl Files {
    /// Every host folder and file that is listed.
    pub fn mounts(&self) -> impl Iterator<Item = (&Mount, Access)> {
        [(&self.trusted, Access::Trusted), (&self.read_only, Access::ReadOnly), (&self.writable, Access::Writable)]
            .into_iter()
            .flat_map(|(mounts, access)| mounts.iter().map(move |mount| (mount, access)))
    }
}

/// What is at one path of a [`Tree`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    /// The host's folder or file at this path.
    Host(PathBuf, Access),
    /// A symbolic link with this target.
    Link(PathBuf),
    /// An empty, writable folder in memory.
    Memory,
    /// The manifest's volume with this index.
    Volume(usize),
}

impl Node {
    /// The key that lists such nodes.
    pub fn key(&self) -> &'static str {
        match self {
            Self::Host(_, access) => access.key(),
            Self::Link(_) => "files.links",
            Self::Memory => "files.memory",
            Self::Volume(_) => "volume.folder",
        }
    }
}

/// Nodes by the program's paths for them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tree(pub(crate) BTreeMap<PathBuf, Node>);

impl Tree {
    /// The tree of a [canonical](Manifest::canonical) manifest. The host is not asked anything.
    pub fn of(manifest: &Manifest) -> Self {
        let files = &manifest.files;
        let links = files.links.iter().map(|(path, target)| (path.clone(), Node::Link(target.clone())));
        let memory = files.memory.iter().map(|path| (path.clone(), Node::Memory));
        let mounts = files.mounts().map(|(Mount { host, guest }, access)| {
            (guest.as_ref().unwrap_or(host).clone(), Node::Host(host.clone(), access))
        });
        let volumes = manifest.volumes.iter().enumerate();
        let volumes = volumes.map(|(index, volume)| (volume.folder.clone(), Node::Volume(index)));
        Self(links.chain(memory).chain(volumes).chain(mounts).collect())
    }

    /// Every node, parents before children.
    pub fn nodes(&self) -> impl Iterator<Item = (&Path, &Node)> {
        self.0.iter().map(|(path, node)| (path.as_path(), node))
    }

    /// The node at exactly `path`.
    pub fn get(&self, path: &Path) -> Option<&Node> {
        self.0.get(path)
    }

    /// Where on the host the program's `path` is, if it is there at all. It must hold no link.
    pub fn host_path(&self, path: &Path) -> Option<(PathBuf, Access)> {
        match path.ancestors().find_map(|step| self.0.get_key_value(step))? {
            (mount, Node::Host(host, access)) => {
                Some((host.iter().chain(path.strip_prefix(mount).ok()?).collect(), *access))
            }
            (_, Node::Link(_) | Node::Memory | Node::Volume(_)) => None,
        }
    }

    /// Whether `path`, which must hold no link, is a volume's.
    pub(crate) fn is_in_volume(&self, path: &Path) -> bool {
        matches!(path.ancestors().find_map(|step| self.0.get(step)), Some(Node::Volume(_)))
    }

    /// The `[files]` and the volumes that [`Tree::of`] would turn into this tree, whose indexes count in `listed`.
    pub(crate) fn into_keys(self, listed: &[Volume]) -> (Files, Vec<Volume>) {
        let (mut files, mut volumes) = (Files::default(), Vec::new());
        for (path, node) in self.0 {
            match node {
                Node::Memory => files.memory.push(path),
                Node::Volume(index) => volumes.push(Volume { folder: path, ..listed[index].clone() }),
                Node::Link(target) => drop(files.links.insert(path, target)),
                Node::Host(host, access) => {
                    let list = match access {
                        Access::Trusted => &mut files.trusted,
                        Access::ReadOnly => &mut files.read_only,
                        Access::Writable => &mut files.writable,
                    };
                    list.push(Mount { guest: (path != host).then_some(path), host });
                }
            }
        }
        (files, volumes)
    }
}
