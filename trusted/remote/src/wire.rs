//! The plaintext of messages, in postcard's format. Both sides are the same image, so it has no version.
//!
//! A message to the stub is the number of batches that were sent before it, on any channel, and then one or more
//! [`Request`]s. All but the last are its own batch. Only the last is answered.

use alloc::vec::Vec;
use core::ops::Range;

use cloister_abi::PAGE_SIZE;
use cloister_channel::Broken;
use cloister_hostcall::system::Account;
use cloister_platform::{Exit, Registers, Segments, ThreadId};
use serde::{Deserialize, Serialize};

use crate::snapshot::Snapshot;

/// The most guest memory in one request or answer, and the most bytes in a batch.
pub const CHUNK: usize = 64 << 10;
/// Room for a batch and one more request.
pub const MAILBOX_SIZE: usize = 2 * CHUNK + PAGE_SIZE;

/// An order to the stub. Most are the method of `Pages` of that name, and are answered with its result.
#[derive(Serialize, Deserialize)]
pub enum Request<'a> {
    Add {
        range: Range<usize>,
        protection: u32,
        #[serde(borrow, with = "serde_bytes")]
        bytes: Option<&'a [u8]>,
    },
    Remove(Vec<Range<usize>>),
    Protect {
        range: Range<usize>,
        from: u32,
        to: u32,
    },
    /// Answered with bare bytes.
    Recall {
        range: Range<usize>,
        from: u32,
        keep: bool,
    },
    /// Answered with the bare bytes before the first fault.
    Read {
        address: usize,
        length: usize,
    },
    Write(usize, #[serde(with = "serde_bytes")] &'a [u8]),
    /// A write to pages that are certain to allow it, with no answer.
    WritePresent(usize, #[serde(with = "serde_bytes")] &'a [u8]),
    Load(usize),
    CompareExchange {
        address: usize,
        expected: u32,
        new: u32,
    },
    /// Starts a thread that serves a new channel. Answered with the stub's name for it, or an error.
    Start {
        mailbox: usize,
        secret: [u8; 32],
    },
    /// Interrupts the thread that the stub knows by this name.
    Interrupt(ThreadId),
    /// Answered with the processor time of one of the stub's threads, or of all.
    Time(Account),
    /// Runs the channel's thread, after setting what the kernel has changed. Answered with a [`Stop`].
    Run {
        registers: Registers,
        segments: Option<Segments>,
        #[serde(borrow, with = "serde_bytes")]
        extended: Option<&'a [u8]>,
    },
    /// Answered with the bare extended state of the channel's thread.
    SaveExtended,
    /// Ends the channel's thread. On the service channel, that ends the enclave.
    End,
}

/// How guest code stopped.
#[derive(Serialize, Deserialize)]
pub struct Stop {
    pub exit: Exit,
    pub registers: Registers,
    pub segments: Segments,
    /// The memory that its system call will read.
    pub inputs: Snapshot,
}

/// Appends a value to a message.
pub fn put(message: &mut Vec<u8>, value: &impl Serialize) {
    struct Append<'a>(&'a mut Vec<u8>);

    impl postcard::ser_flavors::Flavor for Append<'_> {
        type Output = ();

        fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
            self.0.push(byte);
            Ok(())
        }

        fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
            self.0.extend_from_slice(bytes);
            Ok(())
        }

        fn finalize(self) -> postcard::Result<()> {
            Ok(())
        }
    }

    let written = postcard::serialize_with_flavor(value, Append(message));
    debug_assert!(written.is_ok(), "a vector always has room");
}

/// Takes a value off the front of a message.
pub fn take<'a, T: Deserialize<'a>>(message: &mut &'a [u8]) -> Result<T, Broken> {
    let (value, rest) = postcard::take_from_bytes(message).map_err(|_| Broken::Message)?;
    *message = rest;
    Ok(value)
}
