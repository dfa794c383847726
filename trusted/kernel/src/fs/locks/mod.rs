//! POSIX record locks, open file description locks, `flock` and leases. They hold among guests, and the host does not
//! see them.

pub mod leases;
mod table;

pub(super) use table::Locks;
use table::{Lock, Mode, Owner};

use super::{FileId, MAX_SIZE};
use crate::file::OpenFile;
use crate::prelude::*;

/// The end of a lock that goes on however large the file grows.
const FOREVER: u64 = MAX_SIZE + 1;

/// `struct flock`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Flock {
    kind: u16,
    whence: u16,
    _gap: u32,
    start: i64,
    length: i64,
    process: i32,
    _tail: u32,
}
const _: () = assert!(size_of::<Flock>() == size_of::<linux::flock>());

impl Mode {
    /// The mode that `F_RDLCK`, `F_WRLCK` or `F_UNLCK` stands for.
    fn from_kind(kind: u32) -> Result<Self> {
        [Self::Unlocked, Self::Shared, Self::Exclusive]
            .into_iter()
            .find(|mode| mode.kind() == kind)
            .ok_or(Errno::EINVAL)
    }

    fn kind(self) -> u32 {
        match self {
            Self::Unlocked => linux::F_UNLCK,
            Self::Shared => linux::F_RDLCK,
            Self::Exclusive => linux::F_WRLCK,
        }
    }
}

impl Flock {
    /// The first byte, and one past the last.
    fn range(&self, task: &Task, file: &OpenFile) -> Result<(u64, u64)> {
        let base = match self.whence.into() {
            linux::SEEK_SET => 0,
            // The host keeps an inherited file's offset.
            linux::SEEK_CUR if file.inner().seekable() => file.seek(task, 0, linux::SEEK_CUR)?,
            linux::SEEK_CUR => *file.offset(),
            linux::SEEK_END => file.stat(task)?.size,
            _ => return Err(Errno::EINVAL),
        };
        let start = base.checked_add_signed(self.start).ok_or(Errno::EINVAL)?;
        require(start <= MAX_SIZE, Errno::EOVERFLOW)?;
        let other = start.checked_add_signed(self.length).ok_or(Errno::EINVAL)?;
        require(other <= FOREVER, Errno::EOVERFLOW)?;
        Ok(if self.length == 0 { (start, FOREVER) } else { (start.min(other), start.max(other)) })
    }
}

/// The table that records a file's locks, and the file's identity in it.
#[derive(Clone, Copy)]
pub struct Home(&'static Locks, FileId);

impl Home {
    /// There is none for a file with no path that has never been locked.
    fn known(file: &OpenFile) -> Option<Self> {
        let in_tree = file.location().map(|location| Self(&location.mount.tables.locks, location.entry.id));
        in_tree.or_else(|| file.lock_home.get().copied())
    }

    fn of(task: &Task, file: &OpenFile) -> Result<Self> {
        if let Some(home) = Self::known(file) {
            return Ok(home);
        }
        let home = Self(&task.kernel.vfs.tables.locks, FileId::from(&file.stat(task)?));
        Ok(*file.lock_home.call_once(|| home))
    }
}

fn set(task: &Task, file: &OpenFile, request: Lock, wait: bool) -> SysResult {
    let Home(locks, id) = Home::of(task, file)?;
    locks.set(task, id, request, wait).map(|()| 0)
}

fn release(file: &OpenFile, chosen: impl Fn(&Lock) -> bool) {
    if let Some(Home(locks, id)) = Home::known(file).filter(|_| !file.is_path()) {
        locks.release(id, chosen);
    }
}

/// Carries out `F_GETLK`, `F_SETLK`, `F_SETLKW` or the open file description form of one.
pub fn fcntl(task: &Task, file: &Arc<OpenFile>, command: u32, argument: usize) -> SysResult {
    let pointer = UserPtr::<Flock>::new(argument);
    let mut flock = task.memory.read(pointer)?;
    let ((start, end), mode) = (flock.range(task, file)?, Mode::from_kind(flock.kind.into())?);
    let asks = matches!(command, linux::F_GETLK | linux::F_OFD_GETLK);
    match mode {
        Mode::Unlocked => require(!asks, Errno::EINVAL)?,
        Mode::Shared => require(asks || file.readable(), Errno::EBADF)?,
        Mode::Exclusive => require(asks || file.writable(), Errno::EBADF)?,
    }
    let (owner, process) = if matches!(command, linux::F_GETLK | linux::F_SETLK | linux::F_SETLKW) {
        (Owner::Table(task.files().id()), task.process.id.cast_signed())
    } else {
        require(flock.process == 0, Errno::EINVAL)?;
        (Owner::File(file.id()), -1)
    };
    let request = Lock { owner, mode, start, end, process, through: file.id() };
    if !asks {
        return set(task, file, request, matches!(command, linux::F_SETLKW | linux::F_OFD_SETLKW));
    }
    let Home(locks, id) = Home::of(task, file)?;
    let blocker = locks.blocker(id, &request);
    flock.kind = blocker.map_or(Mode::Unlocked, |lock| lock.mode).kind().try_into().unwrap_or(0);
    if let Some(Lock { start, end, process, .. }) = blocker {
        let length = if end == FOREVER { 0 } else { end - start };
        flock = Flock { whence: 0, start: start.cast_signed(), length: length.cast_signed(), process, ..flock };
    }
    task.memory.write(pointer, &flock)?;
    Ok(0)
}

/// Carries out `flock`.
pub fn flock(task: &Task, file: &OpenFile, operation: u32) -> SysResult {
    let mode = match operation & !linux::LOCK_NB {
        linux::LOCK_SH => Mode::Shared,
        linux::LOCK_EX => Mode::Exclusive,
        linux::LOCK_UN => Mode::Unlocked,
        _ => return Err(Errno::EINVAL),
    };
    require(mode == Mode::Unlocked || file.readable() || file.writable(), Errno::EBADF)?;
    let (through, process) = (file.id(), task.process.id.cast_signed());
    let request = Lock { owner: Owner::Whole(through), mode, start: 0, end: FOREVER, process, through };
    match set(task, file, request, false) {
        Err(Errno::EAGAIN) => {
            // A change of mode that cannot happen at once gives up the old lock first.
            release(file, |lock| lock.owner == request.owner);
            set(task, file, request, operation & linux::LOCK_NB == 0)
        }
        result => result,
    }
}

/// Gives up the POSIX locks that the table of descriptors `owner` has on a file, since it closed a descriptor of it.
pub fn descriptor_closed(file: &OpenFile, owner: usize) {
    release(file, |lock| lock.owner == Owner::Table(owner));
}

/// Ends all that the VFS records about an open file, at its last close.
pub fn file_closed(file: &OpenFile) {
    // That takes in any POSIX lock that was granted after another thread closed its descriptor.
    release(file, |lock| lock.through == file.id());
    leases::file_closed(file);
    super::open::closed(file);
}
