//! A process's descriptors.
//!
//! Closing a file can take other locks and call the host, so files leave the table before they are dropped.

use super::OpenFile;
use crate::prelude::*;

/// A number that the program gave as a descriptor. It may not be open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Fd(pub i32);

impl Fd {
    fn index(self) -> Result<usize> {
        usize::try_from(self.0).map_err(|_| Errno::EBADF)
    }
}

#[derive(Clone)]
struct Slot {
    file: Arc<OpenFile>,
    close_on_exec: bool,
}

#[derive(Clone, Default)]
struct Slots {
    list: Vec<Option<Slot>>,
    /// No descriptor below this one is free.
    first_free: usize,
}

/// The descriptors of one or more threads.
#[derive(Default)]
pub struct FdTable(Mutex<Slots>);

impl FdTable {
    /// The file that `fd` stands for, even one opened with `O_PATH`.
    pub fn get(&self, fd: Fd) -> Result<Arc<OpenFile>> {
        let slots = self.0.lock();
        slots.list.get(fd.index()?).and_then(Option::as_ref).map(|slot| slot.file.clone()).ok_or(Errno::EBADF)
    }

    /// Gives `file` the lowest free descriptor in `range`.
    pub fn insert(&self, file: Arc<OpenFile>, close_on_exec: bool, range: core::ops::Range<usize>) -> SysResult {
        let mut slots = self.0.lock();
        let free = |&index: &usize| slots.list.get(index).is_none_or(Option::is_none);
        let index = (range.start.max(slots.first_free)..range.end).find(free).ok_or(Errno::EMFILE)?;
        if range.start <= slots.first_free {
            slots.first_free = index + 1;
        }
        if index >= slots.list.len() {
            slots.list.resize(index + 1, None);
        }
        slots.list[index] = Some(Slot { file, close_on_exec });
        Ok(index)
    }

    /// A table with the same descriptors, as `fork` makes.
    pub fn duplicate(&self) -> Self {
        Self(Mutex::new(self.0.lock().clone()))
    }

    /// Closes the descriptors that `execve` closes.
    pub fn close_for_exec(&self) {
        let mut slots = self.0.lock();
        let closed: Vec<_> = slots.list.iter_mut().filter_map(|slot| slot.take_if(|slot| slot.close_on_exec)).collect();
        slots.first_free = 0;
        drop(slots);
        drop(closed);
    }
}

impl Task {
    /// The file that `fd` stands for. One opened with `O_PATH` counts as not open.
    pub fn file(&self, fd: Fd) -> Result<Arc<OpenFile>> {
        Some(self.files().get(fd)?).filter(|file| !file.is_path()).ok_or(Errno::EBADF)
    }

    /// Gives `file` the lowest free descriptor.
    pub fn install(&self, file: Arc<OpenFile>, close_on_exec: bool) -> SysResult {
        self.files().insert(file, close_on_exec, 0..self.process.limits.soft(linux::RLIMIT_NOFILE).widen())
    }
}
