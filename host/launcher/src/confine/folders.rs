//! The granted folders, as the kernel's file tree describes them.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, NulError, OsStr};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cloister_boot::{Content, Entry};
use rustix::fs::{FileType, fstat, readlink};
use rustix::io::fcntl_dupfd_cloexec;
use rustix::stdio;

use crate::Error;
use crate::error::Step;

/// A host folder that the cell has a handle of.
pub(super) struct Folder {
    /// The number of the cell's handle.
    pub number: i32,
    /// The launcher's own.
    pub handle: OwnedFd,
    /// Where it is on the host.
    pub path: CString,
    pub writable: bool,
    /// The paths in it at which the program sees something else, such as another grant.
    pub hidden: Vec<CString>,
    /// The folders on the way to those. If one could move, something else could take a hidden file's path.
    pub pinned: Vec<CString>,
}

impl Folder {
    /// Whether some part of the host's folder `other` can be reached through it.
    pub fn shows(&self, other: &Path) -> bool {
        let is_hidden = |below: &Path| self.hidden.iter().any(|hidden| below.starts_with(as_path(hidden)));
        let own = as_path(&self.path);
        other.strip_prefix(own).map_or_else(|_| own.starts_with(other), |below| !is_hidden(below))
    }
}

fn as_path(path: &CStr) -> &Path {
    OsStr::from_bytes(path.to_bytes()).as_ref()
}

/// Where an open folder is on the host.
pub(crate) fn host_path(folder: &OwnedFd) -> io::Result<CString> {
    Ok(readlink(format!("/proc/self/fd/{}", folder.as_raw_fd()), Vec::new())?)
}

/// Whether a grant of the host's folder at `path` includes the devices in it.
pub(crate) fn has_devices(path: &CStr) -> bool {
    as_path(path).starts_with("/dev")
}

/// The folders in `tree`. Fails if the cell would inherit any other, since `..` leads from there to all of the host.
pub(super) fn granted(tree: &[Entry], handles: &[OwnedFd]) -> Result<Vec<Folder>, Error> {
    let streams = [(stdio::stdin(), "input"), (stdio::stdout(), "output"), (stdio::stderr(), "error")];
    if let Some((_, name)) = streams.into_iter().find(|&(stream, _)| is_folder(stream)) {
        return Err(Error::FolderAsStream(name));
    }
    let folders = handles.iter().filter(|handle| is_folder(handle.as_fd()));
    folders.map(|handle| describe(handle, tree)).collect::<io::Result<_>>().step("find the granted folders in /proc")
}

pub(super) fn is_folder(handle: BorrowedFd<'_>) -> bool {
    fstat(handle).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir())
}

fn describe(handle: &OwnedFd, tree: &[Entry]) -> io::Result<Folder> {
    let number = handle.as_raw_fd();
    let grant = tree.iter().find_map(|entry| match entry.content {
        Content::Host { folder, file: None, writable } if folder.0.cast_signed() == number => Some((entry, writable)),
        _ => None,
    });
    let (entry, writable) = grant.ok_or_else(|| io::Error::other("one of the kernel's folders is not a grant"))?;
    let path = host_path(handle)?;
    let hidden = hidden(entry, tree);
    let on_the_way = hidden.iter().flat_map(|path| path.ancestors().skip(1));
    let pinned: BTreeSet<_> = on_the_way.filter(|folder| writable && !folder.as_os_str().is_empty()).collect();
    let (hidden, pinned) = (strings(hidden)?, strings(pinned)?);
    Ok(Folder { number, handle: fcntl_dupfd_cloexec(handle, 0)?, path, writable, hidden, pinned })
}

fn strings<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Result<Vec<CString>, NulError> {
    paths.into_iter().map(|path| CString::new(path.as_os_str().as_bytes())).collect()
}

/// The outermost mounts below `folder`, relative to it.
fn hidden<'a>(folder: &Entry, tree: &'a [Entry]) -> Vec<&'a Path> {
    fn path(entry: &Entry) -> &Path {
        OsStr::from_bytes(&entry.path).as_ref()
    }
    let mounts = tree.iter().filter(|entry| !matches!(entry.content, Content::Folder | Content::Link(_)));
    let below = mounts.filter_map(|entry| path(entry).strip_prefix(path(folder)).ok());
    let mut below: Vec<_> = below.filter(|below| !below.as_os_str().is_empty()).collect();
    below.sort();
    below.dedup_by(|inner, outer| inner.starts_with(outer));
    below
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_outermost_mounts_below_a_folder_are_hidden() {
        let mounts = ["/w", "/w/.git", "/w/.git-x", "/w/.git/hooks", "/w/a/b", "/work"];
        let mut tree = Vec::from(mounts.map(|path| Entry { path: path.into(), content: Content::Memory }));
        tree.push(Entry { path: "/w/a".into(), content: Content::Folder });
        assert_eq!(hidden(&tree[0], &tree), [".git", ".git-x", "a/b"].map(Path::new));
    }

    #[test]
    fn a_folder_shows_what_is_around_and_below_it_unless_that_is_hidden() {
        let (handle, hidden) = (tempfile::tempfile().unwrap().into(), vec![c"proc".into()]);
        let folder = Folder { number: 0, handle, path: c"/a/b".into(), writable: false, hidden, pinned: Vec::new() };
        for path in ["/a", "/a/b", "/a/b/c", "/a/b/process"] {
            assert!(folder.shows(path.as_ref()), "{path}");
        }
        for path in ["/a/bc", "/a/b/proc", "/a/b/proc/sys"] {
            assert!(!folder.shows(path.as_ref()), "{path}");
        }
    }
}
