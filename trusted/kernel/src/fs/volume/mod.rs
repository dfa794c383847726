//! Encrypted volumes. `cloister_volume` is the engine, which keeps names and attributes. This module adds a cache of
//! contents, and two threads that work behind the program's back.
//!
//! Locks, from first taken to last. Only the first is held over a copy to or from the program, which may fault on a
//! mapping of the same file and take the others.
//!   `Contents::writer`
//!     `Paged::changes`
//!       `Contents::lane`, or a fetch's gate
//!         `Contents::state`
//!           the tables of `Cache`, `Spares` and `Workers::jobs` (no file is dropped under one)
//!             `System::engine`, and the engine's own

mod buffers;
mod cache;
mod contents;
mod disk;
mod file;
mod key;
mod lifetime;
mod node;
mod sealed;
mod workers;

use core::mem::{Discriminant, discriminant};

use cache::Cache;
use cloister_abi::{DeviceId, FsStat, Metadata, Timespec};
use cloister_hostcall::system::Clock;
use cloister_platform::ThreadId;
use cloister_volume::{BLOCK_SIZE, Error, Volume};
pub use lifetime::Volumes;
use workers::Workers;

use super::{At, Caching, FileSystem};
use crate::attestation::Notary;
use crate::log::shown;
use crate::prelude::*;
use crate::stream::Fifo;

const BLOCK: u64 = BLOCK_SIZE as u64;
/// What `statfs` gives as the type: "Cloi".
const MAGIC: u64 = 0x436c_6f69;
/// About how many empty files fit in a block.
const FILES_PER_BLOCK: u64 = 8;

/// One open volume.
struct System {
    kernel: &'static Kernel,
    origin: cloister_boot::volume::Volume,
    device: DeviceId,
    /// Each use takes a reference, so that the last one wipes the keys. There is none once the volume is closed.
    engine: Mutex<Option<Arc<Volume>>>,
    notary: Option<Arc<Notary>>,
    cache: Cache,
    spares: buffers::Spares,
    workers: Workers,
    fifos: Mutex<BTreeMap<u64, Weak<Fifo>>>,
    /// The kinds of fault that the user has been told of.
    reported: Mutex<Vec<Discriminant<Error>>>,
    /// A name to park under while the volume closes.
    closer: ThreadId,
}

impl System {
    /// Calls the engine.
    fn ask<T>(&self, call: impl FnOnce(&Volume) -> Result<T, Error>) -> Result<T, Error> {
        let engine = self.engine.lock().clone();
        call(&*engine.ok_or(Error::Refused(Errno::EIO))?)
    }

    /// Tells the engine something, unless it is closed.
    fn tell(&self, call: impl FnOnce(&Volume)) {
        let Some(engine) = self.engine.lock().clone() else { return };
        call(&engine);
    }

    /// Calls the engine for a program.
    fn call<T>(&self, call: impl FnOnce(&Volume) -> Result<T, Error>) -> Result<T> {
        self.ask(call).map_err(|error| self.report(error))
    }

    /// The error that a program gets. `EIO` says little, so the user hears the cause, once.
    fn report(&self, error: Error) -> Errno {
        if matches!(error, Error::Damaged | Error::Disk(_) | Error::Stopped) {
            let mut reported = self.reported.lock();
            if !reported.contains(&discriminant(&error)) {
                reported.push(discriminant(&error));
                self.kernel.log(format_args!("cannot use all of {}: {}", shown(&self.origin.name), error.explain()));
            }
        }
        error.into()
    }

    /// The time to put on a file.
    fn now(&self) -> Timespec {
        self.kernel.host.now(Clock::RealtimeCoarse).into()
    }

    /// A file's attributes, with what only the cache knows yet.
    fn metadata(&self, inode: u64) -> Result<Metadata> {
        self.cache.find(inode).map_or_else(|| self.stored_metadata(inode), |contents| contents.metadata())
    }

    fn stored_metadata(&self, inode: u64) -> Result<Metadata> {
        Ok(Metadata { device: self.device, ..self.call(|engine| engine.stat(inode))? })
    }

    /// What the FIFO with this number is made of, for as long as some node holds it.
    fn fifo(&self, inode: u64) -> Arc<Fifo> {
        let mut fifos = self.fifos.lock();
        fifos.get(&inode).and_then(Weak::upgrade).unwrap_or_else(|| {
            let fifo = Arc::default();
            fifos.retain(|_, fifo| fifo.strong_count() > 0);
            fifos.insert(inode, Arc::downgrade(&fifo));
            fifo
        })
    }

    /// The blocks that the volume has, those that are free, and those that it could still get from the host.
    fn space(&self) -> Result<FsStat> {
        let (usage, host) = (self.call(Volume::usage)?, self.kernel.host.stat_fs(self.origin.file)?);
        let growth =
            if self.origin.writable { host.available_blocks.saturating_mul(host.block_size) / BLOCK } else { 0 };
        let free = (usage.free_blocks + growth).saturating_sub(self.cache.dirty_blocks());
        Ok(FsStat {
            magic: MAGIC,
            block_size: BLOCK,
            blocks: usage.blocks + growth,
            free_blocks: free,
            available_blocks: free,
            inodes: usage.files.saturating_add(free * FILES_PER_BLOCK),
            free_inodes: free * FILES_PER_BLOCK,
        })
    }
}

impl FileSystem for &'static System {
    fn name(&self) -> &'static str {
        "cloister"
    }

    fn caching(&self) -> Caching {
        Caching::Forever
    }

    fn stat(&self, _: At<'_>) -> Result<FsStat> {
        self.space()
    }

    fn sync(&self) -> Result<()> {
        self.cache.each_dirty(|contents| contents.settle()).and(self.call(Volume::sync))
    }
}
