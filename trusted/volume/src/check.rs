//! Reads all of a volume, to find what is damaged.

use core::ops::RangeInclusive;

use crate::Volume;
use crate::header::Checkpoint;
use crate::prelude::*;
use crate::space::Bitmap;
use crate::store::Cursor;
use crate::store::chunk::Chunk;
use crate::store::records::{self, Kind};

/// How many records are read with the store locked.
pub const BATCH: usize = 256;

/// What a check found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// The files that have damaged contents.
    pub damaged_files: BTreeSet<u64>,
    /// The inode numbers that had records in metadata of which both copies are damaged.
    pub lost_records: Vec<RangeInclusive<u64>>,
    /// How many blocks of metadata are damaged, while their other copy is whole.
    pub damaged_copies: u64,
    /// Whether the record of used blocks is at odds with the files.
    pub miscounted: bool,
}

impl Report {
    /// Whether a file's contents or records are damaged.
    pub fn touches(&self, inode: u64) -> bool {
        self.damaged_files.contains(&inode) || self.lost_records.iter().any(|lost| lost.contains(&inode))
    }
}

impl Volume {
    /// How many bytes of contents there are, which is what a check or a copy reports as its progress.
    pub fn stored_bytes(&self) -> Result<u64> {
        Ok(self.store.lock().used_by_contents()?.count() * BLOCK)
    }

    /// Verifies every block in use, and tells `progress` of the bytes as they are read. Nobody may write meanwhile.
    pub fn check(&self, progress: &mut dyn FnMut(u64)) -> Result<Report> {
        let mut report = Report::default();
        let mut used = self.check_contents(&mut report, progress)?;
        if report.lost_records.is_empty() {
            report.miscounted |= self.store.lock().used_by_contents().ok().is_none_or(|recorded| recorded != used);
        }
        report.damaged_copies = (0..2).filter(|&copy| Checkpoint::read(&self.device, copy).is_err()).count() as u64;
        self.store.lock().tree.walk(&self.device, &mut |link| {
            let unique = link.iter().all(|copy| used.claim(copy.address.get()).is_ok());
            let whole = link.iter().filter(|&&copy| self.device.verify(copy).is_ok()).count();
            report.miscounted |= !unique;
            report.damaged_copies += u64::from(whole == 1);
            Ok(unique && whole > 0)
        })?;
        Ok(report)
    }

    /// Returns the blocks that files point to.
    fn check_contents(&self, report: &mut Report, progress: &mut dyn FnMut(u64)) -> Result<Bitmap> {
        let (mut used, mut cursor) = (Bitmap::default(), Cursor::new(Vec::new()));
        while cursor.from.is_some() {
            let Ok(entries) = self.view(|view| view.store.scan(&mut cursor, BATCH)) else {
                let from = cursor.from.take().unwrap_or_default();
                cursor.from = self.store.lock().skip(&from);
                let last = cursor
                    .from
                    .as_deref()
                    .map_or(u64::MAX, |until| records::owner(until).saturating_sub(Kind::Inode.matches(until).into()));
                report.lost_records.push(records::owner(&from)..=last);
                continue;
            };
            for (key, value) in entries.iter().filter(|(key, _)| Kind::Chunk.matches(key)) {
                let chunk = Chunk::decode(value)?;
                report.miscounted |= !chunk.pointers().all(|pointer| used.claim(pointer.address.get()).is_ok());
                if self.read_chunk(&chunk).is_err() {
                    report.damaged_files.insert(records::owner(key));
                }
                progress(chunk.pointers().count() as u64 * BLOCK);
            }
        }
        Ok(used)
    }

    /// A chunk's blocks, without its holes.
    pub(crate) fn read_chunk(&self, chunk: &Chunk) -> Result<Vec<u8>> {
        let pointers: Vec<_> = chunk.pointers().map(Some).collect();
        let mut blocks = vec![0; pointers.len() * BLOCK_SIZE];
        self.device.read(&pointers, &mut blocks).map(|()| blocks)
    }
}
