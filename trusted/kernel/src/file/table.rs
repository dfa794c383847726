//! A process's descriptors.
//!
//! Closing a file can take other locks and call the host, so files leave the table before they are dropped.

use core::ops::Range;
use core::sync::atomic::AtomicBool;

use super::OpenFile;
use crate::fs::{locks, notify};
use crate::prelude::*;

/// A number that the program gave as a descriptor. It may not be open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Fd(pub i32);

impl Fd {
    /// The number, or `EBADF` if it is negative.
    pub fn index(self) -> Result<usize> {
        usize::try_from(self.0).map_err(|_| Errno::EBADF)
    }

    /// The descriptor with this number. One too large to be a descriptor gives one that is never open.
    pub fn from_index(index: usize) -> Self {
        Self(i32::try_from(index).unwrap_or(-1))
    }
}

#[derive(Clone)]
struct Slot {
    file: Arc<OpenFile>,
    close_on_exec: bool,
}

const WORD: usize = u64::BITS as usize;

#[derive(Clone, Default)]
struct Slots {
    list: Vec<Option<Slot>>,
    /// One bit for each entry of `list`, set if it is in use, so that the search for a free one is quick.
    used: Vec<u64>,
    /// No descriptor below this one is free.
    first_free: usize,
}

impl Slots {
    fn get(&mut self, fd: Fd) -> Result<&mut Slot> {
        self.list.get_mut(fd.index()?).and_then(Option::as_mut).ok_or(Errno::EBADF)
    }

    fn lowest_free(&self, from: usize) -> usize {
        let mut index = from.max(self.first_free);
        while let Some(word) = self.used.get(index / WORD) {
            let taken = (word >> (index % WORD)).trailing_ones().widen();
            index += taken;
            if taken == 0 || !index.is_multiple_of(WORD) {
                break;
            }
        }
        index
    }

    fn put(&mut self, index: usize, slot: Slot) -> Option<Slot> {
        if index >= self.list.len() {
            self.used.resize(index / WORD + 1, 0);
            self.list.resize(self.used.len() * WORD, None);
        }
        self.used[index / WORD] |= 1 << (index % WORD);
        self.list[index].replace(slot)
    }

    fn take(&mut self, index: usize) -> Option<Slot> {
        let slot = self.list.get_mut(index)?.take()?;
        self.used[index / WORD] &= !(1 << (index % WORD));
        self.first_free = self.first_free.min(index);
        Some(slot)
    }
}

/// The descriptors of one or more threads.
#[derive(Default)]
pub struct FdTable {
    slots: Mutex<Slots>,
    /// Whether a second process has ever been given it.
    pub spans_processes: AtomicBool,
}

impl FdTable {
    /// A number that no other live table has. It names the owner of record locks.
    pub fn id(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }

    /// The file that `fd` stands for, even one opened with `O_PATH`.
    pub fn get(&self, fd: Fd) -> Result<Arc<OpenFile>> {
        Ok(self.slots.lock().get(fd)?.file.clone())
    }

    /// Whether `fd` is open, for a file of which `is_wanted` holds.
    pub fn holds(&self, fd: Fd, is_wanted: impl FnOnce(&OpenFile) -> bool) -> bool {
        self.slots.lock().get(fd).is_ok_and(|slot| is_wanted(&slot.file))
    }

    /// The lowest open descriptor that is at least `from`.
    pub fn next_open(&self, from: usize) -> Option<Fd> {
        let slots = self.slots.lock();
        (from..slots.list.len()).find(|&index| slots.list[index].is_some()).map(Fd::from_index)
    }

    /// The lowest descriptor that is not open.
    pub fn next_free(&self) -> usize {
        self.slots.lock().lowest_free(0)
    }

    /// The open descriptors, in order.
    pub fn descriptors(&self) -> Vec<Fd> {
        core::iter::successors(self.next_open(0), |fd| self.next_open(fd.index().ok()? + 1)).collect()
    }

    /// How many descriptors it has room for at present. None that is open is this high.
    pub fn capacity(&self) -> usize {
        self.slots.lock().list.len().max(WORD)
    }

    /// Gives `file` the lowest free descriptor in `range`.
    pub fn insert(&self, file: Arc<OpenFile>, close_on_exec: bool, range: Range<usize>) -> SysResult {
        let mut slots = self.slots.lock();
        let index = slots.lowest_free(range.start);
        require(index < range.end, Errno::EMFILE)?;
        if range.start <= slots.first_free {
            slots.first_free = index + 1;
        }
        slots.put(index, Slot { file, close_on_exec });
        Ok(index)
    }

    /// Gives `file` the descriptor `index`, and closes what was there. The caller must have put a bound on `index`.
    pub fn replace(&self, index: usize, file: Arc<OpenFile>, close_on_exec: bool) {
        let old = self.slots.lock().put(index, Slot { file, close_on_exec });
        self.release(old);
    }

    /// Closes a descriptor.
    pub fn close(&self, fd: Fd) -> Result<()> {
        let slot = self.slots.lock().take(fd.index()?).ok_or(Errno::EBADF)?;
        self.release([slot]);
        Ok(())
    }

    /// Whether `execve` closes `fd`.
    pub fn close_on_exec(&self, fd: Fd) -> Result<bool> {
        Ok(self.slots.lock().get(fd)?.close_on_exec)
    }

    /// Says whether `execve` closes `fd`.
    pub fn set_close_on_exec(&self, fd: Fd, close: bool) -> Result<()> {
        self.slots.lock().get(fd)?.close_on_exec = close;
        Ok(())
    }

    /// Closes the descriptors in `range`.
    pub fn close_range(&self, range: Range<usize>) {
        self.close_if(range, |_| true);
    }

    /// Has `execve` close the descriptors in `range`.
    pub fn close_range_on_exec(&self, range: Range<usize>) {
        let mut slots = self.slots.lock();
        slots.list.iter_mut().take(range.end).skip(range.start).flatten().for_each(|slot| slot.close_on_exec = true);
    }

    /// Closes the descriptors that `execve` closes.
    pub fn close_for_exec(&self) {
        self.close_if(0..usize::MAX, |slot| slot.close_on_exec);
    }

    /// A table with the same descriptors, as `fork` makes.
    pub fn duplicate(&self) -> Self {
        Self { slots: Mutex::new(self.slots.lock().clone()), spans_processes: AtomicBool::new(false) }
    }

    fn close_if(&self, range: Range<usize>, condition: impl Fn(&Slot) -> bool) {
        let mut slots = self.slots.lock();
        let mut closed = Vec::new();
        for index in range.start..range.end.min(slots.list.len()) {
            if slots.list[index].as_ref().is_some_and(&condition) {
                closed.extend(slots.take(index));
            }
        }
        drop(slots);
        self.release(closed);
    }

    /// Finishes closing descriptors that have left the table.
    fn release(&self, slots: impl IntoIterator<Item = Slot>) {
        for slot in slots {
            locks::descriptor_closed(&slot.file, self.id());
            notify::signals::withdraw(&slot.file, Some(self.id()));
            slot.file.inner().descriptor_closed(self.id());
        }
    }
}

impl Drop for FdTable {
    fn drop(&mut self) {
        let list = core::mem::take(&mut self.slots.get_mut().list);
        self.release(list.into_iter().flatten());
    }
}

impl Task {
    /// The file that `fd` stands for. One opened with `O_PATH` counts as not open.
    pub fn file(&self, fd: Fd) -> Result<Arc<OpenFile>> {
        Some(self.files().get(fd)?).filter(|file| !file.is_path()).ok_or(Errno::EBADF)
    }

    /// One more than the highest descriptor that the task may make.
    pub fn descriptor_limit(&self) -> usize {
        self.process.limits.soft(linux::RLIMIT_NOFILE).widen()
    }

    /// Gives `file` the lowest free descriptor.
    pub fn install(&self, file: Arc<OpenFile>, close_on_exec: bool) -> SysResult {
        self.files().insert(file, close_on_exec, 0..self.descriptor_limit())
    }

    /// Gives two files descriptors and stores those at `out`, or else installs neither.
    pub fn install_pair(&self, files: [Arc<OpenFile>; 2], close_on_exec: bool, out: UserPtr<Fd>) -> SysResult {
        let mut installed = Vec::new();
        let result = files
            .into_iter()
            .try_for_each(|file| self.install(file, close_on_exec).map(|index| installed.push(Fd::from_index(index))))
            .and_then(|()| self.memory.write_slice(out, &installed));
        if result.is_err() {
            // It fails only if another thread has guessed the number and closed it.
            installed.into_iter().for_each(|fd| self.files().close(fd).unwrap_or_default());
        }
        result.map(|()| 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::Plain;

    #[test]
    fn the_lowest_free_descriptor_is_found_across_words() {
        let (table, file) = (FdTable::default(), OpenFile::new(Plain::Null, 0));
        let mut open = BTreeSet::new();
        let mut seed = 1_usize;
        for _ in 0..5000 {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let (number, action) = ((seed >> 40) % 300, seed >> 61);
            if action < 3 {
                assert_eq!(table.close(Fd::from_index(number)).is_ok(), open.remove(&number));
            } else {
                let from = if action == 3 { number } else { 0 };
                let expected = (from..300).find(|index| !open.contains(index));
                assert_eq!(table.insert(file.clone(), false, from..300).ok(), expected);
                open.extend(expected);
            }
        }
        assert_eq!(table.descriptors(), open.into_iter().map(Fd::from_index).collect::<Vec<_>>());
    }
}
