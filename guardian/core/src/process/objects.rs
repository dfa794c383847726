//! What a process has told Linux about Linux's own objects, so that the Guardian can hold it to that later.

use alloc::collections::BTreeMap;

use cloister_abi::syscalls::low;

/// The size of an `epoll_event`. Its second word is its data.
pub const EVENT: usize = 16;
/// Data below this is a descriptor or an index, and may have come from another process.
const SMALL: usize = 1 << 16;

#[derive(Clone, Default)]
pub struct Objects {
    /// The key of each set of semaphores, and how many it has at least, by its id.
    semaphores: BTreeMap<u32, (u32, usize)>,
    /// The least size of each segment, by its id.
    segments: BTreeMap<u32, usize>,
    /// The data of each descriptor in each epoll set, and what it was before: an event may be on its way.
    watches: BTreeMap<(u32, u32), [usize; 2]>,
    /// How often each value is among those.
    data: BTreeMap<usize, usize>,
}

impl Objects {
    pub fn count(&self) -> usize {
        self.semaphores.len() + self.segments.len() + self.watches.len() + self.data.len()
    }

    /// Only the same key can honestly give the same id. `IPC_PRIVATE` is zero.
    pub fn note_semaphores(&mut self, id: usize, key: u32, count: usize) {
        let (old_key, known) = self.semaphores.entry(low(id)).or_insert((key, count));
        *known = if key == *old_key && key != 0 { count.max(*known) } else { count.min(*known) };
    }

    pub fn semaphores(&self, id: usize) -> usize {
        self.semaphores.get(&low(id)).map_or(0, |&(_, count)| count)
    }

    pub fn note_segment(&mut self, id: usize, size: usize) {
        self.segments.insert(low(id), size.max(self.segment_size(id)));
    }

    pub fn segment_size(&self, id: usize) -> usize {
        self.segments.get(&low(id)).copied().unwrap_or(0)
    }

    pub fn note_watch(&mut self, set: usize, descriptor: usize, data: usize) {
        let values = self.watches.entry((low(set), low(descriptor))).or_default();
        if values[0] != data {
            let [_, dropped] = core::mem::replace(values, [data, values[0]]);
            *self.data.entry(data).or_default() += 1;
            if let Some(count @ 2..) = self.data.remove(&dropped) {
                self.data.insert(dropped, count - 1);
            }
        }
    }

    /// Programs keep pointers in their events' data, and call through them.
    pub fn knows_event(&self, data: usize) -> bool {
        data < SMALL || self.data.contains_key(&data)
    }
}
