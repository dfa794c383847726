//! Messages on a stream. Each is its length, in four little-endian bytes, and then its encoding.

use alloc::vec;
use alloc::vec::Vec;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most bytes that a message may have.
pub const MAX_LENGTH: u32 = 8 << 20;

/// The bytes to send, unless the message is too long.
pub fn encode(message: &impl Serialize) -> Option<Vec<u8>> {
    let body = postcard::to_allocvec(message).ok()?;
    let length = u32::try_from(body.len()).ok().filter(|&length| length <= MAX_LENGTH)?;
    Some([&length.to_le_bytes()[..], &body].concat())
}

/// The next message, if it is whole and well formed. `fill` reads all of a buffer from the stream.
pub fn read<T: DeserializeOwned>(mut fill: impl FnMut(&mut [u8]) -> Option<()>) -> Option<T> {
    let mut length = [0; 4];
    fill(&mut length)?;
    let mut body = vec![0; Some(u32::from_le_bytes(length)).filter(|&length| length <= MAX_LENGTH)? as usize];
    fill(&mut body)?;
    postcard::from_bytes(&body).ok()
}
