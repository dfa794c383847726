//! The objects of one kind, by id and by key.

use core::ops::{Deref, DerefMut};

use super::access::READ;
use super::{Permissions, now};
use crate::prelude::*;

/// What programs agree on to find an object.
pub type Key = i32;
/// An object's index in its table, with a sequence number above it so that a stale id names nothing.
pub type Id = i32;

/// The key that always makes a new object.
pub(super) const IPC_PRIVATE: Key = 0;
const IPC_CREAT: u32 = 0o1000;
const IPC_EXCL: u32 = 0o2000;

const INDEX_BITS: u32 = 15;
/// Indices go round in a window of at least this size. It stays small because `ipcs` asks about each one.
const SMALLEST_WINDOW: usize = 64;

pub(super) fn index_of(id: Id) -> usize {
    id.cast_unsigned().widen() % (1 << INDEX_BITS)
}

/// One kind of object.
pub trait Kind: Sized {
    /// How many there can be.
    const MOST: usize;
    /// The first line of its file in /proc/sysvipc.
    const HEADING: &str;
    /// What `IPC_STAT` gives.
    type Status: FromBytes + IntoBytes + Immutable;

    /// Describes an object.
    fn status(object: &Object<Self>) -> Self::Status;

    /// The columns of /proc/sysvipc that follow the mode.
    fn columns(status: &Self::Status) -> String;

    /// Whether an object that was left in the table has ceased to exist.
    fn has_lapsed(&self) -> bool {
        false
    }
}

/// What all objects have, around the rest of one.
pub struct Object<T> {
    pub(super) id: Id,
    pub(super) permissions: Permissions,
    /// When it was made or last set.
    pub(super) changed: u64,
    /// Whether it has left the table.
    pub(super) removed: bool,
    body: T,
}

impl<T> Deref for Object<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.body
    }
}

impl<T> DerefMut for Object<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.body
    }
}

type Shared<T> = Arc<Mutex<Object<T>>>;

/// An object that was in the table when it was looked up.
pub(super) struct Found<T>(Shared<T>);

impl<T: Kind> Found<T> {
    /// Locks the object, even if it has gone since.
    pub fn lock_regardless(&self) -> MutexGuard<'_, Object<T>> {
        self.0.lock()
    }

    /// Locks the object, unless it has gone since.
    pub fn lock(&self) -> Result<MutexGuard<'_, Object<T>>> {
        let object = self.0.lock();
        require(!object.has_lapsed(), Errno::EINVAL)?;
        require(!object.removed, Errno::EIDRM).map(|()| object)
    }
}

/// How a call for an object's status names it.
#[derive(Clone, Copy)]
pub enum Lookup {
    /// By id.
    Id,
    /// By index.
    Index,
    /// By index, and whatever its mode.
    AnyIndex,
}

struct Entries<T> {
    by_index: BTreeMap<usize, (Id, Shared<T>)>,
    by_key: BTreeMap<Key, Id>,
    next_index: usize,
    sequence: u16,
}

impl<T: Kind> Entries<T> {
    fn find(&self, id: Id) -> Result<Found<T>> {
        let entry = self.by_index.get(&index_of(id)).filter(|entry| entry.0 == id);
        entry.map(|entry| Found(entry.1.clone())).ok_or(Errno::EINVAL)
    }

    fn sweep(&mut self) {
        self.by_index.retain(|_, entry| !entry.1.lock().has_lapsed());
    }

    fn next_id(&mut self) -> Result<Id> {
        if self.by_index.len() >= T::MOST {
            self.sweep();
        }
        require(self.by_index.len() < T::MOST, Errno::ENOSPC)?;
        let window = (self.by_index.len() * 3 / 2).clamp(SMALLEST_WINDOW, 1 << INDEX_BITS);
        let is_free = |index: &usize| self.by_index.get(index).is_none_or(|entry| entry.1.lock().has_lapsed());
        let index = (self.next_index..window).chain(0..window).find(is_free).ok_or(Errno::ENOSPC)?;
        if index < self.next_index {
            self.sequence = self.sequence.wrapping_add(1);
        }
        self.next_index = index + 1;
        Id::try_from(usize::from(self.sequence) << INDEX_BITS | index).map_err(|_| Errno::ENOSPC)
    }
}

/// The objects of one kind.
pub struct Table<T>(Mutex<Entries<T>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Mutex::new(Entries { by_index: BTreeMap::new(), by_key: BTreeMap::new(), next_index: 0, sequence: 0 }))
    }
}

impl<T: Kind> Table<T> {
    /// Gives the id of the object with `key`, which must be one that `fits`, or else has `make` make one.
    pub(super) fn open(
        &self,
        task: &Task,
        (key, flags): (Key, u32),
        fits: impl FnOnce(&T) -> bool,
        make: impl FnOnce(Id) -> Result<T>,
    ) -> Result<Id> {
        let mut entries = self.0.lock();
        if let Some(&id) = entries.by_key.get(&key) {
            require(flags & (IPC_CREAT | IPC_EXCL) != IPC_CREAT | IPC_EXCL, Errno::EEXIST)?;
            let found = entries.find(id)?;
            let object = found.lock()?;
            require(fits(&object), Errno::EINVAL)?;
            return object.permissions.check(task, flags).map(|()| id);
        }
        require(key == IPC_PRIVATE || flags & IPC_CREAT != 0, Errno::ENOENT)?;
        let id = entries.next_id()?;
        let permissions = Permissions::new(task, key, flags, entries.sequence);
        let object = Object { id, permissions, changed: now(task.kernel), removed: false, body: make(id)? };
        entries.by_index.insert(index_of(id), (id, Arc::new(Mutex::new(object))));
        if key != IPC_PRIVATE {
            entries.by_key.insert(key, id);
        }
        Ok(id)
    }

    pub(super) fn find(&self, id: Id) -> Result<Found<T>> {
        self.0.lock().find(id)
    }

    /// An object's id and status.
    pub fn status(&self, task: &Task, number: i32, lookup: Lookup) -> Result<(Id, T::Status)> {
        let entries = self.0.lock();
        let found = entries.find(match lookup {
            Lookup::Id => number,
            Lookup::Index | Lookup::AnyIndex => entries.by_index.get(&index_of(number)).ok_or(Errno::EINVAL)?.0,
        })?;
        let object = found.lock()?;
        object.permissions.check(task, if matches!(lookup, Lookup::AnyIndex) { 0 } else { READ })?;
        Ok((object.id, T::status(&object)))
    }

    /// Carries out `IPC_SET`, unless `check` objects.
    pub(super) fn set(&self, task: &Task, id: Id, new: &Permissions, check: Result<()>) -> Result<Found<T>> {
        let found = self.find(id)?;
        let mut object = found.lock()?;
        object.permissions.check_owner(task, linux::CAP_SYS_ADMIN).and(check)?;
        object.permissions.update(new)?;
        object.changed = now(task.kernel);
        drop(object);
        Ok(found)
    }

    /// Carries out `IPC_RMID`. The key is freed at once, and so is the id unless `retire` clears `removed`.
    pub(super) fn remove(&self, task: &Task, id: Id, retire: impl FnOnce(&mut Object<T>)) -> Result<()> {
        let mut entries = self.0.lock();
        let found = entries.find(id)?;
        let mut object = found.lock()?;
        object.permissions.check_owner(task, linux::CAP_SYS_ADMIN)?;
        entries.by_key.remove(&core::mem::replace(&mut object.permissions.key, IPC_PRIVATE));
        object.removed = true;
        retire(&mut object);
        if object.removed {
            entries.by_index.remove(&index_of(id));
        }
        Ok(())
    }

    /// Shows `visit` each object, and returns the highest index in use.
    pub(super) fn survey(&self, mut visit: impl FnMut(&Object<T>)) -> usize {
        let mut entries = self.0.lock();
        entries.sweep();
        entries.by_index.values().for_each(|entry| visit(&entry.1.lock()));
        entries.by_index.last_key_value().map_or(0, |(&index, _)| index)
    }

    /// The text of its file in /proc/sysvipc.
    pub fn listing(&self) -> String {
        let mut text = format!("{}\n", T::HEADING);
        self.survey(|object| {
            let Permissions { key, mode, .. } = object.permissions;
            text += &format!("{key:10} {:10}  {mode:4o} {}\n", object.id, T::columns(&T::status(object)));
        });
        text
    }
}
