//! Patched code: made once for each file, shared by all processes, and taken away before a program could notice it.

use core::ops::Range;

use cloister_abi::{DeviceId, Metadata, Timespec};
use cloister_hostcall::system::Clock;
use cloister_patcher::{Origins, Patches};
use cloister_platform::sync::Once;
use cloister_platform::{Backing, MemoryObject, Platform, Protection};

use super::layout::STUB_DISTANCE;
use super::mapping::copy_from_file;
use super::{Mapping, Memory, Region, Role, State, Traits, page_down, page_up};
use crate::file::OpenFile;
use crate::fs::is_own_device;
use crate::prelude::*;

/// How many mappings the cache remembers, and how many bytes of patched code.
const CACHE_SIZE: usize = 256;
const CACHE_BYTES: usize = 64 << 20;
/// A file that changed this recently could change again within the same tick of its clock, unnoticed.
const SETTLING_TIME: Duration = Duration::from_millis(20);
/// Up to this much code with no edit is copied anyway, to spare each process a mapping.
const CHEAP_COPY: usize = 256 << 10;

/// One mapping's code, with its system call sites patched.
pub struct Text {
    /// The length of the mapping.
    pub(super) length: usize,
    /// The part of the mapping that `copy` holds. The stubs follow it.
    copied: Range<usize>,
    copy: Arc<dyn MemoryObject>,
    stubs_length: usize,
    origins: Origins,
    /// What the edits overwrote, by offset in `copy`.
    overwritten: Vec<(usize, Vec<u8>)>,
    /// `copy` with the edits undone, once a process has needed that.
    unpatched: Once<Arc<dyn MemoryObject>>,
    platform: &'static dyn Platform,
}

/// A [`Text`] at an address.
#[derive(Clone)]
pub(super) struct Patch {
    text: Arc<Text>,
    start: usize,
}

impl PartialEq for Patch {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.text, &other.text) && self.start == other.start
    }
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
    fn from_file(task: &Task, file: &OpenFile, size: u64, (offset, length): (u64, usize)) -> Result<Option<Self>> {
        let distance = u32::try_from(STUB_DISTANCE).map_err(|_| Errno::EINVAL)?;
        let range = offset..offset + length as u64;
        let Some(patches) = cloister_patcher::patch(&Reader(task, file), size, range, distance) else {
            return Ok(None);
        };
        let Some(copied) = part_to_copy(&patches, length, size.saturating_sub(offset).widen()) else { return Ok(None) };
        let Patches { edits, stubs, origins } = patches;
        let stubs_length = page_up(stubs.len()).ok_or(Errno::ENOMEM)?;

        let platform = task.kernel.platform;
        let copy = platform.new_object()?;
        copy.resize((copied.len() + stubs_length) as u64)?;
        let mut overwritten: Vec<_> =
            edits.iter().map(|edit| (edit.offset - copied.start, edit.bytes.to_vec())).collect();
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

    fn stubs_for(&self, start: usize) -> Range<usize> {
        start + STUB_DISTANCE..start + STUB_DISTANCE + self.stubs_length
    }
}

/// The pages of a mapping that hold its edits. `present` of its bytes are in the file.
fn part_to_copy(patches: &Patches, length: usize, present: usize) -> Option<Range<usize>> {
    let (first, last) = (patches.edits.first()?, patches.edits.last()?);
    let (start, end) = (page_down(first.offset), page_up(last.offset + last.bytes.len())?);
    let limit = page_up(present.min(length))?;
    Some(if start <= CHEAP_COPY { 0 } else { start }..if limit <= end + CHEAP_COPY { limit } else { end })
}

struct Reader<'a>(&'a Task, &'a OpenFile);

impl cloister_patcher::Source for Reader<'_> {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Option<()> {
        (self.1.read_at(self.0, offset, buffer) == Ok(buffer.len())).then_some(())
    }
}

/// One part of one version of a file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    file: (DeviceId, u64),
    version: (u64, Timespec, Timespec),
    part: (u64, usize),
}

#[derive(Default)]
struct Entries {
    /// The result for each key, and when it was last used.
    texts: BTreeMap<Key, (Option<Arc<Text>>, u64)>,
    uses: u64,
}

impl Entries {
    fn insert(&mut self, key: Key, text: Option<Arc<Text>>) {
        self.texts.insert(key, (text, self.uses));
        let bytes = |texts: &BTreeMap<_, (Option<Arc<Text>>, _)>| -> usize {
            texts.values().filter_map(|(text, _)| text.as_ref()).map(|text| text.copied.len()).sum()
        };
        while (self.texts.len() > CACHE_SIZE || bytes(&self.texts) > CACHE_BYTES)
            && let Some((&oldest, _)) = self.texts.iter().min_by_key(|(_, (_, last_use))| *last_use)
        {
            self.texts.remove(&oldest);
        }
    }
}

/// The code that has been patched lately, and the code that was found to have no site.
#[derive(Default)]
pub struct TextCache(Mutex<Entries>);

impl TextCache {
    /// The patched form of part of a file. There is none if it has no site, or if the machine is short of resources.
    pub(super) fn get(
        &self,
        task: &Task,
        file: &OpenFile,
        metadata: &Metadata,
        part: (u64, usize),
    ) -> Option<Arc<Text>> {
        let version = (metadata.size, metadata.modified, metadata.changed);
        let key = Key { file: (metadata.device, metadata.inode), version, part };
        let mut entries = self.0.lock();
        entries.uses += 1;
        let now = entries.uses;
        if let Some((text, last_use)) = entries.texts.get_mut(&key) {
            *last_use = now;
            return text.clone();
        }
        drop(entries);

        let settled = Timespec::from(task.kernel.host.now(Clock::Realtime).saturating_sub(SETTLING_TIME));
        let text = Text::from_file(task, file, metadata.size, part).ok()?.map(Arc::new);
        // A store through a shared mapping of a file in memory changes no part of the key.
        if metadata.changed < settled && !is_own_device(metadata.device) {
            self.0.lock().insert(key, text.clone());
        }
        text
    }
}

impl Memory {
    /// Whether `text` can be mapped at `start`. Stubs of code that was there before may be in the way, and nothing else.
    pub(super) fn can_show(&self, state: &State, text: &Text, start: usize) -> bool {
        let stubs = text.stubs_for(start);
        let has_room = stubs.end <= self.bounds.end
            && text.length <= STUB_DISTANCE
            && state.regions.overlapping(&stubs).all(|region| region.role == Role::Stubs);
        state.patching && (stubs.is_empty() || has_room)
    }

    /// Maps `text` and its stubs. The caller records the code's own region.
    pub(super) fn show(&self, state: &mut State, mapping: &Mapping, text: &Arc<Text>, start: usize) -> Result<Patch> {
        let protection = mapping.protection;
        let patch = Patch { text: text.clone(), start };
        let copy = |offset: usize| Backing::Object { object: &*text.copy, offset: offset as u64, shared: false };
        let stubs = text.stubs_for(start);
        if !stubs.is_empty() {
            let protection = Protection::READ | Protection::EXECUTE;
            self.unpatch_users_of_stubs(state, &stubs)?;
            self.space.map(stubs.clone(), protection, copy(text.copied.len()), false)?;
            let (object, patch) = (Some(text.copy.clone()), Some(patch.clone()));
            let (traits, role) = (Traits::empty(), Role::Stubs);
            state.regions.insert(Region {
                range: stubs,
                protection,
                traits,
                role,
                label: None,
                object,
                offset: 0,
                patch,
            });
        }
        if text.copied.len() < text.length {
            self.space.map(
                start..start + text.length,
                protection,
                mapping.pages.backing(mapping.offset, false),
                false,
            )?;
        }
        self.space.map(start + text.copied.start..start + text.copied.end, protection, copy(0), false)?;
        Ok(patch)
    }

    /// Puts the file's own code back in every patched region that touches `range`. The stubs stay, since a thread may be
    /// in one.
    pub(super) fn unpatch(&self, state: &mut State, range: &Range<usize>) -> Result<()> {
        let is_patched = |region: &&Region| region.patch.is_some() && region.role != Role::Stubs;
        let patches: Vec<_> =
            state.regions.overlapping(range).filter(is_patched).filter_map(|code| code.patch.clone()).collect();
        patches.iter().try_for_each(|patch| self.withdraw(state, patch))
    }

    /// Unpatches the code whose stubs touch `range`, which is about to change.
    pub(super) fn unpatch_users_of_stubs(&self, state: &mut State, range: &Range<usize>) -> Result<()> {
        let stubs = state.regions.overlapping(range).filter(|region| region.role == Role::Stubs);
        let patches: Vec<_> = stubs.filter_map(|stubs| stubs.patch.clone()).collect();
        patches.iter().try_for_each(|patch| self.withdraw(state, patch))
    }

    fn withdraw(&self, state: &mut State, patch: &Patch) -> Result<()> {
        let copied = patch.start + patch.text.copied.start..patch.start + patch.text.copied.end;
        for mut region in state.regions.parts(&(patch.start..patch.start + patch.text.length)) {
            if region.patch.take().as_ref() != Some(patch) {
                continue;
            }
            let changed = region.range.start.max(copied.start)..region.range.end.min(copied.end);
            if !changed.is_empty() {
                let (object, offset) = (&**patch.text.form(false)?, (changed.start - copied.start) as u64);
                self.space.map(changed, region.protection, Backing::Object { object, offset, shared: false }, false)?;
            }
            state.regions.insert(region);
        }
        Ok(())
    }

    /// Makes every system call in this address space trap from now on.
    pub fn unpatch_all(&self) -> Result<()> {
        self.edit(|state| {
            if state.patching {
                self.unpatch(state, &self.bounds)?;
                state.patching = false;
            }
            Ok(())
        })
    }

    /// The address in the program's own code that stands for `address`, which may be in a stub.
    pub fn original_address(&self, address: usize) -> usize {
        let state = self.state.lock();
        let patch = state
            .regions
            .at(address)
            .filter(|region| region.role == Role::Stubs)
            .and_then(|stubs| stubs.patch.as_ref());
        let translate = |patch: &Patch| {
            let offset = address.checked_sub(patch.start + STUB_DISTANCE)?;
            Some(patch.start + patch.text.origins.translate(offset)?)
        };
        patch.and_then(translate).unwrap_or(address)
    }
}
