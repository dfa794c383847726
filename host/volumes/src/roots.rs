//! Root files, from which a script learns the state that a run left a volume in.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use cloister_volume::Root;

use crate::error::{Context, fit};
use crate::{Error, Fault};

const PREFIX: &str = "root ";
/// More than a root's line takes, even with a byte-order mark and CRLF.
const MAX_SIZE: u64 = 80;

/// Where a root will go. It is opened before the program runs, which could otherwise make the name lead elsewhere.
#[derive(Debug)]
pub struct RootFile {
    path: PathBuf,
    file: File,
    /// Whether it holds an older root, to be written over.
    has_root: bool,
}

impl RootFile {
    /// Opens or makes the file, and leaves what it holds. That must be a root or nothing.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let open = || -> Result<Self, Fault> {
            let size = path.metadata().ok().filter(fs::Metadata::is_file).map_or(0, |file| file.len());
            let has_root = size > 0;
            fit(
                !has_root || (size <= MAX_SIZE && fs::read_to_string(path).is_ok_and(|text| is_root(&text))),
                "it holds something other than a root; check --root-file",
            )?;
            // An empty file may be standard output, which the program is about to write to.
            let file = File::options().create(true).truncate(false).write(true).append(!has_root).open(path)?;
            Ok(Self { path: path.into(), file, has_root })
        };
        open().cannot("write a root to", path)
    }

    /// Writes the line that `cloister volume` would print, and makes it durable.
    pub fn write(&self, root: Root) -> Result<(), Error> {
        let line = format!("{PREFIX}{root}\n");
        let write = || -> io::Result<()> {
            (&self.file).write_all(line.as_bytes())?;
            if self.has_root {
                self.file.set_len(line.len() as u64)?;
            }
            if self.file.metadata()?.is_file() { self.file.sync_all() } else { Ok(()) }
        };
        write().map_err(|error| io::Error::other(format!("{error}; the root is {root}"))).cannot("write to", &self.path)
    }
}

fn is_root(text: &str) -> bool {
    cloister_manifest::Root::parse(text).is_ok()
}
