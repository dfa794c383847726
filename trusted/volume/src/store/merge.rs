//! Merging the changes into the tree, while others go on reading and making more.

use core::mem::take;

use super::Store;
use crate::prelude::*;
use crate::tree::entry::Changes;
use crate::tree::{Link, Merged, blocks_to_merge};

impl Store {
    /// The most nodes that merging the changes will replace, with so many more `keys` below so many more `nodes`.
    pub(super) fn nodes_to_merge(&self, nodes: usize, keys: usize) -> usize {
        // In the tree that a merge is making, each key may turn out to have a leaf and a parent of its own.
        self.touched.len() + nodes + if self.merging.is_empty() { 0 } else { 2 * (self.changes.len() + keys) }
    }

    /// The blocks that must stay free, for the merge that is under way and for the next.
    pub(super) fn room_to_merge(&self) -> u64 {
        self.merging_room + blocks_to_merge(self.nodes_to_merge(0, 0), self.change_bytes)
    }

    /// Writes the changes so far into a new tree, and returns its top and the sequence number of its state. The nodes
    /// that it replaces are retired with that state. The caller keeps others from committing.
    ///
    /// A failure loses no change, but forgets which are not in the log.
    pub fn merge(store: &Mutex<Self>) -> Result<(Link, u64)> {
        let (changes, tree, device, sequence) = {
            let mut store = store.lock();
            store.refusal.map_or(Ok(()), Err)?;
            (store.begin_merge(), store.tree.clone(), store.device.clone(), store.sequence)
        };
        if changes.is_empty() {
            return Ok((tree.top.ok_or(Error::Damaged)?, sequence));
        }
        let mut taken = Vec::new();
        let merged = tree.merge(&device, &changes, &mut |count| {
            let mut store = store.lock();
            store.merging_room = store.merging_room.saturating_sub(count);
            store.space.take(&device, count).inspect(|addresses| taken.extend(addresses))
        });
        let top = store.lock().end_merge(merged, &taken);
        top.map(|top| (top, sequence))
    }

    fn begin_merge(&mut self) -> Arc<Changes> {
        self.merging_room = if self.changes.is_empty() { 0 } else { self.room_to_merge() };
        self.merging = Arc::new(take(&mut self.changes));
        (self.change_bytes, self.releasing) = (0, self.retired.len());
        self.touched.clear();
        self.unlogged.clear();
        self.merging.clone()
    }

    fn end_merge(&mut self, merged: Result<Merged>, taken: &[u64]) -> Result<Link> {
        let merging = take(&mut self.merging);
        let top = match merged {
            Ok(Merged { top, replaced, spare }) => {
                self.space.release(&spare);
                let earlier = self.releasing;
                self.releasing += replaced.len();
                self.retired.splice(earlier..earlier, replaced);
                Ok(*self.tree.top.insert(top))
            }
            Err(error) => {
                self.space.release(taken);
                let newer = take(&mut self.changes);
                (self.change_bytes, self.releasing) = (0, 0);
                self.absorb(Changes::clone(&merging).into_iter().chain(newer));
                Err(error)
            }
        };
        self.merging_room = 0;
        // A leaf that has been damaged since is the next merge's to report.
        self.find_touched().ok();
        top
    }

    /// Works out afresh which nodes merging the changes will replace. It fails if one of them cannot be read.
    pub(super) fn find_touched(&mut self) -> Result<()> {
        self.touched.clear();
        let locate = |key: &Vec<u8>| {
            self.tree.locate(&self.device, key, |link| _ = self.touched.insert(link[0].address.get())).leaf.map(drop)
        };
        self.changes.keys().map(locate).fold(Ok(()), Result::and)
    }
}
