//! Handles of small files that were opened for reading lately. While a name means the same file, opening it again takes one
//! look at its attributes, and closing it takes no host call.

use cloister_abi::{DeviceId, FileKind, Metadata, Timespec};

use crate::fs::FileId;
use crate::host::{Host, OwnedHandle};
use crate::prelude::*;

/// A handle keeps a file's blocks in use after its removal from outside, so only a few small files are kept.
const MOST: usize = 128;
const LARGEST: u64 = 2 << 20;

/// The file systems in which an open has no effect of its own. In others it may fetch a fresh copy, or make the contents.
const PLAIN: [u32; 6] = [
    linux::EXT4_SUPER_MAGIC,
    linux::XFS_SUPER_MAGIC,
    linux::BTRFS_SUPER_MAGIC,
    linux::F2FS_SUPER_MAGIC,
    linux::TMPFS_MAGIC,
    linux::OVERLAYFS_SUPER_MAGIC,
];

/// One file, for as long as nobody changes it or who may read it.
type Version = (FileId, Timespec, [u32; 3]);

fn version(file: &Metadata) -> Version {
    (file.into(), file.changed, [file.mode, file.uid, file.gid])
}

/// A folder's names whose files have been kept, as far as the [`Readers`] still hold them.
#[derive(Default)]
pub(super) struct Kept(BTreeMap<Box<[u8]>, (Weak<OwnedHandle>, Version)>);

/// A handle of the file that a name meant.
pub(super) struct Candidate(Arc<OwnedHandle>, Version);

impl Kept {
    pub fn get(&self, name: &[u8]) -> Option<Candidate> {
        self.0.get(name).and_then(|(handle, version)| Some(Candidate(handle.upgrade()?, *version)))
    }

    pub fn insert(&mut self, name: &[u8], handle: &Arc<OwnedHandle>, file: &Metadata) {
        if self.0.len() >= 2 * MOST {
            self.0.retain(|_, (handle, _)| handle.strong_count() > 0);
            if self.0.len() > MOST {
                self.0.clear();
            }
        }
        self.0.insert(name.into(), (Arc::downgrade(handle), version(file)));
    }
}

impl Candidate {
    /// The handle, if it is of `file`.
    pub fn confirm(self, file: &Metadata) -> Option<Arc<OwnedHandle>> {
        (self.1 == version(file)).then_some(self.0)
    }
}

/// The handles, oldest first.
pub(super) struct Readers {
    capacity: usize,
    handles: Mutex<VecDeque<(FileId, Arc<OwnedHandle>)>>,
    /// Whether each file system that has been met is [`PLAIN`].
    systems: Mutex<BTreeMap<DeviceId, bool>>,
}

impl Readers {
    /// It takes no more than `allowed` handles.
    pub fn new(allowed: usize) -> Self {
        Self { capacity: allowed.min(MOST), handles: Mutex::default(), systems: Mutex::default() }
    }

    /// Keeps `handle` open for a while if its `file` suits that, and says whether it does.
    pub fn keep(&self, host: Host, handle: &Arc<OwnedHandle>, file: &Metadata) -> bool {
        if file.kind() != FileKind::Regular || file.size > LARGEST || !self.is_plain(host, handle, file.device) {
            return false;
        }
        let mut handles = self.handles.lock();
        handles.push_back((file.into(), handle.clone()));
        let oldest = (handles.len() > self.capacity).then(|| handles.pop_front());
        drop(handles);
        drop(oldest);
        true
    }

    fn is_plain(&self, host: Host, handle: &OwnedHandle, device: DeviceId) -> bool {
        let ask = || host.stat_fs(handle.get()).is_ok_and(|system| PLAIN.map(u64::from).contains(&system.magic));
        let mut systems = self.systems.lock();
        if systems.len() > MOST {
            systems.clear();
        }
        *systems.entry(device).or_insert_with(ask)
    }

    /// Lets go of a file that may have lost its last name.
    pub fn release(&self, file: FileId) {
        let take = || {
            let mut handles = self.handles.lock();
            handles.iter().position(|(kept, _)| *kept == file).and_then(|index| handles.remove(index))
        };
        // Closing one may take the host a while, so the lock is free by then.
        while take().is_some() {}
    }

    pub fn clear(&self) {
        self.handles.lock().clear();
    }
}
