//! Names and attributes in host folders.

use core::ffi::CStr;
use core::mem::MaybeUninit;

use cloister_abi::{DeviceId, FsStat, Metadata, Timespec};
use cloister_hostcall::files::{Change, Detail, Extent, Files, Flush, ListedName, MAX_LISTING, Make, Place};
use cloister_hostcall::{Handle, Reply, Untrusted};
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, SeekFrom, StatxFlags, StatxTimestamp};
use rustix::io::{self, retry_on_intr};
use rustix::path::DecInt;
use zerocopy::IntoBytes;

use crate::{LinuxHost, descriptor, errno};

/// The flags that make a call act on a [`Place`].
const AT_PLACE: AtFlags = AtFlags::SYMLINK_NOFOLLOW.union(AtFlags::EMPTY_PATH);

/// Makes a call until no signal interrupts it.
fn reply<T>(call: impl FnMut() -> io::Result<T>) -> Reply<T> {
    Untrusted::new(retry_on_intr(call).map_err(errno))
}

/// The folder and the name of a place, unless the name could lead out of the folder.
fn split(place: Place<'_>) -> io::Result<(BorrowedFd<'static>, &[u8])> {
    if place.name == b".." || place.name.contains(&b'/') {
        return Err(io::Errno::INVAL);
    }
    Ok((descriptor(place.handle), place.name))
}

/// Calls `action` with a path that leads to a place's own file, even a symbolic link, when it is followed.
///
/// Many calls have no form that takes a folder and follows no link, or that takes an `O_PATH` descriptor.
fn by_path<T>(place: Place<'_>, action: impl FnOnce(&CStr) -> io::Result<T>) -> io::Result<T> {
    const PREFIX: &[u8] = b"/proc/thread-self/fd/";
    let (folder, name) = split(place)?;
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let named = (!name.is_empty()).then(|| fs::openat(folder, name, flags, Mode::empty())).transpose()?;
    let number = DecInt::new(named.as_ref().map_or(folder, OwnedFd::as_fd).as_raw_fd());
    let mut path = [0; PREFIX.len() + 12];
    path.iter_mut().zip(PREFIX.iter().chain(number.as_bytes())).for_each(|(slot, &byte)| *slot = byte);
    action(CStr::from_bytes_until_nul(&path).map_err(|_| io::Errno::INVAL)?)
}

fn metadata(folder: BorrowedFd<'_>, name: &[u8]) -> io::Result<Metadata> {
    let stat = fs::statx(folder, name, AT_PLACE | AtFlags::NO_AUTOMOUNT, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
    let time = |time: StatxTimestamp| Timespec { seconds: time.tv_sec, nanoseconds: time.tv_nsec.into() };
    Ok(Metadata {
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
    })
}

fn open(place: Place<'_>, flags: u32, mode: u32) -> io::Result<(Handle, Metadata)> {
    let (folder, name) = split(place)?;
    let flags = OFlags::from_bits_retain(flags) | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
    let mode = Mode::from_raw_mode(mode);
    let file = match name {
        b"" => by_path(place, |path| fs::openat(CWD, path, flags, mode))?,
        name => fs::openat(folder, name, flags | OFlags::NOFOLLOW, mode)?,
    };
    let metadata = metadata(file.as_fd(), b"")?;
    Ok((Handle(file.into_raw_fd().cast_unsigned()), metadata))
}

fn list(folder: BorrowedFd<'_>, from: Option<u64>, buffer: &mut [u8]) -> io::Result<usize> {
    if let Some(position) = from {
        fs::seek(folder, SeekFrom::Start(position))?;
    }
    // Linux's records are longer than ours, so whatever fits in as much room there fits in `buffer`.
    let mut records = [MaybeUninit::uninit(); MAX_LISTING];
    let mut records = fs::RawDir::new(folder, &mut records[..buffer.len().min(MAX_LISTING)]);
    let mut used = 0;
    while let Some(record) = records.next().transpose()? {
        let name = record.file_name().to_bytes();
        let kind = match record.file_type() {
            FileType::Unknown => 0,
            known => known.as_raw_mode().to_le_bytes()[1] >> 4,
        };
        // A few foreign file systems have longer names, which no program could open through the kernel.
        if let Ok(length) = u8::try_from(name.len()) {
            let header = ListedName { inode: record.ino(), next: record.next_entry_cookie(), kind, length };
            for part in [header.as_bytes(), name] {
                buffer.get_mut(used..used + part.len()).ok_or(io::Errno::IO)?.copy_from_slice(part);
                used += part.len();
            }
        }
        if used > 0 && records.is_buffer_empty() {
            break;
        }
    }
    Ok(used)
}

fn make(place: Place<'_>, what: Make<'_>) -> io::Result<()> {
    let (folder, name) = split(place)?;
    match what {
        Make::Folder(mode) => fs::mkdirat(folder, name, Mode::from_raw_mode(mode)),
        Make::Node(kind, mode) => match FileType::from_raw_mode(kind as u32) {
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
        Make::Link(file) => match split(file)? {
            (_, b"") => by_path(file, |path| fs::linkat(CWD, path, folder, name, AtFlags::SYMLINK_FOLLOW)),
            (old_folder, old_name) => fs::linkat(old_folder, old_name, folder, name, AtFlags::empty()),
        },
    }
}

fn change(place: Place<'_>, change: &Change<'_>) -> io::Result<()> {
    let (handle, name) = split(place)?;
    let time = |time: Timespec| fs::Timespec { tv_sec: time.seconds, tv_nsec: time.nanoseconds };
    match *change {
        Change::Mode(mode) => {
            by_path(place, |path| fs::chmodat(CWD, path, Mode::from_raw_mode(mode), AtFlags::empty()))
        }
        Change::Owner(user, group) => {
            let (user, group) = (user.map(fs::Uid::from_raw_unchecked), group.map(fs::Gid::from_raw_unchecked));
            fs::chownat(handle, name, user, group, AT_PLACE)
        }
        Change::Times(accessed, modified) => {
            let times = fs::Timestamps { last_access: time(accessed), last_modification: time(modified) };
            fs::utimensat(handle, name, &times, AT_PLACE)
        }
        Change::Size(size) => fs::ftruncate(handle, size),
        Change::Allocate(mode, ref range) => {
            let length = range.end.saturating_sub(range.start);
            fs::fallocate(handle, fs::FallocateFlags::from_bits_retain(mode), range.start, length)
        }
        Change::SetAttribute { name, value, flags } => {
            by_path(place, |path| fs::setxattr(path, name, value, fs::XattrFlags::from_bits_retain(flags)))
        }
        Change::RemoveAttribute(name) => by_path(place, |path| fs::removexattr(path, name)),
    }
}

impl Files for LinuxHost {
    fn stat(&self, place: Place<'_>) -> Reply<Metadata> {
        reply(|| split(place).and_then(|(folder, name)| metadata(folder, name)))
    }

    fn stat_fs(&self, handle: Handle) -> Reply<FsStat> {
        reply(|| {
            let stat = fs::fstatfs(descriptor(handle))?;
            Ok(FsStat {
                magic: stat.f_type.cast_unsigned(),
                block_size: stat.f_bsize.cast_unsigned(),
                blocks: stat.f_blocks,
                free_blocks: stat.f_bfree,
                available_blocks: stat.f_bavail,
                inodes: stat.f_files,
                free_inodes: stat.f_ffree,
            })
        })
    }

    fn open(&self, place: Place<'_>, flags: u32, mode: u32) -> Reply<(Handle, Metadata)> {
        reply(|| open(place, flags, mode))
    }

    fn open_trusted(&self, path: &[u8]) -> Reply<(Handle, Metadata)> {
        reply(|| {
            let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
            let file = fs::openat(CWD, path, flags, Mode::empty())?;
            let metadata = metadata(file.as_fd(), b"")?;
            Ok((Handle(file.into_raw_fd().cast_unsigned()), metadata))
        })
    }

    fn list(&self, folder: Handle, from: Option<u64>, buffer: &mut [u8]) -> Reply<usize> {
        reply(|| list(descriptor(folder), from, buffer))
    }

    fn inspect(&self, place: Place<'_>, detail: Detail<'_>, buffer: &mut [u8]) -> Reply<usize> {
        reply(|| match detail {
            Detail::Target => split(place).and_then(|(folder, name)| fs::readlinkat_raw(folder, name, &mut *buffer)),
            Detail::Attribute(name) => by_path(place, |path| fs::getxattr(path, name, &mut *buffer)),
            Detail::AttributeNames => by_path(place, |path| fs::listxattr(path, &mut *buffer)),
        })
    }

    fn find(&self, handle: Handle, extent: Extent, offset: u64) -> Reply<u64> {
        reply(|| match extent {
            Extent::Data => fs::seek(descriptor(handle), SeekFrom::Data(offset)),
            Extent::Hole => fs::seek(descriptor(handle), SeekFrom::Hole(offset)),
        })
    }

    fn make(&self, place: Place<'_>, what: Make<'_>) -> Reply<()> {
        reply(|| make(place, what))
    }

    fn remove(&self, place: Place<'_>, folder: bool) -> Reply<()> {
        let flags = if folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        reply(|| split(place).and_then(|(parent, name)| fs::unlinkat(parent, name, flags)))
    }

    fn rename(&self, from: Place<'_>, to: Place<'_>, flags: u32) -> Reply<()> {
        reply(|| {
            let ((old_folder, old_name), (new_folder, new_name)) = (split(from)?, split(to)?);
            fs::renameat_with(old_folder, old_name, new_folder, new_name, fs::RenameFlags::from_bits_retain(flags))
        })
    }

    fn change(&self, place: Place<'_>, what: Change<'_>) -> Reply<()> {
        reply(|| change(place, &what))
    }

    fn flush(&self, handle: Handle, scope: Flush) -> Reply<()> {
        reply(|| match scope {
            Flush::Data => fs::fdatasync(descriptor(handle)),
            Flush::File => fs::fsync(descriptor(handle)),
            Flush::FileSystem => fs::syncfs(descriptor(handle)),
        })
    }
}
