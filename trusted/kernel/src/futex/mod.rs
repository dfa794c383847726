//! Futexes.
//!
//! A table's lock is held while a waiter reads its word, so a waker that has changed the word cannot miss it.

mod barrier;
mod priority;
mod robust;
mod several;

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

pub use barrier::Crossings;
use cloister_abi::DeviceId;

use crate::memory::{Region, Traits};
use crate::prelude::*;
use crate::process::Pid;
use crate::time::Deadline;
use crate::wait::Waker;

/// A bitset that matches every other.
pub const ANY: u32 = linux::FUTEX_BITSET_MATCH_ANY;

/// What a futex word is, wherever it is mapped.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    /// An address in the table's own address space.
    Private(usize),
    /// An offset in what a region's label names. Every shared region has one.
    File(DeviceId, u64, u64),
}

/// What a waiter waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// To be woken.
    Wake,
    /// To be handed a priority-inheriting lock.
    Lock,
    /// To be moved to the queue of this lock.
    Move(Key),
}

struct Waiter {
    thread: Pid,
    waker: Waker,
    bitset: u32,
    /// Where it is queued, and why. It changes only under the table's lock.
    place: Mutex<(Key, Purpose)>,
    /// Set, under the table's lock, as it is taken out of its queue.
    woken: AtomicBool,
}

#[derive(Default)]
struct Queues {
    /// No queue is empty.
    waiters: BTreeMap<Key, VecDeque<Arc<Waiter>>>,
    /// Who holds each priority-inheriting lock that has a queue.
    owners: BTreeMap<Key, Pid>,
    /// Who was handed a lock by its dying owner, and has yet to say so in its word.
    heirs: BTreeMap<Key, Pid>,
}

/// The threads that wait on futexes. Each address space has one, and the kernel has one for shared memory.
#[derive(Default)]
pub struct FutexTable(Mutex<Queues>);

impl Queues {
    fn push(&mut self, key: Key, purpose: Purpose, waiter: Arc<Waiter>) {
        *waiter.place.lock() = (key, purpose);
        self.waiters.entry(key).or_default().push_back(waiter);
    }

    /// The thread that has waited longest.
    fn first(&self, key: Key) -> Option<Pid> {
        Some(self.waiters.get(&key)?.front()?.thread)
    }

    /// Checks that the next waiter, if there is one, waits for `purpose`. A program must not mix them on one word.
    fn check(&self, key: Key, purpose: Purpose) -> Result<()> {
        let first = self.waiters.get(&key).and_then(VecDeque::front);
        require(first.is_none_or(|waiter| waiter.place.lock().1 == purpose), Errno::EINVAL)
    }

    /// Takes out the first `count` waiters that pass `test`.
    fn take(&mut self, key: Key, count: usize, test: impl Fn(&Arc<Waiter>) -> bool) -> Vec<Arc<Waiter>> {
        let Some(queue) = self.waiters.get_mut(&key) else { return Vec::new() };
        let (mut taken, mut index) = (Vec::new(), 0);
        while let Some(waiter) = queue.get(index).filter(|_| taken.len() < count) {
            if test(waiter) {
                taken.extend(queue.remove(index));
            } else {
                index += 1;
            }
        }
        if queue.is_empty() {
            self.waiters.remove(&key);
            self.owners.remove(&key);
        }
        taken
    }
}

/// Wakes waiters that were taken out under `queues`, once that is unlocked. Returns how many there were.
fn release(queues: MutexGuard<'_, Queues>, waiters: &[Arc<Waiter>]) -> usize {
    waiters.iter().for_each(|waiter| waiter.woken.store(true, SeqCst));
    drop(queues);
    waiters.iter().for_each(|waiter| waiter.waker.wake());
    waiters.len()
}

/// A futex word that a task has named.
pub struct Futex<'a> {
    task: &'a Task,
    word: UserPtr<u32>,
    table: &'a FutexTable,
    key: Key,
}

impl Task {
    /// The futex at `word`. Unless it is `private`, it is the same futex in every process that shares the page.
    pub fn futex(&self, word: UserPtr<u32>, private: bool) -> Result<Futex<'_>> {
        let address = word.address();
        require(address.is_multiple_of(size_of::<u32>()), Errno::EINVAL)?;
        self.memory.check_bounds(address, size_of::<u32>())?;
        let key_in = |region: &Region| {
            let offset = region.offset_of(address);
            let key = region.label.as_ref().map(|label| Key::File(label.device, label.inode, offset));
            Some(key.filter(|_| region.traits.contains(Traits::SHARED)))
        };
        let shared_key = if private {
            None
        } else {
            // Linux finds the key from the page, so even a call that needs no value fails if that cannot be read.
            self.memory.load(word)?;
            self.memory.find_in_regions(address..address + 1, key_in).ok_or(Errno::EFAULT)?
        };
        let table = if shared_key.is_some() { &self.kernel.futexes } else { &self.memory.futexes };
        Ok(Futex { task: self, word, table, key: shared_key.unwrap_or(Key::Private(address)) })
    }
}

impl Futex<'_> {
    /// Sleeps until a wake-up that matches `bitset`, unless the word differs from `expected`.
    pub fn wait(&self, expected: u32, bitset: u32, deadline: Option<Deadline>) -> Result<()> {
        let queues = self.table.0.lock();
        require(self.task.memory.load(self.word)? == expected, Errno::EAGAIN)?;
        self.sleep(&self.enqueue(queues, bitset, Purpose::Wake), deadline)
    }

    /// Joins the queue, and unlocks it.
    fn enqueue(&self, mut queues: MutexGuard<'_, Queues>, bitset: u32, purpose: Purpose) -> Arc<Waiter> {
        let (thread, waker, place) = (self.task.thread.id, self.task.waker(), Mutex::new((self.key, purpose)));
        let waiter = Arc::new(Waiter { thread, waker, bitset, place, woken: AtomicBool::new(false) });
        queues.push(self.key, purpose, waiter.clone());
        waiter
    }

    /// Takes a waiter out of its queue. If it was no longer there, a wake-up came first, and must not be lost.
    fn withdraw(&self, waiter: &Arc<Waiter>) -> bool {
        let mut queues = self.table.0.lock();
        let (key, _) = *waiter.place.lock();
        !queues.take(key, 1, |other| Arc::ptr_eq(other, waiter)).is_empty()
    }

    /// Sleeps until `waiter` is woken. Fails as [`Task::park`] does.
    fn sleep(&self, waiter: &Arc<Waiter>, deadline: Option<Deadline>) -> Result<()> {
        while !waiter.woken.load(SeqCst) {
            if let Err(error) = self.task.park(deadline, &mut []) {
                return require(!self.withdraw(waiter), error);
            }
        }
        Ok(())
    }

    /// Wakes up to `count` waiters that match `bitset`, and returns how many there were.
    pub fn wake(&self, count: usize, bitset: u32) -> SysResult {
        let mut queues = self.table.0.lock();
        queues.check(self.key, Purpose::Wake)?;
        let waiters = queues.take(self.key, count, |waiter| waiter.bitset & bitset != 0);
        Ok(release(queues, &waiters))
    }

    /// Wakes up to `wake` waiters and moves up to `moved` more to `target`, unless the word differs from `expected`.
    pub fn requeue(&self, target: &Self, wake: usize, moved: usize, expected: Option<u32>) -> SysResult {
        let mut queues = self.table.0.lock();
        if let Some(expected) = expected {
            require(self.task.memory.load(self.word)? == expected, Errno::EAGAIN)?;
        }
        queues.check(self.key, Purpose::Wake)?;
        let mut waiters = queues.take(self.key, wake.saturating_add(moved), |_| true);
        let total = waiters.len();
        // A waiter cannot change tables. It is woken instead, which every user of futexes must allow for.
        if core::ptr::eq(self.table, target.table) {
            waiters.drain(wake.min(total)..).for_each(|waiter| queues.push(target.key, Purpose::Wake, waiter));
        }
        release(queues, &waiters);
        Ok(total)
    }

    /// Does the arithmetic of `FUTEX_WAKE_OP` on the word, and returns the result of its comparison.
    pub fn operate(&self, encoded: u32) -> Result<bool> {
        let twelve_bits = |shift: u32| (encoded << shift).cast_signed() >> 20;
        let (operation, comparison, bound) = (encoded >> 28 & 7, encoded >> 24 & 15, twelve_bits(20));
        let operand = twelve_bits(8).cast_unsigned();
        let operand = if encoded >> 28 & linux::FUTEX_OP_OPARG_SHIFT == 0 { operand } else { 1 << (operand & 31) };
        let change: fn(u32, u32) -> u32 = match operation {
            linux::FUTEX_OP_SET => |_, operand| operand,
            linux::FUTEX_OP_ADD => u32::wrapping_add,
            linux::FUTEX_OP_OR => |old, operand| old | operand,
            linux::FUTEX_OP_ANDN => |old, operand| old & !operand,
            linux::FUTEX_OP_XOR => |old, operand| old ^ operand,
            _ => return Err(Errno::ENOSYS),
        };
        let old = self.task.memory.update(self.word, |old| Some(change(old, operand)))?.cast_signed();
        match comparison {
            linux::FUTEX_OP_CMP_EQ => Ok(old == bound),
            linux::FUTEX_OP_CMP_NE => Ok(old != bound),
            linux::FUTEX_OP_CMP_LT => Ok(old < bound),
            linux::FUTEX_OP_CMP_LE => Ok(old <= bound),
            linux::FUTEX_OP_CMP_GT => Ok(old > bound),
            linux::FUTEX_OP_CMP_GE => Ok(old >= bound),
            _ => Err(Errno::ENOSYS),
        }
    }
}
