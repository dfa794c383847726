//! Settles everything in a manifest that depends on the host: where its links lead, and who its user is.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::walk::{Trail, walk};
use crate::{Access, Error, Library, Manifest, Mount, Node, Tree, User};

/// The kernel's own folders. They hide what a host folder has at their paths.
pub const PRIVATE: [&str; 6] = ["/dev", "/dev/shm", "/proc", "/sys", "/tmp", "/var/tmp"];

impl Manifest {
    /// The same manifest, in a form that means the same on any host.
    ///
    /// No path in `files` holds a link, and the links on the way to them are listed. The lists are sorted, and hold
    /// nothing that another entry covers. The user is a number, and `code.programs` has the file behind each name.
    pub fn canonical(&self) -> Result<Self, Error> {
        let mut builder = Builder::of(self)?;
        let mut manifest = self.clone();
        if let Some(name) = &self.user {
            let user = User::look_up(name, &builder.text_of("/etc/passwd"), &builder.text_of("/etc/group"))?;
            manifest.user = Some(format!("{}:{}", user.uid, user.gid));
            let groups: BTreeSet<_> = user.groups.iter().chain(&self.groups).copied().collect();
            manifest.groups = groups.into_iter().filter(|&group| group != user.gid).collect();
            manifest.environment.set.entry("HOME".into()).or_insert(user.home.unwrap_or("/".into()));
        }
        if let Some(folder) = &mut manifest.workdir {
            *folder = builder.reach(folder, Access::ReadOnly).map_err(refuse(folder, "workdir"))?;
        }
        for Library { folder, .. } in &mut manifest.libraries {
            *folder = builder.reach(folder, Access::Trusted).map_err(refuse(folder, "library.folder"))?;
        }
        let programs = self.program.iter().map(|path| (path, "program"));
        let programs = programs.chain(self.code.programs.iter().map(|path| (path, "code.programs")));
        let programs = programs.map(|(path, key)| builder.reach_program(path).map_err(refuse(path, key)));
        manifest.code.programs = Vec::from_iter(programs.collect::<Result<BTreeSet<_>, _>>()?);
        (manifest.files, manifest.volumes) = builder.finish().into_keys(&self.volumes);
        // A volume need not exist until the program runs.
        for (file, (_, key)) in manifest.volume_files_mut().zip(self.volume_files()) {
            *file = walk(file, |step| fs::read_link(step).ok()).map_err(refuse(file, key))?.end;
        }
        Ok(manifest)
    }
}

/// What an entry puts at its guest path.
enum Source<'a> {
    Host(&'a Path, Access),
    Own(Node),
}

#[derive(Default)]
struct Builder {
    tree: Tree,
    /// The links that only the way to an unchecked file needs.
    optional_links: BTreeSet<PathBuf>,
}

impl Builder {
    /// The order in which entries are listed does not matter.
    fn of(Manifest { files, volumes, .. }: &Manifest) -> Result<Self, Error> {
        let mut builder = Self::default();
        for (path, target) in &files.links {
            let add = |builder: &mut Self| {
                let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::Error::other("it has no name"))?;
                builder.insert(builder.follow(folder)?.end.join(name), Node::Link(target.clone()))
            };
            add(&mut builder).map_err(refuse(path, "files.links"))?;
        }

        // What stays where the host has it brings the host's links, which the other guest paths may lead through.
        let moved: BTreeSet<_> = files.mounts().filter_map(|(mount, _)| mount.guest.as_deref()).collect();
        let mut placed = Vec::new();
        for (Mount { host, guest }, access) in files.mounts() {
            if guest.is_some() || host.ancestors().any(|above| moved.contains(above)) {
                placed.push((guest.as_ref().unwrap_or(host), Source::Host(host, access)));
            } else {
                let trail = builder.follow_on_host(host);
                trail.and_then(|trail| builder.mount(host, &trail, access)).map_err(refuse(host, access.key()))?;
            }
        }
        placed.extend(files.memory.iter().map(|path| (path, Source::Own(Node::Memory))));
        placed.extend(volumes.iter().enumerate().map(|(index, it)| (&it.folder, Source::Own(Node::Volume(index)))));
        placed.sort_by_key(|&(guest, _)| guest);
        for (guest, source) in placed {
            let trail = builder.follow(guest);
            match source {
                Source::Host(host, access) => {
                    trail.and_then(|trail| builder.mount(host, &trail, access)).map_err(refuse(host, access.key()))?;
                }
                Source::Own(node) => {
                    let refuse = refuse(guest, node.key());
                    trail.and_then(|trail| builder.insert(trail.end, node)).map_err(refuse)?;
                }
            }
        }
        Ok(builder)
    }

    fn mount(&mut self, host: &Path, guest: &Trail, access: Access) -> io::Result<()> {
        let host = host.canonicalize()?;
        check_mount(&host, &guest.end)?;
        self.keep_links(guest, access);
        self.insert(guest.end.clone(), Node::Host(host, access))
    }

    fn insert(&mut self, path: PathBuf, node: Node) -> io::Result<()> {
        if path.parent().is_none() && matches!(node, Node::Memory | Node::Volume(_)) {
            return Err(io::Error::other("it is the root folder"));
        }
        let key = match self.tree.0.entry(path.clone()).or_insert_with(|| node.clone()) {
            first if *first == node => return Ok(()),
            first => first.key(),
        };
        Err(io::Error::other(format!("`{key}` already puts something else at {path:?}")))
    }

    fn keep_links(&mut self, trail: &Trail, access: Access) {
        for link in &trail.links {
            if !self.tree.0.contains_key(&link.path) {
                self.tree.0.insert(link.path.clone(), Node::Link(link.target.clone()));
                self.optional_links.insert(link.path.clone());
            }
            if access == Access::Trusted {
                self.optional_links.remove(&link.path);
            }
        }
    }

    /// Where `path` leads on the host, with the links on the way kept.
    fn reach(&mut self, path: &Path, access: Access) -> io::Result<PathBuf> {
        let trail = self.follow_on_host(path)?;
        self.keep_links(&trail, access);
        Ok(trail.end)
    }

    /// The same for a program that is shown. Another may be made later, and the host's file of its name is not it.
    fn reach_program(&mut self, path: &Path) -> io::Result<PathBuf> {
        match host_path(&self.tree, &self.follow_on_host(path)?.end) {
            Some((_, access)) => self.reach(path, access),
            None => Ok(self.follow(path)?.end),
        }
    }

    /// Follows `path` through the tree as it stands.
    fn follow(&self, path: &Path) -> io::Result<Trail> {
        walk(path, |step| self.link_at(step, None))
    }

    /// Follows `path` through the tree, and through the host where the tree has nothing.
    fn follow_on_host(&self, path: &Path) -> io::Result<Trail> {
        walk(path, |step| self.link_at(step, Some(step)))
    }

    fn link_at(&self, path: &Path, unlisted: Option<&Path>) -> Option<PathBuf> {
        match self.tree.0.range::<Path, _>((Bound::Included(path), Bound::Unbounded)).next() {
            Some((next, Node::Link(target))) if next == path => Some(target.clone()),
            // Something else is here, or below here, which makes this a folder.
            Some((next, _)) if next.starts_with(path) => None,
            _ if self.tree.is_in_volume(path) => None,
            _ => fs::read_link(host_path(&self.tree, path).as_ref().map(|(host, _)| &**host).or(unlisted)?).ok(),
        }
    }

    /// The text of the program's file at `path`, or nothing.
    fn text_of(&self, path: &str) -> String {
        let host = self.follow(path.as_ref()).ok().and_then(|trail| host_path(&self.tree, &trail.end));
        let bytes = host.and_then(|(host, _)| crate::read_table(&host));
        String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
    }

    /// The tree without the nodes that a folder above them already shows.
    fn finish(self) -> Tree {
        let mut tree = Tree::default();
        for (path, node) in self.tree.0 {
            let is_covered = host_path(&tree, &path).is_some_and(|(shown, above)| match &node {
                Node::Host(host, access) => (host, *access) == (&shown, above),
                // The host could change a link in an unchecked folder, and so lead the program past a trusted file.
                Node::Link(target) => {
                    (above == Access::Trusted || self.optional_links.contains(&path))
                        && fs::read_link(shown).is_ok_and(|shown| shown == *target)
                }
                Node::Memory | Node::Volume(_) => false,
            });
            if !is_covered {
                tree.0.insert(path, node);
            }
        }
        tree
    }
}

/// Fails unless the host's `host` can be shown at `guest`.
pub fn check_mount(host: &Path, guest: &Path) -> io::Result<()> {
    let kind = fs::metadata(host)?.file_type();
    if !kind.is_dir() && !kind.is_file() {
        return Err(io::Error::other("it is neither a folder nor a regular file"));
    }
    if kind.is_file() && guest.parent().is_none() {
        return Err(io::Error::other("a file cannot be the root folder"));
    }
    Ok(())
}

/// [`Tree::host_path`], unless one of the kernel's own folders is in the way.
fn host_path(tree: &Tree, path: &Path) -> Option<(PathBuf, Access)> {
    let mut unlisted = path.ancestors().take_while(|step| tree.get(step).is_none());
    let is_hidden = unlisted.any(|step| PRIVATE.iter().any(|private| step == Path::new(private)));
    tree.host_path(path).filter(|_| !is_hidden)
}

fn refuse(path: &Path, key: &'static str) -> impl FnOnce(io::Error) -> Error + use<> {
    let path = path.to_path_buf();
    move |source| Error::Path { path, key, source }
}
