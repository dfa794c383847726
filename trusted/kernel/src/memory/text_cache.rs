//! When to patch a file's code, and sharing the result among processes.
//!
//! Patching libc takes as long as two thousand traps, and most programs and libraries make fewer calls than that. So code
//! traps until it has cost what patching would, counting all processes, and only then is patched.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::{Metadata, Timespec};
use cloister_hostcall::streams::Position;
use cloister_hostcall::system::Clock;

use super::mapping::Read;
use super::{Pages, Text};
use crate::fs::FileId;
use crate::prelude::*;

/// How many mappings the cache remembers, and how many bytes of patched code.
const CACHE_SIZE: usize = 256;
const CACHE_BYTES: usize = 64 << 20;
/// A file that changed this recently could change again within the same tick of its clock, unnoticed.
pub const SETTLING_TIME: Duration = Duration::from_millis(20);
/// Patching costs about this many traps, and one more for each so many bytes of code.
const FIXED_COST: usize = 200;
const BYTES_PER_TRAP: usize = 1024;

/// One part of one version of a file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    file: FileId,
    size: u64,
    times: (Timespec, Timespec),
    part: (u64, usize),
}

/// What is known of the code in one part of a file.
pub(super) struct Code {
    key: Key,
    traps: AtomicUsize,
    /// Once patching has been tried, what came of it. The lock is not held while it is tried.
    outcome: Mutex<Option<Option<Arc<Text>>>>,
    /// What the regions that show it unpatched hold, so that they need one host handle between them.
    unpatched: Mutex<Weak<Unpatched>>,
}

/// Code that has not been patched yet, with the means to read its file.
pub(super) struct Unpatched {
    pub code: Arc<Code>,
    pages: Pages,
}

impl Code {
    /// The result of patching, if that has been tried.
    pub fn outcome(&self) -> Option<Option<Arc<Text>>> {
        self.outcome.lock().clone()
    }

    /// The patched form. There is none if it has no site, or if the machine is short of resources.
    pub fn patch(&self, task: &Task, file: Read<'_>) -> Option<Arc<Text>> {
        self.outcome().unwrap_or_else(|| {
            let text = Text::from_file(task, file, self.key.size, self.key.part).ok()?.map(Arc::new);
            let text = self.outcome.lock().get_or_insert(text).clone();
            task.kernel.texts.0.lock().trim();
            text
        })
    }

    /// What a region holds until this is patched. `pages` are those of the whole file.
    pub fn defer(self: &Arc<Self>, pages: &Pages) -> Arc<Unpatched> {
        let mut shared = self.unpatched.lock();
        shared.upgrade().unwrap_or_else(|| {
            let unpatched = Arc::new(Unpatched { code: self.clone(), pages: pages.clone() });
            *shared = Arc::downgrade(&unpatched);
            unpatched
        })
    }

    /// Counts a trap, and says whether patching is now worth its cost.
    pub fn is_hot_after_trap(&self) -> bool {
        self.traps.fetch_add(1, Relaxed) >= FIXED_COST + self.key.part.1 / BYTES_PER_TRAP
    }
}

impl Unpatched {
    /// Does what [`Code::patch`] does.
    pub fn patch(&self, task: &Task) -> Option<Arc<Text>> {
        self.code.patch(task, &|offset, buffer| {
            let length = self.code.key.size.saturating_sub(offset).widen().min(buffer.len());
            let buffer = &mut buffer[..length];
            let mut done = 0;
            while done < length {
                done += match &self.pages {
                    Pages::HostFile(file) => {
                        let count = task.kernel.host.read(
                            file.get(),
                            Position::At(offset + done as u64),
                            &mut buffer[done..],
                        )?;
                        // The file has shrunk since it was mapped.
                        require(count > 0, Errno::EIO).map(|()| count)?
                    }
                    Pages::Object(object) => object.read(offset, buffer).map(|()| length)?,
                    Pages::Paged(file) => file.read(offset, buffer).map(|()| length)?,
                    Pages::Zero | Pages::Code(_) => return Err(Errno::EIO),
                };
            }
            Ok(length)
        })
    }
}

#[derive(Default)]
struct Entries {
    /// Each with the time of its last use.
    known: BTreeMap<Key, (Arc<Code>, u64)>,
    uses: u64,
}

impl Entries {
    fn bytes(&self) -> usize {
        self.known.values().filter_map(|(code, _)| code.outcome().flatten()).map(|text| text.copied.len()).sum()
    }

    fn trim(&mut self) {
        while (self.known.len() > CACHE_SIZE || self.bytes() > CACHE_BYTES)
            && let Some((&oldest, _)) = self.known.iter().min_by_key(|(_, (_, last_use))| *last_use)
        {
            self.known.remove(&oldest);
        }
    }
}

/// The code that has been mapped lately. It holds no file.
#[derive(Default)]
pub struct TextCache(Mutex<Entries>);

impl TextCache {
    /// What is known of part of a file.
    pub(super) fn get(&self, kernel: &Kernel, metadata: &Metadata, pages: &Pages, part: (u64, usize)) -> Arc<Code> {
        let &Metadata { size, modified, changed, .. } = metadata;
        let key = Key { file: metadata.into(), size, times: (modified, changed), part };
        let is_fixed = matches!(pages, Pages::Paged(file) if !file.is_changeable());
        let is_old = !is_fixed && changed < kernel.host.now(Clock::Realtime).saturating_sub(SETTLING_TIME).into();
        // A writer that comes after this look finds the entry, and removes it.
        let entries = &mut *self.0.lock();
        let is_settled = match pages {
            Pages::Paged(_) => is_fixed || is_old && !kernel.vfs.has_writer(metadata),
            _ => is_old && !kernel.vfs.may_change_unseen(metadata),
        };
        entries.uses += 1;
        if let Some((code, last_use)) = entries.known.get_mut(&key).filter(|_| is_settled) {
            *last_use = entries.uses;
            return code.clone();
        }
        let (traps, outcome, unpatched) = Default::default();
        let code = Arc::new(Code { key, traps, outcome, unpatched });
        if is_settled {
            entries.known.insert(key, (code.clone(), entries.uses));
            entries.trim();
        }
        code
    }

    /// Call once a file has a new writer.
    pub fn forget(&self, file: FileId) {
        let (known, first) = (&mut self.0.lock().known, Key { file, size: 0, times: Default::default(), part: (0, 0) });
        while let Some((&key, _)) = known.range(first..).next().filter(|(key, _)| key.file == file) {
            known.remove(&key);
        }
    }
}
