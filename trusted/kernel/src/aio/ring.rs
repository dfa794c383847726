//! The ring of results. It lies in the program's memory, since libaio, fio and others read it without a system call.
//!
//! The program may write anything there. The kernel keeps its own size and tail, and reads back only the head.

use core::mem::offset_of;

use cloister_platform::Protection;

use crate::memory::{Mapping, Memory, Placement};
use crate::prelude::*;

/// `struct io_event`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Event {
    /// The request's `aio_data`.
    pub data: u64,
    /// The request's address.
    pub request: usize,
    /// What the matching system call would have returned.
    pub result: usize,
    /// Zero.
    pub second_result: usize,
}

/// `struct aio_ring`. It is as long as an event, and they follow it.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    id: u32,
    slots: u32,
    head: u32,
    tail: u32,
    magic: u32,
    compatible_features: u32,
    incompatible_features: u32,
    length: u32,
}

const _: () = assert!(size_of::<Header>() == size_of::<Event>());

pub(super) struct Ring {
    start: UserPtr<Event>,
    /// One always stays empty, so that a full ring differs from an empty one.
    slots: u32,
    tail: u32,
}

impl Ring {
    /// Maps a ring of the size that Linux would choose.
    pub fn new(task: &Task, requests: usize) -> Result<Self> {
        let wanted = requests.max(task.kernel.machine.processors.widen() * 4) * 2 + 2;
        let length = ((wanted + 1) * size_of::<Event>()).next_multiple_of(PAGE_SIZE);
        let slots = u32::try_from(length / size_of::<Event>() - 1).map_err(|_| Errno::EINVAL)?;
        let mapping = Mapping::zeros(length, Protection::READ | Protection::WRITE);
        let start = UserPtr::new(task.memory.map(&mapping, Placement::Near(0))?);
        let header = Header { slots, magic: 0xa10a_10a1, compatible_features: 1, length: 32, ..Header::default() };
        task.memory.write(start.cast(), &header)?;
        Ok(Self { start, slots, tail: 0 })
    }

    pub fn address(&self) -> usize {
        self.start.address()
    }

    pub fn unmap(self, memory: &Memory) -> Result<()> {
        memory.unmap(self.address(), (self.slots.widen() + 1) * size_of::<Event>())
    }

    fn field(&self, offset: usize) -> UserPtr<u32> {
        UserPtr::new(self.address() + offset)
    }

    fn slot(&self, index: u32) -> UserPtr<Event> {
        self.start.add(1 + index.widen())
    }

    fn head(&self, memory: &Memory) -> Result<u32> {
        Ok(memory.load(self.field(offset_of!(Header, head))).map_err(|_| Errno::EINVAL)? % self.slots)
    }

    /// How many more events it can hold.
    pub fn room(&self, memory: &Memory) -> Result<usize> {
        Ok(((self.head(memory)? + self.slots - self.tail - 1) % self.slots).widen())
    }

    pub fn push(&mut self, memory: &Memory, event: &Event) -> Result<()> {
        memory.write(self.slot(self.tail), event)?;
        self.tail = (self.tail + 1) % self.slots;
        memory.update(self.field(offset_of!(Header, tail)), |_| Some(self.tail)).map(drop)
    }

    /// Moves the oldest event to `out`, and says whether there was one.
    pub fn pop(&mut self, memory: &Memory, out: UserPtr<Event>) -> Result<bool> {
        let head = self.head(memory)?;
        if head != self.tail {
            memory.write(out, &memory.read(self.slot(head))?)?;
            memory.update(self.field(offset_of!(Header, head)), |_| Some((head + 1) % self.slots))?;
        }
        Ok(head != self.tail)
    }
}
