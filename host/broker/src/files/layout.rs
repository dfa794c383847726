//! Where other entries of the application's tree lie within a granted folder.
//!
//! With `--rw . --ro .git`, the first grant must not lead to `.git`, and nothing on the way to it may be moved.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use cloister_boot::{Bytes, Content, Entry};
use cloister_linux::names::Name;

/// A path in the tree at or below which there is an entry.
#[derive(Clone, Default)]
pub struct Layout {
    /// Whether an entry is at this very path, and so hides the host's file.
    pub is_entry: bool,
    below: BTreeMap<Bytes, Arc<Layout>>,
}

fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !name.is_empty())
}

impl Layout {
    /// That of the root.
    pub fn new(tree: &[Entry]) -> Arc<Self> {
        let mut root = Self::default();
        // The kernel makes a folder or a link only where the host has none.
        for entry in tree.iter().filter(|entry| !matches!(entry.content, Content::Folder | Content::Link(_))) {
            let end =
                names(&entry.path).fold(&mut root, |at, name| Arc::make_mut(at.below.entry(name.into()).or_default()));
            end.is_entry = true;
        }
        Arc::new(root)
    }

    /// That of `path`, from here.
    pub fn at(self: &Arc<Self>, path: &[u8]) -> Option<Arc<Self>> {
        names(path).try_fold(self, |at, name| at.below.get(name)).cloned()
    }

    /// That of `name` in `folder`, which is the host's folder here.
    ///
    /// A file system that ignores case has other spellings of a name, so files are compared too. No request can change
    /// the result afterwards, because none may move or link a file that has a layout.
    pub fn of(&self, folder: BorrowedFd<'_>, name: &[u8]) -> Option<Arc<Self>> {
        let identity = |name| Name::new(folder, name).and_then(Name::stat).ok().map(|file| (file.device, file.inode));
        let by_identity = || {
            let wanted = identity(name)?;
            self.below.iter().find(|(name, _)| identity(name) == Some(wanted)).map(|(_, layout)| layout)
        };
        if self.below.is_empty() { None } else { self.below.get(name).or_else(by_identity).cloned() }
    }
}
