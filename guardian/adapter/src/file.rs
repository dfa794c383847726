//! Reads files within a limit, and writes them whole or not at all.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use crate::Error;

/// Opening a FIFO by mistake must not wait for a writer.
pub const FOR_READING: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

/// What to do about a file that has the name already.
pub enum Old {
    Replace,
    Keep,
}

pub fn open(path: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(path, FOR_READING, Mode::empty())?.into())
}

/// All of a regular file, which was opened as `path`.
pub fn read(path: &Path, file: io::Result<File>, limit: usize) -> Result<Vec<u8>, Error> {
    let whole = |file: File| match file.metadata()? {
        found if !found.is_file() => Err(io::Error::other("it is not a regular file")),
        found if found.len() > limit as u64 => Err(io::Error::other(format!("it is larger than {limit} bytes"))),
        _ => take(file, limit),
    };
    file.and_then(whole).map_err(|cause| Error::at(path, cause))
}

pub fn read_start(path: &Path, size: usize) -> io::Result<Vec<u8>> {
    take(open(path)?, size)
}

fn take(file: File, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(limit as u64).read_to_end(&mut bytes).map(|_| bytes)
}

pub fn write(path: &Path, bytes: &[u8], mode: u32, old: Old) -> Result<(), Error> {
    let write = || {
        let folder = path.parent().unwrap_or(path);
        let file = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder);
        // The crate's own message names the temporary file, which means nothing to the user.
        let mut file = file.map_err(|error| io::Error::from(error.kind()))?;
        file.write_all(bytes)?;
        match old {
            Old::Replace => file.persist(path)?,
            Old::Keep => file.as_file().sync_all().and_then(|()| Ok(file.persist_noclobber(path)?))?,
        };
        // A folder that cannot be read cannot be synced.
        File::open(folder.join(".")).map_or(Ok(()), |folder| folder.sync_all())
    };
    write().map_err(|cause| Error::at(path, cause))
}
