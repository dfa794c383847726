//! Trusted files. The kernel has their folders' listings from the signed file, and needs only their contents.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use cloister_abi::{Errno, FileKind, Metadata};
use cloister_linux::names::{Name, call};
use rustix::fs::{self, CWD, Mode, OFlags, ResolveFlags};

use super::layout::Layout;
use super::special::reopen;
use crate::{Trusted, require};

/// Opens the regular file that is at `path` in the application's tree, to read.
pub fn open(trusted: &[Trusted], layout: &Arc<Layout>, path: &[u8]) -> Result<(OwnedFd, Metadata), Errno> {
    let path: PathBuf = Path::new(OsStr::from_bytes(path)).components().collect();
    require(!path.components().any(|part| part == Component::ParentDir), Errno::EINVAL)?;
    let covering = trusted.iter().filter_map(|mount| Some((mount, path.strip_prefix(&mount.guest).ok()?)));
    let (mount, rest) = covering.min_by_key(|(_, rest)| rest.as_os_str().len()).ok_or(Errno::ENOENT)?;
    // Another entry may hide a part of the folder.
    let mut steps = path.ancestors().take(rest.iter().count());
    require(!steps.any(|step| layout.at(step.as_os_str().as_bytes()).is_some_and(|it| it.is_entry)), Errno::ENOENT)?;
    let host: PathBuf = mount.host.iter().chain(rest).collect();
    // Merely opening a device or a FIFO has effects, so the kind is checked first.
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let found = call(|| fs::openat2(CWD, &host, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS))?;
    let metadata = Name::from(found.as_fd()).stat()?;
    require(metadata.kind() == FileKind::Regular, Errno::EINVAL)?;
    Ok((reopen(found.as_fd(), OFlags::RDONLY, 0, false)?, metadata))
}
