//! Adding, removing and moving names.

use cloister_abi::{DeviceId, FileKind};

use super::{HERE, PathPtr, with_file};
use crate::file::Fd;
use crate::fs::{self, New, Path};
use crate::prelude::*;

fn create(task: &Task, folder: Fd, path: PathPtr, new: New<'_>) -> SysResult {
    fs::create(task, Path::at(folder, &task.memory.read_path(path)?, 0), new)?;
    Ok(0)
}

pub fn sys_mkdirat(task: &Task, folder: Fd, path: PathPtr, mode: u32) -> SysResult {
    create(task, folder, path, New::plain(FileKind::Directory, mode & 0o1777))
}

pub fn sys_mkdir(task: &Task, path: PathPtr, mode: u32) -> SysResult {
    sys_mkdirat(task, HERE, path, mode)
}

pub fn sys_mknodat(task: &Task, folder: Fd, path: PathPtr, mode: u32, device: u32) -> SysResult {
    let kind = match FileKind::from_mode(mode) {
        Some(FileKind::Anonymous) => FileKind::Regular,
        Some(FileKind::Directory) => return Err(Errno::EPERM),
        Some(FileKind::Symlink) | None => return Err(Errno::EINVAL),
        Some(kind) => kind,
    };
    let special = DeviceId { major: device >> 8 & 0xfff, minor: (device & 0xff) | (device >> 12 & 0xf_ff00) };
    create(task, folder, path, New { special, ..New::plain(kind, mode) })
}

pub fn sys_mknod(task: &Task, path: PathPtr, mode: u32, device: u32) -> SysResult {
    sys_mknodat(task, HERE, path, mode, device)
}

pub fn sys_symlinkat(task: &Task, target: PathPtr, folder: Fd, path: PathPtr) -> SysResult {
    let target = &task.memory.read_path(target)?;
    require(!target.is_empty(), Errno::ENOENT)?;
    create(task, folder, path, New { target, ..New::plain(FileKind::Symlink, 0o777) })
}

pub fn sys_symlink(task: &Task, target: PathPtr, path: PathPtr) -> SysResult {
    sys_symlinkat(task, target, HERE, path)
}

pub fn sys_linkat(task: &Task, old_folder: Fd, old: PathPtr, new_folder: Fd, new: PathPtr, flags: u32) -> SysResult {
    require(flags & !(linux::AT_SYMLINK_FOLLOW | linux::AT_EMPTY_PATH) == 0, Errno::EINVAL)?;
    let follow = if flags & linux::AT_SYMLINK_FOLLOW != 0 { 0 } else { linux::AT_SYMLINK_NOFOLLOW };
    with_file(task, old_folder, old, flags | follow, |file| {
        fs::link(task, &file.into_location(Errno::EXDEV)?, Path::at(new_folder, &task.memory.read_path(new)?, 0))
    })?;
    Ok(0)
}

pub fn sys_link(task: &Task, old: PathPtr, new: PathPtr) -> SysResult {
    sys_linkat(task, HERE, old, HERE, new, 0)
}

pub fn sys_unlinkat(task: &Task, folder: Fd, path: PathPtr, flags: u32) -> SysResult {
    require(flags & !linux::AT_REMOVEDIR == 0, Errno::EINVAL)?;
    let remove = if flags == 0 { fs::remove_file } else { fs::remove_folder };
    remove(task, Path::at(folder, &task.memory.read_path(path)?, 0))?;
    Ok(0)
}

pub fn sys_unlink(task: &Task, path: PathPtr) -> SysResult {
    sys_unlinkat(task, HERE, path, 0)
}

pub fn sys_rmdir(task: &Task, path: PathPtr) -> SysResult {
    sys_unlinkat(task, HERE, path, linux::AT_REMOVEDIR)
}

pub fn sys_renameat2(task: &Task, old_folder: Fd, old: PathPtr, new_folder: Fd, new: PathPtr, flags: u32) -> SysResult {
    let (old, new) = (task.memory.read_path(old)?, task.memory.read_path(new)?);
    fs::rename(task, Path::at(old_folder, &old, 0), Path::at(new_folder, &new, 0), flags)?;
    Ok(0)
}

pub fn sys_renameat(task: &Task, old_folder: Fd, old: PathPtr, new_folder: Fd, new: PathPtr) -> SysResult {
    sys_renameat2(task, old_folder, old, new_folder, new, 0)
}

pub fn sys_rename(task: &Task, old: PathPtr, new: PathPtr) -> SysResult {
    sys_renameat2(task, HERE, old, HERE, new, 0)
}
