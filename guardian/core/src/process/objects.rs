//! What a process has told Linux about Linux's own objects, so that the Guardian can hold it to that later.

use alloc::collections::BTreeMap;

use cloister_abi::syscalls::low;

use super::regions::LOWEST;

/// The size of an `epoll_event`. Its second word is its data.
pub const EVENT: usize = 16;

#[derive(Clone, Default)]
pub struct Objects {
    /// The key of each set of semaphores, and how many it has at least, by its id.
    semaphores: BTreeMap<u32, (u32, usize)>,
    /// The least size of each segment, by its id.
    segments: BTreeMap<u32, usize>,
    /// The data of each descriptor in each epoll set, and what it was before: an event may be on its way.
    watches: BTreeMap<(u32, u32), [usize; 2]>,
    /// How often each value is among those, or in an `epoll_ctl` that has not ended.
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

    pub fn begin_watch(&mut self, data: usize) {
        *self.data.entry(data).or_default() += 1;
    }

    /// Ends an `epoll_ctl`, given its set and descriptor if it succeeded.
    pub fn end_watch(&mut self, data: usize, watched: Option<(usize, usize)>) {
        let values = watched.map(|(set, descriptor)| self.watches.entry((low(set), low(descriptor))).or_default());
        let changed = values.filter(|values| values[0] != data);
        let dropped = changed.map_or(data, |values| core::mem::replace(values, [data, values[0]])[1]);
        if let Some(count @ 2..) = self.data.remove(&dropped) {
            self.data.insert(dropped, count - 1);
        }
    }

    /// Programs keep pointers in their events' data, and call through them. A value that points to nothing is a
    /// descriptor or an index, and may have come from another process.
    pub fn knows_event(&self, data: usize) -> bool {
        data < LOWEST || self.data.contains_key(&data)
    }
}
