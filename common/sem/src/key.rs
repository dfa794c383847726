//! Sealing messages.
//!
//! A sealed message is a tag, a fixed part, and that part's `length` bytes. The tag is SipHash-2-4 with 128 bits, which
//! takes tens of nanoseconds, and needs neither vector registers nor the `cpuid` that an enclave may not run. A reply's
//! tag also covers its request's, so it answers no other. Nothing is encrypted.

use core::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher24};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Error, Reply, Request};

/// What authenticates a message.
pub type Tag = [u64; 2];

const TAG: usize = size_of::<Tag>();

/// A secret of 128 bits.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Key(pub [u64; 2]);

impl PartialEq for Key {
    /// It takes as long wherever they differ.
    fn eq(&self, other: &Self) -> bool {
        core::hint::black_box((self.0[0] ^ other.0[0]) | (self.0[1] ^ other.0[1])) == 0
    }
}

impl Key {
    /// A value that only a holder of this key can compute. For one `purpose`, only the last part may vary in length.
    pub fn derive(&self, purpose: &[u8; 8], parts: &[&[u8]]) -> Self {
        let mut hasher = SipHasher24::new_with_keys(self.0[0], self.0[1]);
        hasher.write(purpose);
        parts.iter().for_each(|part| hasher.write(part));
        let hash = hasher.finish128();
        Self([hash.h1, hash.h2])
    }

    /// Writes a request to the start of `buffer`, and gives its tag.
    pub fn seal_request(&self, request: Request, payload: &[u8], buffer: &mut [u8]) -> Result<Tag, Error> {
        let request = Request { length: payload.len().try_into().or(Err(Error::Malformed))?, ..request };
        let tag = self.derive(b"request ", &[request.as_bytes(), payload]).0;
        write([tag.as_bytes(), request.as_bytes(), payload], buffer).map(|()| tag)
    }

    /// Whether this key sealed a request that [`Request::split`] found.
    pub fn has_sealed(&self, tag: Tag, request: &Request, payload: &[u8]) -> bool {
        self.derive(b"request ", &[request.as_bytes(), payload]) == Self(tag)
    }

    /// Writes the reply to the request that had the tag `asked`.
    pub fn seal_reply(&self, asked: Tag, reply: Reply, payload: &[u8], buffer: &mut [u8]) -> Result<(), Error> {
        let reply = Reply { length: payload.len().try_into().or(Err(Error::Malformed))?, ..reply };
        let tag = self.derive(b"reply   ", &[asked.as_bytes(), reply.as_bytes(), payload]).0;
        write([tag.as_bytes(), reply.as_bytes(), payload], buffer)
    }

    /// Reads the reply to the request that had the tag `asked`.
    pub fn open_reply<'a>(&self, asked: Tag, buffer: &'a [u8]) -> Result<(Reply, &'a [u8]), Error> {
        let (tag, reply, payload) = Reply::split(buffer)?;
        let is_authentic = self.derive(b"reply   ", &[asked.as_bytes(), reply.as_bytes(), payload]) == Self(tag);
        if is_authentic { Ok((reply, payload)) } else { Err(Error::Forged) }
    }
}

fn write(parts: [&[u8]; 3], mut buffer: &mut [u8]) -> Result<(), Error> {
    for part in parts {
        buffer.split_off_mut(..part.len()).ok_or(Error::Malformed)?.copy_from_slice(part);
    }
    Ok(())
}

macro_rules! sealed {
    ($($message:ty),*) => {$(
        impl $message {
            /// The bytes of a sealed one, without its payload.
            pub const SEALED: usize = TAG + size_of::<Self>();

            /// The tag, the fixed part and the payload at the start of `buffer`. Nothing says that they are authentic.
            pub fn split(buffer: &[u8]) -> Result<(Tag, Self, &[u8]), Error> {
                let (tag, rest) = Tag::read_from_prefix(buffer).or(Err(Error::Malformed))?;
                let (fixed, rest) = Self::read_from_prefix(rest).or(Err(Error::Malformed))?;
                Ok((tag, fixed, rest.get(..fixed.length.into()).ok_or(Error::Malformed)?))
            }

            /// The bytes of the sealed one that starts `buffer`, which must hold at least its fixed part.
            pub fn measure(buffer: &[u8]) -> Result<usize, Error> {
                let fixed = buffer.get(TAG..).and_then(|rest| Self::read_from_prefix(rest).ok());
                fixed.map(|(fixed, _)| Self::SEALED + usize::from(fixed.length)).ok_or(Error::Malformed)
            }
        }
    )*};
}

sealed!(Request, Reply);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Handle, Op};

    #[test]
    fn a_change_to_any_bit_of_a_message_is_noticed() {
        let (key, mut request, mut reply) = (Key([1, 2]), [0; Request::SEALED + 3], [0; Reply::SEALED + 2]);
        let asked = key.seal_request(Request::new(Op::Post, Handle(7), 0), b"abc", &mut request).unwrap();
        key.seal_reply(asked, Reply::default(), b"de", &mut reply).unwrap();
        let is_request =
            |bytes: &[u8]| Request::split(bytes).is_ok_and(|(tag, it, rest)| key.has_sealed(tag, &it, rest));
        let is_reply = |bytes: &[u8]| key.open_reply(asked, bytes).is_ok();
        for (message, accepts) in [(&mut request[..], &is_request as &dyn Fn(&[u8]) -> bool), (&mut reply, &is_reply)] {
            assert!(accepts(message));
            for bit in 0..message.len() * 8 {
                message[bit / 8] ^= 1 << (bit % 8);
                assert!(!accepts(message), "bit {bit}");
                message[bit / 8] ^= 1 << (bit % 8);
            }
        }
        assert_eq!(key.open_reply([asked[0], !asked[1]], &reply), Err(Error::Forged));
        assert_eq!(Key([1, 3]).open_reply(asked, &reply), Err(Error::Forged));
    }
}
