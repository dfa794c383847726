//! The tree below the layer. The VFS has checked the caller's permissions against the layer, so none are checked here.

use cloister_abi::{FileKind, Metadata};

use super::optional;
use crate::fs::{self, Listed, Location, MAX_NAME};
use crate::prelude::*;

/// How many bytes of a listing are asked for at a time.
const LISTING: usize = 32 << 10;

/// A file of the lower tree.
#[derive(Clone)]
pub struct Lower {
    pub location: Location,
    /// Each name on the way to it, after a slash. The root's is empty.
    pub path: Arc<[u8]>,
}

impl Lower {
    pub fn root(location: Location) -> Self {
        Self { location, path: Arc::default() }
    }

    pub fn path_of(&self, name: &[u8]) -> Arc<[u8]> {
        [&self.path, &b"/"[..], name].concat().into()
    }

    /// What a name in this folder shows, which may be the top of another mount.
    pub fn child(&self, task: &Task, name: &[u8]) -> Result<Option<(Self, Metadata)>> {
        let _changes = self.location.entry.changes.lock();
        let found = optional(self.location.lookup(task, name), Errno::ENOENT)?;
        Ok(found.map(|(child, metadata)| (Self { location: child.uncovered(), path: self.path_of(name) }, metadata)))
    }

    /// The folder at a path that a mark gave, if this folder still leads to one there. It follows no link.
    pub fn folder(&self, task: &Task, path: &[u8]) -> Result<Option<Self>> {
        let mut here = self.clone();
        for name in path.split(|&byte| byte == b'/').skip(1) {
            require(!matches!(name, b"" | b"." | b"..") && name.len() <= MAX_NAME && !name.contains(&0), Errno::EIO)?;
            match here.child(task, name)? {
                Some((child, _)) if child.location.entry.is_folder() => here = child,
                _ => return Ok(None),
            }
        }
        Ok(Some(here))
    }

    /// The names in this folder, and their types where those are known.
    pub fn names(&self, task: &Task) -> Result<BTreeMap<Arc<[u8]>, FileKind>> {
        let (folder, mut names) = (self.location.open_unseen(task, linux::O_DIRECTORY)?, BTreeMap::new());
        let mut goes_on = true;
        while core::mem::take(&mut goes_on) {
            fs::list(task, &folder, LISTING, &mut |Listed { name, kind, .. }| {
                if !matches!(name, b"." | b"..") {
                    names.insert(name.into(), kind);
                }
                goes_on = true;
                true
            })?;
        }
        let kind_shown = |point| self.location.with(point).uncovered().entry.kind;
        names.extend(self.location.entry.mount_points().into_iter().map(|(name, point)| (name, kind_shown(point))));
        Ok(names)
    }
}
