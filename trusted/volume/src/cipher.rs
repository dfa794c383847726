//! All of the cryptography: AES-256-GCM, under keys that are derived with HMAC-SHA-256.
//!
//! Whoever opens a volume draws a random salt, derives a key from it, and counts nonces from zero. No count is ever
//! read from the disk to be continued, so no crash, copy or rollback can bring a key and a nonce together twice.

use alloc::boxed::Box;

pub use cloister_aead::Tag;
use cloister_aead::{Nonce, Vectors, with_vectors};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use zeroize::Zeroizing;

use crate::device::Machine;
use crate::prelude::*;

/// How many messages one derived key seals: 64 GiB, which is far inside GCM's limits.
const MESSAGES_PER_SALT: u32 = 1 << 24;
/// More stack than computing an HMAC takes.
const HMAC_STACK: usize = 8 << 10;
/// How many derived keys are kept for reading.
const KEPT_KEYS: usize = 256;

/// Random bytes that tell one volume, key or checkpoint from all others.
pub type Salt = [u8; 16];

/// A volume's key. It stays in one place in memory, which is wiped when it is dropped.
pub struct Key(Box<Zeroizing<[u8; 64]>>);

impl Key {
    /// The length of a key, in bytes.
    pub const SIZE: usize = 32;

    /// Copies a key. The caller wipes `bytes`.
    pub fn new(bytes: &[u8; Self::SIZE]) -> Self {
        // HMAC pads its key with zeros to this length.
        let mut padded = Box::new(Zeroizing::new([0; 64]));
        padded[..Self::SIZE].copy_from_slice(bytes);
        Self(padded)
    }

    /// A value that only a holder of the key can compute. No purpose holds a NUL.
    pub(crate) fn derive(&self, volume: &Salt, purpose: &str, inputs: &[&[u8]]) -> [u8; 32] {
        let value = self.authenticate(volume, purpose, inputs);
        // HMAC leaves the padded key there, and states that are as good as the key.
        zeroize::zeroize_stack::<HMAC_STACK>();
        value
    }

    #[inline(never)]
    fn authenticate(&self, volume: &Salt, purpose: &str, inputs: &[&[u8]]) -> [u8; 32] {
        let mut mac = Hmac::<Sha256>::new((&**self.0).into());
        [purpose.as_bytes(), &[0], volume].iter().chain(inputs).for_each(|part| mac.update(part));
        mac.finalize().into_bytes().into()
    }
}

/// What opens one ciphertext, and no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Seal {
    pub salt: Salt,
    pub count: U32,
    pub tag: Tag,
}

/// The salt that new messages get, and the first count that is unused.
struct Sealing {
    salt: Salt,
    next: u32,
}

pub struct Cipher {
    key: Key,
    pub volume: Salt,
    machine: Arc<dyn Machine>,
    sealing: Mutex<Sealing>,
    opening: Mutex<BTreeMap<Salt, Arc<cloister_aead::Key>>>,
}

impl Cipher {
    pub fn new(key: Key, volume: Salt, machine: Arc<dyn Machine>) -> Self {
        let sealing = Mutex::new(Sealing { salt: new_salt(&*machine), next: 0 });
        Self { key, volume, machine, sealing, opening: Mutex::default() }
    }

    pub fn derive(&self, purpose: &str, inputs: &[&[u8]]) -> [u8; 32] {
        self.key.derive(&self.volume, purpose, inputs)
    }

    fn aead(&self, vectors: &Vectors, salt: &Salt) -> Arc<cloister_aead::Key> {
        let mut keys = self.opening.lock();
        if keys.len() > KEPT_KEYS {
            keys.clear();
        }
        let make = || Arc::new(cloister_aead::Key::new(vectors, &Zeroizing::new(self.derive("seal", &[salt]))));
        keys.entry(*salt).or_insert_with(make).clone()
    }

    /// Takes nonces that nobody else will get.
    fn take_counts(&self, messages: usize) -> Result<(Salt, Range<u32>)> {
        let messages = u32::try_from(messages).ok().filter(|&messages| messages <= MESSAGES_PER_SALT);
        let messages = messages.ok_or(Error::Refused(Errno::EINVAL))?;
        let mut sealing = self.sealing.lock();
        if sealing.next + messages > MESSAGES_PER_SALT {
            *sealing = Sealing { salt: new_salt(&*self.machine), next: 0 };
        }
        sealing.next += messages;
        Ok((sealing.salt, sealing.next - messages..sealing.next))
    }

    /// Encrypts each block of `bytes` in place. The seals have one salt, and counts that follow each other.
    pub fn seal(&self, context: &[u8], bytes: &mut [u8]) -> Result<Vec<Seal>> {
        let (salt, counts) = self.take_counts(bytes.len().div_ceil(BLOCK_SIZE))?;
        with_vectors(|vectors| {
            let aead = self.aead(vectors, &salt);
            let seal = |(block, count): (&mut [u8], u32)| {
                let tag =
                    aead.seal(vectors, nonce(count), context, block).map_err(|_| Error::Refused(Errno::EINVAL))?;
                Ok(Seal { salt, count: count.into(), tag })
            };
            bytes.chunks_mut(BLOCK_SIZE).zip(counts).map(seal).collect()
        })
    }

    /// Decrypts `bytes` in place, if they are what `seal` was made for.
    pub fn open(&self, seal: &Seal, context: &[u8], bytes: &mut [u8]) -> Result<()> {
        self.open_each(context, [(seal, bytes)])
    }

    /// Opens a batch of messages, up to the first that is damaged.
    pub fn open_each<'a>(
        &self,
        context: &[u8],
        batch: impl IntoIterator<Item = (&'a Seal, &'a mut [u8])>,
    ) -> Result<()> {
        let mut last = None;
        with_vectors(|vectors| {
            batch.into_iter().try_for_each(|(seal, bytes)| {
                last.take_if(|(salt, _)| *salt != seal.salt);
                let (_, aead) = last.get_or_insert_with(|| (seal.salt, self.aead(vectors, &seal.salt)));
                aead.open(vectors, nonce(seal.count.get()), context, bytes, seal.tag).map_err(|_| Error::Damaged)
            })
        })
    }

    /// Fills `envelope`, which is at most a block, with a seal and then `message`, padded and encrypted.
    pub fn wrap(&self, context: &[u8], message: &[u8], envelope: &mut [u8]) -> Result<()> {
        let (seal, body) = envelope.split_at_mut(size_of::<Seal>());
        body[..message.len()].copy_from_slice(message);
        body[message.len()..].fill(0);
        seal.copy_from_slice(self.seal(context, body)?.as_bytes());
        Ok(())
    }

    /// The padded message in an envelope. Nothing but `context` says that it is the one that was wanted.
    pub fn unwrap<'a>(&self, context: &[u8], envelope: &'a mut [u8]) -> Result<&'a [u8]> {
        let (seal, body) = Seal::mut_from_prefix(envelope).map_err(|_| Error::Damaged)?;
        self.open(seal, context, body)?;
        Ok(body)
    }
}

pub fn new_salt(machine: &dyn Machine) -> Salt {
    let mut salt = Salt::default();
    machine.random(&mut salt);
    salt
}

fn nonce(count: u32) -> Nonce {
    let mut nonce = [0; 12];
    nonce[..4].copy_from_slice(&count.to_le_bytes());
    nonce
}
