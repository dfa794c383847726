//! The patched form of one mapping of code.

use core::ops::Range;

use cloister_boot::Patching;
use cloister_patcher::{Origins, Patches};
use cloister_platform::sync::Once;
use cloister_platform::{MemoryObject, Platform};

use super::layout::STUB_DISTANCE;
use super::mapping::{Read, copy_from_file};
use super::{page_down, page_up};
use crate::prelude::*;

/// Up to this much code with no edit is copied anyway, to spare each process a mapping.
const CHEAP_COPY: usize = 256 << 10;
const UD2: [u8; 2] = [0x0f, 0x0b];

/// One mapping's code, with its system call sites patched.
pub struct Text {
    /// The length of the mapping.
    pub(super) length: usize,
    /// The part of the mapping that `copy` holds. The stubs follow it.
    pub(super) copied: Range<usize>,
    pub(super) copy: Arc<dyn MemoryObject>,
    stubs_length: usize,
    pub(super) origins: Origins,
    /// What the edits overwrote, by offset in `copy`.
    overwritten: Vec<(usize, Vec<u8>)>,
    /// `copy` with the edits undone, once a process has needed that.
    unpatched: Once<Arc<dyn MemoryObject>>,
    platform: &'static dyn Platform,
}

impl Text {
    /// Code that the kernel made in two forms of equal length, of which the second uses the gate and needs no stubs.
    pub fn from_forms(platform: &'static dyn Platform, trapping: Vec<u8>, fast: &[u8]) -> Result<Self> {
        let length = page_up(fast.len()).ok_or(Errno::ENOMEM)?;
        let copy = platform.new_object()?;
        copy.resize(length as u64)?;
        copy.write(0, fast)?;
        let (overwritten, (origins, unpatched)) = (vec![(0, trapping)], Default::default());
        Ok(Self { length, copied: 0..length, copy, stubs_length: 0, origins, overwritten, unpatched, platform })
    }

    /// Patches part of a file. Gives `None` if it has nothing to patch.
    pub(super) fn from_file(
        task: &Task,
        file: Read<'_>,
        size: u64,
        (offset, length): (u64, usize),
    ) -> Result<Option<Self>> {
        let distance = u32::try_from(STUB_DISTANCE).map_err(|_| Errno::EINVAL)?;
        let range = offset..offset + length as u64;
        let Patches { edits, stubs, origins } =
            cloister_patcher::patch(&Reader(file), size, range.clone(), distance).unwrap_or_default();
        let mut edits: Vec<_> = edits.iter().map(|edit| (edit.offset, edit.bytes.to_vec())).collect();
        if task.kernel.patching == Patching::WithoutWrpkru {
            for site in cloister_patcher::find_wrpkru(&Reader(file), size, range) {
                edits.insert(edits.partition_point(|&(start, _)| start < site), (site, UD2.into()));
            }
        }
        let Some(copied) = part_to_copy(&edits, length, size.saturating_sub(offset).widen()) else { return Ok(None) };
        let stubs_length = page_up(stubs.len()).ok_or(Errno::ENOMEM)?;

        let platform = task.kernel.platform;
        let copy = platform.new_object()?;
        copy.resize((copied.len() + stubs_length) as u64)?;
        let mut overwritten: Vec<_> = edits.into_iter().map(|(start, bytes)| (start - copied.start, bytes)).collect();
        // Each edit changes places with the bytes under it as they pass.
        copy_from_file(task, file, (offset + copied.start as u64, copied.len()), |done, piece| {
            let first = overwritten.partition_point(|(start, bytes)| start + bytes.len() <= done);
            let end = done + piece.len();
            for (start, bytes) in overwritten[first..].iter_mut().take_while(|(start, _)| *start < end) {
                for (at, byte) in (*start..).zip(bytes).filter(|(at, _)| (done..end).contains(at)) {
                    core::mem::swap(byte, &mut piece[at - done]);
                }
            }
            copy.write(done as u64, piece)
        })?;
        copy.write(copied.len() as u64, &stubs)?;
        Ok(Some(Self { length, copied, copy, stubs_length, origins, overwritten, unpatched: Once::new(), platform }))
    }

    /// The copied part, patched or as it was in the file.
    pub(super) fn form(&self, patched: bool) -> Result<&Arc<dyn MemoryObject>> {
        if patched {
            return Ok(&self.copy);
        }
        if let Some(object) = self.unpatched.get() {
            return Ok(object);
        }
        let (object, mut page) = (self.platform.new_object()?, [0; PAGE_SIZE]);
        object.resize(self.copied.len() as u64)?;
        for offset in (0..self.copied.len() as u64).step_by(PAGE_SIZE) {
            self.copy.read(offset, &mut page).and_then(|()| object.write(offset, &page))?;
        }
        self.overwritten.iter().try_for_each(|(offset, bytes)| object.write(*offset as u64, bytes))?;
        Ok(self.unpatched.call_once(|| object))
    }

    /// Where its stubs go when it is mapped at `start`.
    pub(super) fn stubs_for(&self, start: usize) -> Range<usize> {
        start + STUB_DISTANCE..start + STUB_DISTANCE + self.stubs_length
    }
}

/// The pages of a mapping that hold its edits. `present` of its bytes are in the file.
fn part_to_copy(edits: &[(usize, Vec<u8>)], length: usize, present: usize) -> Option<Range<usize>> {
    let ((first, _), (last, bytes)) = (edits.first()?, edits.last()?);
    let (start, end) = (page_down(*first), page_up(last + bytes.len())?);
    let limit = page_up(present.min(length))?;
    Some(if start <= CHEAP_COPY { 0 } else { start }..if limit <= end + CHEAP_COPY { limit } else { end })
}

struct Reader<'a>(Read<'a>);

impl cloister_patcher::Source for Reader<'_> {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Option<()> {
        (self.0(offset, buffer) == Ok(buffer.len())).then_some(())
    }
}
