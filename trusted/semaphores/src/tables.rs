//! Which cells hold what.

use core::marker::PhantomData;

use cloister_sem_abi::{Error, Seating, limit};

use crate::transaction::{Memory, Result, Transaction, ensure, size};

/// Defines a structure that fills a cell.
macro_rules! contents {
    ($(#[$meta:meta])* pub struct $name:ident $fields:tt) => {
        #[repr(C)]
        #[derive(Clone, Copy, Default, PartialEq, Eq, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        $(#[$meta])*
        pub struct $name $fields
    };
}
pub(crate) use contents;

/// The number of a cell that holds a `T`.
pub struct Cell<T>(pub usize, PhantomData<T>);

impl<T> Cell<T> {
    pub const fn at(number: usize) -> Self {
        Self(number, PhantomData)
    }
}

impl<T> Clone for Cell<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Cell<T> {}

/// How many of each thing there is room for.
pub struct Room {
    /// Threads.
    pub threads: usize,
    /// The cells that one transaction writes.
    pub writes: usize,
    /// Sessions.
    pub sessions: usize,
    /// Named semaphores, shared unnamed ones and sets.
    pub shared: usize,
    /// Private semaphores.
    pub private: usize,
    /// Blocks of [`BLOCK`] semaphores, for sets.
    pub blocks: usize,
    /// Calls that are waiting.
    pub waiters: usize,
    /// Pairs of a process and a semaphore with something to undo.
    pub undos: usize,
}

/// The semaphores in a block.
pub const BLOCK: usize = 16;
/// How many values have been drawn from the secret.
pub const DRAWN: Cell<u64> = Cell::at(0);
/// The first of the three cells that count named semaphores, unnamed ones and sets.
pub const CENSUS: usize = 1;

impl Room {
    /// The real enclave's.
    pub const FULL: Self = Self {
        threads: Seating::MOST,
        // Four for each semaphore of a set, or one for each session, and a few more.
        writes: 4 * limit::MEMBERS + 64,
        sessions: limit::SESSIONS,
        shared: limit::SHARED,
        private: limit::PRIVATE,
        blocks: 2048,
        waiters: 16384,
        undos: 16384,
    };

    pub(crate) const fn session_pool(&self) -> Pool {
        Pool { header: CENSUS + 3, stride: crate::sessions::FIELDS + self.shared.div_ceil(64), capacity: self.sessions }
    }

    pub(crate) const fn shared_pool(&self) -> Pool {
        Pool { header: self.session_pool().end(), stride: crate::objects::SHARED_FIELDS, capacity: self.shared }
    }

    pub(crate) const fn private_pool(&self) -> Pool {
        Pool { header: self.shared_pool().end(), stride: crate::objects::PRIVATE_FIELDS, capacity: self.private }
    }

    pub(crate) const fn waiter_pool(&self) -> Pool {
        Pool { header: self.private_pool().end(), stride: 2, capacity: self.waiters }
    }

    pub(crate) const fn undo_pool(&self) -> Pool {
        Pool { header: self.waiter_pool().end(), stride: 2, capacity: self.undos }
    }

    /// The first of the cells that have a bit for each block which is in use.
    pub(crate) const fn block_map(&self) -> usize {
        self.undo_pool().end()
    }

    /// The first cell of a block.
    pub(crate) const fn block(&self, block: usize) -> usize {
        self.block_map() + self.blocks.div_ceil(64) + block * BLOCK * crate::objects::MEMBER_FIELDS
    }

    /// How many cells a [`Memory`] needs.
    pub const fn cells(&self) -> usize {
        self.block(self.blocks)
    }
}

/// Records of one kind. While one is free, its second cell is a link to the next.
#[derive(Clone, Copy)]
pub struct Pool {
    header: usize,
    stride: usize,
    pub capacity: usize,
}

impl Pool {
    const fn end(self) -> usize {
        self.record(self.capacity)
    }

    /// The first cell of a record.
    pub const fn record(self, index: usize) -> usize {
        self.header + 2 + index * self.stride
    }

    /// Holds zero, or one more than the index of the next record in a list.
    pub fn link(self, index: usize) -> Cell<u64> {
        Cell::at(self.record(index) + 1)
    }

    fn first_free(self) -> Cell<u64> {
        Cell::at(self.header)
    }

    fn ever_used(self) -> Cell<u64> {
        Cell::at(self.header + 1)
    }
}

impl<M: Memory> Transaction<'_, M> {
    /// No record from this index on has ever been used.
    pub fn extent(&self, pool: Pool) -> Result<usize> {
        self.get(pool.ever_used()).map(size)
    }

    /// Takes a record, which holds whatever it held.
    pub fn allocate(&mut self, pool: Pool) -> Result<usize> {
        if let Some(index) = size(self.get(pool.first_free())?).checked_sub(1) {
            return self.set(pool.first_free(), self.get(pool.link(index))?).map(|()| index);
        }
        let index = self.extent(pool)?;
        ensure(index < pool.capacity, Error::Full)?;
        self.set(pool.ever_used(), index as u64 + 1).map(|()| index)
    }

    /// Gives back a record, and makes its first cell zero.
    pub fn release(&mut self, pool: Pool, index: usize) -> Result<()> {
        self.set(Cell::at(pool.record(index)), 0_u64)?;
        self.release_list(pool, index, index)
    }

    /// Gives back records that are linked from `first` to `last`.
    pub fn release_list(&mut self, pool: Pool, first: usize, last: usize) -> Result<()> {
        self.set(pool.link(last), self.get(pool.first_free())?)?;
        self.set(pool.first_free(), first as u64 + 1)
    }
}

/// An index or a count, which no table has more than 65,535 of.
pub fn narrow(value: usize) -> Result<u16> {
    Ok(value.try_into().or(Err(Error::Full))?)
}

/// The places of the ones in a word.
pub fn ones(word: u64) -> impl Iterator<Item = usize> {
    (0..64).take_while(move |bit| word >> bit != 0).filter(move |bit| word >> bit & 1 == 1)
}
