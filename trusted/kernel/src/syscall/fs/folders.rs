//! Listing folders, and a process's own.

use super::PathPtr;
use crate::file::Fd;
use crate::fs::{self, Follow, Listed, Path};
use crate::prelude::*;

/// The bytes of a record before its name or type: the file's number, the next position and the record's length.
const HEADER: usize = 18;

/// Where a record has the file's type.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    /// `struct linux_dirent64`.
    BeforeName,
    /// `struct linux_dirent`.
    AtEnd,
}

fn list(task: &Task, fd: Fd, out: UserPtr<u8>, room: usize, layout: Layout) -> SysResult {
    let (file, mut used, mut stop) = (task.file(fd)?, 0, Ok(()));
    fs::list(task, &file, room, &mut |Listed { name, inode, kind, next }| {
        let mut record = [0; (HEADER + fs::MAX_NAME + 2).next_multiple_of(8)];
        let length = (HEADER + name.len() + 2).next_multiple_of(8);
        let Some(record) = record.get_mut(..length).filter(|_| length <= room - used) else {
            stop = Err(Errno::EINVAL);
            return false;
        };
        let (kind_at, name_at) = if layout == Layout::BeforeName { (HEADER, HEADER + 1) } else { (length - 1, HEADER) };
        record[..HEADER].copy_from_slice(&[inode, next, length as u64].as_bytes()[..HEADER]);
        record[kind_at] = (kind as u32 >> 12).to_le_bytes()[0];
        record[name_at..][..name.len()].copy_from_slice(name);
        stop = task.memory.write_slice(out.add(used), record);
        used += if stop.is_ok() { length } else { 0 };
        stop.is_ok()
    })?;
    if used > 0 { Ok(used) } else { stop.map(|()| 0) }
}

pub fn sys_getdents64(task: &Task, fd: Fd, out: UserPtr<u8>, room: u32) -> SysResult {
    list(task, fd, out, room.widen(), Layout::BeforeName)
}

pub fn sys_getdents(task: &Task, fd: Fd, out: UserPtr<u8>, room: u32) -> SysResult {
    list(task, fd, out, room.widen(), Layout::AtEnd)
}

pub fn sys_getcwd(task: &Task, out: UserPtr<u8>, size: usize) -> SysResult {
    let mut path = task.fs().folder_path()?;
    path.push(0);
    require(path.len() <= linux::PATH_MAX.widen(), Errno::ENAMETOOLONG)?;
    require(path.len() <= size, Errno::ERANGE)?;
    task.memory.write_slice(out, &path)?;
    Ok(path.len())
}

pub fn sys_chdir(task: &Task, path: PathPtr) -> SysResult {
    fs::enter_folder(task, &task.memory.read_path(path)?)?;
    Ok(0)
}

pub fn sys_fchdir(task: &Task, fd: Fd) -> SysResult {
    let file = task.files().get(fd)?;
    task.fs().set_folder(task, file.location().ok_or(Errno::ENOTDIR)?.clone())?;
    Ok(0)
}

pub fn sys_chroot(task: &Task, path: PathPtr) -> SysResult {
    let root = Path::new(&task.memory.read_path(path)?).resolve(task, Follow::Yes)?;
    task.fs().set_root(task, root.into_location(Errno::ENOTDIR)?)?;
    Ok(0)
}

pub fn sys_umask(task: &Task, mask: u32) -> SysResult {
    Ok(task.fs().set_umask(mask).widen())
}
