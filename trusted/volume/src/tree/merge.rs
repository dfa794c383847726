//! Makes a new tree from an old one and a batch of changes, in one pass. The old one stays whole.

use core::mem::take;

use super::Tree;
use super::entry::{self, Changes, Entry};
use super::node::{self, CAPACITY, Cache, Link, Node};
use crate::device::{Device, Pointer};
use crate::prelude::*;

/// How many blocks a lane takes at a time, which is about how far apart the copies of a node lie.
const LANE_BLOCKS: u64 = 32;

type Change<'a> = (&'a Vec<u8>, &'a Option<Vec<u8>>);

/// The most blocks that a merge takes, if its changes have so many bytes and lie below so many nodes.
pub fn blocks_to_merge(nodes: usize, bytes: usize) -> u64 {
    // Each node may split, new nodes are at least half full and need parents, and the tree may gain levels.
    let written = 2 * nodes + bytes / (CAPACITY / 3) + 4;
    2 * (written as u64 + LANE_BLOCKS)
}

/// Gives so many free blocks.
pub type Supply<'a> = dyn FnMut(u64) -> Result<Vec<u64>> + 'a;

/// A new tree.
pub struct Merged {
    pub top: Link,
    /// The blocks that only the old tree uses.
    pub replaced: Vec<u64>,
    /// The blocks that were taken and not used.
    pub spare: Vec<u64>,
}

impl Tree {
    /// Writes the tree that results from `changes`.
    pub fn merge(&self, device: &Device, changes: &Changes, supply: &mut Supply<'_>) -> Result<Merged> {
        let mut merge = Merge { device, supply, cache: &self.cache, lanes: Default::default(), replaced: vec![] };
        let top = merge.run(self.top, &changes.iter().collect::<Vec<_>>())?;
        let spare = merge.lanes.iter().flat_map(|lane| &lane.addresses[lane.used()..]).copied().collect();
        Ok(Merged { top, replaced: merge.replaced, spare })
    }
}

/// Gathers the first or the second copies of new nodes, to write them together.
#[derive(Default)]
struct Lane {
    addresses: Vec<u64>,
    blocks: Vec<u8>,
}

impl Lane {
    fn used(&self) -> usize {
        self.blocks.len() / BLOCK_SIZE
    }

    fn write(&self, device: &Device) -> Result<()> {
        device.write(&self.addresses[..self.used()], &self.blocks)
    }
}

struct Merge<'a> {
    device: &'a Device,
    supply: &'a mut Supply<'a>,
    cache: &'a Cache,
    lanes: [Lane; 2],
    replaced: Vec<u64>,
}

impl Merge<'_> {
    fn run(&mut self, top: Option<Link>, changes: &[Change<'_>]) -> Result<Link> {
        let node = top.map_or_else(|| Ok(Arc::default()), |top| self.cache.load(self.device, &top, None))?;
        self.replaced.extend(top.iter().flatten().map(|copy| copy.address.get()));
        let (mut level, mut entries) = (node.level, self.rewrite(&node, changes)?);
        while level == 0 || entries.len() > 1 {
            entries = self.pack(level, entries)?;
            level += 1;
        }
        self.lanes.iter().try_for_each(|lane| lane.write(self.device))?;
        node::link(&entries.first().ok_or(Error::Damaged)?.1)
    }

    /// The entries that `node` has after `changes`, however many they are.
    fn rewrite(&mut self, node: &Node, mut changes: &[Change<'_>]) -> Result<Vec<Entry>> {
        if node.level == 0 {
            return Ok(entry::overlay(entry::borrowed(&node.entries), changes.iter().copied())
                .map(entry::owned)
                .collect());
        }
        // `loose` has the entries of neighbours that changed, which are packed together.
        let (mut entries, mut loose) = (Vec::new(), Vec::new());
        for (at, entry) in node.entries.iter().enumerate() {
            let until = node.entries.get(at + 1).map(|(key, _)| key);
            let own;
            (own, changes) = changes.split_at(changes.partition_point(|(key, _)| until.is_none_or(|next| *key < next)));
            let link = node::link(&entry.1)?;
            let child = if !own.is_empty() {
                Some(self.cache.load(self.device, &link, Some(node))?)
            } else if (1..CAPACITY / 4).contains(&size(&loose)) {
                // What would make a nearly empty node joins this one, unless this one is damaged.
                self.cache.load(self.device, &link, Some(node)).ok()
            } else {
                None
            };
            if let Some(child) = child {
                self.replaced.extend(link.map(|copy| copy.address.get()));
                loose.extend(self.rewrite(&child, own)?);
            } else {
                entries.extend(self.pack(node.level - 1, take(&mut loose))?);
                entries.push(entry.clone());
            }
        }
        entries.extend(self.pack(node.level - 1, loose)?);
        Ok(entries)
    }

    /// Spreads entries evenly over new nodes, and returns the entries that lead to those.
    fn pack(&mut self, level: u8, entries: Vec<Entry>) -> Result<Vec<Entry>> {
        let (mut left, mut entries, mut links) = (size(&entries), entries.into_iter().peekable(), Vec::new());
        while let Some((first, _)) = entries.peek() {
            let (first, share) = (first.clone(), left.div_ceil(left.div_ceil(CAPACITY)));
            let (mut node, mut filled) = (Node { level, entries: Vec::new() }, 0);
            while let Some(entry) = entries.next_if(|next| filled < share && filled + size_of_entry(next) <= CAPACITY) {
                filled += size_of_entry(&entry);
                node.entries.push(entry);
            }
            left -= filled;
            let block = node.encode();
            let link = [self.place(0, &block)?, self.place(1, &block)?];
            self.cache.insert(&link, Arc::new(node));
            links.push((first, link.as_bytes().to_vec()));
        }
        Ok(links)
    }

    fn place(&mut self, copy: usize, block: &[u8]) -> Result<Pointer> {
        let lane = &mut self.lanes[copy];
        if lane.used() == lane.addresses.len() {
            lane.write(self.device)?;
            lane.blocks.clear();
            lane.addresses = (self.supply)(LANE_BLOCKS)?;
        }
        let at = lane.used();
        lane.blocks.extend_from_slice(block);
        Ok(self.device.seal(&lane.addresses[at..=at], &mut lane.blocks[at * BLOCK_SIZE..])?[0])
    }
}

fn size_of_entry((key, value): &Entry) -> usize {
    entry::size(key, Some(value))
}

fn size(entries: &[Entry]) -> usize {
    entries.iter().map(size_of_entry).sum()
}
