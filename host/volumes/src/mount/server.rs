//! Answers FUSE's requests. The host's kernel checks permissions, and keeps locks and the page cache.
//!
//! Each reply that names a file holds it, until the kernel forgets it. Opening needs no state, so it has no handler.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use cloister_abi::linux::general as linux;
use cloister_abi::{Errno, FileKind, Metadata};
use cloister_volume::{AttributeMode, BLOCK_SIZE, Error, New, Rename, Result, Update};
use fuser::{
    BsdFileFlags, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo, LockOwner, OpenFlags, Owner,
    RenameFlags, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyLseek, ReplyStatfs,
    ReplyWrite, ReplyXattr, Request, TimeOrNow, WriteFlags,
};

use super::convert::{attributes, device, errno, file_type, timespec};
use crate::VolumeFile;

/// How long the kernel may believe a reply. Nobody else changes the volume.
const VALID: Duration = Duration::from_secs(60);
/// No inode number is used twice.
const GENERATION: Generation = Generation(0);
const INVALID: Error = Error::Refused(Errno::EINVAL);
const UNSUPPORTED: Error = Error::Refused(Errno::EOPNOTSUPP);

pub struct Server(pub Weak<VolumeFile>);

/// Sends the error, or what the closure makes of the value.
macro_rules! answer {
    ($reply:ident, $result:expr, |$value:pat_param| $success:expr) => {
        match $result {
            Ok($value) => $success,
            Err(error) => $reply.error(errno(error)),
        }
    };
    ($reply:ident, $result:expr) => {
        answer!($reply, $result, |()| $reply.ok())
    };
}

impl Server {
    /// Once the volume is closing, a request waits for the process to end, which fails it.
    fn file(&self) -> Arc<VolumeFile> {
        loop {
            match self.0.upgrade() {
                Some(file) => return file,
                None => std::thread::park(),
            }
        }
    }

    fn held(&self, file: Result<Metadata>) -> Result<Metadata> {
        file.and_then(|file| self.file().volume.hold(file.inode).map(|()| file))
    }

    fn send_entry(&self, reply: ReplyEntry, file: Result<Metadata>) {
        answer!(reply, self.held(file), |file| reply.entry(&VALID, &attributes(&file), GENERATION));
    }

    /// A new file as its maker would own it. A set-group-ID folder passes on its group, and to folders the bit.
    fn owned<'a>(&self, folder: INodeNo, new: New<'a>, owner: Owner) -> Result<New<'a>> {
        let folder = self.file().volume.stat(folder.0)?;
        let inherited = folder.mode & linux::S_ISGID;
        let mode = if new.kind == FileKind::Directory { new.mode | inherited } else { new.mode };
        Ok(New { mode, uid: owner.uid, gid: if inherited == 0 { owner.gid } else { folder.gid }, ..new })
    }

    fn make(&self, folder: INodeNo, name: &OsStr, new: New<'_>, owner: Owner) -> Result<Metadata> {
        self.file().volume.make(folder.0, name.as_bytes(), self.owned(folder, new, owner)?)
    }

    /// Positions 0 and 1 are `.` and `..`, and no name in a volume has one so low.
    fn list(&self, folder: u64, mut from: u64, reply: &mut ReplyDirectory) -> Result<()> {
        for (next, name, inode) in [(1, ".", folder), (2, "..", self.file().volume.parent(folder)?)] {
            if next > from && reply.add(INodeNo(inode), next, FileType::Directory, name) {
                return Ok(());
            }
        }
        while let names @ [.., last] = &*self.file().volume.list(folder, from)? {
            for name in names {
                if reply.add(INodeNo(name.inode), name.next, file_type(name.kind), OsStr::from_bytes(&name.name)) {
                    return Ok(());
                }
            }
            from = last.next;
        }
        Ok(())
    }
}

fn send_created(reply: ReplyCreate, file: Result<Metadata>) {
    answer!(reply, file, |file| reply.created(
        &VALID,
        &attributes(&file),
        GENERATION,
        FileHandle(0),
        FopenFlags::empty()
    ));
}

/// Sends an attribute or a list of them, or its length if there is no room at all.
fn send_attribute(reply: ReplyXattr, room: u32, value: Result<Vec<u8>>) {
    answer!(reply, value, |value| match u32::try_from(value.len()) {
        Ok(length) if room == 0 => reply.size(length),
        Ok(length) if length <= room => reply.data(&value),
        _ => reply.error(fuser::Errno::ERANGE),
    });
}

/// Those that start with `system.` are access control lists, which would not be enforced.
fn attribute_name(name: &OsStr) -> Result<&[u8]> {
    if name.as_bytes().starts_with(b"system.") { Err(UNSUPPORTED) } else { Ok(name.as_bytes()) }
}

impl Filesystem for Server {
    fn lookup(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.send_entry(reply, self.file().volume.lookup(folder.0, name.as_bytes()));
    }

    fn forget(&self, _: &Request, inode: INodeNo, count: u64) {
        (0..count).for_each(|_| self.file().volume.release(inode.0));
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        answer!(reply, self.file().volume.stat(inode.0), |file| reply.attr(&VALID, &attributes(&file)));
    }

    fn setattr(
        &self,
        _: &Request,
        inode: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        accessed: Option<TimeOrNow>,
        modified: Option<TimeOrNow>,
        _: Option<SystemTime>,
        _: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        let update = Update { mode, uid, gid, accessed: accessed.map(timespec), modified: modified.map(timespec) };
        let resized = size.map_or(Ok(()), |size| self.file().volume.resize(inode.0, size));
        let updated = resized.and_then(|()| self.file().volume.update(inode.0, update));
        answer!(reply, updated, |file| reply.attr(&VALID, &attributes(&file)));
    }

    fn readlink(&self, _: &Request, inode: INodeNo, reply: ReplyData) {
        answer!(reply, self.file().volume.read_link(inode.0), |target| reply.data(&target));
    }

    fn mknod(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        special: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        let new = FileKind::from_mode(mode).map(|kind| New { special: device(special), ..New::plain(kind, mode) });
        self.send_entry(reply, new.ok_or(INVALID).and_then(|new| self.make(folder, name, new, owner)));
    }

    fn mkdir(&self, _: &Request, folder: INodeNo, name: &OsStr, mode: u32, _: u32, owner: Owner, reply: ReplyEntry) {
        self.send_entry(reply, self.make(folder, name, New::plain(FileKind::Directory, mode), owner));
    }

    fn symlink(&self, _: &Request, folder: INodeNo, name: &OsStr, target: &Path, owner: Owner, reply: ReplyEntry) {
        let new = New { target: target.as_os_str().as_bytes(), ..New::plain(FileKind::Symlink, 0o777) };
        self.send_entry(reply, self.make(folder, name, new, owner));
    }

    fn create(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        send_created(reply, self.held(self.make(folder, name, New::plain(FileKind::Regular, mode), owner)));
    }

    fn tmpfile(
        &self,
        _: &Request,
        folder: INodeNo,
        mode: u32,
        _: u32,
        _: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        let new = self.owned(folder, New::plain(FileKind::Regular, mode), owner);
        send_created(reply, new.and_then(|new| self.file().volume.create_unnamed(new)));
    }

    fn link(&self, _: &Request, inode: INodeNo, folder: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.send_entry(reply, self.file().volume.link(inode.0, folder.0, name.as_bytes()));
    }

    fn unlink(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        answer!(reply, self.file().volume.remove(folder.0, name.as_bytes(), false));
    }

    fn rmdir(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        answer!(reply, self.file().volume.remove(folder.0, name.as_bytes(), true));
    }

    fn rename(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        new_folder: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let how = match flags.bits() {
            0 => Ok(Rename::Replace),
            linux::RENAME_NOREPLACE => Ok(Rename::NoReplace),
            linux::RENAME_EXCHANGE => Ok(Rename::Exchange),
            _ => Err(INVALID),
        };
        let (from, to) = ((folder.0, name.as_bytes()), (new_folder.0, new_name.as_bytes()));
        answer!(reply, how.and_then(|how| self.file().volume.rename(from, to, how)));
    }

    fn readdir(&self, _: &Request, folder: INodeNo, _: FileHandle, from: u64, mut reply: ReplyDirectory) {
        answer!(reply, self.list(folder.0, from, &mut reply));
    }

    fn read(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let mut buffer = vec![0; size as usize];
        answer!(reply, self.file().volume.read(inode.0, offset, &mut buffer), |count| reply.data(&buffer[..count]));
    }

    fn write(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        bytes: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let count =
            self.file().volume.write(inode.0, offset, bytes).and_then(|count| count.try_into().or(Err(INVALID)));
        answer!(reply, count, |count| reply.written(count));
    }

    fn fallocate(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        length: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        const PUNCH: u32 = linux::FALLOC_FL_PUNCH_HOLE | linux::FALLOC_FL_KEEP_SIZE;
        let end = offset.saturating_add(length);
        let result = match mode.cast_unsigned() {
            0 => {
                self.file().volume.allocate(inode.0, offset..end).and_then(|()| self.file().volume.extend(inode.0, end))
            }
            linux::FALLOC_FL_KEEP_SIZE => self.file().volume.allocate(inode.0, offset..end),
            PUNCH => self.file().volume.punch_hole(inode.0, offset..end),
            _ => Err(UNSUPPORTED),
        };
        answer!(reply, result);
    }

    fn lseek(&self, _: &Request, inode: INodeNo, _: FileHandle, offset: i64, whence: i32, reply: ReplyLseek) {
        let found = match whence.cast_unsigned() {
            linux::SEEK_DATA => self.file().volume.next_data(inode.0, offset.cast_unsigned()),
            linux::SEEK_HOLE => self.file().volume.next_hole(inode.0, offset.cast_unsigned()),
            _ => Err(INVALID),
        };
        answer!(reply, found, |offset| reply.offset(offset.cast_signed()));
    }

    fn fsync(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        answer!(reply, self.file().volume.sync());
    }

    fn fsyncdir(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        answer!(reply, self.file().volume.sync());
    }

    fn syncfs(&self, _: &Request, _: INodeNo, reply: ReplyEmpty) {
        answer!(reply, self.file().volume.sync());
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        // A volume can grow into all that the host has left.
        let host = rustix::fs::fstatvfs(&self.file().disk.0)
            .map_or(0, |host| host.f_bavail * host.f_frsize / BLOCK_SIZE as u64);
        answer!(reply, self.file().volume.usage(), |usage| {
            let free = usage.free_blocks + host;
            reply.statfs(usage.blocks + host, free, free, usage.files + free, free, 4096, 255, 4096);
        });
    }

    fn getxattr(&self, _: &Request, inode: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        send_attribute(reply, room, attribute_name(name).and_then(|name| self.file().volume.attribute(inode.0, name)));
    }

    fn listxattr(&self, _: &Request, inode: INodeNo, room: u32, reply: ReplyXattr) {
        send_attribute(reply, room, self.file().volume.attribute_names(inode.0));
    }

    fn setxattr(&self, _: &Request, inode: INodeNo, name: &OsStr, value: &[u8], flags: i32, _: u32, reply: ReplyEmpty) {
        let mode = match flags.cast_unsigned() {
            linux::XATTR_CREATE => AttributeMode::Create,
            linux::XATTR_REPLACE => AttributeMode::Replace,
            _ => AttributeMode::Any,
        };
        answer!(
            reply,
            attribute_name(name).and_then(|name| self.file().volume.set_attribute(inode.0, name, value, mode))
        );
    }

    fn removexattr(&self, _: &Request, inode: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        answer!(reply, attribute_name(name).and_then(|name| self.file().volume.remove_attribute(inode.0, name)));
    }
}
