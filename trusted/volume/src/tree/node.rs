//! One node of the tree, and the cache of them.

use core::mem::{replace, take};

use super::entry::{self, Entry};
use crate::cipher::Tag;
use crate::device::{Device, Pointer};
use crate::prelude::*;

/// The bytes that a node has for entries, after its level.
pub const CAPACITY: usize = BLOCK_SIZE - 1;
/// No disk holds a tree this tall.
const MAX_LEVEL: u8 = 24;

/// Where the two copies of a node are. They are sealed separately, so the host cannot tell them from contents.
pub type Link = [Pointer; 2];

pub fn link(value: &[u8]) -> Result<Link> {
    Link::read_from_bytes(value).map_err(|_| Error::Damaged)
}

/// A leaf, at level 0, holds records. Any other node holds the first key of each child and a link to it.
#[derive(Default)]
pub struct Node {
    pub level: u8,
    pub entries: Vec<Entry>,
}

impl Node {
    pub fn encode(&self) -> Vec<u8> {
        let mut block = Vec::with_capacity(BLOCK_SIZE);
        block.push(self.level);
        self.entries.iter().for_each(|(key, value)| entry::encode(&mut block, key, Some(value)));
        block.resize(BLOCK_SIZE, 0);
        block
    }

    fn read(device: &Device, pointer: Pointer) -> Result<Self> {
        let mut block = [0; BLOCK_SIZE];
        device.read(&[Some(pointer)], &mut block)?;
        let entries = entry::decode(&block[1..])?.into_iter().map(|(key, value)| Some((key, value?)));
        let node = Self { level: block[0], entries: entries.collect::<Option<_>>().ok_or(Error::Damaged)? };
        sound(node.level <= MAX_LEVEL && !node.entries.is_empty()).map(|()| node)
    }

    /// How many entries have a key below `key`.
    pub fn below(&self, key: &[u8]) -> usize {
        self.entries.partition_point(|(other, _)| other.as_slice() < key)
    }

    /// The child that holds `key`. The first also takes keys below its own.
    pub fn child_for(&self, key: &[u8]) -> usize {
        self.entries.partition_point(|(first, _)| first.as_slice() <= key).saturating_sub(1)
    }
}

/// The nodes that were used lately. A tag names one writing of a node, so nothing here is ever out of date.
pub struct Cache {
    /// The recent ones, and the earlier ones.
    nodes: Mutex<[BTreeMap<Tag, Arc<Node>>; 2]>,
    capacity: usize,
}

impl Cache {
    pub fn new(capacity: usize) -> Self {
        Self { nodes: Mutex::default(), capacity }
    }

    pub fn insert(&self, link: &Link, node: Arc<Node>) {
        let mut nodes = self.nodes.lock();
        let [recent, earlier] = &mut *nodes;
        let oldest = (recent.len() >= self.capacity / 2).then(|| replace(earlier, take(recent)));
        recent.insert(link[0].seal.tag, node);
        drop(nodes);
        drop(oldest);
    }

    /// A node, from either copy. `parent` is the node that links to it.
    pub fn load(&self, device: &Device, link: &Link, parent: Option<&Node>) -> Result<Arc<Node>> {
        let recent = self.nodes.lock()[0].get(&link[0].seal.tag).cloned();
        let node = if let Some(node) = recent {
            node
        } else {
            let earlier = self.nodes.lock()[1].remove(&link[0].seal.tag);
            let read = || Node::read(device, link[0]).or_else(|_| Node::read(device, link[1])).map(Arc::new);
            let node = earlier.map_or_else(read, Ok)?;
            self.insert(link, node.clone());
            node
        };
        sound(parent.is_none_or(|parent| parent.level == node.level + 1)).map(|()| node)
    }
}
