//! Checks on the calls about names and attributes.
//!
//! No list of errors here holds `EINTR` or a code that restarts a call.

use cloister_abi::{FileKind, FsStat, Metadata};
use cloister_boot::Aliases;
use cloister_hostcall::Handle;
use cloister_hostcall::files::{Change, Detail, Extent, Flush, ListedName, MAX_LISTING, Make, Place};
use zerocopy::FromBytes;

use super::{Host, OwnedHandle};
use crate::fs::{Listed, MAX_NAME, is_own_device};
use crate::prelude::*;

/// The errors of any call on a file, and those given.
macro_rules! errors {
    ($($name:ident)*) => {
        &[Errno::EACCES, Errno::EPERM, Errno::ENOENT, Errno::ENAMETOOLONG, Errno::ENOMEM, Errno::ESTALE, $(Errno::$name),*]
    };
}

const OPEN_ERRORS: &[Errno] = errors!(
    EAGAIN EBUSY EDQUOT EEXIST EINVAL EISDIR ELOOP EMFILE ENFILE ENODEV ENOSPC ENOTDIR ENXIO EOPNOTSUPP EROFS ETXTBSY
);
const INSPECT_ERRORS: &[Errno] = errors!(E2BIG EINVAL EMFILE ENODATA EOPNOTSUPP ERANGE);
const MAKE_ERRORS: &[Errno] = errors!(EDQUOT EEXIST EINVAL EMLINK ENOSPC EOPNOTSUPP EROFS EXDEV);
const REMOVE_ERRORS: &[Errno] = errors!(EBUSY EISDIR ENOTDIR ENOTEMPTY EROFS);
const RENAME_ERRORS: &[Errno] = errors!(EBUSY EDQUOT EEXIST EINVAL EISDIR EMLINK ENOSPC ENOTDIR ENOTEMPTY EROFS EXDEV);
const CHANGE_ERRORS: &[Errno] =
    errors!(E2BIG EDQUOT EEXIST EFBIG EINVAL EMFILE ENODATA ENOSPC EOPNOTSUPP ERANGE EROFS ETXTBSY);

/// The largest size, count of blocks or offset: programs keep them in signed numbers.
const MAX_SIGNED: u64 = i64::MAX.cast_unsigned();

/// Accepts attributes that Linux could give, and that do not pass for those of a file in the kernel.
fn well_formed(metadata: Metadata) -> Option<Metadata> {
    let times = [metadata.accessed, metadata.modified, metadata.changed, metadata.born.unwrap_or_default()];
    let fits = metadata.mode <= u16::MAX.into()
        && FileKind::from_mode(metadata.mode).is_some()
        && metadata.size.max(metadata.blocks) <= MAX_SIGNED
        && times.iter().all(|time| (0..1_000_000_000).contains(&time.nanoseconds))
        && !is_own_device(metadata.device);
    fits.then_some(metadata)
}

/// Takes the first name off a listing, if it is well formed.
fn first_name(records: &[u8]) -> Option<(Listed<'_>, &[u8])> {
    let (header, rest) = ListedName::read_from_prefix(records).ok()?;
    let (name, rest) = rest.split_at_checked(header.length.into())?;
    let kind = FileKind::from_mode(u32::from(header.kind) << 12).filter(|_| header.kind < 16)?;
    let fits = !name.is_empty() && !name.iter().any(|byte| matches!(byte, 0 | b'/')) && header.next <= MAX_SIGNED;
    fits.then_some((Listed { name, inode: header.inode, kind, next: header.next }, rest))
}

fn detail_is_well_formed(detail: Detail<'_>, bytes: &[u8]) -> bool {
    match detail {
        Detail::Target => (1..linux::PATH_MAX.widen()).contains(&bytes.len()) && !bytes.contains(&0),
        Detail::Attribute(_) => true,
        Detail::AttributeNames => {
            bytes.split_inclusive(|&byte| byte == 0).all(|name| name.ends_with(&[0]) && name.len() <= MAX_NAME + 1)
        }
    }
}

impl Host {
    /// Reads a file's attributes.
    #[inline(always)]
    pub fn stat(self, place: Place<'_>) -> Result<Metadata> {
        self.calls.stat(place).accept(errors!(), well_formed).map(|metadata| self.with_our_owner(metadata))
    }

    fn with_our_owner(self, metadata: Metadata) -> Metadata {
        Metadata { uid: self.aliases.user.swap(metadata.uid), gid: self.aliases.group.swap(metadata.gid), ..metadata }
    }

    /// Reads the attributes of an open file's file system.
    pub fn stat_fs(self, handle: Handle) -> Result<FsStat> {
        self.calls.stat_fs(handle).accept(errors!(), |stat| {
            let blocks = stat.free_blocks.max(stat.available_blocks);
            (stat.block_size != 0 && blocks <= MAX_SIGNED).then_some(stat)
        })
    }

    /// Opens or creates a file. Its kind is one that `flags` allows.
    pub fn open(self, place: Place<'_>, flags: u32, mode: u32) -> Result<(OwnedHandle, Metadata)> {
        self.calls.open(place, flags, mode).accept(OPEN_ERRORS, |(handle, metadata)| {
            let handle = self.own_new(handle)?;
            let kind = metadata.kind();
            let expected = if flags & (linux::O_CREAT | linux::__O_TMPFILE) != 0 {
                kind == FileKind::Regular
            } else if flags & linux::O_DIRECTORY != 0 {
                kind == FileKind::Directory
            } else {
                flags & linux::O_PATH != 0 || !matches!(kind, FileKind::Symlink | FileKind::Socket)
            };
            Some((handle, self.with_our_owner(well_formed(metadata).filter(|_| expected)?)))
        })
    }

    /// Opens the host's copy of a trusted file. Nothing that is read from it may be used before it is checked.
    pub fn open_trusted(self, path: &[u8]) -> Result<(OwnedHandle, Metadata)> {
        let reply = self.calls.open_trusted(path);
        reply.accept(OPEN_ERRORS, |(handle, metadata)| Some((self.own_new(handle)?, well_formed(metadata)?)))
    }

    /// Reads some of the names in an open folder, through `buffer`. There are none at the end.
    pub fn list(self, folder: Handle, from: Option<u64>, buffer: &mut [u8]) -> Result<Vec<Listed<'_>>> {
        let room = buffer.len().min(MAX_LISTING);
        let reply = self.calls.list(folder, from, &mut buffer[..room]);
        reply.accept(errors!(EINVAL), |length| {
            let (mut records, mut names) = (buffer[..room].get(..length)?, Vec::new());
            while !records.is_empty() {
                let (name, rest) = first_name(records)?;
                names.push(name);
                records = rest;
            }
            Some(names)
        })
    }

    /// Reads a link's target or extended attributes, through `buffer`.
    pub fn inspect<'a>(self, place: Place<'_>, detail: Detail<'_>, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
        let reply = self.calls.inspect(place, detail, buffer);
        reply.accept(INSPECT_ERRORS, |length| buffer.get(..length).filter(|bytes| detail_is_well_formed(detail, bytes)))
    }

    /// Finds the next data or hole, which is never before `offset`.
    pub fn find(self, handle: Handle, extent: Extent, offset: u64) -> Result<u64> {
        let reply = self.calls.find(handle, extent, offset);
        reply.accept(errors!(EINVAL ENXIO), |found| (offset..=MAX_SIGNED).contains(&found).then_some(found))
    }

    /// Adds a name to a folder.
    pub fn make(self, place: Place<'_>, what: Make<'_>) -> Result<()> {
        self.calls.make(place, what).accept(MAKE_ERRORS, Some)
    }

    /// Removes a name.
    pub fn remove(self, place: Place<'_>, folder: bool) -> Result<()> {
        self.calls.remove(place, folder).accept(REMOVE_ERRORS, Some)
    }

    /// Moves a name.
    pub fn rename(self, from: Place<'_>, to: Place<'_>, flags: u32) -> Result<()> {
        self.calls.rename(from, to, flags).accept(RENAME_ERRORS, Some)
    }

    /// Changes a file's attributes or length.
    pub fn change(self, place: Place<'_>, change: Change<'_>) -> Result<()> {
        let Aliases { user, group } = self.aliases;
        let change = match change {
            Change::Owner(uid, gid) => Change::Owner(uid.map(|id| user.swap(id)), gid.map(|id| group.swap(id))),
            other => other,
        };
        self.calls.change(place, change).accept(CHANGE_ERRORS, Some)
    }

    /// Makes what was written durable.
    pub fn flush(self, handle: Handle, scope: Flush) -> Result<()> {
        self.calls.flush(handle, scope).accept(errors!(EDQUOT EINVAL ENOSPC EROFS), Some)
    }
}

#[cfg(test)]
mod tests {
    use cloister_abi::{DeviceId, Timespec};

    use super::*;

    fn record(name: &[u8], kind: u8, next: u64) -> Vec<u8> {
        [ListedName { inode: 1, next, kind, length: name.len().try_into().unwrap() }.as_bytes(), name].concat()
    }

    #[test]
    fn a_listing_holds_only_single_names() {
        let honest = record(b"name", 8, 1);
        let (listed, rest) = first_name(&honest).unwrap();
        assert_eq!((listed.name, listed.kind, rest), (&b"name"[..], FileKind::Regular, &[][..]));
        for name in [&b""[..], b"../etc/passwd", b"a\0b"] {
            assert!(first_name(&record(name, 8, 1)).is_none());
        }
        for lie in [record(b"name", 3, 1), record(b"name", 24, 1), record(b"name", 8, u64::MAX)] {
            assert!(first_name(&lie).is_none());
        }
        assert!((0..honest.len()).all(|length| first_name(&honest[..length]).is_none()));
    }

    #[test]
    fn attributes_are_ones_that_linux_could_give() {
        let honest = Metadata { mode: linux::S_IFREG | 0o644, size: MAX_SIGNED, ..Metadata::default() };
        assert_eq!(well_formed(honest), Some(honest));
        let lies = [
            Metadata { mode: linux::S_IFMT, ..honest },
            Metadata { mode: honest.mode | 1 << 16, ..honest },
            Metadata { size: MAX_SIGNED + 1, ..honest },
            Metadata { modified: Timespec { seconds: 0, nanoseconds: -1 }, ..honest },
            Metadata { device: DeviceId { major: 0, minor: 0xf_0001 }, ..honest },
        ];
        assert_eq!(lies.map(well_formed), [None; 5]);
    }

    #[test]
    fn targets_and_lists_of_names_are_strings() {
        assert!(detail_is_well_formed(Detail::Target, b"../a"));
        assert!([&b""[..], b"a\0b", &[b'a'; 4096]].iter().all(|lie| !detail_is_well_formed(Detail::Target, lie)));
        assert!(detail_is_well_formed(Detail::AttributeNames, b"user.a\0user.b\0"));
        assert!(!detail_is_well_formed(Detail::AttributeNames, b"user.a\0user.b"));
    }
}
