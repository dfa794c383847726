//! What Linux may read and write of a process.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::{Range, RangeInclusive};

use cloister_abi::linux::general::{FUTEX_OWNER_DIED, FUTEX_WAITERS};
use cloister_abi::syscalls::Direction;
use cloister_guardian_format::{PAGE, Rights};
use rangemap::RangeSet;

use super::Thread;
use super::objects::{EVENT, Objects};
use crate::memory::Miss;
use crate::{Guardian, Machine, Refused};

pub const INT: usize = size_of::<u32>();
pub const WORD: usize = size_of::<usize>();
/// Where Linux finds a note. No region is so low.
const NOTE: usize = 0x100;

/// A thread's capabilities. They are fixed before Linux sees the call, and end with it.
#[derive(Default)]
pub struct Grants {
    readable: RangeSet<usize>,
    writable: RangeSet<usize>,
    /// The integers in which Linux may put only some values.
    bounded: BTreeMap<usize, RangeInclusive<u32>>,
    /// Whether it has made one of those larger. A repeat of the call would then grant it more.
    pub has_raised: bool,
    /// An array of `epoll_event`s, whose data must be the process's own.
    pub events: Range<usize>,
    /// How many of those, from the first on, Linux has written.
    pub written_events: usize,
    /// Bytes that Linux may read, which are in the Guardian and not in the process.
    note: Vec<u8>,
}

impl Grants {
    pub fn add(&mut self, start: usize, size: usize, direction: Direction) {
        let range = start..start.saturating_add(size);
        for (set, barred) in [(&mut self.readable, Direction::Out), (&mut self.writable, Direction::In)] {
            if start != 0 && !range.is_empty() && direction != barred {
                set.insert(range.clone());
            }
        }
    }

    pub fn add_bounded(&mut self, address: usize, values: RangeInclusive<u32>) {
        self.add(address, INT, Direction::Out);
        self.bounded.insert(address, values);
    }

    /// Takes away the right to write an integer.
    pub fn revoke(&mut self, address: usize) {
        if let Some(end) = address.checked_add(INT) {
            self.writable.remove(address..end);
        }
    }

    pub fn count(&self) -> usize {
        self.readable.len() + self.writable.len()
    }

    /// Gives the address at which Linux can read these bytes.
    pub fn note(&mut self, bytes: &[u8]) -> usize {
        self.note = bytes.to_vec();
        NOTE
    }

    /// How many bytes Linux may access from this address on.
    fn reach(&self, address: usize, access: Rights) -> Option<usize> {
        let set = if access == Rights::WRITE { &self.writable } else { &self.readable };
        set.get(&address).map(|range| range.end - address)
    }

    /// Whether `new` may replace `old`, at an address in a region. A value that is checked must be written whole.
    fn admit(&mut self, address: usize, old: &[u8], new: &[u8], objects: &Objects) -> Option<()> {
        let end = address + new.len();
        for (at, values) in self.bounded.range(address + 1 - INT..end) {
            let value = |bytes: &[u8]| Some(u32::from_le_bytes(*bytes.get(at.checked_sub(address)?..)?.first_chunk()?));
            let (old, new) = (value(old)?, value(new).filter(|new| values.contains(new))?);
            self.has_raised |= new > old;
        }
        let mut written = self.written_events;
        let skipped = address.saturating_sub(self.events.start) / EVENT;
        let events = self.events.start.saturating_add(skipped * EVENT)..self.events.end.min(end);
        for data in events.step_by(EVENT).map(|event| event + WORD).filter(|&data| data < end) {
            let value = usize::from_le_bytes(*new.get(data.checked_sub(address)?..)?.first_chunk()?);
            objects.knows_event(value).then_some(())?;
            written += usize::from(data == self.events.start + written * EVENT + WORD);
        }
        self.written_events = written;
        Some(())
    }
}

impl<M: Machine> Guardian<M> {
    /// Copies between a process and a buffer of the kernel's, up to the end of a page or of a capability.
    pub(crate) fn copy_for_linux(
        &mut self,
        thread: &mut Thread,
        access: Rights,
        address: usize,
        (buffer, size): (usize, usize),
    ) -> Result<usize, Miss> {
        let size = size.min(PAGE - address % PAGE).min(PAGE - buffer % PAGE);
        let noted = address.checked_sub(NOTE).and_then(|offset| thread.grants.note.get(offset..));
        if let Some(note) = noted.filter(|note| !note.is_empty() && access == Rights::READ) {
            let (kernel, size) = (self.kernel_byte(buffer, true)?, size.min(note.len()));
            self.machine.write(kernel, &note[..size]);
            return Ok(size);
        }

        let size = size.min(thread.grants.reach(address, access).ok_or(Refused)?);
        let kernel = self.kernel_byte(buffer, access == Rights::READ)?;
        let user = self.user_byte(thread.root, address, access)?;
        // Waking the page may have taken the buffer's frame from Linux.
        if self.private.contains_key(&(kernel - kernel % PAGE)) {
            return Err(Miss::Forbidden);
        }
        let (from, to) = if access == Rights::READ { (user, kernel) } else { (kernel, user) };
        let [old, new] = &mut self.scratch;
        let (old, new) = (&mut old[..size], &mut new[..size]);
        self.machine.read(from, new);
        if access == Rights::WRITE {
            if !thread.grants.bounded.is_empty() {
                self.machine.read(to, old);
            }
            let objects = &self.spaces.get(&thread.root).ok_or(Refused)?.objects;
            thread.grants.admit(address, old, new, objects).filter(|()| thread.life.can_run()).ok_or(Refused)?;
        }
        self.machine.write(to, new);
        Ok(size)
    }

    /// Changes a futex word at once, if it is `old`. Gives what it was.
    pub(crate) fn exchange_for_linux(
        &mut self,
        thread: &mut Thread,
        address: usize,
        old: u32,
        new: u32,
    ) -> Result<usize, Miss> {
        let covers = |access| thread.grants.reach(address, access).is_some_and(|size| size >= INT);
        // This must not be a way round the checks on writes.
        let is_plain = thread.grants.bounded.is_empty() && thread.grants.events.is_empty();
        if !address.is_multiple_of(INT) || !covers(Rights::READ) || !covers(Rights::WRITE) || !is_plain {
            return Err(Miss::Forbidden);
        }
        // Whoever takes a dead thread's lock must learn of the death.
        if !thread.life.can_run() && new != old & FUTEX_WAITERS | FUTEX_OWNER_DIED {
            return Err(Miss::Forbidden);
        }
        let word = self.user_byte(thread.root, address, Rights::WRITE)?;
        let seen = self.machine.exchange(word, old, new);
        // A lock that has been released may be freed.
        if seen == old && !thread.life.can_run() {
            thread.grants.revoke(address);
        }
        Ok(seen as usize)
    }
}
