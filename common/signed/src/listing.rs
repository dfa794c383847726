//! A folder's listing: a B-tree of small pages, which can be searched by name or by position.

use alloc::vec;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::hash::hash_page;
use crate::{Error, Hash, Heap, Node};

/// The longest name in a folder.
pub const MAX_NAME: usize = 255;
/// The longest page that a reader takes.
const MAX_PAGE: usize = 16 << 10;
/// The most pages on the way to an entry.
const MAX_DEPTH: usize = 16;

/// The names in a folder, or some of them: a reference to a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Folder {
    /// How many names, without `.` and `..`.
    pub count: u64,
    /// Where the page starts in the heap.
    pub offset: u64,
    /// The page's length.
    pub length: u32,
    /// The page's hash.
    pub hash: Hash,
}

/// One name in a folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The name: not empty, `.` or `..`, no longer than [`MAX_NAME`], and with no `/` or NUL.
    pub name: Vec<u8>,
    /// What it names.
    pub node: Node,
}

/// Both kinds are sorted by name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Page {
    Entries(Vec<Entry>),
    Branches(Vec<Branch>),
}

/// A page under another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Branch {
    /// The first name under it.
    pub first: Vec<u8>,
    pub part: Folder,
}

impl Page {
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        let (entries, branches) = match self {
            Self::Entries(entries) => (entries.as_slice(), [].as_slice()),
            Self::Branches(branches) => ([].as_slice(), branches.as_slice()),
        };
        entries.iter().map(|entry| entry.name.as_slice()).chain(branches.iter().map(|branch| branch.first.as_slice()))
    }

    /// The number of entries in it or under it.
    pub fn count(&self) -> u64 {
        match self {
            Self::Entries(entries) => entries.len() as u64,
            Self::Branches(branches) => branches.iter().fold(0, |sum, branch| sum.saturating_add(branch.part.count)),
        }
    }
}

pub(crate) fn is_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && name.len() <= MAX_NAME && !name.iter().any(|byte| matches!(byte, 0 | b'/'))
}

/// A page, and what the pages above say about it. Holding each page to this makes searches by name and by position agree.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Place {
    part: Folder,
    /// Its first name.
    first: Option<Vec<u8>>,
    /// The name that follows its last.
    next: Option<Vec<u8>>,
}

impl Place {
    fn read(&self, heap: &(impl Heap + ?Sized)) -> Result<Page, Error> {
        let length = usize::try_from(self.part.length).ok().filter(|&length| length <= MAX_PAGE);
        let mut bytes = vec![0; length.ok_or(Error::Malformed)?];
        heap.read(self.part.offset, &mut bytes)?;
        if hash_page(&bytes) != self.part.hash {
            return Err(Error::Damaged);
        }
        match postcard::take_from_bytes(&bytes) {
            Ok((page, [])) if self.fits(&page) => Ok(page),
            _ => Err(Error::Malformed),
        }
    }

    fn fits(&self, page: &Page) -> bool {
        let are_items_valid = match page {
            Page::Entries(entries) => entries.iter().all(|entry| entry.node.is_valid()),
            Page::Branches(branches) => branches.iter().all(|branch| branch.part.count > 0),
        };
        are_items_valid
            && page.count() == self.part.count
            && page.names().all(is_name)
            && page.names().chain(self.next.as_deref()).is_sorted_by(|earlier, later| earlier < later)
            && self.first.as_deref().is_none_or(|first| page.names().next() == Some(first))
    }
}

/// Reads one folder. It keeps the pages on the way to the last entry, so nearby entries need no more reads.
#[derive(Clone, Debug)]
pub struct Listing {
    folder: Folder,
    path: Vec<(Place, Page)>,
}

impl Listing {
    /// A reader that has read nothing yet.
    pub fn new(folder: Folder) -> Self {
        Self { folder, path: Vec::new() }
    }

    /// The entry that has this name.
    pub fn lookup(&mut self, heap: &(impl Heap + ?Sized), name: &[u8]) -> Result<Option<&Entry>, Error> {
        let choose = |branches: &[Branch]| branches.iter().rposition(|branch| *branch.first <= *name);
        Ok(self.descend(heap, choose)?.iter().find(|entry| entry.name == name))
    }

    /// The entry at `index`, in the order of the names' bytes.
    pub fn entry(&mut self, heap: &(impl Heap + ?Sized), mut index: u64) -> Result<Option<&Entry>, Error> {
        let entries = self.descend(heap, |branches| {
            branches.iter().position(|branch| index.checked_sub(branch.part.count).map(|rest| index = rest).is_none())
        })?;
        Ok(usize::try_from(index).ok().and_then(|index| entries.get(index)))
    }

    /// Follows the branches that `choose` picks to a page of entries. If it picks none, there are no entries.
    fn descend(
        &mut self,
        heap: &(impl Heap + ?Sized),
        mut choose: impl FnMut(&[Branch]) -> Option<usize>,
    ) -> Result<&[Entry], Error> {
        let mut place = Place { part: self.folder, first: None, next: None };
        for depth in 0..MAX_DEPTH {
            if self.path.get(depth).is_none_or(|(kept, _)| *kept != place) {
                let page = place.read(heap)?;
                self.path.truncate(depth);
                self.path.push((place.clone(), page));
            }
            if let Page::Branches(branches) = &self.path[depth].1
                && let Some(chosen) = choose(branches)
            {
                let next = branches.get(chosen + 1).map(|branch| branch.first.clone()).or(place.next);
                place = Place { part: branches[chosen].part, first: Some(branches[chosen].first.clone()), next };
                continue;
            }
            return Ok(if let Page::Entries(entries) = &self.path[depth].1 { entries } else { &[] });
        }
        Err(Error::Malformed)
    }
}
