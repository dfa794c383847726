//! The folders that a task's paths have led to lately, so that the next path through one of them skips the walk.

use core::cell::RefCell;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::Location;
use crate::prelude::*;

const SLOTS: usize = 16;

/// Counts the changes after which a path could lead elsewhere, or be forbidden.
static SHAPE: AtomicU64 = AtomicU64::new(0);

/// Ends every task's shortcuts. Call it once a folder or link has moved, gone, been covered or changed its permissions.
pub(super) fn outdate() {
    SHAPE.fetch_add(1, Release);
}

/// The present count of such changes. Read it before a walk.
pub(super) fn shape() -> u64 {
    SHAPE.load(Acquire)
}

/// What a walk found, and what it went through.
#[derive(Clone)]
pub(super) struct Outcome {
    /// A folder that the task may search.
    pub folder: Location,
    pub links: u32,
    pub is_led_by_host: bool,
    /// If others can change a name on the way, the epoch for which that is believed.
    pub epoch: Option<u64>,
}

struct Shortcut {
    start: Location,
    path: Vec<u8>,
    shape: u64,
    outcome: Outcome,
}

/// One task's. They hold only for the credentials that it had.
#[derive(Default)]
pub struct Shortcuts(RefCell<[Option<Box<Shortcut>>; SLOTS]>);

fn slot(path: &[u8]) -> usize {
    path.iter().rev().take(8).fold(path.len(), |sum, &byte| sum * 3 + usize::from(byte)) % SLOTS
}

impl Shortcuts {
    /// Where `path` led from `start`, unless that may have changed.
    pub(super) fn find(&self, start: &Location, path: &[u8]) -> Option<Outcome> {
        let slots = self.0.borrow();
        let known = slots[slot(path)].as_ref()?;
        (known.shape == shape() && known.start == *start && known.path == path).then(|| known.outcome.clone())
    }

    /// Remembers a walk that began at this `shape`.
    pub(super) fn add(&self, start: &Location, path: &[u8], shape: u64, outcome: Outcome) {
        let new = Box::new(Shortcut { start: start.clone(), path: path.into(), shape, outcome });
        let old = self.0.borrow_mut()[slot(path)].replace(new);
        drop(old);
    }

    /// Forgets them all.
    pub fn clear(&self) {
        self.0.take();
    }
}
