//! Copies files out of a volume.
//!
//! Whoever wrote the volume must gain nothing on the host by it. So this replaces no file, follows no link, makes no
//! device, and sets no set-user-ID bit.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use cloister_abi::{Errno, FileKind, Metadata, Timespec};
use cloister_volume::{Error as VolumeError, Volume};
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timestamps, XattrFlags};

use crate::error::{Context, fit};
use crate::paths::{ends_in_slash, own_name};
use crate::{COPIED_ATTRIBUTES, Error, Fault, Step, TRANSFER, VolumeFile, Walk, Watcher};

impl VolumeFile {
    /// Copies a file or a folder as `cp -a` does: into `destination` if that is a folder, and otherwise to that name.
    /// A damaged file is left out, and the others are still copied.
    pub fn get(&self, source: &Path, destination: &Path, watcher: &dyn Watcher) -> Result<(), Error> {
        let file = self.find(source)?;
        let size = |step| if let Step::File { file, .. } = step { stored(&file) } else { 0 };
        watcher.expect(stored(&file) + Walk::below(&self.volume, source, file).map(size).sum::<u64>());
        let destination = match own_name(source) {
            Some(name) if destination.is_dir() || ends_in_slash(destination) => destination.join(name),
            // The user may name the folder through a link.
            None if destination.is_dir() => destination.join("."),
            _ => destination.into(),
        };
        let mut getter = Getter { volume: &self.volume, watcher, buffer: vec![0; TRANSFER], linked: HashMap::new() };
        getter.tree(source, file, &destination).cannot("get", source)
    }

    /// Writes a regular file's contents to `output`.
    pub fn get_stream(&self, source: &Path, output: &mut dyn Write, watcher: &dyn Watcher) -> Result<(), Error> {
        let file = self.find(source)?;
        watcher.expect(file.size);
        let mut getter = Getter { volume: &self.volume, watcher, buffer: vec![0; TRANSFER], linked: HashMap::new() };
        let copied = fit(file.kind() == FileKind::Regular, "only a regular file can go to standard output")
            .and_then(|()| getter.copy(file.inode, 0..file.size, |_, bytes| output.write_all(bytes)));
        copied.and_then(|()| Ok(output.flush()?)).cannot("get", source)
    }
}

fn stored(file: &Metadata) -> u64 {
    file.size.min(file.blocks.saturating_mul(512))
}

struct Getter<'a> {
    volume: &'a Volume,
    watcher: &'a dyn Watcher,
    buffer: Vec<u8>,
    /// The first copy of each file that has several names.
    linked: HashMap<u64, PathBuf>,
}

impl Getter<'_> {
    fn tree(&mut self, source: &Path, top: Metadata, destination: &Path) -> Result<(), Fault> {
        if top.kind() != FileKind::Directory {
            return self.file(&top, destination);
        }
        // Whether each folder on the way is new. One that was there keeps its attributes.
        let (mut made, mut failures) = (vec![make_folder(destination)?], 0);
        let mut walk = Walk::below(self.volume, Path::new(""), top);
        while let Some(step) = walk.next() {
            let (result, path) = match step {
                Step::File { path, file, .. } => (self.file(&file, &destination.join(&path)), path),
                Step::Entered { path, .. } => {
                    let result = make_folder(&destination.join(&path)).map(|is_new| made.push(is_new));
                    (result.inspect_err(|_| walk.skip_folder()), path)
                }
                Step::Left { path, file, .. } => (self.leave(made.pop(), &file, &destination.join(&path)), path),
                Step::Failed { path, error } => (Err(error.into()), path),
            };
            if let Err(fault) = result {
                self.watcher.failed(&source.join(path), &fault);
                failures += 1;
            }
        }
        self.leave(made.pop(), &top, destination)?;
        if failures == 0 { Ok(()) } else { Err(Fault::Partly(failures)) }
    }

    fn leave(&self, is_new: Option<bool>, folder: &Metadata, path: &Path) -> Result<(), Fault> {
        if is_new == Some(true) { self.describe(folder, path) } else { Ok(()) }
    }

    fn file(&mut self, file: &Metadata, path: &Path) -> Result<(), Fault> {
        if let Some(first) = self.linked.get(&file.inode) {
            self.watcher.advance(stored(file));
            return fs::hard_link(first, path).map_err(refusal);
        }
        match file.kind() {
            FileKind::Regular => {
                let output = File::options().write(true).create_new(true).mode(0o600).open(path).map_err(refusal)?;
                // A part of a file must not pass for the whole.
                self.contents(file, &output).inspect_err(|_| drop(fs::remove_file(path)))?;
            }
            FileKind::Symlink => {
                symlink(OsStr::from_bytes(&self.volume.read_link(file.inode)?), path).map_err(refusal)?
            }
            FileKind::Fifo => {
                rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::RUSR, 0).map_err(|errno| refusal(errno.into()))?;
            }
            _ => {
                self.watcher.skipped(path, "left out, since it is a device or a socket");
                return Ok(());
            }
        }
        if file.links > 1 {
            self.linked.insert(file.inode, path.into());
        }
        self.describe(file, path)
    }

    /// Copies a regular file, and keeps its holes.
    fn contents(&mut self, file: &Metadata, output: &File) -> Result<(), Fault> {
        let mut at = 0;
        loop {
            let start = match self.volume.next_data(file.inode, at) {
                Err(VolumeError::Refused(Errno::ENXIO)) => return Ok(output.set_len(file.size)?),
                start => start?,
            };
            at = self.volume.next_hole(file.inode, start)?;
            self.copy(file.inode, start..at, |offset, bytes| output.write_all_at(bytes, offset))?;
        }
    }

    fn copy(
        &mut self,
        inode: u64,
        range: std::ops::Range<u64>,
        mut write: impl FnMut(u64, &[u8]) -> io::Result<()>,
    ) -> Result<(), Fault> {
        for at in range.clone().step_by(TRANSFER) {
            let wanted = usize::try_from(range.end - at).map_or(TRANSFER, |rest| rest.min(TRANSFER));
            let count = self.volume.read(inode, at, &mut self.buffer[..wanted])?;
            write(at, &self.buffer[..count])?;
            self.watcher.advance(count as u64);
        }
        Ok(())
    }

    /// Gives a copy its extended attributes, mode and times, and for root its owner.
    fn describe(&self, file: &Metadata, path: &Path) -> Result<(), Fault> {
        let names = self.volume.attribute_names(file.inode)?;
        for name in names.split(|&byte| byte == 0).filter(|name| name.starts_with(COPIED_ATTRIBUTES)) {
            match rustix::fs::lsetxattr(path, name, &self.volume.attribute(file.inode, name)?, XattrFlags::empty()) {
                Err(rustix::io::Errno::OPNOTSUPP) => {
                    self.watcher.skipped(path, "its extended attributes cannot be kept there")
                }
                result => result?,
            }
        }
        if file.kind() != FileKind::Symlink {
            let kept = if file.kind() == FileKind::Directory { 0o3777 } else { 0o777 };
            fs::set_permissions(path, Permissions::from_mode(file.mode & kept))?;
        }
        let time = |time: Timespec| rustix::fs::Timespec { tv_sec: time.seconds, tv_nsec: time.nanoseconds };
        let times = Timestamps { last_access: time(file.accessed), last_modification: time(file.modified) };
        rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        if rustix::process::geteuid().is_root() {
            lchown(path, Some(file.uid), Some(file.gid))?;
        }
        Ok(())
    }
}

/// Makes a folder that nobody else can enter yet, or accepts one that is there. Returns whether it is new.
fn make_folder(path: &Path) -> Result<bool, Fault> {
    if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        return Ok(false);
    }
    DirBuilder::new().mode(0o700).create(path).map(|()| true).map_err(refusal)
}

fn refusal(error: io::Error) -> Fault {
    match error.kind() {
        io::ErrorKind::AlreadyExists => {
            Fault::Unfit("a file is in the way, and `get` replaces none; choose another place")
        }
        io::ErrorKind::NotFound => Fault::Unfit("the folder that it would go in does not exist"),
        _ => error.into(),
    }
}
