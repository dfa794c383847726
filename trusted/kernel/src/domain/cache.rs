//! Keeping what was verified, for as long as its file stays the same.

use core::any::Any;
use core::ops::Deref;

use cloister_platform::sync::Once;

use super::room_for;
use super::source::{Edition, Source};
use crate::fs::FileId;
use crate::prelude::*;
use crate::quota::Share;

/// How many things the cache keeps, each of which may hold a few host handles, and how many bytes.
const MOST_ENTRIES: usize = 128;
const MOST_BYTES: usize = 256 << 20;

/// What was made of a file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// All that `execve` needs.
    Program,
    /// The code at this offset, of this length.
    Piece(u64, usize),
}

/// Something that holds copies of a file's pages.
pub struct Kept<T> {
    bytes: usize,
    charge: Mutex<Weak<Share>>,
    value: T,
}

impl<T> Kept<T> {
    /// A value that holds so many bytes.
    pub fn new(value: T, bytes: usize) -> Arc<Self> {
        Arc::new(Self { bytes, charge: Mutex::default(), value })
    }

    /// What a mapping of it holds, so that the copies count once against the application's memory while they are in use.
    pub fn charge(&self, kernel: &Kernel) -> Result<Arc<Share>> {
        let mut held = self.charge.lock();
        if let Some(share) = held.upgrade() {
            return Ok(share);
        }
        let share = Arc::new(room_for(kernel, self.bytes)?);
        *held = Arc::downgrade(&share);
        Ok(share)
    }
}

impl<T> Deref for Kept<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// Where a [`Kept`] and its size go once it has been made.
type Place = Once<(Arc<dyn Any + Send + Sync>, usize)>;

#[derive(Default)]
struct Entries {
    /// Each with the time of its last use.
    known: BTreeMap<(Edition, Subject), (Arc<Place>, u64)>,
    uses: u64,
}

impl Entries {
    fn trim(&mut self) {
        let bytes =
            |this: &Self| this.known.values().filter_map(|(place, _)| place.get()).map(|it| it.1).sum::<usize>();
        while (self.known.len() > MOST_ENTRIES || bytes(self) > MOST_BYTES)
            && let Some((&oldest, _)) = self.known.iter().min_by_key(|(_, (_, last_use))| *last_use)
        {
            self.known.remove(&oldest);
        }
    }
}

/// The programs and libraries that domains have run lately. It holds no file, and its lock is the last one taken.
#[derive(Default)]
pub struct CodeCache(Mutex<Entries>);

impl CodeCache {
    /// What was made of this version of the file, if that is still here.
    pub fn find<T: Any + Send + Sync>(&self, source: &Source<'_>, subject: Subject) -> Option<Arc<Kept<T>>> {
        let entries = &mut *self.0.lock();
        let (place, last_use) = entries.known.get_mut(&(source.edition(), subject))?;
        entries.uses += 1;
        *last_use = entries.uses;
        place.get()?.0.clone().downcast().ok()
    }

    /// Has `make` read the file, and keeps the result if a change to the file would be noticed.
    pub fn make<T: Any + Send + Sync, E>(
        &self,
        source: &Source<'_>,
        subject: Subject,
        make: impl FnOnce() -> Result<Arc<Kept<T>>, E>,
    ) -> Result<Arc<Kept<T>>, E> {
        // The place is entered first, so that a writer which comes and goes during the reading takes it out again.
        let (edition, place) = (source.edition(), Arc::<Place>::default());
        let mut entries = self.0.lock();
        entries.uses += 1;
        let now = entries.uses;
        entries.known.retain(|(old, _), _| (old.file, old.mount) != (edition.file, edition.mount) || *old == edition);
        entries.known.insert((edition, subject), (place.clone(), now));
        drop(entries);

        let is_settled = source.is_settled();
        let made = make();
        let mut entries = self.0.lock();
        match made.as_ref().ok().filter(|_| is_settled) {
            Some(kept) => _ = place.call_once(|| (kept.clone(), kept.bytes)),
            None => entries.known.retain(|_, (other, _)| !Arc::ptr_eq(other, &place)),
        }
        entries.trim();
        made
    }

    /// Call once a file has a new writer.
    pub fn forget(&self, file: FileId) {
        let (known, first) = (&mut self.0.lock().known, (Edition::first_of(file), Subject::Program));
        while let Some((&key, _)) = known.range(first..).next().filter(|((edition, _), _)| edition.file == file) {
            known.remove(&key);
        }
    }
}
