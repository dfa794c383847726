//! Reading, writing, seeking and syncing.

use cloister_abi::FileKind;

use crate::file::{Fd, IoVec, OpenFile, Options, Sink, Source};
use crate::prelude::*;

const RWF_NOAPPEND: u32 = 0x20;

fn at(offset: i64) -> Result<Options> {
    u64::try_from(offset).map(Options::at).map_err(|_| Errno::EINVAL)
}

/// The file, if it allows the transfer. Linux says that it does not before it looks at any buffer.
#[inline]
fn open_for(task: &Task, fd: Fd, allowed: fn(&OpenFile) -> bool, options: Options) -> Result<Arc<OpenFile>> {
    let file = task.files().get(fd)?;
    require(!file.is_path(), Errno::EBADF)?;
    file.check(allowed(&file), options)?;
    Ok(file)
}

#[inline(always)]
fn read(task: &Task, fd: Fd, buffer: UserPtr<u8>, length: usize, options: Options) -> SysResult {
    open_for(task, fd, OpenFile::readable, options)?.read(task, &mut Sink::user(&task.memory, buffer, length)?, options)
}

#[inline(always)]
fn write(task: &Task, fd: Fd, bytes: UserPtr<u8>, length: usize, options: Options) -> SysResult {
    let file = open_for(task, fd, OpenFile::writable, options)?;
    file.write(task, &mut Source::user(&task.memory, bytes, length)?, options)
}

pub fn sys_read(task: &Task, fd: Fd, buffer: UserPtr<u8>, length: usize) -> SysResult {
    read(task, fd, buffer, length, Options::default())
}

pub fn sys_write(task: &Task, fd: Fd, bytes: UserPtr<u8>, length: usize) -> SysResult {
    write(task, fd, bytes, length, Options::default())
}

pub fn sys_pread64(task: &Task, fd: Fd, buffer: UserPtr<u8>, length: usize, offset: i64) -> SysResult {
    read(task, fd, buffer, length, at(offset)?)
}

pub fn sys_pwrite64(task: &Task, fd: Fd, bytes: UserPtr<u8>, length: usize, offset: i64) -> SysResult {
    write(task, fd, bytes, length, at(offset)?)
}

pub fn sys_readv(task: &Task, fd: Fd, vectors: UserPtr<IoVec>, count: usize) -> SysResult {
    sys_preadv2(task, fd, vectors, count, -1, 0, 0)
}

pub fn sys_writev(task: &Task, fd: Fd, vectors: UserPtr<IoVec>, count: usize) -> SysResult {
    sys_pwritev2(task, fd, vectors, count, -1, 0, 0)
}

pub fn sys_preadv(task: &Task, fd: Fd, vectors: UserPtr<IoVec>, count: usize, offset: i64) -> SysResult {
    at(offset)?;
    sys_preadv2(task, fd, vectors, count, offset, 0, 0)
}

pub fn sys_pwritev(task: &Task, fd: Fd, vectors: UserPtr<IoVec>, count: usize, offset: i64) -> SysResult {
    at(offset)?;
    sys_pwritev2(task, fd, vectors, count, offset, 0, 0)
}

/// Adds the `RWF_*` flags to `options`.
pub fn with_flags(options: Options, flags: u32) -> Result<Options> {
    let known = linux::RWF_HIPRI | linux::RWF_DSYNC | linux::RWF_SYNC | linux::RWF_NOWAIT | linux::RWF_APPEND;
    require(flags & !(known | RWF_NOAPPEND) == 0, Errno::EOPNOTSUPP)?;
    let append = match (flags & linux::RWF_APPEND != 0, flags & RWF_NOAPPEND != 0) {
        (true, true) => return Err(Errno::EINVAL),
        (false, false) => None,
        (append, _) => Some(append),
    };
    Ok(Options { append, nonblocking: flags & linux::RWF_NOWAIT != 0, ..options })
}

pub fn sys_preadv2(
    task: &Task,
    fd: Fd,
    vectors: UserPtr<IoVec>,
    count: usize,
    offset: i64,
    _: u64,
    flags: u32,
) -> SysResult {
    let options = if offset == -1 { Options::default() } else { at(offset)? };
    let file = open_for(task, fd, OpenFile::readable, options)?;
    let vectors = task.memory.read_iovecs(vectors, count)?;
    let mut sink = Sink::vectored(&task.memory, &vectors);
    if sink.remaining() == 0 { Ok(0) } else { file.read(task, &mut sink, with_flags(options, flags)?) }
}

pub fn sys_pwritev2(
    task: &Task,
    fd: Fd,
    vectors: UserPtr<IoVec>,
    count: usize,
    offset: i64,
    _: u64,
    flags: u32,
) -> SysResult {
    let options = if offset == -1 { Options::default() } else { at(offset)? };
    let file = open_for(task, fd, OpenFile::writable, options)?;
    let vectors = task.memory.read_iovecs(vectors, count)?;
    let mut source = Source::vectored(&task.memory, &vectors);
    if source.remaining() == 0 {
        return Ok(0);
    }
    let written = file.write(task, &mut source, with_flags(options, flags)?)?;
    sync_if_asked(task, &file, flags).map(|()| written)
}

/// Does what the `RWF_*` flags ask for after a write.
pub fn sync_if_asked(task: &Task, file: &OpenFile, flags: u32) -> Result<()> {
    if flags & (linux::RWF_SYNC | linux::RWF_DSYNC) != 0 && file.stat(task)?.kind() == FileKind::Regular {
        file.inner().sync(task, flags & linux::RWF_SYNC == 0)?;
    }
    Ok(())
}

pub fn sys_lseek(task: &Task, fd: Fd, offset: i64, whence: u32) -> SysResult {
    let file = task.file(fd)?;
    require(whence <= linux::SEEK_MAX, Errno::EINVAL)?;
    file.seek(task, offset, whence).map(Widen::widen)
}

pub fn sys_fsync(task: &Task, fd: Fd) -> SysResult {
    task.file(fd)?.inner().sync(task, false).map(|()| 0)
}

pub fn sys_fdatasync(task: &Task, fd: Fd) -> SysResult {
    task.file(fd)?.inner().sync(task, true).map(|()| 0)
}

pub fn sys_sync_file_range(task: &Task, fd: Fd, offset: i64, length: i64, flags: u32) -> SysResult {
    const WAIT_AFTER: u32 = 4;
    let file = task.file(fd)?;
    require(flags < 8 && offset >= 0 && length >= 0 && offset.checked_add(length).is_some(), Errno::EINVAL)?;
    require(matches!(file.stat(task)?.kind(), FileKind::Regular | FileKind::Directory), Errno::ESPIPE)?;
    if flags & WAIT_AFTER != 0 {
        file.inner().sync(task, true)?;
    }
    Ok(0)
}

pub fn sys_fadvise64(task: &Task, fd: Fd, _offset: i64, length: i64, advice: u32) -> SysResult {
    let file = task.file(fd)?;
    require(file.inner().seekable() || file.stat(task)?.kind() != FileKind::Fifo, Errno::ESPIPE)?;
    require(length >= 0 && advice <= linux::POSIX_FADV_NOREUSE, Errno::EINVAL).map(|()| 0)
}

pub fn sys_readahead(task: &Task, fd: Fd) -> SysResult {
    let file = open_for(task, fd, OpenFile::readable, Options::default())?;
    require(file.stat(task)?.kind() == FileKind::Regular, Errno::EINVAL).map(|()| 0)
}
