//! The names in a folder.

use super::node::TmpNode;
use crate::fs::{Listed, Visitor};
use crate::prelude::*;
use crate::quota::Share;

/// The position of a folder's first name. Later names get lower ones, so a listing shows the newest first, and one that
/// is under way never meets a name again after a rename.
const FIRST_POSITION: u64 = 1 << 62;

struct Name {
    position: u64,
    node: Arc<TmpNode>,
    /// What a further name of a file costs.
    share: Option<Share>,
}

#[derive(Default)]
pub struct Names {
    by_name: BTreeMap<Arc<[u8]>, Name>,
    by_position: BTreeMap<u64, Arc<[u8]>>,
    added: u64,
}

impl Names {
    pub fn count(&self) -> usize {
        self.by_name.len()
    }

    pub fn get(&self, name: &[u8]) -> Result<&Arc<TmpNode>> {
        self.by_name.get(name).map(|name| &name.node).ok_or(Errno::ENOENT)
    }

    /// Makes `name` lead to `node`. If the name exists it keeps its position, and this returns what it led to.
    pub fn insert(&mut self, name: &[u8], node: Arc<TmpNode>, share: Option<Share>) -> Option<Arc<TmpNode>> {
        if let Some(known) = self.by_name.get_mut(name) {
            known.share = share;
            return Some(core::mem::replace(&mut known.node, node));
        }
        let (name, position) = (Arc::<[u8]>::from(name), FIRST_POSITION - self.added);
        self.added += 1;
        self.by_position.insert(position, name.clone());
        self.by_name.insert(name, Name { position, node, share });
        None
    }

    /// Takes what a name costs, to move it with the name.
    pub fn take_share(&mut self, name: &[u8]) -> Option<Share> {
        self.by_name.get_mut(name)?.share.take()
    }

    pub fn remove(&mut self, name: &[u8]) {
        if let Some(name) = self.by_name.remove(name) {
            self.by_position.remove(&name.position);
        }
    }

    pub fn list(&self, from: u64, visit: &mut Visitor<'_>) {
        for (position, name) in self.by_position.range(from..) {
            let Ok(node) = self.get(name) else { continue };
            if !visit(Listed { name, inode: node.inode, kind: node.kind, next: position + 1 }) {
                break;
            }
        }
    }
}
