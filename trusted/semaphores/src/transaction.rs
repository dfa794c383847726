//! Transactions without locks.
//!
//! Each *cell* holds a value, and the version of the commit that wrote it. A transaction reads the cells as they were at
//! one version, and keeps what it would write in its thread's *log*. It commits by one exchange, which makes that log the
//! *head* if no other has become so meanwhile. Whoever begins a transaction first copies the head's log to the cells, so
//! nobody ever waits for the thread that committed it. A cell never goes back to an older version, so a thread that is
//! stopped while copying does no harm when it goes on.
//!
//! The scheme is that of OneFile (Ramalhete, Correia, Felber and Cohen, DSN 2019).

use core::hint::spin_loop;
use core::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release};

use cloister_sem_abi::Error;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Room;
use crate::tables::Cell;

/// The contents of a cell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stamped {
    /// What it holds.
    pub value: u64,
    /// The commit that wrote that.
    pub version: u64,
}

/// Atomic words and cells, which start as zeros.
pub trait Memory {
    /// How large the tables are, and so how many words and cells there must be.
    const ROOM: Room;

    /// Reads a word.
    fn load(&self, word: usize, order: Ordering) -> u64;
    /// Writes a word.
    fn store(&self, word: usize, value: u64, order: Ordering);
    /// Writes a word if it holds `old`, and says whether it did.
    fn exchange(&self, word: usize, old: u64, new: u64, order: Ordering) -> bool;
    /// Reads a cell's value and then its version, each with `Acquire`.
    fn read(&self, cell: usize) -> Stamped;
    /// Writes both halves of a cell at once if it holds `old`, with `AcqRel`, and says whether it did.
    fn replace(&self, cell: usize, old: Stamped, new: Stamped) -> bool;
}

/// The word that holds the last commit's version, and in its low byte the thread whose log has it.
const HEAD: usize = 0;
/// The word that is not zero while a transaction that keeps losing asks the others to hold back.
const PLEA: usize = 8;
/// How often a transaction loses before that, and how long the others then spin.
const LOSSES: u32 = 8;
const PATIENCE: u32 = 1 << 15;

/// The words of one thread's log.
#[derive(Clone, Copy)]
struct Log(usize);

impl Log {
    const fn of(room: &Room, thread: usize) -> Self {
        Self(16 + thread * (8 + 2 * room.writes))
    }

    /// The head that it is for, until all of it is in the cells.
    fn pending(self) -> usize {
        self.0
    }

    fn length(self) -> usize {
        self.0 + 1
    }

    /// A cell's number, and its value.
    fn entry(self, index: usize) -> [usize; 2] {
        [self.0 + 2 + 2 * index, self.0 + 3 + 2 * index]
    }
}

impl Room {
    /// How many words a [`Memory`] needs.
    pub const fn words(&self) -> usize {
        Log::of(self, self.threads).0
    }
}

/// Why a transaction's work ends early. What it has written is forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abort {
    /// Another has changed what it was reading. It starts again.
    Conflict,
    Fail(Error),
}

impl From<Error> for Abort {
    fn from(error: Error) -> Self {
        Self::Fail(error)
    }
}

pub type Result<T, E = Abort> = core::result::Result<T, E>;

/// Fails with `error` unless a rule holds.
pub fn ensure(holds: bool, error: Error) -> Result<()> {
    if holds { Ok(()) } else { Err(error.into()) }
}

/// A view of the cells at one version, with the changes that it has made.
pub struct Transaction<'a, M> {
    memory: &'a M,
    log: Log,
    version: u64,
    writes: usize,
    /// A bit for each cell that is written, which it shares with others.
    filter: u64,
}

/// Runs `work` until it takes effect as if nothing else were running. Only one caller at a time may give one `thread`,
/// but that caller may have vanished at any point.
pub fn transact<M: Memory, T>(
    memory: &M,
    thread: usize,
    mut work: impl FnMut(&mut Transaction<'_, M>) -> Result<T>,
) -> Result<T, Error> {
    let (log, mut losses) = (Log::of(&M::ROOM, thread), 0);
    let outcome = loop {
        if losses >= LOSSES {
            memory.store(PLEA, 1, Relaxed);
        } else if memory.load(PLEA, Relaxed) != 0 {
            hold_back(memory);
        }
        let head = memory.load(HEAD, Acquire);
        apply(memory, head);
        let mut transaction = Transaction { memory, log, version: head >> 8, writes: 0, filter: 0 };
        match work(&mut transaction) {
            Ok(result) if transaction.commit(head, thread) => break Ok(result),
            Err(Abort::Fail(error)) => break Err(error),
            Ok(_) | Err(Abort::Conflict) => losses = LOSSES.min(losses + 1),
        }
    };
    if losses >= LOSSES {
        memory.store(PLEA, 0, Relaxed);
    }
    outcome
}

/// The thread that pleads may be gone, so this gives up on it.
#[cold]
fn hold_back(memory: &impl Memory) {
    (0..PATIENCE).take_while(|_| memory.load(PLEA, Relaxed) != 0).for_each(|_| spin_loop());
    memory.store(PLEA, 0, Relaxed);
}

/// Makes sure that the cells hold all of a commit.
fn apply<M: Memory>(memory: &M, head: u64) {
    let (log, version) = (Log::of(&M::ROOM, head.to_le_bytes()[0].into()), head >> 8);
    // Its thread uses the log again only after this has become false.
    let is_pending = || memory.load(log.pending(), Acquire) == head;
    if head == 0 || !is_pending() {
        return;
    }
    for index in 0..size(memory.load(log.length(), Acquire)) {
        let [cell, value] = log.entry(index).map(|word| memory.load(word, Acquire));
        if !is_pending() {
            return;
        }
        let is_written =
            |old: Stamped| old.version >= version || memory.replace(size(cell), old, Stamped { value, version });
        while !is_written(memory.read(size(cell))) {}
    }
    memory.exchange(log.pending(), head, 0, AcqRel);
}

#[expect(clippy::cast_possible_truncation, reason = "the enclave runs only on x86-64")]
pub const fn size(value: u64) -> usize {
    value as usize
}

impl<M: Memory> Transaction<'_, M> {
    pub fn get<T: FromBytes + IntoBytes>(&self, cell: Cell<T>) -> Result<T> {
        const { assert!(size_of::<T>() == size_of::<u64>()) };
        let word = match self.written(cell.0) {
            Some([_, value]) => self.memory.load(value, Relaxed),
            None => {
                Some(self.memory.read(cell.0)).filter(|it| it.version <= self.version).ok_or(Abort::Conflict)?.value
            }
        };
        let mut value = T::new_zeroed();
        value.as_mut_bytes().copy_from_slice(word.as_bytes());
        Ok(value)
    }

    pub fn set<T: IntoBytes + Immutable>(&mut self, cell: Cell<T>, value: T) -> Result<()> {
        const { assert!(size_of::<T>() == size_of::<u64>()) };
        let [_, place] = match self.written(cell.0) {
            Some(entry) => entry,
            None => {
                ensure(self.writes < M::ROOM.writes, Error::Full)?;
                let entry = self.log.entry(self.writes);
                self.memory.store(entry[0], cell.0 as u64, Release);
                (self.writes, self.filter) = (self.writes + 1, self.filter | 1 << (cell.0 % 64));
                entry
            }
        };
        let mut word = 0_u64;
        word.as_mut_bytes().copy_from_slice(value.as_bytes());
        self.memory.store(place, word, Release);
        Ok(())
    }

    /// Changes a cell, and gives what it then holds.
    pub fn update<T>(&mut self, cell: Cell<T>, change: impl FnOnce(&mut T)) -> Result<T>
    where
        T: FromBytes + IntoBytes + Immutable + Copy + PartialEq,
    {
        let old = self.get(cell)?;
        let mut new = old;
        change(&mut new);
        if new == old { Ok(new) } else { self.set(cell, new).map(|()| new) }
    }

    /// Takes back every write so far.
    pub fn forget(&mut self) {
        (self.writes, self.filter) = (0, 0);
    }

    fn written(&self, cell: usize) -> Option<[usize; 2]> {
        if self.filter >> (cell % 64) & 1 == 0 {
            return None;
        }
        (0..self.writes)
            .rev()
            .map(|index| self.log.entry(index))
            .find(|it| self.memory.load(it[0], Relaxed) == cell as u64)
    }

    fn commit(&self, head: u64, thread: usize) -> bool {
        if self.writes == 0 {
            return true;
        }
        // At a commit a nanosecond, the version would last two years. Real ones take a hundred times as long.
        let next = (self.version + 1) << 8 | thread as u64;
        self.memory.store(self.log.length(), self.writes as u64, Release);
        self.memory.store(self.log.pending(), next, Release);
        let has_won = self.memory.exchange(HEAD, head, next, AcqRel);
        if has_won {
            apply(self.memory, next);
        }
        has_won
    }
}
