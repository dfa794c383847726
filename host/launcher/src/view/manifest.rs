//! The view of an application that has a manifest. It shows nothing by default.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cloister_broker::Trusted;
use cloister_manifest::walk::walk;
use cloister_manifest::{self as manifest, Manifest, Tree, check_mount};
use cloister_signed::Mount;

use super::{Node, View};
use crate::{Access, Error, Grant};

impl View {
    /// The private folders and `tree`.
    pub fn of_tree(tree: &Tree) -> Self {
        let mut view = Self { has_manifest: true, ..Self::private(None) };
        for (path, node) in tree.nodes() {
            let node = match node {
                manifest::Node::Host(host, manifest::Access::Trusted) => Node::Unsigned(host.clone()),
                manifest::Node::Host(host, manifest::Access::ReadOnly) => Node::Granted(host.clone(), Access::Read),
                manifest::Node::Host(host, manifest::Access::Writable) => Node::Granted(host.clone(), Access::Write),
                manifest::Node::Link(target) => Node::Link(target.clone()),
                manifest::Node::Memory => Node::Memory,
                manifest::Node::Volume(index) => Node::Volume(*index),
            };
            view.nodes.insert(path.into(), node);
        }
        view
    }

    /// Shows each of `mounts` as the signed file with the number `signed` has it.
    pub fn trust(&mut self, signed: usize, mounts: &[Mount]) {
        let path = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes));
        for Mount { guest, host, node } in mounts {
            self.nodes.insert(path(guest), Node::Trusted { signed, node: node.clone(), host: path(host) });
        }
    }

    /// Adds what the command line asks for, whose relative paths start at `current`.
    pub fn widen(&mut self, grants: &[Grant], memory: &[PathBuf], current: &Path) -> Result<(), Error> {
        self.grant_all(grants, current)?;
        memory.iter().try_for_each(|path| self.add_memory(&current.join(path)))
    }

    /// Finds the host's files of a signed manifest. This host may have links where the signer's had none.
    ///
    /// A link in a writable grant is refused. An earlier run may have left it there, to be shown something else.
    pub fn locate(&mut self, manifest: &Manifest) -> Result<(), Error> {
        // Hundreds of entries may share a few folders.
        let known = RefCell::new(BTreeMap::new());
        let link_at =
            |path: &Path| known.borrow_mut().entry(path.to_owned()).or_insert_with(|| path.read_link().ok()).clone();
        let (mut links, mut writable) = (Vec::new(), Vec::new());
        for (guest, node) in &mut self.nodes {
            let (host, access) = match node {
                Node::Granted(host, Access::Write) => (host, manifest::Access::Writable),
                Node::Granted(host, Access::Read) => (host, manifest::Access::ReadOnly),
                Node::Trusted { host, .. } if host.is_absolute() => (host, manifest::Access::Trusted),
                _ => continue,
            };
            let refuse = |source| manifest::Error::Path { path: host.clone(), key: access.key(), source };
            let trail = walk(host, link_at).map_err(refuse)?;
            // The kernel refuses a trusted file that is missing, if the program uses it.
            if access != manifest::Access::Trusted {
                check_mount(&trail.end, guest).map_err(refuse)?;
            }
            links.extend(trail.links.into_iter().map(|link| (link.path, access.key())));
            writable.extend((access == manifest::Access::Writable).then(|| trail.end.clone()));
            *host = trail.end;
        }
        for (file, key) in manifest.volume_files() {
            let trail =
                walk(file, link_at).map_err(|source| manifest::Error::Path { path: file.into(), key, source })?;
            links.extend(trail.links.into_iter().map(|link| (link.path, key)));
        }
        let suspect = links.into_iter().find(|(link, _)| writable.iter().any(|folder| link.starts_with(folder)));
        suspect.map_or(Ok(()), |(path, key)| {
            let source = io::Error::other("it has become a link since signing, and the program may have made it");
            Err(manifest::Error::Path { path, key, source }.into())
        })
    }

    /// Where the contents of the signed files and folders are.
    pub fn trusted(&self) -> Vec<Trusted> {
        let source = |(guest, node): (&PathBuf, &Node)| match node {
            Node::Trusted { host, .. } if host.is_absolute() => {
                Some(Trusted { guest: guest.clone(), host: host.clone() })
            }
            _ => None,
        };
        self.nodes.iter().filter_map(source).collect()
    }

    /// Whether the manifest trusts what is at `path`.
    pub(super) fn is_trusted(&self, path: &Path) -> bool {
        matches!(self.mount(path), Some((_, Node::Unsigned(_) | Node::Trusted { .. })))
    }
}
