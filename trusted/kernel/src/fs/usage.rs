//! Who has a file open, and who of those writes it or runs it. The two exclude each other.

use cloister_abi::FileKind;

use super::{FileId, Location};
use crate::prelude::*;
use crate::wait::WaitQueue;

/// The flag of an open file that is a running program. It is Linux's `__FMODE_EXEC`, which no program can ask for.
pub const RUNNING: u32 = 0x20;

/// The flag of a file that the kernel opens for a moment, so that watchers hear of no opening or closing. It is Linux's
/// `__FMODE_NONOTIFY`.
pub const UNSEEN: u32 = 0x400_0000;

#[derive(Clone, Copy, Default)]
struct Count {
    opens: usize,
    /// The number of writers, or less than zero the number of programs that run it.
    writers: isize,
}

/// The counts of the regular files and FIFOs that are open.
#[derive(Default)]
pub struct Usage {
    counts: Mutex<BTreeMap<FileId, Count>>,
    /// Woken when a FIFO is opened.
    pub fifo_opened: WaitQueue,
    /// The FIFOs whose readers wait for a writer: how many wait, and how many writers have come meanwhile.
    awaited: Mutex<BTreeMap<FileId, (usize, u64)>>,
}

/// What an open file adds to the number of writers, if its kind is counted.
fn weight(location: &Location, flags: u32) -> Option<isize> {
    Some(match location.entry.kind {
        // As on Linux, a file from `memfd_create` can be run while its descriptor is open.
        _ if location.mount.id == super::UNNAMED_MOUNT => 0,
        FileKind::Regular if flags & RUNNING != 0 => -1,
        FileKind::Regular | FileKind::Fifo => {
            matches!(flags & linux::O_ACCMODE, linux::O_WRONLY | linux::O_RDWR).into()
        }
        _ => return None,
    })
}

impl Usage {
    /// Counts a file that is being opened with `flags`.
    pub fn begin(location: &Location, flags: u32) -> Result<()> {
        let (usage, Some(weight)) = (&location.mount.tables.usage, weight(location, flags)) else { return Ok(()) };
        let mut counts = usage.counts.lock();
        let count = counts.entry(location.entry.id).or_default();
        require(count.writers * weight >= 0, Errno::ETXTBSY)?;
        *count = Count { opens: count.opens + 1, writers: count.writers + weight };
        drop(counts);
        if location.entry.kind == FileKind::Fifo {
            if let Some((_, arrivals)) = usage.awaited.lock().get_mut(&location.entry.id) {
                *arrivals += weight.unsigned_abs() as u64;
            }
            usage.fifo_opened.wake_all();
        }
        Ok(())
    }

    /// The reverse of [`Usage::begin`].
    pub fn end(location: &Location, flags: u32) {
        if let Some(weight) = weight(location, flags)
            && let alloc::collections::btree_map::Entry::Occupied(mut entry) =
                location.mount.tables.usage.counts.lock().entry(location.entry.id)
        {
            match *entry.get() {
                Count { opens: 1, .. } => entry.remove(),
                Count { opens, writers } => entry.insert(Count { opens: opens - 1, writers: writers - weight }),
            };
        }
    }

    /// How many times guests have the file open.
    pub fn opens(&self, file: FileId) -> usize {
        self.counts.lock().get(&file).map_or(0, |count| count.opens)
    }

    /// Whether a guest has the file open for writing, or has it mapped so.
    pub fn has_writer(&self, file: FileId) -> bool {
        self.counts.lock().get(&file).is_some_and(|count| count.writers > 0)
    }

    /// Calls `wait` with a test of whether a guest has the FIFO open for writing, or has had since the call began.
    pub fn await_writer<T>(&self, fifo: FileId, wait: impl FnOnce(&dyn Fn() -> bool) -> T) -> T {
        let arrivals = |change: isize| {
            let mut awaited = self.awaited.lock();
            let (readers, arrivals) = awaited.entry(fifo).or_default();
            *readers = readers.saturating_add_signed(change);
            let (readers, arrivals) = (*readers, *arrivals);
            if readers == 0 {
                awaited.remove(&fifo);
            }
            arrivals
        };
        let before = arrivals(1);
        let result = wait(&|| self.has_writer(fifo) || arrivals(0) != before);
        arrivals(-1);
        result
    }
}
