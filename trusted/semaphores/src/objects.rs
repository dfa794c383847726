//! Semaphores and sets, which are all *objects*: their records, and their handles.

use cloister_sem_abi::{Error, Handle, Key, limit};

use crate::tables::{BLOCK, CENSUS, Cell, Pool, contents, ones};
use crate::transaction::{Abort, Memory, Result, Transaction, ensure};

pub const MEMBER_FIELDS: usize = 2;
pub const PRIVATE_FIELDS: usize = 2 + MEMBER_FIELDS;
pub const SHARED_FIELDS: usize = PRIVATE_FIELDS + 6;

/// What an object is. Each is also its place in the census.
pub mod kind {
    pub const NAMED: u16 = 0;
    pub const UNNAMED: u16 = 1;
    pub const SET: u16 = 2;
}

contents! {
    pub struct Level {
        pub value: u32,
        /// In a set, the process that last operated on it. In a POSIX semaphore, not zero once it is destroyed.
        pub process: u32,
    }
}

contents! {
    pub struct Crowd {
        pub awaiting_increase: u16,
        pub awaiting_zero: u16,
        /// Changes whenever the value becomes zero while somebody waits for that.
        pub zeroes: u16,
        /// A link to the first record of what is to be undone.
        pub undo: u16,
    }
}

contents! {
    pub struct Shape {
        pub kind: u16,
        /// A set's first block, and its size.
        pub block: u16,
        pub members: u16,
        /// Not zero if a set has ever had something to undo.
        pub had_undo: u16,
    }
}

contents! {
    pub struct Rights {
        pub group: u32,
        pub mode: u32,
    }
}

/// One counter: a POSIX semaphore, or one of a set's.
#[derive(Clone, Copy)]
pub struct Member(usize);

impl Member {
    pub fn of_set<M: Memory>(shape: Shape, number: usize) -> Self {
        Self(M::ROOM.block(shape.block.into()) + number * MEMBER_FIELDS)
    }

    pub fn level(self) -> Cell<Level> {
        Cell::at(self.0)
    }

    pub fn crowd(self) -> Cell<Crowd> {
        Cell::at(self.0 + 1)
    }
}

/// A record of the shared objects, or of the private ones, which end after their member.
#[derive(Clone, Copy)]
pub struct Object {
    /// In its pool.
    pub index: usize,
    pub is_private: bool,
    first: usize,
}

impl Object {
    pub fn shared<M: Memory>(index: usize) -> Self {
        Self { index, is_private: false, first: M::ROOM.shared_pool().record(index) }
    }

    pub fn private<M: Memory>(index: usize) -> Self {
        Self { index, is_private: true, first: M::ROOM.private_pool().record(index) }
    }

    fn pool<M: Memory>(is_private: bool) -> Pool {
        if is_private { M::ROOM.private_pool() } else { M::ROOM.shared_pool() }
    }

    /// [`Handle::NONE`] while the record is free.
    pub fn handle(self) -> Cell<Handle> {
        Cell::at(self.first)
    }

    /// A user, or for a private semaphore the slot of its session.
    pub fn owner(self) -> Cell<u64> {
        Cell::at(self.first + 1)
    }

    /// A POSIX semaphore's.
    pub fn member(self) -> Member {
        Member(self.first + 2)
    }

    pub fn shape(self) -> Cell<Shape> {
        Cell::at(self.first + PRIVATE_FIELDS)
    }

    pub fn rights(self) -> Cell<Rights> {
        Cell::at(self.first + PRIVATE_FIELDS + 1)
    }

    /// What it is found by, or zeros.
    pub fn name(self) -> [Cell<u64>; 2] {
        [2, 3].map(|field| Cell::at(self.first + PRIVATE_FIELDS + field))
    }

    /// The user and group that made a set.
    pub fn creator(self) -> Cell<[u32; 2]> {
        Cell::at(self.first + PRIVATE_FIELDS + 4)
    }

    /// When a set was last operated on, and last changed.
    pub fn times(self) -> Cell<[u32; 2]> {
        Cell::at(self.first + PRIVATE_FIELDS + 5)
    }
}

impl<M: Memory> Transaction<'_, M> {
    /// The object that has this handle now.
    pub fn find(&self, handle: Handle) -> Result<Object> {
        let private = handle.index().checked_sub(limit::SHARED);
        let object = private.map_or(Object::shared::<M>(handle.index()), Object::private::<M>);
        ensure(handle != Handle::NONE && object.index < Object::pool::<M>(object.is_private).capacity, Error::Stale)?;
        ensure(self.get(object.handle())? == handle, Error::Stale).map(|()| object)
    }

    /// The object that has this name, of which the first word is not zero.
    pub fn look_up(&self, name: [u64; 2]) -> Result<Option<Object>> {
        for object in (0..self.extent(M::ROOM.shared_pool())?).map(Object::shared::<M>) {
            let [low, high] = object.name();
            if self.get(low)? == name[0] && self.get(high)? == name[1] {
                return Ok(Some(object));
            }
        }
        Ok(None)
    }

    pub fn rename(&mut self, object: Object, name: [u64; 2]) -> Result<()> {
        object.name().into_iter().zip(name).try_for_each(|(cell, word)| self.set(cell, word))
    }

    pub fn kind(&self, object: Object) -> Result<u16> {
        if object.is_private { Ok(kind::UNNAMED) } else { Ok(self.get(object.shape())?.kind) }
    }

    /// Makes an object that has no name, owner or members yet.
    pub fn make(&mut self, secret: &Key, kind: u16, is_private: bool) -> Result<(Object, Handle)> {
        let (object, place) = if is_private {
            let index = self.allocate(M::ROOM.private_pool())?;
            (Object::private::<M>(index), limit::SHARED + index)
        } else {
            let index = match self.allocate(M::ROOM.shared_pool()) {
                Err(Abort::Fail(Error::Full)) => self.reclaim().and_then(|()| self.allocate(M::ROOM.shared_pool())),
                index => index,
            }?;
            self.set(Object::shared::<M>(index).shape(), Shape { kind, ..Shape::default() })?;
            (Object::shared::<M>(index), index)
        };
        let (Key([random, _]), count) = self.draw(secret)?;
        // A set's identifier must fit in an `int`.
        let generation =
            if kind == kind::SET { count % ((1 << 31) / limit::SHARED as u64 - 1) + 1 } else { random | 1 };
        let handle = Handle(generation << Handle::INDEX_BITS | place as u64);
        self.set(object.handle(), handle)?;
        self.update(Cell::<u64>::at(CENSUS + usize::from(kind)), |count| *count += 1)?;
        Ok((object, handle))
    }

    /// Frees an object that no session holds. Its handle is stale from now on.
    pub fn free(&mut self, object: Object) -> Result<()> {
        self.update(Cell::<u64>::at(CENSUS + usize::from(self.kind(object)?)), |count| *count -= 1)?;
        if !object.is_private {
            self.rename(object, [0; 2])?;
        }
        self.release(Object::pool::<M>(object.is_private), object.index)
    }

    /// Programs need not destroy an unnamed semaphore. So when the table is full, one that no session holds makes room.
    fn reclaim(&mut self) -> Result<()> {
        for word in 0..M::ROOM.shared.div_ceil(64) {
            for index in ones(!self.held_by_any(word)?).map(|bit| word * 64 + bit) {
                if index < M::ROOM.shared && self.kind(Object::shared::<M>(index))? == kind::UNNAMED {
                    return self.free(Object::shared::<M>(index));
                }
            }
        }
        Err(Error::Full.into())
    }

    /// Finds neighbouring blocks for a set's members, and gives the first.
    pub fn allocate_blocks(&mut self, members: usize) -> Result<usize> {
        let (count, mask) = blocks(members);
        for word in 0..M::ROOM.blocks.div_ceil(64) {
            let cell = Cell::<u64>::at(M::ROOM.block_map() + word);
            let used = self.get(cell)?;
            let mut places = (0..=64 - count).take_while(|bit| word * 64 + bit + count <= M::ROOM.blocks);
            if let Some(bit) = places.find(|bit| used >> bit & mask == 0) {
                return self.set(cell, used | mask << bit).map(|()| word * 64 + bit);
            }
        }
        Err(Error::Full.into())
    }

    pub fn release_blocks(&mut self, shape: Shape) -> Result<()> {
        let ((_, mask), first) = (blocks(shape.members.into()), usize::from(shape.block));
        self.update(Cell::<u64>::at(M::ROOM.block_map() + first / 64), |used| *used &= !(mask << (first % 64)))
            .map(drop)
    }
}

/// How many blocks a set takes, and as many ones.
fn blocks(members: usize) -> (usize, u64) {
    let count = members.div_ceil(BLOCK);
    (count, (1 << count) - 1)
}
