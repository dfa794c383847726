//! Applies one layer: a tar archive of changes, perhaps compressed.

use std::cell::Cell;
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::StreamingDecoder;
use tar::{Archive, Entry, EntryType};

use crate::fault;
use crate::tree::{Attributes, Tree};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
/// The most bytes before an entry's contents. The library holds them in memory.
const MAX_HEADERS: u64 = 1 << 20;

/// Makes the changes in `blob`.
pub fn apply(blob: impl Read, tree: &mut Tree) -> io::Result<()> {
    let allowance = Cell::new(MAX_HEADERS);
    let mut archive = Archive::new(Rationed { source: decompress(BufReader::new(blob))?, allowance: &allowance });
    tree.start_layer();
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        allowance.set(entry.size().saturating_add(MAX_HEADERS));
        let added = tree.charge(entry.size()).and_then(|()| add(&mut entry, &path, tree));
        added.or_else(|reason| fault(format!("{path:?} is refused: {reason}")))?;
    }
    Ok(())
}

fn add(entry: &mut Entry<'_, impl Read>, path: &Path, tree: &mut Tree) -> io::Result<()> {
    let climbs = |path: &Path| path.components().any(|part| part == Component::ParentDir);
    if climbs(path) {
        return fault("its path holds `..`");
    }
    let (header, name) = (entry.header(), path.file_name().unwrap_or_default().as_bytes());
    if name == OPAQUE {
        return tree.hide_inside(&path.with_file_name(""));
    }
    match name.strip_prefix(WHITEOUT) {
        Some(b"" | b"." | b"..") => return fault("it is a whiteout of no name"),
        Some(hidden) => return tree.hide(&path.with_file_name(OsStr::from_bytes(hidden))),
        None => {}
    }
    let attributes = || {
        let id = |id: u64| u32::try_from(id).map_err(io::Error::other);
        io::Result::Ok(Attributes {
            mode: header.mode()?,
            owner: (id(header.uid()?)?, id(header.gid()?)?),
            modified: header.mtime()?,
        })
    };
    let target = entry.link_name()?.unwrap_or_default();
    match header.entry_type() {
        EntryType::Directory => tree.add_folder(path, attributes()?),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            let (attributes, size) = (attributes()?, entry.size());
            tree.add_file(path, attributes, entry, size)
        }
        EntryType::Symlink => tree.add_link(path, &target, attributes()?),
        EntryType::Link if climbs(&target) => fault(format!("it is a hard link to {target:?}, which holds `..`")),
        EntryType::Link => tree.add_hard_link(path, &target),
        // The program has devices of Cloister's own.
        EntryType::Char | EntryType::Block | EntryType::Fifo => tree.hide(path),
        _ => Ok(()),
    }
}

/// Tools label a layer's compression in several ways, and some wrongly, so its first bytes decide.
fn decompress<'a>(mut blob: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match blob.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(blob)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(Frames(Some(StreamingDecoder::new(blob).map_err(io::Error::other)?))),
        _ => Box::new(blob),
    })
}

/// Zstandard's frames, one after another.
struct Frames<R: Read>(Option<StreamingDecoder<R, ruzstd::decoding::FrameDecoder>>);

impl<R: BufRead> Read for Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(frame) = self.0.as_mut().filter(|_| !buffer.is_empty()) {
            if let count @ 1.. = frame.read(buffer)? {
                return Ok(count);
            }
            let is_last = frame.get_mut().fill_buf()?.is_empty();
            let rest = self.0.take().filter(|_| !is_last).map(StreamingDecoder::into_inner);
            self.0 = rest.map(StreamingDecoder::new).transpose().map_err(io::Error::other)?;
        }
        Ok(0)
    }
}

/// A reader that gives only what it has been allowed.
struct Rationed<'a, R> {
    source: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        let Some(rest) = self.allowance.get().checked_sub(count as u64) else {
            return fault("an entry's headers are too long");
        };
        self.allowance.set(rest);
        Ok(count)
    }
}
