//! The files of the volume that keeps the layer. No path leads to them.

use core::ops::Deref;

use cloister_abi::Metadata;

use super::optional;
use crate::fs::entry::Link;
use crate::fs::{Entry, Found, Hold, Listed, Location, Move, Update};
use crate::prelude::*;

/// How many names are listed at a time.
const BATCH: usize = 128;

/// A file of the volume. It stays usable after it loses its names.
#[derive(Clone)]
pub struct Upper {
    location: Location,
    _hold: Hold,
}

impl Deref for Upper {
    type Target = Location;

    fn deref(&self) -> &Location {
        &self.location
    }
}

impl Upper {
    pub fn new(task: &Task, location: Location) -> Result<Self> {
        Ok(Self { _hold: location.hold(task)?, location })
    }

    /// Another file of the same volume.
    pub fn admit(&self, task: &Task, found: Found) -> Result<Self> {
        Self::new(task, self.with(Entry::new(found, Link::default())))
    }

    pub fn child(&self, task: &Task, name: &[u8]) -> Result<Option<(Self, Metadata)>> {
        let Some(found) = optional(self.entry.node.lookup(self.at(task), name), Errno::ENOENT)? else {
            return Ok(None);
        };
        let metadata = found.metadata;
        Ok(Some((self.admit(task, found)?, metadata)))
    }

    /// The next few names in this folder, each with the position after it. There are none only at the end.
    pub fn names(&self, task: &Task, from: u64) -> Result<Vec<(Arc<[u8]>, u64)>> {
        let mut names = Vec::new();
        self.entry.node.list(self.at(task), from, &mut |Listed { name, next, .. }| {
            names.push((name.into(), next));
            names.len() < BATCH
        })?;
        Ok(names)
    }

    /// Shows `visit` the names from a position on, for as long as it returns true. It may call the volume.
    pub fn visit_names(
        &self,
        task: &Task,
        mut from: u64,
        mut visit: impl FnMut(Arc<[u8]>, u64) -> Result<bool>,
    ) -> Result<()> {
        loop {
            let names = self.names(task, from)?;
            let Some(&(_, end)) = names.last() else { return Ok(()) };
            for (name, next) in names {
                if !visit(name, next)? {
                    return Ok(());
                }
            }
            from = end;
        }
    }

    pub fn remove(&self, task: &Task, name: &[u8], is_folder: bool) -> Result<()> {
        self.entry.node.remove(self.at(task), name, is_folder)
    }

    pub fn rename(&self, task: &Task, name: &[u8], (folder, new_name): (&Self, &[u8]), flags: u32) -> Result<()> {
        self.entry.node.rename(self.at(task), Move { name, folder: &folder.entry, new_name, flags })
    }

    pub fn update(&self, task: &Task, update: Update) -> Result<()> {
        self.entry.node.update(self.at(task), update)
    }
}
