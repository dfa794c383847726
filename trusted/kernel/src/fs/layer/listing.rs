//! Listing a folder.
//!
//! Where a lower folder shows through, a name's position is a digest of the name. So it keeps its place when it is copied
//! up, and whatever else comes and goes. Any other folder is listed as the volume lists it, with no memory of its names.

use cloister_abi::FileKind;

use super::lower::Lower;
use super::marks;
use super::node::LayerNode;
use crate::fs::{Listed, Visitor};
use crate::prelude::*;

/// The names that the two folders had at one moment, by position, each with its type in the lower one if it is there.
pub type Snapshot = Arc<BTreeMap<(u64, Arc<[u8]>), Option<FileKind>>>;

impl LayerNode {
    pub fn list_names(&self, task: &Task, from: u64, visit: &mut Visitor<'_>) -> Result<()> {
        let mut show = |name: &[u8], lower, next| -> Result<Option<bool>> {
            let found = self.identify(task, name, lower)?;
            Ok(found.map(|(inode, kind)| visit(Listed { name, inode, kind, next })))
        };
        let Some(lower) = self.lower() else {
            let upper = self.upper.get().ok_or(Errno::ESTALE)?;
            return upper.visit_names(task, from, |name, next| Ok(show(&name, None, next)? != Some(false)));
        };
        let known = self.snapshot.lock().clone().filter(|_| from > 0);
        let snapshot = known.map_or_else(|| self.take_snapshot(task, &lower), Ok)?;
        let mut is_at_end = true;
        for ((position, name), kind) in snapshot.range((from, Arc::default())..) {
            let taken = show(name, kind.map(|kind| (&lower, kind)), position + 1)?;
            is_at_end &= taken.is_none();
            if taken == Some(false) {
                break;
            }
        }
        if is_at_end {
            *self.snapshot.lock() = None;
        }
        Ok(())
    }

    fn take_snapshot(&self, task: &Task, lower: &Lower) -> Result<Snapshot> {
        // Under the lock, so that an older one never replaces a newer.
        let mut kept = self.snapshot.lock();
        let place = |name: Arc<[u8]>| (marks::short_digest(&[&name]), name);
        let mut names: BTreeMap<_, _> =
            lower.names(task)?.into_iter().map(|(name, kind)| (place(name), Some(kind))).collect();
        if let Some(upper) = self.upper.get() {
            upper.visit_names(task, 0, |name, _| {
                names.entry(place(name)).or_default();
                Ok(true)
            })?;
        }
        Ok(kept.insert(Arc::new(names)).clone())
    }

    /// The number and type of the file that a name shows now. `lower` is what the lower folder listed there.
    fn identify(&self, task: &Task, name: &[u8], lower: Option<(&Lower, FileKind)>) -> Result<Option<(u64, FileKind)>> {
        let _names = self.names.lock();
        if let Some((upper, metadata)) = self.upper_child(task, name)? {
            let number = marks::origin(task, &upper)?.map_or(metadata.inode, |origin| origin.number);
            return Ok(Some((number, metadata.kind())));
        }
        let Some((folder, listed)) = lower else { return Ok(None) };
        let kind = match listed {
            FileKind::Anonymous => self.lower_child(task, name)?.map(|(_, metadata)| metadata.kind()),
            kind => (!self.has_whiteout(task, name)?).then_some(kind),
        };
        Ok(kind.map(|kind| (marks::lower_number(kind, &folder.path_of(name)), kind)))
    }
}
