//! Shared memory segments.
//!
//! Linux counts a segment's attachments as the regions that map it. Each such region holds the segment's label, so the
//! label's reference count is that number, whatever `fork`, `execve`, `munmap` or `mremap` have done.

use cloister_abi::DeviceId;
use cloister_platform::{MemoryObject, Protection};

use super::access::{EXECUTE, READ, WRITE};
use super::table::Object;
use super::{Id, Key, Kind, Permissions, Table, now};
use crate::memory::{FileLabel, Mapping, Placement, Region, Traits, page_down};
use crate::prelude::*;
use crate::process::Pid;

/// The most bytes in a segment, and the most pages in all of them.
pub const MOST_BYTES: usize = usize::MAX - (1 << 24);

const SHM_HUGETLB: u32 = 0o4000;
const SHM_NORESERVE: u32 = 0o10000;
const SHM_RDONLY: u32 = 0o10000;
const SHM_RND: u32 = 0o20000;
const SHM_REMAP: u32 = 0o40000;
const SHM_EXEC: u32 = 0o100_000;
/// The bit of the mode that says that a segment goes with its last attachment.
const SHM_DEST: u32 = 0o1000;

/// What labels give as their file system. No mounted one has this number.
const DEVICE: DeviceId = DeviceId { major: 0, minor: 0xf_fffe };

/// A segment.
pub struct Segment {
    size: usize,
    object: Weak<dyn MemoryObject>,
    label: Weak<FileLabel>,
    /// Keeps those two until `IPC_RMID`. After that, the memory is freed with the last region that maps it.
    hold: Option<(Arc<dyn MemoryObject>, Arc<FileLabel>)>,
    creator: Pid,
    last_user: Pid,
    attached: u64,
    detached: u64,
}

/// `struct shmid64_ds`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Status {
    permissions: Permissions,
    size: usize,
    attached: u64,
    detached: u64,
    changed: u64,
    creator: Pid,
    last_user: Pid,
    attachments: usize,
    unused: [u64; 2],
}

const _: () = assert!(size_of::<Status>() == 112);

impl Kind for Segment {
    const MOST: usize = 4096;
    const HEADING: &str = "       key      shmid perms                  size  cpid  lpid nattch   uid   gid  cuid  cgid      \
                           atime      dtime      ctime                   rss                  swap";
    type Status = Status;

    fn status(segment: &Object<Self>) -> Status {
        let Self { size, creator, last_user, attached, detached, .. } = **segment;
        let attachments = segment.label.strong_count() - usize::from(segment.hold.is_some());
        let (permissions, changed) = (segment.permissions, segment.changed);
        Status { permissions, size, attached, detached, changed, creator, last_user, attachments, unused: [0; 2] }
    }

    fn columns(status: &Status) -> String {
        let Status { size, attached, detached, changed, creator, last_user, attachments, .. } = status;
        let (owners, times) = (status.permissions.owners(), format!("{attached:10} {detached:10} {changed:10}"));
        format!("{size:21} {creator:5} {last_user:5}  {attachments:5} {owners} {times} {0:21} {0:21}", 0)
    }

    fn has_lapsed(&self) -> bool {
        self.label.strong_count() == 0
    }
}

impl Segment {
    fn new(task: &Task, key: Key, id: Id, size: usize, flags: u32) -> Result<Self> {
        require(size > 0 && isize::try_from(size.saturating_add(PAGE_SIZE)).is_ok(), Errno::EINVAL)?;
        // As on a machine that has set no huge pages aside.
        require(flags & SHM_HUGETLB == 0, Errno::ENOMEM)?;
        require(size as u64 <= task.kernel.machine.memory || flags & SHM_NORESERVE != 0, Errno::ENOMEM)?;
        let (path, id) = (format!("/SYSV{key:08x} (deleted)").into_bytes(), (DEVICE, id.cast_unsigned().into()));
        let (object, label) = FileLabel::shared_memory(task.kernel, path, id, size.next_multiple_of(PAGE_SIZE))?;
        Ok(Self {
            size,
            object: Arc::downgrade(&object),
            label: Arc::downgrade(&label),
            hold: Some((object, label)),
            creator: task.process.id,
            last_user: 0,
            attached: 0,
            detached: 0,
        })
    }

    fn length(&self) -> usize {
        self.size.next_multiple_of(PAGE_SIZE)
    }
}

/// Where `shmat` was asked to put a segment.
fn placement(address: usize, flags: u32) -> Result<Placement> {
    require(address.is_multiple_of(PAGE_SIZE) || flags & SHM_RND != 0, Errno::EINVAL)?;
    match (address, flags & SHM_REMAP != 0) {
        (0, false) => Ok(Placement::Near(0)),
        (_, false) => Ok(Placement::At(page_down(address))),
        (..PAGE_SIZE, true) => Err(Errno::EINVAL),
        (_, true) => Ok(Placement::Over(page_down(address))),
    }
}

/// The segment that `region` is part of, if that was attached at `address`.
fn attached_at(region: &Region, address: usize) -> Option<Id> {
    let label = region.label.as_ref().filter(|label| label.device == DEVICE)?;
    Id::try_from(label.inode).ok().filter(|_| region.range.start.checked_sub(address) == Some(region.offset.widen()))
}

impl Table<Segment> {
    /// Does what `shmget` does.
    pub fn get(&self, task: &Task, key: Key, size: usize, flags: u32) -> Result<Id> {
        self.open(task, (key, flags), |segment| size <= segment.size, |id| Segment::new(task, key, id, size, flags))
    }

    /// Maps a segment, and returns its address.
    pub fn attach(&self, task: &Task, id: Id, address: usize, flags: u32) -> Result<usize> {
        let placement = placement(address, flags)?;
        let (writes, executes) = (flags & SHM_RDONLY == 0, flags & SHM_EXEC != 0);
        let found = self.find(id)?;
        let mut segment = found.lock()?;
        segment.permissions.check(task, READ | if writes { WRITE } else { 0 } | if executes { EXECUTE } else { 0 })?;
        require(address.checked_add(segment.size).is_some(), Errno::EINVAL)?;

        let (object, label) = segment.object.upgrade().zip(segment.label.upgrade()).ok_or(Errno::EINVAL)?;
        let mut mapping = Mapping::shared_object(object, segment.length(), Protection::READ).labelled(label);
        mapping.protection.set(Protection::WRITE, writes);
        mapping.protection.set(Protection::EXECUTE, executes);
        mapping.traits.set(Traits::NEVER_WRITABLE, !writes);
        task.kernel.policy.may_map(task, None, mapping.protection)?;
        let start = task.memory.map(&mapping, placement);
        drop(mapping);
        let start = start.map_err(|error| if error == Errno::EEXIST { Errno::EINVAL } else { error })?;
        (segment.attached, segment.last_user) = (now(task.kernel), task.process.id);
        Ok(start)
    }

    /// Unmaps what is left of the segment that was attached at `address`.
    pub fn detach(&self, task: &Task, address: usize) -> Result<()> {
        let piece = |region: &Region| Some((attached_at(region, address)?, region.range.clone()));
        let (id, first) = task.memory.find_in_regions(address..usize::MAX, piece).ok_or(Errno::EINVAL)?;
        let found = self.find(id)?;
        let mut segment = found.lock()?;
        let end = address.saturating_add(segment.length());
        let mut next = Some(first);
        while let Some(range) = next {
            task.memory.unmap(range.start, range.len())?;
            let same = |region: &Region| piece(region).filter(|piece| piece.0 == id).map(|piece| piece.1);
            next = task.memory.find_in_regions(range.end..end, same);
        }
        (segment.detached, segment.last_user) = (now(task.kernel), task.process.id);
        Ok(())
    }

    /// Carries out `IPC_SET`.
    pub fn configure(&self, task: &Task, id: Id, new: &Status) -> Result<()> {
        self.set(task, id, &new.permissions, Ok(())).map(drop)
    }

    /// Carries out `IPC_RMID`. The id lasts for as long as the segment is attached anywhere.
    pub fn destroy(&self, task: &Task, id: Id) -> Result<()> {
        self.remove(task, id, |segment| {
            segment.hold = None;
            segment.permissions.mode |= SHM_DEST;
            segment.removed = segment.has_lapsed();
        })
    }

    /// Carries out `SHM_LOCK` or `SHM_UNLOCK`. The platform cannot keep pages that nobody maps out of swap, so no
    /// segment is ever locked.
    pub fn lock_in_memory(&self, task: &Task, id: Id, locked: bool) -> Result<()> {
        self.find(id)?.lock()?.permissions.check_owner(task, linux::CAP_IPC_LOCK)?;
        require(!locked, Errno::ENOMEM)
    }

    /// The highest index in use, and a `struct shminfo64`.
    pub fn limits(&self) -> (usize, [usize; 9]) {
        (self.survey(|_| ()), [MOST_BYTES, 1, Segment::MOST, Segment::MOST, MOST_BYTES, 0, 0, 0, 0])
    }

    /// The highest index in use, and a `struct shm_info`.
    pub fn usage(&self) -> (usize, [usize; 6]) {
        let (mut count, mut pages) = (0, 0);
        let highest = self.survey(|segment| (count, pages) = (count + 1, pages + segment.length() / PAGE_SIZE));
        (highest, [count, pages, 0, 0, 0, 0])
    }
}
