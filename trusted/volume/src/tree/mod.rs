//! A B+ tree of sealed blocks. Its top link authenticates all of it.

pub mod entry;
mod merge;
mod node;

pub use merge::{Merged, blocks_to_merge};
pub use node::Link;
use node::{Cache, Node};

use crate::device::Device;
use crate::prelude::*;

#[derive(Clone)]
pub struct Tree {
    /// Only a volume that is being made has none.
    pub top: Option<Link>,
    cache: Arc<Cache>,
}

/// The leaf where a key is or would be.
pub struct Place {
    pub leaf: Result<Arc<Node>>,
    /// The entry that leads to what comes after this leaf, or after the node that could not be read.
    next: Option<(Arc<Node>, usize)>,
}

impl Place {
    /// The first key that belongs elsewhere. It is above the one that was looked for.
    pub fn until(&self) -> Option<&[u8]> {
        self.next.as_ref().map(|(node, at)| node.entries[*at].0.as_slice())
    }
}

impl Tree {
    pub fn new(top: Option<Link>, cached_nodes: usize) -> Self {
        Self { top, cache: Arc::new(Cache::new(cached_nodes)) }
    }

    /// Goes down to the leaf for `key`, and shows `visit` each link on the way.
    pub fn locate(&self, device: &Device, key: &[u8], mut visit: impl FnMut(&Link)) -> Place {
        let mut next = None;
        let mut descend = |top| {
            visit(&top);
            let mut node = self.cache.load(device, &top, None)?;
            while node.level > 0 {
                let at = node.child_for(key);
                if at + 1 < node.entries.len() {
                    next = Some((node.clone(), at + 1));
                }
                let link = node::link(&node.entries[at].1)?;
                visit(&link);
                node = self.cache.load(device, &link, Some(&node))?;
            }
            Ok(node)
        };
        let leaf = self.top.map_or_else(|| Ok(Arc::default()), &mut descend);
        Place { leaf, next }
    }

    pub fn get(&self, device: &Device, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let leaf = self.locate(device, key, |_| {}).leaf?;
        Ok(leaf.entries.get(leaf.below(key)).filter(|(found, _)| found == key).map(|(_, value)| value.clone()))
    }

    /// Shows `visit` the link to every node, without reading the leaves. It says whether to go below that node.
    pub fn walk(&self, device: &Device, visit: &mut dyn FnMut(&Link) -> Result<bool>) -> Result<()> {
        match self.top {
            Some(top) if visit(&top)? => {
                let node = self.cache.load(device, &top, None)?;
                self.walk_below(device, &node, visit)
            }
            _ => Ok(()),
        }
    }

    fn walk_below(&self, device: &Device, node: &Node, visit: &mut dyn FnMut(&Link) -> Result<bool>) -> Result<()> {
        for (_, value) in node.entries.iter().filter(|_| node.level > 0) {
            let link = node::link(value)?;
            if visit(&link)? && node.level > 1 {
                let child = self.cache.load(device, &link, Some(node))?;
                self.walk_below(device, &child, visit)?;
            }
        }
        Ok(())
    }
}
