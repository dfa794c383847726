//! Where volumes are in the tree, and keeping their host files out of it.

use std::fs;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::walk::Unshown;
use super::{Node, View};

impl View {
    /// Puts the volume with the number `index` at `path`.
    pub fn add_volume(&mut self, path: &Path, index: usize) -> io::Result<()> {
        let end = self.walk(path, Unshown::Absent)?.end;
        end.parent().ok_or_else(|| io::Error::other("only the layer can be at the root folder"))?;
        if matches!(self.nodes.get(&end), Some(Node::Granted(..) | Node::Unsigned(_))) {
            return Err(io::Error::other("a host folder or file is already there"));
        }
        self.insert(&end, Node::Volume(index));
        Ok(())
    }

    /// The number of the volume that `path` leads to.
    pub fn volume_at(&self, path: &Path) -> Option<usize> {
        match self.nodes.get(&self.walk(path, Unshown::Absent).ok()?.end)? {
            Node::Volume(index) => Some(*index),
            _ => None,
        }
    }

    /// Where the volume with the number `index` is, unless something has taken its place.
    pub fn place_of(&self, index: usize) -> Option<&Path> {
        self.nodes().find_map(|(path, node)| (*node == Node::Volume(index)).then_some(path))
    }

    /// Whether `path` leads to a hidden file or into a volume, where no grant of the host's files would help.
    pub fn is_withheld(&self, path: &Path) -> bool {
        let trail = self.walk(path, Unshown::Absent);
        trail.is_ok_and(|trail| matches!(self.holder(&trail.end), Some(Node::Hidden | Node::Volume(_))))
    }

    /// Covers the host's `file` wherever a folder would show it. It fails if the user has granted that very file.
    ///
    /// A signed folder is left alone: whoever runs it could otherwise blank any file in it. Signing leaves keys out.
    pub fn hide(&mut self, file: &Path) -> io::Result<()> {
        // A pipe has no name, and a terminal keeps nothing.
        let Ok(file) = file.canonicalize() else { return Ok(()) };
        if file.metadata()?.file_type().is_char_device() {
            return Ok(());
        }
        // One folder can have several paths, so folders are compared and not their names.
        let above: Vec<_> = file.ancestors().filter_map(|step| Some((identity(step)?, step))).collect();
        let mut places = Vec::<PathBuf>::new();
        for (top, node) in self.nodes() {
            let Some(shown) = self.host_path(top).filter(|_| node.shows_host()).and_then(identity) else { continue };
            let Some((_, folder)) = above.iter().find(|&&(step, _)| step == shown) else { continue };
            if *folder == file && *node != Node::Shown {
                return Err(io::Error::other(format!("it is also granted to the program, at {}", top.display())));
            }
            let place: PathBuf = top.iter().chain(file.iter().skip(folder.iter().count())).collect();
            if !matches!(node, Node::Trusted { .. }) && self.mount(&place).is_some_and(|(mount, _)| mount == top) {
                places.push(place);
            }
        }
        self.nodes.extend(places.into_iter().map(|place| (place, Node::Hidden)));
        Ok(())
    }
}

impl Node {
    fn shows_host(&self) -> bool {
        matches!(self, Self::Granted(..) | Self::Unsigned(_) | Self::Trusted { .. } | Self::Shown | Self::Libraries(_))
            && self.target().is_none()
    }
}

fn identity(path: impl AsRef<Path>) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}
