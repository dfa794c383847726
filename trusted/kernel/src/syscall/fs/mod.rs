//! System calls on the file tree.

mod attributes;
mod folders;
mod names;
mod open;
mod stat;
mod watch;
mod xattr;

use super::syscall_table;
use crate::file::Fd;
use crate::fs::{Follow, Path, Target};
use crate::prelude::*;

/// A path in the program's memory.
type PathPtr = UserPtr<u8>;

/// The descriptor that stands for the working folder.
const HERE: Fd = Path::WORKING_FOLDER;

/// The flags that say how to treat the end of a path.
const LOOKUP_FLAGS: u32 = linux::AT_SYMLINK_NOFOLLOW | linux::AT_EMPTY_PATH;

/// Calls `action` with the file that a folder, a path and `AT_` flags name.
fn with_file<T>(
    task: &Task,
    folder: Fd,
    path: PathPtr,
    flags: u32,
    action: impl FnMut(Target) -> Result<T>,
) -> Result<T> {
    Path::at(folder, &task.memory.read_path(path)?, flags).with(task, Follow::from_flags(flags), action)
}

syscall_table! {
    __NR_open => full(open::sys_open),
    __NR_openat => full(open::sys_openat),
    __NR_openat2 => partial(open::sys_openat2, "RESOLVE_CACHED always gives EAGAIN."),
    __NR_creat => full(open::sys_creat),
    __NR_memfd_create => partial(open::sys_memfd_create, "No huge pages."),
    __NR_stat => full(stat::sys_stat),
    __NR_lstat => full(stat::sys_lstat),
    __NR_fstat => full(stat::sys_fstat),
    __NR_newfstatat => full(stat::sys_newfstatat),
    __NR_statx => partial(stat::sys_statx, "No attribute flags of the host's files, and no alignments."),
    __NR_statfs => full(stat::sys_statfs),
    __NR_fstatfs => full(stat::sys_fstatfs),
    __NR_access => full(stat::sys_access),
    __NR_faccessat => full(stat::sys_faccessat),
    __NR_faccessat2 => full(stat::sys_faccessat2),
    __NR_readlink => full(stat::sys_readlink),
    __NR_readlinkat => full(stat::sys_readlinkat),
    __NR_getdents => full(folders::sys_getdents),
    __NR_getdents64 => full(folders::sys_getdents64),
    __NR_getcwd => full(folders::sys_getcwd),
    __NR_chdir => full(folders::sys_chdir),
    __NR_fchdir => full(folders::sys_fchdir),
    __NR_chroot => full(folders::sys_chroot),
    __NR_umask => full(folders::sys_umask),
    __NR_mkdir => full(names::sys_mkdir),
    __NR_mkdirat => full(names::sys_mkdirat),
    __NR_mknod => partial(names::sys_mknod, "No devices in host folders, except whiteouts."),
    __NR_mknodat => partial(names::sys_mknodat, "No devices in host folders, except whiteouts."),
    __NR_symlink => full(names::sys_symlink),
    __NR_symlinkat => full(names::sys_symlinkat),
    __NR_link => full(names::sys_link),
    __NR_linkat => full(names::sys_linkat),
    __NR_rmdir => full(names::sys_rmdir),
    __NR_unlink => full(names::sys_unlink),
    __NR_unlinkat => full(names::sys_unlinkat),
    __NR_rename => full(names::sys_rename),
    __NR_renameat => full(names::sys_renameat),
    __NR_renameat2 => partial(names::sys_renameat2, "No RENAME_WHITEOUT."),
    __NR_chmod => full(attributes::sys_chmod),
    __NR_fchmod => partial(attributes::sys_fchmod, "Not on pipes or sockets."),
    __NR_fchmodat => full(attributes::sys_fchmodat),
    __NR_fchmodat2 => full(attributes::sys_fchmodat2),
    __NR_chown => full(attributes::sys_chown),
    __NR_lchown => full(attributes::sys_lchown),
    __NR_fchown => partial(attributes::sys_fchown, "Not on pipes or sockets."),
    __NR_fchownat => full(attributes::sys_fchownat),
    __NR_utime => full(attributes::sys_utime),
    __NR_utimes => full(attributes::sys_utimes),
    __NR_futimesat => full(attributes::sys_futimesat),
    __NR_utimensat => full(attributes::sys_utimensat),
    __NR_truncate => full(attributes::sys_truncate),
    __NR_ftruncate => full(attributes::sys_ftruncate),
    __NR_fallocate => full(attributes::sys_fallocate),
    __NR_sync => full(attributes::sys_sync),
    __NR_syncfs => full(attributes::sys_syncfs),
    __NR_getxattr => full(xattr::sys_getxattr),
    __NR_lgetxattr => full(xattr::sys_lgetxattr),
    __NR_fgetxattr => full(xattr::sys_fgetxattr),
    __NR_listxattr => full(xattr::sys_listxattr),
    __NR_llistxattr => full(xattr::sys_llistxattr),
    __NR_flistxattr => full(xattr::sys_flistxattr),
    __NR_setxattr => partial(xattr::sys_setxattr, "No access control lists on files in memory."),
    __NR_lsetxattr => partial(xattr::sys_lsetxattr, "No access control lists on files in memory."),
    __NR_fsetxattr => partial(xattr::sys_fsetxattr, "No access control lists on files in memory."),
    __NR_removexattr => full(xattr::sys_removexattr),
    __NR_lremovexattr => full(xattr::sys_lremovexattr),
    __NR_fremovexattr => full(xattr::sys_fremovexattr),
    __NR_flock => partial(watch::sys_flock, "The host does not see these locks."),
    __NR_inotify_init => full(watch::sys_inotify_init),
    __NR_inotify_init1 => full(watch::sys_inotify_init1),
    __NR_inotify_add_watch => partial(watch::sys_inotify_add_watch, "Changes from outside are not reported."),
    __NR_inotify_rm_watch => full(watch::sys_inotify_rm_watch),
}
