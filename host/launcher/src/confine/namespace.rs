//! Namespaces in which only the granted folders and the cell's own processes exist.
//!
//! The root is a read-only file system in memory. Each granted folder is mounted at a number in it, and the cell's
//! handle is replaced by one of that mount. So `..`, absolute paths and links all end among the grants.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use cloister_boot::broker::{INNER_ID, Mode};
use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_NOSYMFOLLOW, MOUNT_ATTR_RDONLY};
use rustix::fs::{self, CWD, FileType, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
};
use rustix::path::DecInt;
use rustix::process;

use super::Lack;
use super::folders::{Folder, has_devices, is_folder};
use crate::sys::checked;

/// The namespaces, before they are made.
pub(super) struct Namespace<'a> {
    /// For an ordinary user, the lines of `uid_map` and `gid_map`.
    maps: Option<[String; 2]>,
    folders: &'a [Folder],
}

impl<'a> Namespace<'a> {
    /// Those of `mode`, if it has any.
    pub fn new(mode: Mode, folders: &'a [Folder]) -> Option<Self> {
        let maps = match mode {
            Mode::Brokered => return None,
            Mode::Namespace => None,
            Mode::UserNamespace { user, group } => Some([user, group].map(|id| format!("{INNER_ID} {id} 1"))),
        };
        Some(Self { maps, folders })
    }

    pub fn clone_flags(&self) -> i32 {
        libc::CLONE_NEWNS | libc::CLONE_NEWPID | if self.maps.is_some() { libc::CLONE_NEWUSER } else { 0 }
    }

    pub fn lack(&self, step: &'static str) -> impl Fn(io::Error) -> Lack {
        Lack::of(if self.maps.is_some() { "unprivileged user namespaces" } else { "mount namespaces" }, step)
    }

    /// Replaces the calling process's file tree.
    pub fn furnish(&self) -> Result<(), Lack> {
        self.maps.iter().try_for_each(map_ids).map_err(self.lack("map the user"))?;
        let mut root = Root::new().map_err(self.lack("mount a file system"))?;
        self.folders.iter().try_for_each(copy_grant).map_err(self.lack("copy a granted folder's mount"))?;
        // This comes after the copies, or a grant of `/` would include it.
        attach(root.top.as_fd(), CWD, c"/").map_err(self.lack("mount a new root"))?;
        self.folders.iter().try_for_each(|folder| root.add(folder)).map_err(self.lack("mount a granted folder"))?;
        root.enter().map_err(self.lack("change the root"))
    }
}

fn map_ids([user, group]: &[String; 2]) -> io::Result<()> {
    let files = [(c"/proc/self/uid_map", &**user), (c"/proc/self/setgroups", "deny"), (c"/proc/self/gid_map", group)];
    for (path, text) in files {
        rustix::io::write(fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, fs::Mode::empty())?, text.as_bytes())?;
    }
    Ok(())
}

/// Makes the cell's handle of `folder` the top of a copy of its mounts.
fn copy_grant(folder: &Folder) -> io::Result<()> {
    // A handle from the launcher's namespace cannot be mounted here.
    let found = find(CWD, &folder.path)?.ok_or(Errno::STALE)?;
    let identity = |handle| fs::fstat(handle).map(|stat| (stat.st_dev, stat.st_ino));
    if identity(&found)? != identity(&folder.handle)? {
        return Err(Errno::STALE.into());
    }
    // The kernel follows links itself. Those in a granted /proc would lead out.
    let mut attributes = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOSYMFOLLOW;
    if !folder.writable {
        attributes |= MOUNT_ATTR_RDONLY;
    }
    if !has_devices(&folder.path) {
        attributes |= MOUNT_ATTR_NODEV;
    }
    let copy = copy_mounts(found.as_fd(), c"", attributes)?;
    // SAFETY: The child has its own copy of the descriptor table, and the number is that of a handle for the cell.
    checked(unsafe { libc::dup2(copy.as_raw_fd(), folder.number) }).map(drop)
}

/// The cell's root folder.
struct Root {
    top: OwnedFd,
    /// How many names it holds.
    count: u32,
}

impl Root {
    fn new() -> io::Result<Self> {
        // No mount may pass between here and the host, in either direction.
        mount::mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        let system = mount::fsopen(c"tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        mount::fsconfig_create(&system)?;
        Ok(Self { top: mount::fsmount(&system, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?, count: 0 })
    }

    /// Makes an empty folder or file, and returns its name.
    fn blank(&mut self, is_folder: bool) -> io::Result<DecInt> {
        self.count += 1;
        let (name, mode) = (DecInt::new(self.count), fs::Mode::from_raw_mode(0o555));
        if is_folder {
            fs::mkdirat(&self.top, name.as_c_str(), mode)?;
        } else {
            fs::mknodat(&self.top, name.as_c_str(), FileType::RegularFile, mode, 0)?;
        }
        Ok(name)
    }

    /// Mounts the copy of `folder`, and covers its hidden parts.
    fn add(&mut self, folder: &Folder) -> io::Result<()> {
        // SAFETY: `copy_grant` has put a descriptor there, which stays open.
        let copy = unsafe { BorrowedFd::borrow_raw(folder.number) };
        self.mount(copy)?;
        for path in &folder.pinned {
            // Linux will not rename a folder that is covered anywhere in the namespace. Covering it in a spare copy
            // leaves the grant in one piece, so that files can still move in and out of that folder.
            if let Some(pinned) = find(copy, path)? {
                let spare = copy_mounts(pinned.as_fd(), c"", MOUNT_ATTR_RDONLY)?;
                self.mount(spare.as_fd()).and_then(|()| self.cover(spare))?;
            }
        }
        for path in &folder.hidden {
            find(copy, path)?.map(|hidden| self.cover(hidden)).transpose()?;
        }
        Ok(())
    }

    /// Gives `mounts` a name here.
    fn mount(&mut self, mounts: BorrowedFd<'_>) -> io::Result<()> {
        let name = self.blank(is_folder(mounts))?;
        attach(mounts, self.top.as_fd(), name.as_c_str())
    }

    /// Mounts something empty and read-only on `file`, which can then be neither reached, removed nor renamed.
    fn cover(&mut self, file: OwnedFd) -> io::Result<()> {
        let name = self.blank(is_folder(file.as_fd()))?;
        attach(copy_mounts(self.top.as_fd(), name.as_c_str(), MOUNT_ATTR_RDONLY)?.as_fd(), file.as_fd(), c"")
    }

    /// Makes it the root, and lets go of the host's tree.
    fn enter(self) -> io::Result<()> {
        set_attributes(self.top.as_fd(), 0, MOUNT_ATTR_RDONLY)?;
        process::fchdir(&self.top)?;
        // This stacks the old root on the new one.
        process::pivot_root(c".", c".")?;
        Ok(mount::unmount(c".", UnmountFlags::DETACH)?)
    }
}

/// A handle of the file at `path`, if there is one that no link leads to.
fn find(folder: BorrowedFd<'_>, path: &CStr) -> io::Result<Option<OwnedFd>> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    match fs::openat2(folder, path, flags, fs::Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        found => Ok(Some(found?)),
    }
}

/// A copy of what is mounted at and below `name`, attached nowhere.
fn copy_mounts(folder: BorrowedFd<'_>, name: &CStr, attributes: u64) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let copy = mount::open_tree(folder, name, flags | OpenTreeFlags::AT_EMPTY_PATH)?;
    set_attributes(copy.as_fd(), libc::AT_RECURSIVE, attributes)?;
    Ok(copy)
}

fn attach(mounts: BorrowedFd<'_>, folder: BorrowedFd<'_>, name: &CStr) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(mounts, c"", folder, name, flags)?)
}

fn set_attributes(mount: BorrowedFd<'_>, flags: i32, attributes: u64) -> io::Result<()> {
    let change = libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let (mount, flags, size) = (mount.as_raw_fd(), flags | libc::AT_EMPTY_PATH, size_of_val(&change));
    // SAFETY: Linux reads the empty string, and `size` bytes of `change`.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, mount, c"".as_ptr(), flags, &raw const change, size) })
        .map(drop)
}
