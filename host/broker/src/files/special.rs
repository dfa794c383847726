//! Files that lead to something other than their contents, and that a grant of their folder does not include.
//!
//! Merely opening a device has effects, so a file is first held with `O_PATH`, and opened only once it has passed.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use cloister_abi::linux::general as linux;
use cloister_abi::{Errno, FileKind};
use cloister_linux::names::{ALWAYS, Name, call};
use rustix::fs::{self, Mode, OFlags, PROC_SUPER_MAGIC};

use crate::require;

/// A path that leads to an open file when it is followed, and stops there even if that is a symbolic link.
///
/// Many calls have no form that takes a folder and follows no link, or that takes an `O_PATH` descriptor.
pub fn path_of(file: BorrowedFd<'_>) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// Opens an open file afresh. It may be a character device only if `has_devices`.
pub fn reopen(file: BorrowedFd<'_>, flags: OFlags, mode: u32, has_devices: bool) -> Result<OwnedFd, Errno> {
    if !flags.contains(OFlags::PATH) {
        check(file, has_devices)?;
    }
    call(|| fs::open(path_of(file), (flags - OFlags::NOFOLLOW) | ALWAYS, Mode::from_raw_mode(mode)))
}

fn check(file: BorrowedFd<'_>, has_devices: bool) -> Result<(), Errno> {
    let metadata = Name::from(file).stat()?;
    match metadata.kind() {
        FileKind::BlockDevice => Err(Errno::ENXIO),
        FileKind::CharDevice => require(has_devices, Errno::EACCES),
        // Such as a process's memory or variables. Linux would give us those of the launcher, and of any of the user's.
        FileKind::Regular if metadata.mode & linux::S_IROTH == 0 => {
            require(call(|| fs::fstatfs(file))?.f_type != PROC_SUPER_MAGIC, Errno::EACCES)
        }
        _ => Ok(()),
    }
}
