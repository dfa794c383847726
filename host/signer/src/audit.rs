//! Reads all of a signed file, and compares the host's files with it.

use std::io;
use std::path::{Path, PathBuf};

use cloister_signed::{Builder, Contents, Kind, Listing, MAX_PATH, Mount, Node, Sink, Tree};

use crate::hashing::{HostFile, hash_files};
use crate::{Error, Fault, Progress, Signed, as_bytes, as_path};

/// The fewest bytes that an entry takes in a page, besides its name and a link's target.
const MIN_ENTRY: u64 = 8;

/// A signed file, folder or link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    /// Where the program sees it.
    pub guest: PathBuf,
    /// Where the host keeps it. A link of the manifest's own has an empty path.
    pub host: PathBuf,
    /// What was signed.
    pub node: Node,
    /// How far it lies below the path that the manifest lists.
    depth: usize,
}

impl Item {
    /// The host's regular file for it. As in a run, links may lead to the listed path, but none is followed below that.
    fn find(&self) -> io::Result<Option<HostFile>> {
        let path = self.host.canonicalize()?;
        let (found, mut below) = (path.symlink_metadata()?, self.host.ancestors().take(self.depth));
        Ok((found.is_file() && !below.any(Path::is_symlink)).then(|| HostFile::new(path, &found)))
    }
}

impl Signed {
    /// Checks the whole file, and lists everything that is signed in it, sorted by guest path.
    pub fn items(&self) -> Result<Vec<Item>, Error> {
        self.check_rest().and_then(|()| self.walk()).map_err(|fault| fault.of(&self.path))
    }

    fn walk(&self) -> Result<Vec<Item>, Fault> {
        let item = |mount: &Mount| Item {
            guest: as_path(&mount.guest).into(),
            host: as_path(&mount.host).into(),
            node: mount.node.clone(),
            depth: 0,
        };
        let (mut pending, mut items): (Vec<_>, _) = (self.mounts.iter().map(item).collect(), Vec::new());
        // Each part of the heap has one owner. Otherwise a few pages that name each other twice would list for ever.
        let mut unowned = self.heap.length;
        let mut own = |length| unowned.checked_sub(length).map(|rest| unowned = rest).ok_or(Fault::Malformed);
        while let Some(item) = pending.pop() {
            match item.node.kind {
                Kind::File(contents) => {
                    own(contents.tree_length())?;
                    Tree::new(contents).check_blocks(&self.heap)?;
                }
                Kind::Folder(folder) => {
                    let (mut listing, mut index) = (Listing::new(folder), 0);
                    while let Some(entry) = listing.entry(&self.heap, index)? {
                        let target = if let Kind::Link(target) = &entry.node.kind { target.len() } else { 0 };
                        own(MIN_ENTRY + (entry.name.len() + target) as u64)?;
                        let (name, node, depth) = (as_path(&entry.name), entry.node.clone(), item.depth + 1);
                        pending.push(Item { guest: item.guest.join(name), host: item.host.join(name), node, depth });
                        index += 1;
                    }
                }
                Kind::Link(_) => {}
            }
            if as_bytes(&item.guest).len() > MAX_PATH {
                return Err(Fault::Malformed);
            }
            items.push(item);
        }
        items.sort_by(|one, other| one.guest.cmp(&other.guest));
        Ok(items)
    }
}

/// Why the program would be refused a trusted file.
#[derive(Debug)]
pub enum Difference {
    /// The host has no regular file there.
    Missing,
    /// It holds other bytes.
    Changed,
    /// It cannot be read.
    Unreadable(io::Error),
}

/// A comparison of the host's files with the signed ones. Only contents count: the rest comes from the signed file.
#[derive(Debug, Default)]
pub struct Comparison<'a> {
    /// The files that have the right size, and what they should hold.
    files: Vec<HostFile>,
    expected: Vec<(&'a Item, Contents)>,
    differences: Vec<(&'a Item, Difference)>,
}

impl<'a> Comparison<'a> {
    /// Looks for each of the files among `items`.
    pub fn of(items: &'a [Item]) -> Self {
        let mut this = Self::default();
        for item in items {
            let Kind::File(contents) = item.node.kind else { continue };
            let difference = match item.find() {
                Ok(None) => Difference::Missing,
                Ok(Some(file)) if file.size() != contents.size => Difference::Changed,
                Ok(Some(file)) => {
                    this.files.push(file);
                    this.expected.push((item, contents));
                    continue;
                }
                Err(error) => match error.kind() {
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Difference::Missing,
                    _ => Difference::Unreadable(error),
                },
            };
            this.differences.push((item, difference));
        }
        this
    }

    /// How many bytes must be read.
    pub fn bytes(&self) -> u64 {
        self.files.iter().fold(0, |sum, file| sum.saturating_add(file.size()))
    }

    /// Reads the files, and returns those that differ, sorted by guest path.
    pub fn finish(mut self, progress: Progress<'_>) -> Vec<(&'a Item, Difference)> {
        let mut builder = Builder::new(Nowhere);
        for (found, (item, expected)) in hash_files(&self.files, &mut builder, progress).zip(self.expected) {
            match found {
                Ok(found) if found.hash == expected.hash => {}
                Err(Error::Unreadable { source, .. }) => self.differences.push((item, Difference::Unreadable(source))),
                Ok(_) | Err(_) => self.differences.push((item, Difference::Changed)),
            }
        }
        self.differences.sort_by_key(|(item, _)| &item.guest);
        self.differences
    }
}

/// Only the top of each tree is wanted.
pub(crate) struct Nowhere;

impl Sink for Nowhere {
    fn write(&mut self, _offset: u64, _bytes: &[u8]) {}
}
