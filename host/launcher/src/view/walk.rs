//! Follows a path through the view, as the kernel will.

use std::path::{Path, PathBuf};
use std::{fs, io};

use cloister_manifest::walk::{Trail, walk};

use super::{Node, View};

/// How a walk treats the parts of the host that the view does not show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unshown {
    /// They are not there.
    Absent,
    /// They are there, because the caller is about to show what it finds.
    AsOnHost,
}

impl View {
    /// Follows the absolute `path` to something that exists on the host, shown or not.
    pub fn find(&self, path: &Path) -> Option<Trail> {
        let trail = self.walk(path, Unshown::AsOnHost).ok()?;
        self.source(&trail.end)?.exists().then_some(trail)
    }

    /// Where on the host `path` is, or would be once shown. `None` if it belongs to the kernel.
    pub fn source(&self, path: &Path) -> Option<PathBuf> {
        match self.mount(path) {
            Some((_, Node::Devices | Node::Processes | Node::System | Node::Hidden | Node::Volume(_))) => None,
            _ => Some(self.host_path(path).unwrap_or_else(|| path.into())),
        }
    }

    /// Whether `path` holds no link and no `..`.
    pub fn is_direct(&self, path: &Path) -> bool {
        self.walk(path, Unshown::Absent).is_ok_and(|trail| trail.links.is_empty() && trail.end == path)
    }

    /// The target of the link that the program sees at `path`, if there is one.
    pub fn shown_link(&self, path: &Path) -> Option<PathBuf> {
        self.link_at(path, Unshown::Absent)
    }

    pub(super) fn walk(&self, path: &Path, unshown: Unshown) -> io::Result<Trail> {
        walk(path, |step| self.link_at(step, unshown))
    }

    fn link_at(&self, path: &Path, unshown: Unshown) -> Option<PathBuf> {
        match (self.nodes.get(path), unshown) {
            (Some(node), _) => node.target().map(PathBuf::from),
            (None, Unshown::Absent) => fs::read_link(self.host_path(path)?).ok(),
            (None, Unshown::AsOnHost) => fs::read_link(self.source(path)?).ok(),
        }
    }
}
