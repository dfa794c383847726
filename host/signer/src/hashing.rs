//! Hashes host files on all cores, in bounded memory.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{io, iter};

use cloister_signed::{Builder, CHUNK, Contents, Hash, Sink, hash_chunk};
use rayon::prelude::*;
use rustix::fs::{Mode, OFlags, SeekFrom};
use rustix::io::Errno;

use crate::Error;

/// The bytes that one thread hashes at a time.
const SPAN: usize = 256 * CHUNK;
/// The spans whose hashes are held at once.
const BATCH: usize = 1024;

static ZEROS: LazyLock<Hash> = LazyLock::new(|| hash_chunk(&[0; CHUNK]));

/// Is told, from any thread, how many more bytes have been hashed.
pub type Progress<'a> = &'a (dyn Fn(u64) + Sync);

/// A regular file of the host's, as it was when it was found.
#[derive(Debug)]
pub(crate) struct HostFile {
    pub path: PathBuf,
    stamp: Stamp,
}

/// What a write or a replacement changes.
#[derive(Debug, PartialEq, Eq)]
struct Stamp {
    size: u64,
    identity: (u64, u64),
    times: [(i64, i64); 2],
}

impl From<&Metadata> for Stamp {
    fn from(found: &Metadata) -> Self {
        let times = [(found.mtime(), found.mtime_nsec()), (found.ctime(), found.ctime_nsec())];
        Self { size: found.len(), identity: (found.dev(), found.ino()), times }
    }
}

impl HostFile {
    pub fn new(path: PathBuf, metadata: &Metadata) -> Self {
        Self { path, stamp: metadata.into() }
    }

    pub fn size(&self) -> u64 {
        self.stamp.size
    }

    /// Where each span starts. An empty file has one too, so that it is opened like any other.
    fn spans(&self) -> impl Iterator<Item = u64> + use<> {
        (0..self.size().max(1)).step_by(SPAN)
    }

    /// The hashes of the chunks in the span at `offset`.
    fn hash_span(&self, offset: u64, buffer: &mut Vec<u8>, progress: Progress<'_>) -> Result<Vec<Hash>, Error> {
        buffer.resize(usize::try_from(self.size() - offset).unwrap_or(SPAN).min(SPAN), 0);
        progress(buffer.len() as u64);
        match self.read_span(offset, buffer) {
            Ok(Some(hashes)) => Ok(hashes),
            Err(source) if source.kind() != io::ErrorKind::UnexpectedEof => {
                Err(Error::Unreadable { path: self.path.clone(), source })
            }
            Ok(None) | Err(_) => Err(Error::Changing(self.path.clone())),
        }
    }

    /// `None` if it is no longer the file that was found.
    fn read_span(&self, offset: u64, buffer: &mut [u8]) -> io::Result<Option<Vec<Hash>>> {
        // It may have become a link or a FIFO since.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(&self.path, flags, Mode::empty())?);
        let hashes = if buffer.len() == SPAN && is_hole(&file, offset) {
            vec![*ZEROS; SPAN / CHUNK]
        } else {
            file.read_exact_at(buffer, offset)?;
            buffer.chunks(CHUNK).map(hash_chunk).collect()
        };
        // The files of /proc hold more than their size says.
        let goes_on = buffer.len() < SPAN && file.read_at(&mut [0], self.size())? > 0;
        Ok((!goes_on && Stamp::from(&file.metadata()?) == self.stamp).then_some(hashes))
    }
}

/// Whether the whole span at `offset` is a hole.
fn is_hole(file: &File, offset: u64) -> bool {
    match rustix::fs::seek(file, SeekFrom::Data(offset)) {
        Ok(data) => data >= offset + SPAN as u64,
        Err(error) => error == Errno::NXIO,
    }
}

/// Writes the tree of each file, in order. The heap does not depend on which thread hashed what.
pub(crate) fn hash_files<'a>(
    files: &'a [HostFile],
    builder: &'a mut Builder<impl Sink>,
    progress: Progress<'a>,
) -> impl Iterator<Item = Result<Contents, Error>> + 'a {
    let mut spans = files.iter().flat_map(|file| file.spans().map(move |offset| (file, offset)));
    let batches = iter::from_fn(move || {
        let batch: Vec<_> = spans.by_ref().take(BATCH).collect();
        let hash = |buffer: &mut _, &(file, offset): &(&HostFile, _)| file.hash_span(offset, buffer, progress);
        (!batch.is_empty()).then(|| batch.par_iter().map_init(Vec::new, hash).collect::<Vec<_>>())
    });
    let mut hashed = batches.flatten();
    files.iter().map(move |file| {
        let (mut tree, mut failure) = (builder.tree(file.size()), None);
        for (_, span) in file.spans().zip(&mut hashed) {
            match span {
                Ok(hashes) => hashes.into_iter().for_each(|hash| tree.push(hash)),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(tree.finish()), Err)
    })
}
