//! A set that a flood cannot make large.

use std::collections::HashSet;
use std::hash::Hash;

/// At least this many of the latest members are remembered.
pub const GENERATION: usize = 16 * 1024;

pub struct Recent<T> {
    newer: HashSet<T>,
    older: HashSet<T>,
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self { newer: HashSet::new(), older: HashSet::new() }
    }
}

impl<T: Eq + Hash> Recent<T> {
    pub fn insert(&mut self, member: T) {
        if self.newer.len() == GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(member);
    }

    pub fn contains(&self, member: &T) -> bool {
        self.newer.contains(member) || self.older.contains(member)
    }
}
