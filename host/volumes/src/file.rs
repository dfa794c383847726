//! A volume's file: making it, locking it, and giving it another key.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cloister_abi::FileKind;
use cloister_volume::{Access, Key, New, Options, Report, Root, Volume};
use rustix::fs::OFlags;
use rustix::process::{getegid, geteuid};

use crate::error::{Context, fit};
use crate::host::{HostDisk, HostMachine};
use crate::{Error, Fault, Watcher};

/// How long a lock may take to come free. A writer that was just killed holds it until its last call returns.
const LOCK_WAIT: Duration = Duration::from_secs(5);
const LOCK_RETRY: Duration = Duration::from_millis(20);
const EXISTS: &str = "it already exists; choose another name";

/// An open volume. One process may have it to write, or any number to read.
pub struct VolumeFile {
    /// The file system in it.
    pub volume: Volume,
    pub(crate) path: PathBuf,
    pub(crate) disk: Arc<HostDisk>,
}

impl VolumeFile {
    /// Makes an empty volume, and returns its root. It replaces nothing.
    pub fn create(path: &Path, key: Key) -> Result<Root, Error> {
        create_whole(path, |file| Ok(format(file, key)?.root())).cannot("create", path)
    }

    /// Opens a volume, which must have the root that is expected if one is.
    pub fn open(path: &Path, key: Key, access: Access, expected_root: Option<Root>) -> Result<Self, Error> {
        Self::open_locked(path, key, access, expected_root, access == Access::Write).cannot("open", path)
    }

    fn open_locked(
        path: &Path,
        key: Key,
        access: Access,
        expected_root: Option<Root>,
        alone: bool,
    ) -> Result<Self, Fault> {
        let disk = Arc::new(HostDisk(take_lock(path, alone)?));
        let options = Options { expected_root, ..Options::default() };
        Ok(Self {
            volume: Volume::open(disk.clone(), HostMachine::new(), key, access, options)?,
            path: path.into(),
            disk,
        })
    }

    /// Makes every change durable, and returns the root.
    pub fn close(&self) -> Result<Root, Error> {
        self.volume.close().cannot("write", &self.path)
    }

    /// Verifies every block in use.
    pub fn check(&self, watcher: &dyn Watcher) -> Result<Report, Error> {
        // If even the total is damaged, the check will say so.
        watcher.expect(self.volume.stored_bytes().unwrap_or(0));
        self.volume.check(&mut |bytes| watcher.advance(bytes)).cannot("check", &self.path)
    }

    /// Encrypts everything afresh under another key, and returns the new root.
    ///
    /// It writes a copy beside the volume and renames that over it. So an interruption leaves one or the other whole,
    /// and the old key opens nothing that is left in the file.
    pub fn rekey(
        path: &Path,
        (old_key, new_key): (Key, Key),
        expected_root: Option<Root>,
        watcher: &dyn Watcher,
    ) -> Result<Root, Error> {
        let old = Self::open_locked(path, old_key, Access::Read, expected_root, true).cannot("open", path)?;
        let real = path.canonicalize().cannot("open", path)?;
        let copy = real.with_added_extension("cloister-rekey");
        // What an interrupted attempt left is ours, since we hold the lock.
        let _ = fs::remove_file(&copy);
        let file =
            File::options().read(true).write(true).create_new(true).mode(0o600).open(&copy).cannot("create", &copy)?;
        let replace = || -> Result<Root, Fault> {
            let attributes = old.disk.0.metadata()?;
            let owned = fchown(&file, Some(attributes.uid()), Some(attributes.gid()));
            fit(owned.is_ok(), "the new file cannot be given the old one's owner and group; rekey it as that owner")?;
            let new = format(&file, new_key)?;
            watcher.expect(old.volume.stored_bytes()?);
            old.volume.copy_to(&new, &mut |bytes| watcher.advance(bytes))?;
            let root = new.close()?;
            file.set_permissions(attributes.permissions())?;
            file.sync_all()?;
            fs::rename(&copy, &real)?;
            File::open(folder_of(&real))?.sync_all()?;
            Ok(root)
        };
        replace().inspect_err(|_| drop(fs::remove_file(&copy))).cannot("rekey", path)
    }
}

fn format(file: &File, key: Key) -> Result<Volume, Fault> {
    let disk = Arc::new(HostDisk(file.try_clone()?));
    Ok(Volume::create(disk, HostMachine::new(), key, own_folder(), Options::default())?)
}

/// A folder that belongs to whoever runs this.
pub fn own_folder() -> New<'static> {
    New { uid: geteuid().as_raw(), gid: getegid().as_raw(), ..New::plain(FileKind::Directory, 0o755) }
}

/// Opens a volume's file and takes its lock, which the host drops when the process ends in any way.
pub fn lock(path: &Path, alone: bool) -> Result<File, Error> {
    take_lock(path, alone).cannot("open", path)
}

fn take_lock(path: &Path, alone: bool) -> Result<File, Fault> {
    fit(path.try_exists()?, "it does not exist; `cloister volume create` makes a volume")?;
    let deadline = Instant::now() + LOCK_WAIT;
    loop {
        // A FIFO must not keep us waiting.
        let file =
            File::options().read(true).write(alone).custom_flags(OFlags::NONBLOCK.bits().cast_signed()).open(path)?;
        let opened = file.metadata()?;
        fit(opened.is_file(), "it is not a regular file, so it is not a volume")?;
        match if alone { file.try_lock() } else { file.try_lock_shared() } {
            // A rekey may have put another file in its place meanwhile.
            Ok(()) if is_same_file(&opened, &fs::metadata(path)?) => return Ok(file),
            Ok(()) | Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        fit(Instant::now() < deadline, "it is in use by another process; wait for that to end")?;
        std::thread::sleep(LOCK_RETRY);
    }
}

/// Whether both describe one file.
pub fn is_same_file(first: &fs::Metadata, second: &fs::Metadata) -> bool {
    (first.dev(), first.ino()) == (second.dev(), second.ino())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes a file that only its owner can read, and that appears whole and durable or not at all.
pub fn create_whole<T>(path: &Path, fill: impl FnOnce(&File) -> Result<T, Fault>) -> Result<T, Fault> {
    fit(path.symlink_metadata().is_err(), EXISTS)?;
    // The crate's own message names the temporary file, which means nothing to the user.
    let file = tempfile::Builder::new().prefix(".cloister-").tempfile_in(folder_of(path));
    let file = file.map_err(|error| io::Error::from(error.kind()))?;
    let value = fill(file.as_file())?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path).map_err(io::Error::from)?;
    File::open(folder_of(path))?.sync_all()?;
    Ok(value)
}
