//! The application's file tree.
//!
//! A file system implements [`Node`]. The rest of this module does what all of them share: it resolves paths, checks
//! permissions, keeps the tree of names that are in use, and tells watchers of each change.
//!
//! Locks, from first taken to last:
//!   `Vfs::renames`
//!     `Entry::changes` (two at once only under `Vfs::renames`)
//!       a file system's own
//!         `Entry::children`, `Entry::link` and the tables in [`Vfs`] (no entry is dropped under one)

mod attributes;
mod context;
mod entry;
mod folder;
mod host;
pub mod layer;
pub mod locks;
mod mount;
mod names;
mod node;
pub mod notify;
mod open;
mod permission;
mod proc;
mod record;
pub mod regular;
pub mod seals;
mod shortcuts;
mod tmp;
mod tree;
mod trusted;
mod usage;
mod volume;
mod walk;
pub mod xattr;

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

pub use self::proc::{NextReport, process_of_folder};
pub use attributes::{allocate, resize};
use cloister_abi::{DeviceId, Metadata};
use cloister_boot::Machine;
use cloister_hostcall::system::Clock;
use cloister_platform::Platform;
pub use context::{FsContext, enter_folder};
pub use entry::Entry;
pub use folder::list;
pub use host::HostFile;
pub use host::Inherited;
pub use mount::{Location, Mount};
pub use names::{create, link, remove_file, remove_folder, rename};
pub use node::{At, Caching, FileId, FileSystem, Found, Hold, Jump, Listed, Move, New, Node, Update, Visitor};
pub use open::{How, open, open_executable};
pub use permission::{Access, Ownership};
pub use shortcuts::Shortcuts;
pub use tmp::open_memory_file;
pub use tree::{add_secret, build_tree};
pub use walk::{Follow, Path, Resolve, Target};

use crate::file::OpenFile;
use crate::host::Host;
use crate::prelude::*;
use crate::quota::Quota;

/// The longest name in a folder.
pub const MAX_NAME: usize = 255;

/// The largest size of a file, and the largest offset.
pub const MAX_SIZE: u64 = i64::MAX.cast_unsigned();

/// How long a name on the way to a file is believed, where others can change it.
const TRUST: Duration = Duration::from_millis(10);

/// How many folders and symbolic links stay in the tree of names while nothing uses them.
const CACHED_ENTRIES: usize = 4096;

/// The first minor number of the kernel's own file systems. Linux gives its own the lowest that are free.
const FIRST_MINOR: u32 = 0xf_0000;

/// The numbers of the two mounts that every application has.
const ROOT_MOUNT: u32 = 1;
const UNNAMED_MOUNT: u32 = 2;

/// Whether this is the device number of a file system in the kernel.
pub fn is_own_device(device: DeviceId) -> bool {
    device.major == 0 && device.minor >= FIRST_MINOR
}

/// The state that all mounts share.
pub struct Vfs {
    /// In order of mounting, and without those below a layer. None is ever unmounted.
    mounts: Mutex<Vec<&'static Mount>>,
    root: Location,
    /// The folders and symbolic links that were last found, oldest first.
    cache: Mutex<VecDeque<Arc<Entry>>>,
    /// Held while a name moves, so that no folder's ancestors change.
    renames: Mutex<()>,
    /// Counts the changes to host folders and links, which another grant may also show.
    generation: AtomicU64,
    next_minor: AtomicU32,
    next_mount: AtomicU32,
    handles: Arc<host::Handles>,
    memory: &'static tmp::Budget,
    /// Where the files of `memfd_create` live. It is not in the tree.
    unnamed: Location,
    tables: &'static Tables,
    /// The host files whose pages the kernel keeps.
    pub mapped_files: host::MappedFiles,
    /// The encrypted volumes.
    pub volumes: volume::Volumes,
}

/// What the kernel knows about files by their identity, whichever name or mount leads to them.
#[derive(Default)]
struct Tables {
    leases: locks::leases::Leases,
    locks: locks::Locks,
    usage: usage::Usage,
    watches: notify::Watches,
}

impl Vfs {
    /// A tree that is one empty, read-only folder. Files in memory take their contents from `pages`.
    pub fn new(platform: &'static dyn Platform, host: Host, machine: &Machine, pages: &'static Quota) -> Self {
        let tables: &Tables = Box::leak(Box::default());
        let memory: &tmp::Budget = Box::leak(Box::new(tmp::Budget::new(platform, host, pages)));
        let [root, unnamed] = [(ROOT_MOUNT, false), (UNNAMED_MOUNT, true)].map(|(id, writable)| {
            let (system, root) = tmp::new(memory, DeviceId { major: 0, minor: FIRST_MINOR + id }, 0o755);
            Mount::new(tables, id, system, root, None, writable)
        });
        Self {
            mounts: Mutex::new(vec![root]),
            root: root.top(),
            cache: Mutex::default(),
            renames: Mutex::default(),
            generation: AtomicU64::new(0),
            next_minor: AtomicU32::new(FIRST_MINOR + UNNAMED_MOUNT + 1),
            next_mount: AtomicU32::new(UNNAMED_MOUNT + 1),
            handles: Arc::new(host::Handles::new(host, machine.handles)),
            memory,
            unnamed: unnamed.top(),
            tables,
            mapped_files: host::MappedFiles::default(),
            volumes: volume::Volumes::default(),
        }
    }

    /// A device number for a new file system in the kernel.
    pub fn new_device(&self) -> DeviceId {
        DeviceId { major: 0, minor: self.next_minor.fetch_add(1, Relaxed) }
    }

    /// Whether a file could change with no change to its times, as a store through a shared mapping allows.
    pub fn may_change_unseen(&self, file: &Metadata) -> bool {
        is_own_device(file.device) || self.has_writer(file)
    }

    /// Whether a program has a file open for writing, or mapped so.
    pub fn has_writer(&self, file: &Metadata) -> bool {
        self.tables.usage.has_writer(file.into())
    }

    /// The same for an open file. A memfd, like a file that was inherited, has no count of writers.
    pub fn may_be_written(&self, file: &OpenFile, metadata: &Metadata) -> bool {
        file.location().is_none_or(|location| location.mount.id == UNNAMED_MOUNT) || self.has_writer(metadata)
    }

    /// The mounts, parents first.
    pub fn mounts(&self) -> Vec<&'static Mount> {
        self.mounts.lock().clone()
    }

    /// A number that grows whenever names that others can change must be looked up again.
    fn epoch(&self, host: Host) -> u64 {
        let now = host.now(Clock::MonotonicCoarse);
        let ticks = now.as_secs() * (1000 / u64::from(TRUST.subsec_millis()))
            + u64::from(now.subsec_millis() / TRUST.subsec_millis());
        ticks + self.generation.load(Relaxed)
    }

    /// Keeps `entry` in the tree for a while.
    fn keep(&self, entry: Arc<Entry>) {
        let mut cache = self.cache.lock();
        cache.push_back(entry);
        let oldest = (cache.len() > CACHED_ENTRIES).then(|| cache.pop_front());
        drop(cache);
        drop(oldest);
    }
}
