//! Has loom run the real requests in every order that takes one preemption, or `LOOM_MAX_PREEMPTIONS`.
//!
//! Each search is also made with one guard taken away, and must then find the fault.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::{Arc, Mutex};

use cloister_sem_abi::bell::{self, Bell};
use cloister_sem_abi::{Handle, Op, Reply, flag};
use loom::sync::atomic::{AtomicU32, AtomicU64};

use super::rig::{Party, Rig, SMALL};
use crate::transaction::size;
use crate::{Memory, Room, Stamped, Tally};

/// A guard to take away.
#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    /// A commit does not check that it is the next.
    BlindCommit,
    /// A waiter reads the bell after it has asked, and not before.
    LateLook,
    /// One that gives up does not say so.
    SilentExit,
}

/// What a load may see.
#[derive(Clone, Copy, PartialEq)]
enum Sight {
    /// Any value that Rust's memory model allows. That makes too many cases for a race of more than two requests.
    Stale,
    Latest,
}

/// A word that loom watches.
struct Word {
    atomic: AtomicU64,
    /// Until then it has only one value, and loom need not order its loads among themselves.
    is_written: AtomicBool,
}

impl Word {
    fn new(value: u64) -> Self {
        Self { atomic: value.into(), is_written: false.into() }
    }

    fn load(&self, sight: Sight, order: Ordering) -> u64 {
        if sight == Sight::Stale || !self.is_written.load(Relaxed) {
            return self.atomic.load(order);
        }
        self.atomic.compare_exchange(u64::MAX, u64::MAX, order, order).unwrap_or_else(|latest| latest)
    }

    fn written(&self) -> &AtomicU64 {
        self.is_written.store(true, Relaxed);
        &self.atomic
    }
}

/// loom has no atomics of 128 bits, so a cell holds a place in the list of all that cells have held.
struct Checked {
    words: Vec<Word>,
    cells: Vec<Word>,
    contents: Mutex<Vec<Stamped>>,
    sight: Sight,
    flaw: Flaw,
}

impl Checked {
    fn place(&self, wanted: Stamped) -> u64 {
        let mut contents = self.contents.lock().unwrap();
        contents.iter().position(|&it| it == wanted).unwrap_or_else(|| {
            contents.push(wanted);
            contents.len() - 1
        }) as u64
    }
}

impl Memory for Checked {
    const ROOM: Room = SMALL;

    fn load(&self, word: usize, order: Ordering) -> u64 {
        self.words[word].load(self.sight, order)
    }

    fn store(&self, word: usize, value: u64, order: Ordering) {
        self.words[word].written().store(value, order);
    }

    fn exchange(&self, word: usize, old: u64, new: u64, order: Ordering) -> bool {
        self.words[word].written().compare_exchange(old, new, order, Relaxed).is_ok() || self.flaw == Flaw::BlindCommit
    }

    fn read(&self, cell: usize) -> Stamped {
        let [first, second] = [(); 2].map(|()| size(self.cells[cell].load(self.sight, Acquire)));
        let contents = self.contents.lock().unwrap();
        Stamped { value: contents[first].value, version: contents[second].version }
    }

    fn replace(&self, cell: usize, old: Stamped, new: Stamped) -> bool {
        self.cells[cell].written().compare_exchange(self.place(old), self.place(new), AcqRel, Acquire).is_ok()
    }
}

/// A waiter: which party it is, and its ticket.
type Sleeper = (usize, u32);

/// A futex whose sleepers have no thread. The test takes up those that are woken.
#[derive(Default)]
struct Futex {
    rings: AtomicU32,
    asleep: loom::sync::Mutex<Vec<Sleeper>>,
    woken: Mutex<Vec<Sleeper>>,
}

impl Bell for Futex {
    fn rings(&self) -> u32 {
        self.rings.load(SeqCst)
    }

    fn ring(&self, _: u32, count: u32) {
        self.rings.fetch_add(1, SeqCst);
        let mut asleep = self.asleep.lock().unwrap();
        let count = asleep.len().min(count as usize);
        self.woken.lock().unwrap().extend(asleep.drain(..count));
    }
}

/// Three processes that have one semaphore open.
struct World {
    rig: Rig<Checked>,
    parties: [Party; 3],
    lock: Handle,
    futex: Futex,
    grants: Mutex<u64>,
}

impl World {
    fn call(&self, party: usize, op: Op, waiter: u32) -> (Reply, u32) {
        bell::around(&self.futex, || Ok(self.rig.step(self.parties[party], op, self.lock, waiter))).unwrap()
    }

    fn post(&self, party: usize) {
        self.call(party, Op::Post, 0).0.outcome().unwrap();
    }

    fn try_take(&self, party: usize) {
        let is_granted = self.rig.ask(self.parties[party], Op::Take, self.lock, flag::NO_WAIT).is_ok();
        *self.grants.lock().unwrap() += u64::from(is_granted);
    }

    /// Asks until it is granted, or asleep.
    fn wait(&self, (party, mut waiter): Sleeper) {
        loop {
            let (reply, rings) = self.call(party, Op::Take, waiter);
            let rings = if self.rig.memory.flaw == Flaw::LateLook { self.futex.rings() } else { rings };
            let Some([ticket, _]) = reply.waiter() else {
                reply.outcome().unwrap();
                return *self.grants.lock().unwrap() += 1;
            };
            waiter = ticket;
            let mut asleep = self.futex.asleep.lock().unwrap();
            if self.futex.rings() == rings {
                return asleep.push((party, waiter));
            }
        }
    }

    /// A sleeper's time is up, whether or not it has just been woken.
    fn give_up(&self, party: usize) {
        let mut asleep = self.futex.asleep.lock().unwrap();
        let remove = |list: &mut Vec<Sleeper>| list.extract_if(.., |it| it.0 == party).next();
        let (_, waiter) = remove(&mut asleep).or_else(|| remove(&mut self.futex.woken.lock().unwrap())).unwrap();
        drop(asleep);
        if self.rig.memory.flaw != Flaw::SilentExit {
            self.call(party, Op::Abandon, waiter);
        }
    }

    fn finish(&self) -> Ending {
        let next = || self.futex.woken.lock().unwrap().pop();
        std::iter::from_fn(next).for_each(|sleeper| self.wait(sleeper));
        let value = self.rig.value(self.parties[0], self.lock).unwrap();
        let asleep = self.futex.asleep.lock().unwrap().len();
        Ending { value, grants: *self.grants.lock().unwrap(), asleep }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Ending {
    value: u64,
    grants: u64,
    asleep: usize,
}

/// How the semaphore can end, when it starts with `value` and `sleepers`, and the `threads` then race.
fn endings(sight: Sight, flaw: Flaw, value: u64, sleepers: usize, threads: &'static [fn(&World)]) -> Vec<Ending> {
    let start = Rig::new();
    let parties = [(); 3].map(|()| start.admit(1, 1));
    let [lock, ..] = parties.map(|party| start.lock(party, value));
    let enlist = |party: usize| (party, start.step(parties[party], Op::Take, lock, 0).waiter().unwrap()[0]);
    let asleep: Vec<_> = (0..sleepers).map(enlist).collect();

    let found = Arc::new(Mutex::new(BTreeSet::new()));
    let (mut search, endings) = (loom::model::Builder::new(), Arc::clone(&found));
    search.max_branches = 100_000;
    search.preemption_bound.get_or_insert(1);
    let run = Arc::new(move || {
        let words = start.memory.words.iter().map(|word| Word::new(word.load(Relaxed))).collect();
        let mut memory = Checked { words, cells: Vec::new(), contents: Mutex::default(), sight, flaw };
        memory.cells = start.memory.cells.lock().unwrap().iter().map(|&cell| Word::new(memory.place(cell))).collect();
        let (number, tally) = (start.number.load(Relaxed).into(), Box::new(Tally::new()));
        let rig = Rig { memory, seating: start.seating, service: start.service, number, tally };
        let futex = Futex { asleep: loom::sync::Mutex::new(asleep.clone()), ..Futex::default() };
        let world = Arc::new(World { rig, parties, lock, futex, grants: Mutex::default() });
        let race = |&thread: &fn(&World)| {
            let world = Arc::clone(&world);
            spawn(move || thread(&world))
        };
        Vec::from_iter(threads.iter().map(race)).into_iter().for_each(|thread| thread.join().unwrap());
        let ending = world.finish();
        endings.lock().unwrap().insert(ending);
    });
    search.check(move || {
        let run = Arc::clone(&run);
        spawn(move || run()).join().unwrap();
    });
    found.lock().unwrap().iter().copied().collect()
}

/// loom's own stacks are too small.
fn spawn(work: impl FnOnce() + Send + 'static) -> loom::thread::JoinHandle<()> {
    loom::thread::Builder::new().stack_size(1 << 15).spawn(work).unwrap()
}

const GRANTED_ONCE: Ending = Ending { value: 0, grants: 1, asleep: 0 };
const OVERSLEPT: Ending = Ending { value: 1, grants: 0, asleep: 1 };

#[test]
fn one_unit_is_never_granted_twice() {
    let race = |flaw| endings(Sight::Stale, flaw, 1, 0, &[|world| world.try_take(0), |world| world.try_take(1)]);
    assert_eq!(race(Flaw::None), [GRANTED_ONCE]);
    assert!(race(Flaw::BlindCommit).iter().any(|ending| ending.grants == 2));
}

#[test]
fn a_waiter_never_sleeps_through_a_post() {
    let race = |flaw| endings(Sight::Latest, flaw, 0, 0, &[|world| world.wait((0, 0)), |world| world.post(1)]);
    assert_eq!(race(Flaw::None), [GRANTED_ONCE]);
    assert!(race(Flaw::LateLook).contains(&OVERSLEPT));
}

#[test]
fn a_waiter_that_gives_up_never_takes_a_wake_up_with_it() {
    let race = |flaw| endings(Sight::Latest, flaw, 0, 2, &[|world| world.give_up(0), |world| world.post(2)]);
    assert_eq!(race(Flaw::None), [GRANTED_ONCE]);
    assert!(race(Flaw::SilentExit).contains(&OVERSLEPT));
}

#[test]
fn one_post_serves_exactly_one_of_two_waiters() {
    let found = endings(
        Sight::Latest,
        Flaw::None,
        0,
        0,
        &[|world| world.wait((0, 0)), |world| world.wait((1, 0)), |world| world.post(2)],
    );
    assert_eq!(found, [Ending { asleep: 1, ..GRANTED_ONCE }]);
}
