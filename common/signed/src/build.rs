//! Writes a heap. The same calls give the same bytes.

use alloc::vec::Vec;
use core::mem;

use serde::Serialize;

use crate::hash::{hash_block, hash_file, hash_page};
use crate::listing::{Branch, Page};
use crate::tree::{BLOCK, HASH, widths};
use crate::{CHUNK, Contents, Entry, Folder, Hash, Kind, Node, Time, hash_chunk};

/// A page ends with the item that takes it to this length. A lookup hashes a page at each depth, so they are small.
const FULL_PAGE: usize = 2048;

/// Where a heap is written. One that can fail keeps its error for its owner to ask about at the end.
pub trait Sink {
    /// Puts `bytes` at `offset`, which may be past the end.
    fn write(&mut self, offset: u64, bytes: &[u8]);
}

impl Sink for Vec<u8> {
    fn write(&mut self, offset: u64, bytes: &[u8]) {
        let start = usize::try_from(offset).unwrap_or(usize::MAX);
        self.resize(self.len().max(start + bytes.len()), 0);
        self[start..][..bytes.len()].copy_from_slice(bytes);
    }
}

/// Writes trees and listings, children before their folders.
#[derive(Debug)]
pub struct Builder<S> {
    sink: S,
    length: u64,
    nodes: u64,
}

impl<S: Sink> Builder<S> {
    /// Starts an empty heap.
    pub fn new(sink: S) -> Self {
        Self { sink, length: 0, nodes: 0 }
    }

    /// Ends the heap.
    pub fn into_heap(self) -> S {
        self.sink
    }

    /// A node with the next number. Root owns it, and its time is zero.
    pub fn node(&mut self, mode: u16, kind: Kind) -> Node {
        self.nodes += 1;
        Node { number: self.nodes, mode, uid: 0, gid: 0, modified: Time::default(), kind }
    }

    /// Writes the tree of a file that is in memory.
    pub fn contents(&mut self, bytes: &[u8]) -> Contents {
        let mut tree = self.tree(bytes.len() as u64);
        for chunk in bytes.chunks(CHUNK) {
            tree.push(hash_chunk(chunk));
        }
        tree.finish()
    }

    /// Starts the tree of a file of `size` bytes.
    pub fn tree(&mut self, size: u64) -> TreeBuilder<'_, S> {
        let contents = Contents { size, offset: self.length, hash: hash_file(size, &hash_chunk(&[])) };
        let level = |width| {
            let offset = self.length;
            self.length += width * HASH;
            OpenLevel { offset, missing: width, block: Vec::new() }
        };
        TreeBuilder { contents, levels: widths(size).map(level).collect(), sink: &mut self.sink }
    }

    /// Writes the listing of a folder. The entries may come in any order.
    pub fn folder(&mut self, mut entries: Vec<Entry>) -> Folder {
        entries.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        let mut branches = self.pages(entries, Page::Entries);
        while branches.len() > 1 {
            branches = self.pages(branches, Page::Branches);
        }
        branches.pop().map_or_else(|| self.page(&Page::Entries(Vec::new())).part, |top| top.part)
    }

    /// Writes one depth of a listing.
    fn pages<T: Serialize>(&mut self, items: Vec<T>, wrap: fn(Vec<T>) -> Page) -> Vec<Branch> {
        let (mut branches, mut page, mut length) = (Vec::new(), Vec::new(), 0);
        let mut items = items.into_iter();
        while let Some(item) = items.next() {
            length += encode(&item).len();
            page.push(item);
            if length >= FULL_PAGE || items.len() == 0 {
                branches.push(self.page(&wrap(mem::take(&mut page))));
                length = 0;
            }
        }
        branches
    }

    pub(crate) fn page(&mut self, page: &Page) -> Branch {
        let first = page.names().next().unwrap_or_default().into();
        Branch { first, part: self.raw_page(page.count(), &encode(page)) }
    }

    pub(crate) fn raw_page(&mut self, count: u64, bytes: &[u8]) -> Folder {
        let offset = self.length;
        self.sink.write(offset, bytes);
        self.length += bytes.len() as u64;
        Folder { count, offset, length: bytes.len().try_into().unwrap_or(u32::MAX), hash: hash_page(bytes) }
    }
}

/// Plain data in memory always encodes.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).unwrap_or_default()
}

/// Writes one file's tree, and holds one block of each level however long the file is.
#[derive(Debug)]
pub struct TreeBuilder<'a, S> {
    sink: &'a mut S,
    contents: Contents,
    levels: Vec<OpenLevel>,
}

#[derive(Debug)]
struct OpenLevel {
    /// Where `block` goes.
    offset: u64,
    /// How many hashes the level still lacks.
    missing: u64,
    block: Vec<Hash>,
}

impl<S: Sink> TreeBuilder<'_, S> {
    /// Adds the [`hash_chunk`] of the next chunk.
    pub fn push(&mut self, mut hash: Hash) {
        for level in &mut self.levels {
            level.block.push(hash);
            level.missing -= 1;
            if level.missing > 0 && (level.block.len() as u64) < BLOCK {
                return;
            }
            self.sink.write(level.offset, level.block.as_flattened());
            level.offset += BLOCK * HASH;
            hash = hash_block(&level.block);
            level.block.clear();
        }
        self.contents.hash = hash_file(self.contents.size, &hash);
    }

    /// Ends the tree, once every chunk has been added.
    pub fn finish(self) -> Contents {
        self.contents
    }
}
