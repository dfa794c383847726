//! The locks that are held and waited for.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use crate::fs::FileId;
use crate::prelude::*;
use crate::wait::{Subscriber, WaitQueue};

/// The most locks on one file.
const MAX_LOCKS: usize = 1 << 20;

/// Who holds a lock, by the address of that object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// A table of descriptors, for a POSIX record lock.
    Table(usize),
    /// An open file, for an open file description lock.
    File(usize),
    /// An open file, for `flock`. These meet no lock of the other two kinds.
    Whole(usize),
}

/// What a lock allows others, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    /// Anything: it is a request to unlock.
    Unlocked,
    /// Shared locks.
    Shared,
    /// Nothing.
    Exclusive,
}

/// A lock, or a request for one.
#[derive(Clone, Copy, Debug)]
pub struct Lock {
    pub owner: Owner,
    pub mode: Mode,
    /// The first byte.
    pub start: u64,
    /// One past the last byte.
    pub end: u64,
    /// The process that `F_GETLK` names.
    pub process: i32,
    /// The address of the open file through which it was taken.
    pub through: usize,
}

impl Lock {
    fn blocks(&self, request: &Self) -> bool {
        self.owner != request.owner
            && matches!(self.owner, Owner::Whole(_)) == matches!(request.owner, Owner::Whole(_))
            && (self.start < request.end && request.start < self.end)
            && matches!((self.mode, request.mode), (Mode::Exclusive, Mode::Shared) | (_, Mode::Exclusive))
    }
}

#[derive(Default)]
struct Held {
    /// In order of their starts. Those of one owner do not overlap.
    locks: Vec<Lock>,
    changed: WaitQueue,
}

impl Held {
    /// Replaces what the owner holds in the request's range, and joins neighbours of the same mode.
    fn apply(&mut self, mut request: Lock) {
        let (start, end) = (request.start, request.end);
        let touches = |lock: &mut Lock| lock.owner == request.owner && lock.start <= end && start <= lock.end;
        let touched: Vec<Lock> = self.locks.extract_if(.., touches).collect();
        for lock in touched {
            if lock.mode == request.mode {
                (request.start, request.end) = (request.start.min(lock.start), request.end.max(lock.end));
            } else {
                self.insert(Lock { end: lock.end.min(start), ..lock });
                self.insert(Lock { start: lock.start.max(end), ..lock });
            }
        }
        self.insert(request);
    }

    fn insert(&mut self, lock: Lock) {
        if lock.start < lock.end && lock.mode != Mode::Unlocked {
            self.locks.insert(self.locks.partition_point(|other| other.start <= lock.start), lock);
        }
    }
}

#[derive(Default)]
struct State {
    files: BTreeMap<FileId, Held>,
    /// The POSIX requests that are waiting, by owner and thread.
    waiting: BTreeMap<(Owner, u32), (FileId, Lock)>,
}

impl State {
    fn blocker(&self, file: FileId, request: &Lock) -> Option<Lock> {
        self.files.get(&file)?.locks.iter().find(|lock| lock.blocks(request)).copied()
    }

    /// Whether `holder` waits, directly or through others, for `owner`.
    fn waits_for(&self, mut holder: Owner, owner: Owner) -> bool {
        for _ in 0..self.waiting.len() {
            let request = self.waiting.range((holder, 0)..=(holder, u32::MAX)).next();
            match request.and_then(|(_, (file, request))| self.blocker(*file, request)) {
                Some(next) if next.owner == owner => return true,
                Some(next) => holder = next.owner,
                None => break,
            }
        }
        false
    }
}

/// All the application's file locks.
#[derive(Default)]
pub struct Locks {
    /// How many files have locks, so that closing a file usually takes no lock here.
    locked_files: AtomicUsize,
    state: Mutex<State>,
}

impl Locks {
    /// The first lock that stands in the way of `request`.
    pub(super) fn blocker(&self, file: FileId, request: &Lock) -> Option<Lock> {
        self.state.lock().blocker(file, request)
    }

    fn change(&self, state: &mut State, file: FileId, change: impl FnOnce(&mut Held)) {
        let held = state.files.entry(file).or_default();
        change(held);
        held.changed.wake_all();
        if held.locks.is_empty() {
            state.files.remove(&file);
        }
        self.locked_files.store(state.files.len(), SeqCst);
    }

    /// Takes, changes or gives up a lock.
    pub(super) fn set(&self, task: &Task, file: FileId, request: Lock, wait: bool) -> Result<()> {
        let key = (request.owner, task.thread.id);
        loop {
            let mut state = self.state.lock();
            let Some(blocker) = state.blocker(file, &request) else {
                let count = state.files.get(&file).map_or(0, |held| held.locks.len());
                require(count < MAX_LOCKS || request.mode == Mode::Unlocked, Errno::ENOLCK)?;
                self.change(&mut state, file, |held| held.apply(request));
                return Ok(());
            };
            require(wait, Errno::EAGAIN)?;
            if matches!(request.owner, Owner::Table(_)) {
                require(!state.waits_for(blocker.owner, request.owner), Errno::EDEADLK)?;
                state.waiting.insert(key, (file, request));
            }
            let place = state
                .files
                .get(&file)
                .map(|held| held.changed.subscribe(Events::all(), Subscriber::Thread(task.waker())));
            drop(state);
            let woken = task.park(None, &mut []);
            drop(place);
            self.state.lock().waiting.remove(&key);
            woken?;
        }
    }

    /// Gives up the locks on `file` that `chosen` picks.
    pub(super) fn release(&self, file: FileId, chosen: impl Fn(&Lock) -> bool) {
        if self.locked_files.load(SeqCst) == 0 {
            return;
        }
        let mut state = self.state.lock();
        if state.files.get(&file).is_some_and(|held| held.locks.iter().any(&chosen)) {
            self.change(&mut state, file, |held| held.locks.retain(|lock| !chosen(lock)));
        }
    }
}
