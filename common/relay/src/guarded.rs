//! Serving an enclave that the host does not trust, and that can change its buffer at any moment.
//!
//! Each byte of a call is read once, into private memory. Only that copy is decoded, checked and used.

use alloc::vec::Vec;

use cloister_hostcall::system::ThreadId;
use cloister_hostcall::{Handle, Host, MAX_TRANSFER};
use zerocopy::IntoBytes;

use crate::server::{Answer, carry_out};
use crate::wire::{BUFFER_SIZE, Call, DATA, HEAD};

/// A thread's buffer of [`BUFFER_SIZE`] bytes, which can only be copied.
pub trait Exposed {
    /// Fills `bytes` from `offset`.
    fn get(&self, offset: usize, bytes: &mut [u8]);

    /// Stores `bytes` at `offset`.
    fn put(&self, offset: usize, bytes: &[u8]);
}

/// What the host's side knows that a [`Host`] does not.
pub trait Guard {
    /// Whether the handle is one that the host's side keeps for itself.
    fn is_reserved(&self, handle: Handle) -> bool;

    /// Ends a sleep that the enclave's own process is carrying out, and says whether the thread was in one.
    fn ring(&self, thread: ThreadId) -> bool;
}

/// Why a call was not carried out. No honest enclave makes such a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    /// It is no call, or does not fit in its buffer.
    Malformed,
    /// It names a reserved handle.
    Reserved,
}

/// One serving thread's private copy of a call.
#[derive(Default)]
pub struct Guarded {
    head: Vec<u8>,
    data: Vec<u8>,
}

/// The first `length` bytes of a vector that only ever grows.
fn room(bytes: &mut Vec<u8>, length: usize, most: usize) -> Result<&mut [u8], Breach> {
    if length > most {
        return Err(Breach::Malformed);
    }
    bytes.resize(length.max(bytes.len()), 0);
    Ok(&mut bytes[..length])
}

impl Guarded {
    /// Carries out the call in `buffer`, and leaves the reply there.
    pub fn serve(&mut self, host: &dyn Host, guard: &impl Guard, buffer: &impl Exposed) -> Result<(), Breach> {
        let mut length = 0_usize;
        buffer.get(0, length.as_mut_bytes());
        let head = room(&mut self.head, length, BUFFER_SIZE - HEAD)?;
        buffer.get(HEAD, head);
        let call: Call<'_> = postcard::from_bytes(head).map_err(|_| Breach::Malformed)?;
        if call.handles().into_iter().flatten().any(|handle| guard.is_reserved(handle)) {
            return Err(Breach::Reserved);
        }
        let (length, is_read) = call.data();
        let data = room(&mut self.data, length, MAX_TRANSFER)?;
        if is_read {
            buffer.get(DATA, data);
        }

        let mut answer = Answer::EMPTY;
        if !matches!(call, Call::Unpark(thread) if guard.ring(thread)) {
            carry_out(host, call, data, &mut answer).ok_or(Breach::Malformed)?;
        }
        buffer.put(DATA, &data[..answer.filled.min(length)]);
        buffer.put(0, answer.front());
        Ok(())
    }
}
