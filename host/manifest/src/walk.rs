//! Follows a path through links, as the kernel will.

use std::io;
use std::path::{Component, Path, PathBuf};

/// Linux's limit on the links in one lookup.
const MAX_LINKS: usize = 40;

/// Where a path led, and through what.
#[derive(Debug)]
pub struct Trail {
    /// The links, in the order that they were followed.
    pub links: Vec<Link>,
    /// The same path with no `.`, `..` or link in it. Nothing need exist there.
    pub end: PathBuf,
}

/// A link on a [`Trail`].
#[derive(Debug)]
pub struct Link {
    /// Where it is.
    pub path: PathBuf,
    /// What it says.
    pub target: PathBuf,
    /// Whether it is another name for the trail's end, rather than for a folder on the way.
    pub names_the_end: bool,
}

/// Follows the absolute `path`. `link_at` gives the target of the link at a path, if there is one.
pub fn walk(path: &Path, link_at: impl Fn(&Path) -> Option<PathBuf>) -> io::Result<Trail> {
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
            if let Some(target) = link_at(&trail.end) {
                if trail.links.len() == MAX_LINKS {
                    return Err(io::Error::other("too many links lead to it, or a loop of them"));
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
