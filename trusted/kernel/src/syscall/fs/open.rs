//! Opening files.

use super::{HERE, PathPtr};
use crate::file::Fd;
use crate::fs::{self, How, Path, Resolve};
use crate::prelude::*;
use crate::syscall::io::require_free_descriptor;

const PATH_FLAGS: u32 = linux::O_PATH | linux::O_DIRECTORY | linux::O_NOFOLLOW | linux::O_CLOEXEC;
const CREATING_FLAGS: u32 = linux::O_CREAT | linux::__O_TMPFILE;
const KNOWN_FLAGS: u32 = PATH_FLAGS
    | CREATING_FLAGS
    | linux::O_ACCMODE
    | linux::O_EXCL
    | linux::O_NOCTTY
    | linux::O_TRUNC
    | linux::O_APPEND
    | linux::O_NONBLOCK
    | linux::O_SYNC
    | linux::FASYNC
    | linux::O_DIRECT
    | linux::O_LARGEFILE
    | linux::O_NOATIME;

/// The longest label of a file in memory: a name, less `memfd:`.
const MAX_LABEL: usize = fs::MAX_NAME - 6;

/// `struct open_how`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct OpenHow {
    flags: u64,
    mode: u64,
    resolve: u64,
}

fn open(task: &Task, folder: Fd, path: PathPtr, mut how: How, limits: Resolve) -> SysResult {
    let has = |flags: u32| how.flags & flags == flags;
    require(!has(linux::O_CREAT | linux::O_DIRECTORY), Errno::EINVAL)?;
    require(!has(linux::__O_TMPFILE) || (has(linux::O_DIRECTORY) && how.flags & linux::O_ACCMODE != 0), Errno::EINVAL)?;
    let implied = if has(linux::O_PATH) { 0 } else { linux::O_LARGEFILE };
    how.flags |= implied | if has(linux::__O_SYNC) { linux::O_DSYNC } else { 0 };
    let text = task.memory.read_path(path)?;
    // A call that will fail for want of a descriptor must not create or empty a file first.
    if how.flags & (linux::O_CREAT | linux::O_TRUNC) != 0 {
        require_free_descriptor(task)?;
    }
    let file = fs::open(task, Path { limits, ..Path::at(folder, &text, 0) }, how)?;
    task.install(file, how.flags & linux::O_CLOEXEC != 0)
}

pub fn sys_openat(task: &Task, folder: Fd, path: PathPtr, flags: u32, mode: u32) -> SysResult {
    let flags = flags & if flags & linux::O_PATH != 0 { PATH_FLAGS } else { KNOWN_FLAGS };
    open(task, folder, path, How { flags, mode }, Resolve::empty())
}

pub fn sys_open(task: &Task, path: PathPtr, flags: u32, mode: u32) -> SysResult {
    sys_openat(task, HERE, path, flags, mode)
}

pub fn sys_creat(task: &Task, path: PathPtr, mode: u32) -> SysResult {
    sys_openat(task, HERE, path, linux::O_CREAT | linux::O_WRONLY | linux::O_TRUNC, mode)
}

pub fn sys_openat2(task: &Task, folder: Fd, path: PathPtr, how: UserPtr<OpenHow>, size: usize) -> SysResult {
    require(size >= size_of::<OpenHow>(), Errno::EINVAL)?;
    let how = task.memory.read_extensible(how, size)?;
    let [Ok(flags), Ok(mode), Ok(resolve)] = [how.flags, how.mode, how.resolve].map(u32::try_from) else {
        return Err(Errno::EINVAL);
    };
    let limits = Resolve::from_bits(resolve & !linux::RESOLVE_CACHED).ok_or(Errno::EINVAL)?;
    require(flags & !if flags & linux::O_PATH != 0 { PATH_FLAGS } else { KNOWN_FLAGS } == 0, Errno::EINVAL)?;
    require(mode & !if flags & CREATING_FLAGS != 0 { 0o7777 } else { 0 } == 0, Errno::EINVAL)?;
    require(!limits.contains(Resolve::BENEATH | Resolve::IN_ROOT), Errno::EINVAL)?;
    require(resolve & linux::RESOLVE_CACHED == 0, Errno::EAGAIN)?;
    open(task, folder, path, How { flags, mode }, limits)
}

pub fn sys_memfd_create(task: &Task, label: UserPtr<u8>, flags: u32) -> SysResult {
    const EXECUTION: u32 = linux::MFD_EXEC | linux::MFD_NOEXEC_SEAL;
    require(flags & !(linux::MFD_CLOEXEC | linux::MFD_ALLOW_SEALING | EXECUTION) == 0, Errno::EINVAL)?;
    require(flags & EXECUTION != EXECUTION, Errno::EINVAL)?;
    let label = task.memory.read_string(label, MAX_LABEL + 1)?;
    require(label.len() <= MAX_LABEL, Errno::EINVAL)?;
    let (mode, seals) = if flags & linux::MFD_NOEXEC_SEAL != 0 {
        (0o666, linux::F_SEAL_EXEC)
    } else {
        (0o777, if flags & linux::MFD_ALLOW_SEALING != 0 { 0 } else { linux::F_SEAL_SEAL })
    };
    task.install(fs::open_memory_file(task, &label, mode, seals)?, flags & linux::MFD_CLOEXEC != 0)
}
