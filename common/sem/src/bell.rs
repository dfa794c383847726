//! How a waiter sleeps on the host without missing its turn.
//!
//! Each semaphore or set has a *bell*: an untrusted word that counts its rings. A waiter reads it before it asks the
//! enclave, and sleeps only while it is unchanged. Whoever makes a wait possible rings it afterwards. A ring grants
//! nothing: the waiter asks again.
//!
//! A ring has *tones*, and wakes only those who listen for one of them. A set's semaphore has the tone of its number.

use crate::{Error, Reply};

/// The only tone of a POSIX semaphore.
pub const PLAIN: u32 = 1;
/// Wakes everybody.
pub const ALL_TONES: u32 = u32::MAX;

/// The tone of a set's semaphore. It is never just [`PLAIN`].
pub fn tone(member: usize) -> u32 {
    2 << (member % 31)
}

/// A futex.
pub trait Bell {
    /// How often it has rung.
    fn rings(&self) -> u32;
    /// Counts a ring, and then wakes up to `count` of those who listen for any of `tones`.
    fn ring(&self, tones: u32, count: u32);
}

/// Makes a call to the enclave that may concern the bell's semaphore. Gives the reply, and the rings to sleep on.
pub fn around(bell: &impl Bell, call: impl FnOnce() -> Result<Reply, Error>) -> Result<(Reply, u32), Error> {
    let rings = bell.rings();
    let reply = call()?;
    match reply.tones {
        0 => {}
        // One post satisfies one waiter, and any will do.
        PLAIN => bell.ring(PLAIN, 1),
        tones => bell.ring(tones, u32::MAX),
    }
    Ok((reply, rings))
}
