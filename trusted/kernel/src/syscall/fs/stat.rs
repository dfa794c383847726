//! Reading a file's attributes.

use cloister_abi::{DeviceId, FileKind, FsStat, Metadata, Timespec};

use super::{HERE, LOOKUP_FLAGS, PathPtr, with_file};
use crate::file::Fd;
use crate::fs::{Access, Follow, Inherited, MAX_NAME, Mount, Ownership, Path, Target};
use crate::prelude::*;

const STAT_FLAGS: u32 = LOOKUP_FLAGS | linux::AT_NO_AUTOMOUNT | linux::AT_STATX_SYNC_TYPE;

/// The flags of `struct statfs`.
const ST_RDONLY: u64 = 1;
const ST_NOSUID: u64 = 2;
const ST_VALID: u64 = 0x20;
const ST_RELATIME: u64 = 0x1000;

/// `struct stat`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct Stat {
    device: u64,
    inode: u64,
    links: u64,
    mode: u32,
    uid: u32,
    gid: u32,
    gap: u32,
    special: u64,
    size: u64,
    block_size: u64,
    blocks: u64,
    times: [Timespec; 3],
    unused: [u64; 3],
}
const _: () = assert!(size_of::<Stat>() == size_of::<linux::stat>());

/// `struct statx`. A `Timespec` whose nanoseconds are in range has the layout of `struct statx_timestamp`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct Statx {
    mask: u32,
    block_size: u32,
    attributes: u64,
    links: u32,
    uid: u32,
    gid: u32,
    mode: u32,
    inode: u64,
    size: u64,
    blocks: u64,
    attributes_mask: u64,
    times: [Timespec; 4],
    special: [u32; 2],
    device: [u32; 2],
    mount: u64,
    unused: [u64; 13],
}
const _: () = assert!(size_of::<Statx>() == size_of::<linux::statx>());

/// `struct statfs`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct StatFs {
    magic: u64,
    block_size: u64,
    counts: [u64; 5],
    id: u64,
    name_length: u64,
    fragment_size: u64,
    flags: u64,
    unused: [u64; 4],
}
const _: () = assert!(size_of::<StatFs>() == size_of::<linux::statfs>());

/// A device number as `makedev` makes it.
fn encode(device: DeviceId) -> u64 {
    let (major, minor) = (u64::from(device.major), u64::from(device.minor));
    (minor & 0xff) | (major & 0xfff) << 8 | (minor & !0xff) << 12 | (major & !0xfff) << 32
}

fn write_stat(task: &Task, out: UserPtr<Stat>, file: &Metadata) -> SysResult {
    let stat = Stat {
        device: encode(file.device),
        inode: file.inode,
        links: file.links.into(),
        mode: file.mode,
        uid: file.uid,
        gid: file.gid,
        gap: 0,
        special: encode(file.special),
        size: file.size,
        block_size: file.block_size.into(),
        blocks: file.blocks,
        times: [file.accessed, file.modified, file.changed],
        unused: [0; 3],
    };
    task.memory.write(out, &stat)?;
    Ok(0)
}

#[inline(always)]
fn stat_at(task: &Task, folder: Fd, path: PathPtr, flags: u32) -> Result<(Metadata, Option<&'static Mount>)> {
    require(flags & !STAT_FLAGS == 0, Errno::EINVAL)?;
    let omitted = path.non_null().is_none() && flags & linux::AT_EMPTY_PATH != 0;
    let text = if omitted { Vec::new() } else { task.memory.read_path(path)? };
    let found = Path::at(folder, &text, flags).stat(task, Follow::from_flags(flags));
    found.inspect(|(file, _)| task.kernel.vfs.mapped_files.await_change(file))
}

pub fn sys_newfstatat(task: &Task, folder: Fd, path: PathPtr, out: UserPtr<Stat>, flags: u32) -> SysResult {
    write_stat(task, out, &stat_at(task, folder, path, flags)?.0)
}

pub fn sys_stat(task: &Task, path: PathPtr, out: UserPtr<Stat>) -> SysResult {
    sys_newfstatat(task, HERE, path, out, 0)
}

pub fn sys_lstat(task: &Task, path: PathPtr, out: UserPtr<Stat>) -> SysResult {
    sys_newfstatat(task, HERE, path, out, linux::AT_SYMLINK_NOFOLLOW)
}

pub fn sys_fstat(task: &Task, fd: Fd, out: UserPtr<Stat>) -> SysResult {
    require(fd != HERE, Errno::EBADF)?;
    sys_newfstatat(task, fd, UserPtr::new(0), out, linux::AT_EMPTY_PATH)
}

pub fn sys_statx(task: &Task, folder: Fd, path: PathPtr, flags: u32, mask: u32, out: UserPtr<Statx>) -> SysResult {
    require(mask & linux::STATX__RESERVED == 0, Errno::EINVAL)?;
    require(flags & linux::AT_STATX_SYNC_TYPE != linux::AT_STATX_SYNC_TYPE, Errno::EINVAL)?;
    let (file, mount) = stat_at(task, folder, path, flags)?;
    let is_top = mount.is_some_and(|mount| mount.top().entry.id == (&file).into());
    let statx = Statx {
        mask: linux::STATX_BASIC_STATS | linux::STATX_MNT_ID | file.born.map_or(0, |_| linux::STATX_BTIME),
        block_size: file.block_size,
        attributes: if is_top { linux::STATX_ATTR_MOUNT_ROOT.into() } else { 0 },
        links: file.links,
        uid: file.uid,
        gid: file.gid,
        mode: file.mode,
        inode: file.inode,
        size: file.size,
        blocks: file.blocks,
        attributes_mask: linux::STATX_ATTR_MOUNT_ROOT.into(),
        times: [file.accessed, file.born.unwrap_or_default(), file.changed, file.modified],
        special: [file.special.major, file.special.minor],
        device: [file.device.major, file.device.minor],
        mount: mount.map_or(0, |mount| mount.id.into()),
        ..Statx::default()
    };
    task.memory.write(out, &statx)?;
    Ok(0)
}

fn write_stat_fs(task: &Task, target: &Target, out: UserPtr<StatFs>) -> SysResult {
    let file = target.stat(task)?;
    let (stat, writable) = match target {
        Target::Location(location) => (location.stat_fs(task)?, location.mount.writable),
        Target::File(open) if let Some(inherited) = Inherited::of(task, open) => (inherited.stat_fs(task)?, true),
        Target::File(_) => {
            let magic = match file.kind() {
                FileKind::Fifo => linux::PIPEFS_MAGIC,
                FileKind::Socket => linux::SOCKFS_MAGIC,
                FileKind::CharDevice => linux::DEVPTS_SUPER_MAGIC,
                _ => linux::ANON_INODE_FS_MAGIC,
            };
            (FsStat { magic: magic.into(), block_size: PAGE_SIZE as u64, ..FsStat::default() }, true)
        }
    };
    let stat = StatFs {
        magic: stat.magic,
        block_size: stat.block_size,
        counts: [stat.blocks, stat.free_blocks, stat.available_blocks, stat.inodes, stat.free_inodes],
        id: encode(file.device),
        name_length: MAX_NAME as u64,
        fragment_size: stat.block_size,
        flags: ST_VALID | ST_NOSUID | ST_RELATIME | if writable { 0 } else { ST_RDONLY },
        unused: [0; 4],
    };
    task.memory.write(out, &stat)?;
    Ok(0)
}

pub fn sys_statfs(task: &Task, path: PathPtr, out: UserPtr<StatFs>) -> SysResult {
    with_file(task, HERE, path, 0, |target| write_stat_fs(task, &target, out))
}

pub fn sys_fstatfs(task: &Task, fd: Fd, out: UserPtr<StatFs>) -> SysResult {
    let file = task.files().get(fd)?;
    write_stat_fs(task, &file.into(), out)
}

pub fn sys_faccessat2(task: &Task, folder: Fd, path: PathPtr, mode: u32, flags: u32) -> SysResult {
    let access = Access::from_bits(mode).ok_or(Errno::EINVAL)?;
    require(flags & !(LOOKUP_FLAGS | linux::AT_EACCESS) == 0, Errno::EINVAL)?;
    let (caller, text) = (task.credentials().clone(), task.memory.read_path(path)?);
    let real = (flags & linux::AT_EACCESS == 0).then(|| caller.as_real());
    let who = real.as_ref().unwrap_or(&caller);
    let (file, mount) =
        Path { who: Some(who), ..Path::at(folder, &text, flags) }.stat(task, Follow::from_flags(flags))?;
    require(Ownership::from(&file).allows(who, file.kind(), access), Errno::EACCES)?;
    let stored = matches!(file.kind(), FileKind::Regular | FileKind::Directory | FileKind::Symlink);
    require(!(stored && access.contains(Access::WRITE)) || mount.is_none_or(|mount| mount.writable), Errno::EROFS)?;
    Ok(0)
}

pub fn sys_faccessat(task: &Task, folder: Fd, path: PathPtr, mode: u32) -> SysResult {
    sys_faccessat2(task, folder, path, mode, 0)
}

pub fn sys_access(task: &Task, path: PathPtr, mode: u32) -> SysResult {
    sys_faccessat2(task, HERE, path, mode, 0)
}

pub fn sys_readlinkat(task: &Task, folder: Fd, path: PathPtr, out: UserPtr<u8>, size: i32) -> SysResult {
    let size = usize::try_from(size).ok().filter(|&size| size > 0).ok_or(Errno::EINVAL)?;
    let text = task.memory.read_path(path)?;
    let target = Path::at(folder, &text, linux::AT_EMPTY_PATH).read_link(task)?;
    let length = target.len().min(size);
    task.memory.write_slice(out, &target[..length])?;
    Ok(length)
}

pub fn sys_readlink(task: &Task, path: PathPtr, out: UserPtr<u8>, size: i32) -> SysResult {
    sys_readlinkat(task, HERE, path, out, size)
}
