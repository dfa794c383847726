//! Making, opening and closing a volume, and running transactions on it.

use cloister_platform::sync::MutexGuard;
use zerocopy::FromZeros;

use crate::cipher::{Cipher, Key, new_salt};
use crate::device::{Device, Disk, Machine};
use crate::files::{self, New};
use crate::header::{self, Checkpoint, Latest, Root};
use crate::journal::Journal;
use crate::prelude::*;
use crate::store::records::{Kind, Totals, VOLUME};
use crate::store::{Growth, Store, Transaction};
use crate::tree::Tree;

const FILE_LOCKS: usize = 64;
/// More than a new volume takes after its log.
const MAX_NEW_BLOCKS: u64 = 2048;

/// What a volume is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Nothing is written to the disk, even after a crash.
    Read,
    /// The caller sees to it that nobody else has the disk open.
    Write,
    /// As `Read`, but if the log is damaged, shows the state before the damage.
    Salvage,
}

/// How to make or open a volume.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The root that the volume must have. Nothing else can tell a whole old volume from the latest.
    pub expected_root: Option<Root>,
    /// About how many bytes to spend on metadata: half on a cache, and half on changes that wait for a checkpoint.
    pub memory: usize,
    /// The size of a new volume's log. A small commit takes two blocks.
    pub log_blocks: u16,
}

impl Default for Options {
    fn default() -> Self {
        Self { expected_root: None, memory: 32 << 20, log_blocks: 1024 }
    }
}

/// How much a volume holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// Files of all kinds.
    pub files: u64,
    /// The blocks of the disk that a writer has.
    pub blocks: u64,
    /// Those of them that hold nothing.
    pub free_blocks: u64,
}

/// An open volume. Any number of threads may use it at once.
///
/// Files are named by inode number, and permissions are the caller's to check. After a crash the volume is as it was at
/// some moment since the last [`sync`](Self::sync). Dropping it without [`close`](Self::close) is such a crash.
pub struct Volume {
    pub(crate) device: Arc<Device>,
    machine: Arc<dyn Machine>,
    files: [Mutex<()>; FILE_LOCKS],
    pub(crate) journal: Mutex<Journal>,
    pub(crate) store: Mutex<Store>,
    change_memory: usize,
}

impl Volume {
    /// Makes a volume on an empty disk, and opens it to write. `top` describes its top folder.
    pub fn create(
        disk: Arc<dyn Disk>,
        machine: Arc<dyn Machine>,
        key: Key,
        top: New<'_>,
        options: Options,
    ) -> Result<Self> {
        let device = Device { disk, cipher: Cipher::new(key, new_salt(&*machine), machine.clone()) };
        let checkpoint = Checkpoint {
            log_start: (header::ADDRESSES[1] + 1).into(),
            log_blocks: u32::from(options.log_blocks).into(),
            ..Checkpoint::new_zeroed()
        };
        // The first write to a block costs a host more than later ones, which commits should not pay.
        device.write_raw(0, &vec![0; index(checkpoint.log().end * BLOCK)])?;
        let volume =
            Self::assemble(device, machine, Latest { checkpoint, parent: Root::default(), header: 0 }, options);
        volume.store.lock().tree.top = None;
        volume.store.lock().start_writing(checkpoint.fixed_blocks())?;
        volume.change(Growth::Grows, |transaction| files::make_top_folder(transaction, top))?;
        volume.close().map(|_| volume)
    }

    /// Whether a disk of `size` bytes is as [`create`](Self::create) leaves one if it is cut short: no larger than a new
    /// volume, and with only zeros for its headers and its log. Nothing could be read from such a disk.
    pub fn is_unfinished(disk: &dyn Disk, size: u64, options: Options) -> bool {
        let (log_end, mut block) = (header::ADDRESSES[1] + 1 + u64::from(options.log_blocks), [0; BLOCK_SIZE]);
        let is_blank = |address| disk.read(address * BLOCK, &mut block).is_ok() && block == [0; BLOCK_SIZE];
        size / BLOCK <= log_end + MAX_NEW_BLOCKS && (0..log_end).all(is_blank)
    }

    /// Opens a volume, in the last state that was committed.
    pub fn open(
        disk: Arc<dyn Disk>,
        machine: Arc<dyn Machine>,
        key: Key,
        access: Access,
        options: Options,
    ) -> Result<Self> {
        let identity = header::identify(&*disk, &key)?;
        let device = Device { disk, cipher: Cipher::new(key, identity, machine.clone()) };
        let latest = Checkpoint::latest(&device)?;
        let volume = Self::assemble(device, machine, latest, options);
        match volume.journal.lock().replay(&mut volume.store.lock()) {
            Err(Error::DamagedLog) if access == Access::Salvage => {}
            other => other?,
        }
        if options.expected_root.is_some_and(|expected| expected != volume.root()) {
            return Err(Error::WrongRoot(volume.root()));
        }
        if access == Access::Write {
            // A writer that was killed may have left its last commit in the host's cache. The blocks that it freed must
            // not be written over until it is durable.
            volume.device.flush()?;
        }
        volume.journal.lock().introduce()?;
        if access == Access::Write {
            volume.store.lock().start_writing(latest.checkpoint.fixed_blocks())?;
            volume.remove_leftovers();
        }
        Ok(volume)
    }

    fn assemble(device: Device, machine: Arc<dyn Machine>, latest: Latest, options: Options) -> Self {
        let (device, half) = (Arc::new(device), options.memory / 2);
        // In memory a node takes about twice its block.
        let tree = Tree::new(Some(latest.checkpoint.top), half / (2 * BLOCK_SIZE));
        Self {
            files: [const { Mutex::new(()) }; FILE_LOCKS],
            journal: Mutex::new(Journal::new(device.clone(), machine.clone(), latest)),
            store: Mutex::new(Store::new(device.clone(), tree)),
            change_memory: half,
            device,
            machine,
        }
    }

    /// The root of the last state that was committed.
    pub fn root(&self) -> Root {
        self.journal.lock().root
    }

    /// How much the volume holds.
    pub fn usage(&self) -> Result<Usage> {
        self.view(|view| {
            let totals: Totals = view.record(&Kind::Totals.key(VOLUME, &[]))?.ok_or(Error::Damaged)?;
            let (space, retired) = (&view.store.space, view.store.retired.len() as u64);
            Ok(Usage { files: totals.files.get(), blocks: space.size(), free_blocks: space.free() + retired })
        })
    }

    /// Makes every change so far durable. It usually takes one write and one flush, which waiting threads share.
    pub fn sync(&self) -> Result<()> {
        let sequence = self.store.lock().sequence;
        self.journal.lock().commit(&self.store, sequence)
    }

    /// Makes every change durable and empties the log, so that no damage can be taken for a torn commit. Returns the
    /// root. A later change opens the volume again.
    pub fn close(&self) -> Result<Root> {
        let mut journal = self.journal.lock();
        let (writable, changed) = {
            let store = self.store.lock();
            (store.refusal != Some(Error::Refused(Errno::EROFS)), store.has_changes() || store.refusal.is_some())
        };
        if writable && (changed || journal.checkpoint.logging != 0) {
            journal.make_checkpoint(&self.store, false)?;
        }
        Ok(journal.root)
    }

    /// Keeps others from changing a file's contents.
    pub(crate) fn lock_file(&self, inode: u64) -> MutexGuard<'_, ()> {
        self.files[index(inode) % FILE_LOCKS].lock()
    }

    /// Reads records, all as of one moment.
    pub(crate) fn view<T>(&self, read: impl FnOnce(&mut Transaction<'_>) -> Result<T>) -> Result<T> {
        read(&mut Transaction::new(&mut self.store.lock(), Default::default()))
    }

    /// Runs a transaction, perhaps twice. It takes effect at most once.
    pub(crate) fn change<T>(
        &self,
        growth: Growth,
        mut body: impl FnMut(&mut Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        self.with_room(|store| {
            let mut transaction = Transaction::new(store, self.machine.now());
            let value = body(&mut transaction)?;
            transaction.commit(growth).map(|()| value)
        })
    }

    /// Tries something that takes memory or blocks, with a checkpoint first if that is due or frees what it lacks.
    pub(crate) fn with_room<T>(&self, mut attempt: impl FnMut(&mut Store) -> Result<T>) -> Result<T> {
        let top = {
            let mut store = self.store.lock();
            store.refusal.map_or(Ok(()), Err)?;
            if !store.is_due(self.change_memory) {
                match attempt(&mut store) {
                    Err(Error::Full) if store.has_changes() || !store.retired.is_empty() => {}
                    result => return result,
                }
            }
            store.tree.top
        };
        let mut journal = self.journal.lock();
        // Another thread may have made one meanwhile.
        if self.store.lock().tree.top == top {
            journal.make_checkpoint(&self.store, true)?;
        }
        let mut store = self.store.lock();
        store.refusal.map_or_else(|| attempt(&mut store), Err)
    }
}
