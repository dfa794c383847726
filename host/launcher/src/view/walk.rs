//! Follows a path through the view, as the kernel will.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use super::{Node, View};

/// Linux's limit on the links in one lookup.
const MAX_LINKS: usize = 40;

/// How a walk treats the parts of the host that the view does not show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unshown {
    /// They are not there.
    Absent,
    /// They are there, because the caller is about to show what it finds.
    AsOnHost,
}

/// Where a path led, and through what.
#[derive(Debug)]
pub(crate) struct Trail {
    /// The links, in the order that they were followed.
    pub links: Vec<Link>,
    /// The same path with no `.`, `..` or link in it. Nothing need exist there.
    pub end: PathBuf,
}

/// A link on a [`Trail`].
#[derive(Debug)]
pub(crate) struct Link {
    pub path: PathBuf,
    pub target: PathBuf,
    /// Whether it is another name for the trail's end, rather than for a folder on the way.
    pub names_the_end: bool,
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
            Some((_, Node::Devices | Node::Processes | Node::System)) => None,
            _ => Some(self.host_path(path).unwrap_or_else(|| path.into())),
        }
    }

    pub(super) fn walk(&self, path: &Path, unshown: Unshown) -> io::Result<Trail> {
        let mut trail = Trail { links: Vec::new(), end: "/".into() };
        let mut rest = path.to_path_buf();
        loop {
            let mut components = rest.components();
            let Some(component) = components.next() else { return Ok(trail) };
            let mut next = components.as_path().to_path_buf();
            if component == Component::ParentDir {
                trail.end.pop();
            } else if component != Component::CurDir {
                trail.end.push(component);
                if let Some(target) = self.link_at(&trail.end, unshown) {
                    if trail.links.len() == MAX_LINKS {
                        return Err(rustix::io::Errno::LOOP.into());
                    }
                    let names_the_end = next.as_os_str().is_empty();
                    next = target.join(next);
                    trail.links.push(Link { path: trail.end.clone(), target, names_the_end });
                    trail.end.pop();
                }
            }
            rest = next;
        }
    }

    fn link_at(&self, path: &Path, unshown: Unshown) -> Option<PathBuf> {
        match (self.nodes.get(path), unshown) {
            (Some(Node::Link(target)), _) => Some(target.clone()),
            (Some(_), _) => None,
            (None, Unshown::Absent) => fs::read_link(self.host_path(path)?).ok(),
            (None, Unshown::AsOnHost) => fs::read_link(self.source(path)?).ok(),
        }
    }
}
