//! The application's file tree, and which parts of the host it shows.
//!
//! The user's grants go in first. What is shown by default only fills the gaps that they leave.

mod manifest;
#[cfg(test)]
mod tests;
mod volumes;
mod walk;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use cloister_boot::{Content, Entry};
use cloister_domain_abi::{DYNAMIC_LOADER, LIBRARY_FOLDER};
use cloister_manifest::walk::Trail;
use cloister_manifest::{PRIVATE, check_mount, read_table};
use cloister_signed::Kind;
use walk::Unshown;

use crate::plan::bytes;
use crate::{Access, Error, Grant};

/// Shown read-only, where the host has them.
const SYSTEM: [&str; 9] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt"];

/// What is at one path of the tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Node {
    /// A host folder or file that the user granted. Its path holds no link.
    Granted(PathBuf, Access),
    /// A host folder or file that a manifest trusts. Until that is signed, it is only read-only.
    Unsigned(PathBuf),
    /// A folder, file or link as it was signed.
    Trusted {
        /// Which of the plan's signed files describes it.
        signed: usize,
        node: cloister_signed::Node,
        /// Where its contents are. A link has none.
        host: PathBuf,
    },
    /// The host's folder or file of the same path, read-only.
    Shown,
    /// The host's folder of the libraries that domains load, read-only.
    Libraries(PathBuf),
    /// A copy of the host's link of the same path.
    Link(PathBuf),
    /// A read-only file that holds these bytes.
    Text(Vec<u8>),
    /// An empty file, in place of one of the host's that the program must neither read nor change.
    Hidden,
    /// The plan's volume with this number.
    Volume(usize),
    /// An empty folder.
    Folder,
    Memory,
    Devices,
    Processes,
    /// The kernel's description of the machine.
    System,
}

impl Node {
    /// What it says, if it is a link.
    fn target(&self) -> Option<&Path> {
        match self {
            Self::Link(target) => Some(target),
            Self::Trusted { node: cloister_signed::Node { kind: Kind::Link(target), .. }, .. } => {
                Some(OsStr::from_bytes(target).as_ref())
            }
            _ => None,
        }
    }

    /// Whether it only stands in for the host's own, so that a host folder above it makes it needless.
    fn is_default(&self) -> bool {
        matches!(self, Self::Shown | Self::Link(_) | Self::Folder)
    }
}

/// The tree. Its paths are absolute and hold no link.
#[derive(Debug)]
pub(crate) struct View {
    nodes: BTreeMap<PathBuf, Node>,
    /// The user's home folder, with no link in it.
    home: Option<PathBuf>,
    /// Whether only grants may add to it.
    is_sealed: bool,
    /// Whether a manifest describes it.
    has_manifest: bool,
}

impl View {
    /// The system folders, the private ones, and `grants`, whose relative paths start at `current`.
    pub fn new(grants: &[Grant], current: &Path, home: Option<&Path>) -> Result<Self, Error> {
        let mut view = Self::private(home);
        for folder in SYSTEM {
            if let Some(trail) = view.find(folder.as_ref()) {
                view.keep_links(&trail);
                view.show(&trail.end);
            }
        }
        view.grant_all(grants, current)?;
        if let Some(trail) = home.filter(|home| home.is_absolute()).and_then(|home| view.find(home)) {
            view.keep_links(&trail);
            view.add_default(&trail.end, Node::Folder);
        }
        Ok(view)
    }

    /// The folder `root` as the whole tree, read-only, with the private folders and `grants`. It shows nothing by default.
    pub fn with_root(root: &Path, grants: &[Grant], current: &Path) -> Result<Self, Error> {
        let mut view = Self { is_sealed: true, ..Self::private(None) };
        let grant = Grant { host: root.into(), guest: Some("/".into()), access: Access::Read };
        view.grant(&grant, current).map_err(|source| Error::Grant { path: root.into(), flag: "--rootfs", source })?;
        view.grant_all(grants, current)?;
        Ok(view)
    }

    fn private(home: Option<&Path>) -> Self {
        // Only a grant at exactly such a path replaces it.
        let node = |path| match path {
            "/dev" => Node::Devices,
            "/proc" => Node::Processes,
            "/sys" => Node::System,
            _ => Node::Memory,
        };
        let nodes = PRIVATE.into_iter().map(|path| (path.into(), node(path))).collect();
        Self { nodes, home: home.and_then(|home| home.canonicalize().ok()), is_sealed: false, has_manifest: false }
    }

    fn grant_all(&mut self, grants: &[Grant], current: &Path) -> Result<(), Error> {
        grants.iter().try_for_each(|grant| self.grant(grant, current).map_err(|source| grant.refuse(source)))
    }

    /// Puts an empty folder in memory at `path`.
    pub fn add_memory(&mut self, path: &Path) -> Result<(), Error> {
        let refuse = |source| Error::Grant { path: path.into(), flag: "--tmpfs", source };
        let end = self.walk(path, Unshown::Absent).map_err(refuse)?.end;
        end.parent().ok_or_else(|| refuse(io::Error::other("it is the root folder")))?;
        self.nodes.insert(end, Node::Memory);
        Ok(())
    }

    /// The contents of the program's table of users, groups or hosts at `path`, if that is a regular file of the host's.
    pub fn read(&self, path: &Path) -> Option<Vec<u8>> {
        read_table(&self.host_path(&self.walk(path, Unshown::Absent).ok()?.end)?)
    }

    /// Every node, parents before children.
    pub fn nodes(&self) -> impl Iterator<Item = (&Path, &Node)> {
        self.nodes.iter().map(|(path, node)| (path.as_path(), node))
    }

    /// The tree as the kernel is told of it. `open` gives each folder or file of the host's.
    pub fn entries(&self, mut open: impl FnMut(&Path, Access) -> Result<Content, Error>) -> Result<Vec<Entry>, Error> {
        let entry = |(path, node): (&Path, &Node)| {
            let content = match node {
                Node::Granted(host, access) => open(host, *access)?,
                Node::Unsigned(host) | Node::Libraries(host) => open(host, Access::Read)?,
                Node::Trusted { signed, node, .. } => Content::Trusted { signed: *signed, node: node.clone() },
                Node::Shown => open(path, Access::Read)?,
                Node::Link(target) => Content::Link(bytes(target)),
                Node::Text(text) => Content::Text(text.clone()),
                Node::Hidden => Content::Text(Vec::new()),
                Node::Volume(index) => Content::Volume { index: *index },
                Node::Folder => Content::Folder,
                Node::Memory => Content::Memory,
                Node::Devices => Content::Devices,
                Node::Processes => Content::Processes,
                Node::System => Content::System,
            };
            Ok(Entry { path: bytes(path), content })
        };
        self.nodes().map(entry).collect()
    }

    /// Shows the current folder if that is safe, and returns the folder that the program starts in.
    pub fn enter(&mut self, current: &Path) -> PathBuf {
        if !self.show(current) {
            self.add_default(current, Node::Folder);
        }
        let exists = self.nodes.contains_key(current) || self.host_path(current).is_some_and(|host| host.is_dir());
        if exists { current.into() } else { "/".into() }
    }

    /// Shows the host's `path` read-only, unless that gives away too much. Returns whether the host's files are there.
    pub fn show(&mut self, path: &Path) -> bool {
        if !self.is_too_much(path) {
            self.add_default(path, Node::Shown);
        }
        self.host_path(path).is_some()
    }

    /// Shows the host's `folder` where domains find their libraries, if it has their loader.
    /// As with the private folders, a grant of the root leaves it in place.
    pub fn show_libraries(&mut self, folder: &Path) {
        let guest = Path::new(LIBRARY_FOLDER);
        let is_free = self.mount(guest).is_none_or(|(mount, _)| mount.parent().is_none());
        let has_loader = Path::new(DYNAMIC_LOADER).file_name().is_some_and(|name| folder.join(name).is_file());
        if is_free && has_loader && !self.is_sealed {
            self.nodes.extend(folder.canonicalize().map(|host| (guest.into(), Node::Libraries(host))));
        }
    }

    /// Puts a read-only file that holds `text` in place of whatever `path` leads to, unless that is trusted.
    pub fn replace(&mut self, path: &Path, text: Vec<u8>) -> io::Result<()> {
        let end = match self.has_manifest {
            // A link of the host's could lead to any file.
            true => cloister_manifest::walk::walk(path, |step| self.nodes.get(step)?.target().map(PathBuf::from))?.end,
            false => self.walk(path, Unshown::Absent)?.end,
        };
        if !self.is_trusted(&end) {
            self.insert(&end, Node::Text(text));
        }
        Ok(())
    }

    /// Makes `path` lead to what it does on the host, unless a grant says otherwise or there is a manifest.
    /// In another tree that is a copy.
    pub fn borrow(&mut self, path: &Path) -> io::Result<()> {
        if self.has_manifest {
            return Ok(());
        }
        if self.is_sealed && self.mount(path).is_some_and(|(mount, _)| mount.parent().is_none()) {
            return fs::read(path).map_or(Ok(()), |text| self.replace(path, text));
        }
        if let Some(trail) = self.find(path) {
            self.keep_links(&trail);
            self.show(&trail.end);
        }
        Ok(())
    }

    /// Copies the links on a trail, so that the path which led there works for the program too.
    pub fn keep_links(&mut self, trail: &Trail) {
        for link in &trail.links {
            self.add_default(&link.path, Node::Link(link.target.clone()));
        }
    }

    /// Adds `node`, unless `path` already shows the host or belongs to the kernel.
    pub fn add_default(&mut self, path: &Path, node: Node) {
        let is_free = match self.mount(path) {
            None => path.parent().is_some(),
            Some((mount, Node::Memory)) => mount != path,
            Some(_) => false,
        };
        if is_free && !self.is_sealed {
            self.insert(path, node);
        }
    }

    /// Where on the host the program's `path` is, if it is there at all.
    pub fn host_path(&self, path: &Path) -> Option<PathBuf> {
        match self.mount(path)? {
            (_, Node::Shown) => Some(path.into()),
            (
                mount,
                Node::Granted(host, _) | Node::Unsigned(host) | Node::Libraries(host) | Node::Trusted { host, .. },
            ) => Some(host.iter().chain(path.strip_prefix(mount).ok()?).collect()),
            _ => None,
        }
    }

    /// Whether the program finds something of the host's or of the launcher's making at `path`.
    pub fn has(&self, path: &Path) -> bool {
        self.walk(path, Unshown::Absent).is_ok_and(|Trail { end, .. }| {
            let mut from_here = self.nodes.range::<Path, _>((Bound::Included(&*end), Bound::Unbounded));
            from_here.next().is_some_and(|(next, _)| next.starts_with(&end))
                || self.host_path(&end).is_some_and(|host| host.exists())
        })
    }

    /// The innermost file system that holds `path`, unless that is the empty root.
    pub fn holder(&self, path: &Path) -> Option<&Node> {
        self.mount(path).map(|(_, node)| node)
    }

    /// Whether `path` is something that only a grant may show.
    pub fn is_too_much(&self, path: &Path) -> bool {
        let holds_a_home = self.home.iter().any(|home| home.starts_with(path))
            || ["/home", "/root"].iter().any(|home| Path::new(home).starts_with(path))
            || path.parent() == Some("/home".as_ref());
        holds_a_home || path.starts_with("/sys") || PRIVATE.iter().any(|private| path == Path::new(private))
    }

    fn grant(&mut self, grant: &Grant, current: &Path) -> io::Result<()> {
        let typed = current.join(&grant.host);
        let host = typed.canonicalize()?;
        let trail = match &grant.guest {
            Some(guest) => self.walk(guest, Unshown::Absent)?,
            None => self.walk(&typed, Unshown::AsOnHost)?,
        };
        check_mount(&host, &trail.end)?;
        self.keep_links(&trail);
        self.insert(&trail.end, Node::Granted(host, grant.access));
        Ok(())
    }

    /// Adds `node`. If it shows the host or a volume, the defaults that it covers go.
    fn insert(&mut self, path: &Path, node: Node) {
        if matches!(node, Node::Shown | Node::Granted(..) | Node::Volume(_)) {
            let is_covered = |below: &Path| {
                let mut between = below.ancestors().take_while(|&step| step != path);
                between.all(|step| self.nodes.get(step).is_none_or(Node::is_default))
            };
            let after = self.nodes.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded)).map(|(path, _)| path);
            let covered: Vec<_> =
                after.take_while(|below| below.starts_with(path)).filter(|below| is_covered(below)).cloned().collect();
            for below in covered {
                self.nodes.remove(&below);
            }
        }
        self.nodes.insert(path.into(), node);
    }

    /// The innermost file system that holds `path`, unless that is the empty root.
    fn mount<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Node)> {
        let mut above = path.ancestors().filter_map(|step| Some((step, self.nodes.get(step)?)));
        above.find(|(_, node)| node.target().is_none() && **node != Node::Folder)
    }
}
