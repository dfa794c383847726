//! Between a volume's types and FUSE's.

use std::time::{Duration, SystemTime};

use cloister_abi::{DeviceId, Errno, FileKind, Metadata, Timespec};
use fuser::{FileAttr, FileType, INodeNo, TimeOrNow};

pub fn errno(error: cloister_volume::Error) -> fuser::Errno {
    fuser::Errno::from_i32(Errno::from(error).raw().cast_signed())
}

pub fn file_type(kind: FileKind) -> FileType {
    match kind {
        FileKind::Fifo => FileType::NamedPipe,
        FileKind::CharDevice => FileType::CharDevice,
        FileKind::Directory => FileType::Directory,
        FileKind::BlockDevice => FileType::BlockDevice,
        FileKind::Regular | FileKind::Anonymous => FileType::RegularFile,
        FileKind::Symlink => FileType::Symlink,
        FileKind::Socket => FileType::Socket,
    }
}

pub fn device(number: u32) -> DeviceId {
    DeviceId { major: rustix::fs::major(number.into()), minor: rustix::fs::minor(number.into()) }
}

pub fn timespec(time: TimeOrNow) -> Timespec {
    let time = if let TimeOrNow::SpecificTime(time) = time { time } else { SystemTime::now() };
    match time
        .duration_since(SystemTime::UNIX_EPOCH)
        .map(Timespec::from)
        .map_err(|error| Timespec::from(error.duration()))
    {
        Ok(after) => after,
        Err(Timespec { seconds, nanoseconds: 0 }) => Timespec { seconds: -seconds, nanoseconds: 0 },
        Err(before) => Timespec { seconds: -before.seconds - 1, nanoseconds: 1_000_000_000 - before.nanoseconds },
    }
}

fn system_time(time: Timespec) -> SystemTime {
    let (epoch, seconds) = (SystemTime::UNIX_EPOCH, Duration::from_secs(time.seconds.unsigned_abs()));
    let whole = if time.seconds < 0 { epoch.checked_sub(seconds) } else { epoch.checked_add(seconds) };
    whole.and_then(|whole| whole.checked_add(Duration::from_nanos(time.nanoseconds.unsigned_abs()))).unwrap_or(epoch)
}

pub fn attributes(file: &Metadata) -> FileAttr {
    FileAttr {
        ino: INodeNo(file.inode),
        size: file.size,
        blocks: file.blocks,
        atime: system_time(file.accessed),
        mtime: system_time(file.modified),
        ctime: system_time(file.changed),
        crtime: system_time(file.born.unwrap_or_default()),
        kind: file_type(file.kind()),
        perm: (file.mode & 0o7777) as u16,
        nlink: file.links,
        uid: file.uid,
        gid: file.gid,
        rdev: rustix::fs::makedev(file.special.major, file.special.minor).try_into().unwrap_or_default(),
        blksize: file.block_size,
        flags: 0,
    }
}
