//! Copies host files into a volume.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use cloister_abi::{DeviceId, Errno, FileKind, Timespec};
use cloister_volume::{AttributeMode, Error as VolumeError, New, Update, Volume};
use rustix::fs::{OFlags, SeekFrom};
use walkdir::WalkDir;

use crate::error::{Context, fit};
use crate::file::{is_same_file, own_folder};
use crate::host::read_fully;
use crate::paths::{ABSENT, ends_in_slash, own_name};
use crate::{COPIED_ATTRIBUTES, Error, Fault, KeySource, TRANSFER, VolumeFile, Watcher};

/// A folder, and a name in it.
type Place<'a> = (u64, &'a [u8]);

impl VolumeFile {
    /// Copies a file or a folder as `cp -a` does: into `destination` if that is a folder, and otherwise to that name.
    /// A file replaces another only once it is whole. The file of `key` is left out of a folder.
    pub fn put(&self, source: &Path, destination: &Path, key: &KeySource, watcher: &dyn Watcher) -> Result<(), Error> {
        let put = || {
            // As with any command, a link that the user names is followed.
            let (name, source) = (own_name(source), source.canonicalize()?);
            let is_file = |entry: &walkdir::DirEntry| entry.file_type().is_file();
            let files = WalkDir::new(&source).into_iter().flatten().filter(is_file).flat_map(|file| file.metadata());
            watcher.expect(files.map(|file| file.len()).sum());
            let (folder, name) = self.destination(destination, name.map(OsStrExt::as_bytes))?;
            let key = key.path().metadata().ok().filter(|_| source.is_dir());
            Putter { key, ..Putter::new(self, watcher) }.tree(&source, folder, name)
        };
        put().cannot("put", source)
    }

    /// Stores all that `input` gives as the file `destination`.
    pub fn put_stream(&self, input: &mut dyn Read, destination: &Path, watcher: &dyn Watcher) -> Result<(), Error> {
        let mut put = || {
            let (folder, name) = self.destination(destination, None)?;
            let name = name.ok_or(Fault::Unfit("it is a folder; give the file a name"))?;
            let new = New { kind: FileKind::Regular, mode: 0o644, ..own_folder() };
            let store = |putter: &mut Putter<'_>, inode| putter.stream(inode, 0, |_, buffer| input.read(buffer));
            Putter::new(self, watcher).regular((folder, name), new, store).map(drop)
        };
        put().cannot("put", destination)
    }

    /// The folder that a copy goes in, and its name there.
    fn destination<'a>(&self, path: &'a Path, own_name: Option<&'a [u8]>) -> Result<(u64, Option<&'a [u8]>), Fault> {
        let is_folder =
            ends_in_slash(path) || self.resolve(path, false).is_ok_and(|file| file.kind() == FileKind::Directory);
        let (folder, name) = match path.parent().zip(path.file_name()) {
            Some((folder, name)) if !is_folder => (folder, Some(name.as_bytes())),
            _ => (path, own_name),
        };
        Ok((self.resolve(folder, true)?.inode, name))
    }
}

struct Putter<'a> {
    file: &'a VolumeFile,
    volume: &'a Volume,
    watcher: &'a dyn Watcher,
    buffer: Vec<u8>,
    /// The file of the volume's own key, which a program that is given the volume must not find there.
    key: Option<fs::Metadata>,
    /// The copies of the host's files that have several names.
    linked: HashMap<(u64, u64), u64>,
}

impl<'a> Putter<'a> {
    fn new(file: &'a VolumeFile, watcher: &'a dyn Watcher) -> Self {
        Self { file, volume: &file.volume, watcher, buffer: vec![0; TRANSFER], key: None, linked: HashMap::new() }
    }

    /// Copies `source` to a name in `folder`, or with no name copies what it holds.
    fn tree(&mut self, source: &Path, folder: u64, name: Option<&[u8]>) -> Result<(), Fault> {
        // The folders on the way to the current entry, each with the times to give it once it is filled.
        let mut open: Vec<(u64, Option<Update>)> = vec![(folder, None)];
        let (mut entries, mut failures) = (WalkDir::new(source).min_depth(name.is_none().into()).into_iter(), 0);
        while let Some(entry) = entries.next() {
            let (path, result) = match entry {
                Err(error) => {
                    let path = error.path().unwrap_or(source).to_owned();
                    (path, Err(error.into_io_error().unwrap_or(io::ErrorKind::Other.into()).into()))
                }
                Ok(entry) => {
                    self.leave(&mut open, entry.depth() + usize::from(name.is_some()))?;
                    let name = name.filter(|_| entry.depth() == 0).unwrap_or(entry.file_name().as_bytes());
                    let result = self.entry(entry.path(), (open.last().map_or(folder, |last| last.0), name), &mut open);
                    if result.is_err() && entry.file_type().is_dir() {
                        entries.skip_current_dir();
                    }
                    (entry.into_path(), result)
                }
            };
            match result {
                Ok(()) => {}
                Err(fault @ (Fault::Host(_) | Fault::Volume(VolumeError::Refused(_)))) if path != source => {
                    self.watcher.failed(&path, &fault);
                    failures += 1;
                }
                Err(fault) => return Err(fault),
            }
        }
        self.leave(&mut open, 0)?;
        if failures == 0 { Ok(()) } else { Err(Fault::Partly(failures)) }
    }

    fn leave(&self, open: &mut Vec<(u64, Option<Update>)>, depth: usize) -> Result<(), Fault> {
        for (folder, update) in open.drain(depth.min(open.len())..) {
            update.map(|update| self.volume.update(folder, update)).transpose()?;
        }
        Ok(())
    }

    fn entry(&mut self, path: &Path, place: Place<'_>, open: &mut Vec<(u64, Option<Update>)>) -> Result<(), Fault> {
        let found = path.symlink_metadata()?;
        if is_same_file(&found, &self.file.disk.0.metadata()?) {
            self.watcher.skipped(path, "left out, since it is the volume itself");
            return Ok(());
        }
        if self.key.as_ref().is_some_and(|key| is_same_file(&found, key)) {
            self.watcher.skipped(path, "left out, since it is the volume's key");
            return Ok(());
        }
        if let Some(&inode) = self.linked.get(&(found.dev(), found.ino())) {
            self.watcher.advance(found.len());
            return Ok(self.volume.link_over(inode, place.0, place.1)?);
        }
        let kind = FileKind::from_mode(found.mode()).unwrap_or(FileKind::Anonymous);
        let special = DeviceId { major: rustix::fs::major(found.rdev()), minor: rustix::fs::minor(found.rdev()) };
        let target = if kind == FileKind::Symlink { fs::read_link(path)? } else { Default::default() };
        let target = target.as_os_str().as_bytes();
        let new = New { kind, mode: found.mode(), uid: found.uid(), gid: found.gid(), special, target };
        let times = Update {
            accessed: Some(Timespec { seconds: found.atime(), nanoseconds: found.atime_nsec() }),
            modified: Some(Timespec { seconds: found.mtime(), nanoseconds: found.mtime_nsec() }),
            ..Update::default()
        };
        let inode = match kind {
            FileKind::Directory => {
                let inode = self.folder(place, new)?;
                self.attributes(path, inode)?;
                open.push((
                    inode,
                    Some(Update { mode: Some(new.mode), uid: Some(new.uid), gid: Some(new.gid), ..times }),
                ));
                return Ok(());
            }
            FileKind::Regular => self.regular(place, new, |putter, inode| {
                putter.contents(path, inode)?;
                putter.attributes(path, inode)?;
                Ok(putter.volume.update(inode, times).map(drop)?)
            })?,
            _ => {
                fit(open.len() > 1, "it is not a file or a folder; to store what it gives, read it as `-`")?;
                self.volume
                    .remove(place.0, place.1, false)
                    .or_else(|error| if error == ABSENT { Ok(()) } else { Err(error) })?;
                self.volume.update(self.volume.make(place.0, place.1, new)?.inode, times)?.inode
            }
        };
        if found.nlink() > 1 {
            self.linked.insert((found.dev(), found.ino()), inode);
        }
        Ok(())
    }

    /// Makes a folder, or finds the one that is there.
    fn folder(&self, (folder, name): Place<'_>, new: New<'_>) -> Result<u64, VolumeError> {
        match self.volume.lookup(folder, name) {
            Ok(found) if found.kind() == FileKind::Directory => Ok(found.inode),
            Ok(_) => Err(VolumeError::Refused(Errno::ENOTDIR)),
            Err(_) => Ok(self.volume.make(folder, name, new)?.inode),
        }
    }

    /// Fills a file with no name, and then gives it its name.
    fn regular(
        &mut self,
        (folder, name): Place<'_>,
        new: New<'_>,
        fill: impl FnOnce(&mut Self, u64) -> Result<(), Fault>,
    ) -> Result<u64, Fault> {
        let inode = self.volume.create_unnamed(new)?.inode;
        let result = fill(self, inode).and_then(|()| Ok(self.volume.link_over(inode, folder, name)?));
        self.volume.release(inode);
        result.map(|()| inode)
    }

    /// Copies a regular file, and keeps its holes.
    fn contents(&mut self, path: &Path, inode: u64) -> Result<(), Fault> {
        let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
        let file = File::options().read(true).custom_flags(flags).open(path)?;
        let found = file.metadata()?;
        // Files in /proc and /sys have sizes that mean nothing, so all but a sparse file are read to their end.
        if found.blocks() * 512 >= found.len() || found.len() <= TRANSFER as u64 {
            return self.stream(inode, 0, |at, buffer| file.read_at(buffer, at));
        }
        let mut at = 0;
        while at < found.len() {
            let start = match rustix::fs::seek(&file, SeekFrom::Data(at)) {
                Err(rustix::io::Errno::NXIO) => break,
                start => start?,
            };
            let end = rustix::fs::seek(&file, SeekFrom::Hole(start))?;
            self.watcher.advance(start - at);
            self.stream(inode, start, |at, buffer| {
                let length = usize::try_from(end - at).map_or(buffer.len(), |rest| rest.min(buffer.len()));
                file.read_at(&mut buffer[..length], at)
            })?;
            at = end;
        }
        Ok(self.volume.extend(inode, found.len())?)
    }

    /// Writes what `read` gives, from offset `at` on, until it gives nothing.
    fn stream(
        &mut self,
        inode: u64,
        mut at: u64,
        mut read: impl FnMut(u64, &mut [u8]) -> io::Result<usize>,
    ) -> Result<(), Fault> {
        loop {
            let count = read_fully(|done, rest| read(at + done, rest), &mut self.buffer)?;
            let mut rest = &self.buffer[..count];
            while !rest.is_empty() {
                let written = self.volume.write(inode, at, rest)?;
                (at, rest) = (at + written as u64, &rest[written..]);
            }
            self.watcher.advance(count as u64);
            if count < TRANSFER {
                return Ok(());
            }
        }
    }

    fn attributes(&mut self, path: &Path, inode: u64) -> Result<(), Fault> {
        // No list or value is longer.
        let (names, value) = self.buffer[..2 << 16].split_at_mut(1 << 16);
        let length = match rustix::fs::llistxattr(path, &mut *names) {
            Err(rustix::io::Errno::OPNOTSUPP) => 0,
            length => length?,
        };
        for name in names[..length].split(|&byte| byte == 0).filter(|name| name.starts_with(COPIED_ATTRIBUTES)) {
            let length = rustix::fs::lgetxattr(path, name, &mut *value)?;
            self.volume.set_attribute(inode, name, &value[..length], AttributeMode::Any)?;
        }
        Ok(())
    }
}
