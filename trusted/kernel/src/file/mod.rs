//! Open files: the interface that every kind implements, and the state that they all have.

mod anonymous;
mod buffer;
mod open;
mod owner;
mod table;
mod transfer;
mod waiting;

use core::any::Any;

pub use anonymous::{anonymous_metadata, pathless_metadata};
pub use buffer::{IoVec, MAX_COUNT, Sink, Source};
use cloister_abi::Metadata;
use cloister_hostcall::Handle;
pub use open::OpenFile;
pub use owner::{Owner, Sender};
pub use table::{Fd, FdTable};
pub use transfer::{Options, Transfer};
pub use waiting::{Patience, persist};

use crate::memory::Pages;
use crate::prelude::*;
use crate::wait::WaitQueue;

/// Where news of a file's readiness comes from.
#[derive(Clone, Copy)]
pub enum Notifier<'a> {
    /// A queue that is woken with the events that may have become true.
    Queue(&'a WaitQueue),
    /// A host handle, whose readiness is the file's. It stays open as long as the file.
    Host(Handle),
    /// The signals that come to the process that is waiting, whichever that is.
    Signals,
}

impl<'a> Notifier<'a> {
    /// The queue on which `task` hears the news, unless that comes from the host.
    pub fn queue(self, task: &'a Task) -> Option<&'a WaitQueue> {
        match self {
            Self::Queue(queue) => Some(queue),
            Self::Signals => Some(&task.process.signal_arrived),
            Self::Host(_) => None,
        }
    }
}

/// Ends an `ioctl` that stores a count in an `int`.
pub fn store_count(task: &Task, argument: usize, count: usize) -> SysResult {
    task.memory.write(UserPtr::new(argument), &saturate(count)).map(|()| 0)
}

/// What one kind of open file does. Each `open` makes a new one, and it is dropped at the last `close`.
///
/// Reads and writes never wait: they fail with `EAGAIN`, and [`OpenFile`] waits for readiness and tries again.
pub trait File: Any + Send + Sync {
    /// The attributes.
    fn stat(&self, task: &Task) -> Result<Metadata>;

    /// Reads as much as it can into `sink`, and returns the count.
    fn read(&self, _transfer: &mut Transfer<'_>, _sink: &mut Sink<'_>) -> Result<usize> {
        Err(Errno::EINVAL)
    }

    /// Writes from `source`, and returns the count. It must take from `source` no more than it writes.
    fn write(&self, _transfer: &mut Transfer<'_>, _source: &mut Source<'_>) -> Result<usize> {
        Err(Errno::EINVAL)
    }

    /// Whether transfers happen at an offset.
    fn seekable(&self) -> bool {
        false
    }

    /// Whether writes have no boundaries, so that a blocking one goes on until all is written.
    fn is_stream(&self) -> bool {
        false
    }

    /// Whether blocked readers, and blocked writers, [take turns](crate::wait::Subscriber::InTurn).
    fn serves_in_turn(&self) -> bool {
        false
    }

    /// What lets a wait for it spin first, if an attempt is cheap and the partner is likely to be running.
    fn spinner(&self) -> Option<&Spinner> {
        None
    }

    /// Whether a write that fails with `EPIPE` raises `SIGPIPE` too.
    fn raises_sigpipe(&self) -> bool {
        true
    }

    /// The longest that a blocking call waits for `interest`.
    fn timeout(&self, _interest: Events) -> Option<Duration> {
        None
    }

    /// The offset that `lseek` leads to from `current`.
    fn seek(&self, _task: &Task, _current: u64, _offset: i64, _whence: u32) -> Result<u64> {
        Err(Errno::ESPIPE)
    }

    /// What the file is ready for now, leaving out what only a [`Notifier::Host`] can tell.
    fn readiness(&self, _task: &Task) -> Events {
        Events::READABLE | Events::WRITABLE
    }

    /// Shows `visit` each source of news about readiness. A file with none cannot join an epoll set.
    fn notifiers(&self, _visit: &mut dyn FnMut(Notifier<'_>)) {}

    /// Whether `O_ASYNC` turns the news from its queues into signals.
    fn sends_signals(&self) -> bool {
        false
    }

    /// Opens a file with no path again, as opening its link in /proc does.
    fn reopen(&self, _task: &Task, _flags: u32) -> Result<Box<dyn File>> {
        Err(Errno::ENXIO)
    }

    /// Carries out a request that is particular to this kind of file.
    fn ioctl(&self, _task: &Task, _file: &OpenFile, _request: u32, _argument: usize) -> SysResult {
        Err(Errno::ENOTTY)
    }

    /// The pages that `mmap` maps. `shared_write` says that stores may reach the file.
    fn pages(&self, _task: &Task, _shared_write: bool) -> Result<Pages> {
        Err(Errno::ENODEV)
    }

    /// Whether all that it gives is checked against a signed file.
    fn is_trusted(&self) -> bool {
        false
    }

    /// Says that `file` has been mapped, or that a mapping of it is being synchronised. `stores` says that the mapping
    /// can change it. The kernel sees no use of a mapping, so these are its only chances to record one.
    fn note_mapping(&self, _file: &OpenFile, _stores: bool) {}

    /// Makes what was written durable.
    fn sync(&self, _task: &Task, _data_only: bool) -> Result<()> {
        Err(Errno::EINVAL)
    }

    /// Says that one of its descriptors was closed, in the table with this [id](FdTable::id).
    fn descriptor_closed(&self, _table: usize) {}

    /// What /proc shows for a file with no path, such as `pipe:[7]` or `anon_inode:[eventfd]`.
    fn describe(&self) -> String {
        String::from("anon_inode:[file]")
    }
}
