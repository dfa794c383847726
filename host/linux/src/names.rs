//! The calls on one name in one folder, which follow no link. The cell makes them in a namespace, and the broker otherwise.

use core::ffi::CStr;
use core::mem::MaybeUninit;

use cloister_abi::linux::general as linux;
use cloister_abi::{DeviceId, Errno, Metadata, Timespec};
use cloister_hostcall::files::Make;
use rustix::fd::{AsRawFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Statx, StatxFlags, StatxTimestamp};
use rustix::io::{self, retry_on_intr};

use crate::{errno, raw};

/// The flags that make a call act on a [`Name`].
pub const AT_NAME: AtFlags = AtFlags::SYMLINK_NOFOLLOW.union(AtFlags::EMPTY_PATH);
/// The flags that every host file is opened with.
pub const ALWAYS: OFlags = OFlags::CLOEXEC.union(OFlags::NOCTTY).union(OFlags::NONBLOCK);

const WANTED: StatxFlags = StatxFlags::BASIC_STATS.union(StatxFlags::BTIME);

/// Makes a call until no signal interrupts it.
pub fn call<T>(call: impl FnMut() -> io::Result<T>) -> Result<T, Errno> {
    retry_on_intr(call).map_err(errno)
}

/// A name in a folder or, if it is empty, the open file itself. It cannot lead out of the folder.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    folder: BorrowedFd<'a>,
    name: &'a [u8],
}

impl<'a> From<BorrowedFd<'a>> for Name<'a> {
    fn from(file: BorrowedFd<'a>) -> Self {
        Self { folder: file, name: b"" }
    }
}

impl<'a> Name<'a> {
    /// Refuses `..`, and a path of several names.
    pub fn new(folder: BorrowedFd<'a>, name: &'a [u8]) -> Result<Self, Errno> {
        if name == b".." || name.contains(&b'/') { Err(Errno::EINVAL) } else { Ok(Self { folder, name }) }
    }

    /// The folder and the name.
    pub fn parts(self) -> (BorrowedFd<'a>, &'a [u8]) {
        (self.folder, self.name)
    }

    /// Reads the file's attributes.
    pub fn stat(self) -> Result<Metadata, Errno> {
        call(|| fs::statx(self.folder, self.name, AT_NAME | AtFlags::NO_AUTOMOUNT, WANTED)).map(metadata)
    }

    /// Opens or creates the file. The name must not be empty.
    pub fn open(self, flags: OFlags, mode: u32) -> Result<OwnedFd, Errno> {
        call(|| fs::openat(self.folder, self.name, flags | ALWAYS | OFlags::NOFOLLOW, Mode::from_raw_mode(mode)))
    }

    /// Reads a link's target.
    pub fn target(self, buffer: &mut [u8]) -> Result<usize, Errno> {
        call(|| fs::readlinkat_raw(self.folder, self.name, &mut *buffer))
    }

    /// Makes a new file. Another name for an old one is for [`Name::link`].
    pub fn make(self, what: Make<'_>) -> Result<(), Errno> {
        let Self { folder, name } = self;
        call(|| match what {
            Make::Folder(mode) => fs::mkdirat(folder, name, Mode::from_raw_mode(mode)),
            Make::Node(kind, mode) => match FileType::from_raw_mode(kind as u32) {
                // Character device 0 is a whiteout, which anyone may make and nobody can open.
                kind @ (FileType::RegularFile | FileType::Fifo | FileType::Socket | FileType::CharacterDevice) => {
                    fs::mknodat(folder, name, kind, Mode::from_raw_mode(mode), 0)
                }
                _ => Err(io::Errno::PERM),
            },
            Make::Symlink(target) => {
                let mut string = [0; 4096];
                string.get_mut(..target.len()).ok_or(io::Errno::NAMETOOLONG)?.copy_from_slice(target);
                fs::symlinkat(CStr::from_bytes_until_nul(&string).map_err(|_| io::Errno::NAMETOOLONG)?, folder, name)
            }
            Make::Link(_) => Err(io::Errno::INVAL),
        })
    }

    /// Makes this a name of `file`, whose own name must not be empty.
    pub fn link(self, file: Name<'_>) -> Result<(), Errno> {
        call(|| fs::linkat(file.folder, file.name, self.folder, self.name, AtFlags::empty()))
    }

    /// Removes the name of an empty folder, or of any other file.
    pub fn remove(self, is_folder: bool) -> Result<(), Errno> {
        call(|| fs::unlinkat(self.folder, self.name, if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() }))
    }

    /// Moves the file, with the flags of `renameat2`.
    pub fn rename(self, to: Name<'_>, flags: u32) -> Result<(), Errno> {
        let flags = fs::RenameFlags::from_bits_retain(flags);
        call(|| fs::renameat_with(self.folder, self.name, to.folder, to.name, flags))
    }
}

/// Reads an open file's attributes with a null path, which is the only one that seccomp can check. It needs Linux 6.11.
pub(crate) fn stat_without_path(file: BorrowedFd<'_>) -> Result<Metadata, Errno> {
    let mut stat = MaybeUninit::<Statx>::uninit();
    let [file, flags, mask] =
        [file.as_raw_fd().cast_unsigned(), linux::AT_EMPTY_PATH, WANTED.bits()].map(|it| it as usize);
    // SAFETY: if the call succeeds, it has filled in the whole structure.
    unsafe {
        raw::syscall(linux::__NR_statx, [file, 0, flags, mask, stat.as_mut_ptr() as usize])?;
        Ok(metadata(stat.assume_init()))
    }
}

fn metadata(stat: Statx) -> Metadata {
    let time = |time: StatxTimestamp| Timespec { seconds: time.tv_sec, nanoseconds: time.tv_nsec.into() };
    Metadata {
        device: DeviceId { major: stat.stx_dev_major, minor: stat.stx_dev_minor },
        inode: stat.stx_ino,
        mode: stat.stx_mode.into(),
        links: stat.stx_nlink,
        uid: stat.stx_uid,
        gid: stat.stx_gid,
        special: DeviceId { major: stat.stx_rdev_major, minor: stat.stx_rdev_minor },
        size: stat.stx_size,
        block_size: stat.stx_blksize,
        blocks: stat.stx_blocks,
        accessed: time(stat.stx_atime),
        modified: time(stat.stx_mtime),
        changed: time(stat.stx_ctime),
        born: (stat.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| time(stat.stx_btime)),
    }
}
