//! The ways into the enclave.
//!
//! `rdi` says which, and `rsi` and `rdx` are its arguments. An entry runs to its end and keeps nothing on its thread, so
//! there is no call out. It leaves with a result in `rdi`: [`DONE`], [`EVICTED`], or an [`Error`].

use cloister_sgx_abi::Leaf;

use crate::{Error, Key};

/// The first entry, which is the service's. It has the address of a [`Start`].
pub const START: usize = 1;
/// The address and size of a buffer that holds a sealed request, and gets the reply.
pub const CALL: usize = 2;
/// The address of the [`Board`](crate::Board). The thread serves its slots until they have been empty for a while.
pub const WORK: usize = 3;

/// The entry has done its job.
pub const DONE: usize = 0;
/// The thread had been stopped in the middle of an earlier entry, which can now only leave. Resume it, and start again.
pub const EVICTED: usize = 0x100;

/// What the first entry reads and writes.
#[derive(Clone, Copy, Default, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
#[repr(C)]
pub struct Start {
    /// In: a [`Seating`](crate::Seating).
    pub seating: u64,
    /// Out: the key of the service's session.
    pub key: Key,
    /// Out: a random number, which tells this enclave from every other.
    pub instance: [u8; 16],
}

/// Makes an entry. `enclu` runs a leaf with these registers, and says whether the thread came out by EEXIT. It is always
/// called from one place, since a thread that is resumed leaves with the stack of the entry before.
pub fn run(arguments: [usize; 3], mut enclu: impl FnMut(Leaf, &mut [usize; 5]) -> bool) -> Result<(), Error> {
    let ([kind, address, length], mut leaf) = (arguments, Leaf::EEnter);
    loop {
        let mut passed = [kind, address, length, 0, 0];
        leaf = match (leaf, enclu(leaf, &mut passed).then_some(passed[0]).ok_or(Error::Lost)?) {
            (Leaf::EResume, _) => Leaf::EEnter,
            (_, EVICTED) => Leaf::EResume,
            (_, DONE) => return Ok(()),
            (_, error) => return Err(error.try_into().ok().and_then(Error::from_raw).unwrap_or(Error::Lost)),
        };
    }
}
