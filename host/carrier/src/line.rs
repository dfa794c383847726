//! How a thread of the kernel's holder has its clerk, a thread of the carrier, do what takes a descriptor.
//!
//! Any bits are a valid line. An enclave that writes to one can only lose its own replies and wake-ups.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU32, AtomicUsize};
use core::time::Duration;

use cloister_abi::Errno;

use crate::futex;

/// Whose turn it is, and whether the other side sleeps until that changes.
const HOLDERS: u32 = 0;
const CLERKS: u32 = 1;
const AWAITED: u32 = 2;

/// How long each side gives way to other threads before it sleeps. Waking a processor can cost more than the call.
const PATIENCE: Duration = Duration::from_micros(500);

/// The states of a bell.
const AWAKE: u32 = 0;
const RUNG: u32 = 1;
const ASLEEP: u32 = 2;

/// What a clerk is asked to do.
#[derive(Clone, Copy)]
pub enum Errand {
    /// Carry out the host call in the thread's buffer.
    Call,
    /// See that the thread with this number has a clerk.
    Hire(usize),
    /// Order a process enclave with this argument, whose holder will answer in the word at this address.
    Order { argument: usize, answer: usize },
}

/// One thread's line. A new one is all zeros.
#[repr(C, align(64))]
pub struct Line {
    turn: AtomicU32,
    /// What the thread sleeps on, in its holder, when it parks with no handle to watch.
    bell: AtomicU32,
    /// The errand, and then its result in the first.
    words: [AtomicUsize; 3],
}

impl Line {
    /// Has the clerk run an errand, and waits for the result.
    pub fn ask(&self, errand: Errand) -> Result<(), Errno> {
        let words = match errand {
            Errand::Call => [1, 0, 0],
            Errand::Hire(thread) => [2, thread, 0],
            Errand::Order { argument, answer } => [3, argument, answer],
        };
        self.words.iter().zip(words).for_each(|(word, value)| word.store(value, SeqCst));
        self.pass(CLERKS);
        self.wait(HOLDERS);
        Errno::from_register(self.words[0].load(SeqCst)).map_or(Ok(()), Err)
    }

    /// Waits for an errand. It is `None` if the words make none.
    pub fn take(&self) -> Option<Errand> {
        self.wait(CLERKS);
        match self.words.each_ref().map(|word| word.load(SeqCst)) {
            [1, ..] => Some(Errand::Call),
            [2, thread, _] => Some(Errand::Hire(thread)),
            [3, argument, answer] => Some(Errand::Order { argument, answer }),
            _ => None,
        }
    }

    pub fn answer(&self, result: Result<(), Errno>) {
        self.words[0].store(result.map_or_else(Errno::to_register, |()| 0), SeqCst);
        self.pass(HOLDERS);
    }

    fn pass(&self, turn: u32) {
        if self.turn.swap(turn, SeqCst) & AWAITED != 0 {
            futex::wake(&self.turn, 1);
        }
    }

    fn wait(&self, turn: u32) {
        let deadline = futex::now() + PATIENCE;
        while self.turn.load(SeqCst) & CLERKS != turn && futex::now() < deadline {
            rustix::thread::sched_yield();
        }
        let mark = |seen: u32| (seen & CLERKS != turn).then_some(seen | AWAITED);
        while let Ok(seen) = self.turn.try_update(SeqCst, SeqCst, mark) {
            futex::wait_for_ever(&self.turn, seen | AWAITED);
        }
    }

    /// Parks the thread, unless the bell has rung since it last did.
    pub fn sleep(&self, timeout: Option<Duration>) {
        if self.bell.compare_exchange(AWAKE, ASLEEP, SeqCst, SeqCst).is_ok() {
            match timeout {
                Some(timeout) => futex::wait(&self.bell, ASLEEP, timeout),
                None => futex::wait_for_ever(&self.bell, ASLEEP),
            }
        }
        self.silence();
    }

    /// Forgets a ring, since the park that it was meant for is over.
    pub fn silence(&self) {
        self.bell.swap(AWAKE, SeqCst);
    }

    /// Ends the current or next [`Line::sleep`], and says whether there is a current one.
    pub fn ring(&self) -> bool {
        let is_asleep = self.bell.swap(RUNG, SeqCst) == ASLEEP;
        if is_asleep {
            futex::wake(&self.bell, 1);
        }
        is_asleep
    }
}
