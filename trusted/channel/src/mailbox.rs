//! Room for one message in untrusted memory, which two sides take turns to fill. Nothing here protects the message.
//!
//! | Offset | Holds |
//! |---|---|
//! | 0 | The bell: twice the number of messages so far, plus one if the receiver sleeps |
//! | 8 | The message's length, in 64 bits |
//! | 16 | The message |

use alloc::vec::Vec;

use crate::Broken;
use crate::patience::Patience;

const LENGTH: usize = 8;
pub(crate) const MESSAGE: usize = 16;
const ASLEEP: u32 = 1;

/// Memory outside the enclave. Its first four bytes are the bell. Any value that comes from it may be a lie.
pub trait Shared {
    /// Its length in bytes, which the host cannot change.
    fn size(&self) -> usize;

    /// Copies from a range within it.
    fn read(&self, offset: usize, buffer: &mut [u8]);

    /// Copies to a range within it.
    fn write(&self, offset: usize, bytes: &[u8]);

    /// Reads the bell, before any later copy.
    fn load(&self) -> u32;

    /// Replaces the bell in one step, after every earlier copy, and returns what it held.
    fn swap(&self, new: u32) -> u32;

    /// Replaces the bell in one step if it holds `expected`.
    fn replace(&self, expected: u32, new: u32);

    /// Sleeps if the bell holds `expected`. It may return for no reason.
    fn wait(&self, expected: u32);

    /// Wakes the thread that sleeps on the bell.
    fn wake(&self);

    /// Does both, with one exit if it can.
    fn wake_and_wait(&self, expected: u32) {
        self.wake();
        self.wait(expected);
    }
}

/// One end of a mailbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// It sends first.
    Caller,
    /// It receives first.
    Callee,
}

/// One side's view of a mailbox. Each side must alternate between sending and receiving.
pub struct Mailbox<M> {
    memory: M,
    pub(crate) side: Side,
    /// The bell as the latest message left it.
    bell: u32,
    patience: Patience,
}

impl<M: Shared> Mailbox<M> {
    /// Takes over `memory`. The caller's side must be made before the callee's.
    pub fn new(memory: M, side: Side) -> Self {
        if side == Side::Caller {
            memory.swap(0);
        }
        Self { memory, side, bell: 0, patience: Patience::default() }
    }

    /// Sends the concatenation of `parts`.
    pub(crate) fn post(&mut self, parts: [&[u8]; 2]) -> Result<(), Broken> {
        self.fill(parts)?;
        // The peer may free the memory once it has its last message, so nothing is stored after this.
        if self.memory.swap(self.bell) & ASLEEP != 0 {
            self.memory.wake();
        }
        Ok(())
    }

    /// The same, for a side that collects next. If it would not spin, it goes to sleep here.
    pub(crate) fn post_and_linger(&mut self, parts: [&[u8]; 2]) -> Result<(), Broken> {
        if !self.patience.is_exhausted() {
            return self.post(parts);
        }
        self.fill(parts)?;
        if self.memory.swap(self.bell | ASLEEP) & ASLEEP != 0 {
            self.memory.wake_and_wait(self.bell | ASLEEP);
        }
        Ok(())
    }

    fn fill(&mut self, [head, tail]: [&[u8]; 2]) -> Result<(), Broken> {
        let length = self.check((head.len() + tail.len()) as u64)?;
        self.memory.write(LENGTH, &(length as u64).to_le_bytes());
        self.memory.write(MESSAGE, head);
        self.memory.write(MESSAGE + head.len(), tail);
        self.bell = self.bell.wrapping_add(2);
        Ok(())
    }

    /// Waits for the bell, and replaces the contents of `message` with a copy of what the mailbox holds.
    pub(crate) fn collect(&mut self, message: &mut Vec<u8>) -> Result<(), Broken> {
        let Self { memory, bell, patience, .. } = self;
        let has_rung = || memory.load() & !ASLEEP != *bell;
        if !patience.spin(has_rung) {
            while !has_rung() {
                memory.replace(*bell, *bell | ASLEEP);
                memory.wait(*bell | ASLEEP);
            }
        }
        self.bell = self.bell.wrapping_add(2);

        let mut length = [0; 8];
        self.memory.read(LENGTH, &mut length);
        message.resize(self.check(u64::from_le_bytes(length))?, 0);
        self.memory.read(MESSAGE, message);
        Ok(())
    }

    fn check(&self, length: u64) -> Result<usize, Broken> {
        let capacity = self.memory.size().saturating_sub(MESSAGE);
        usize::try_from(length).ok().filter(|&length| length <= capacity).ok_or(Broken::Length)
    }
}
