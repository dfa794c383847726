//! Sealing messages, in sequence.

use alloc::vec::Vec;

use cloister_aead::{Key, Nonce, Tag, with_vectors};
use zeroize::Zeroizing;

use crate::mailbox::MESSAGE;
use crate::{Broken, Mailbox, Shared, Side};

/// The key of one channel. It comes from a handshake, or is made at random and sent over another channel.
///
/// Each side must make only one [`Channel`] from it, since each counts its nonces from zero.
pub type Secret = Zeroizing<[u8; Key::SIZE]>;

/// One side of a mailbox that holds only ciphertext. It must alternate between sending and receiving.
pub struct Channel<M> {
    mailbox: Mailbox<M>,
    key: Key,
    /// How many messages have passed, either way. It is never sent, so the host has no say in it.
    pub(crate) sequence: u64,
}

impl<M: Shared> Channel<M> {
    /// How much larger than the longest message the memory must be.
    pub const OVERHEAD: usize = MESSAGE + size_of::<Tag>();

    /// Protects `mailbox` with `secret`.
    pub fn new(mailbox: Mailbox<M>, secret: Secret) -> Self {
        Self { mailbox, key: with_vectors(|vectors| Key::new(vectors, &secret)), sequence: 0 }
    }

    /// Sends `message`, which is encrypted where it is, before the host can see or change it.
    pub fn send(&mut self, message: &mut [u8]) -> Result<(), Broken> {
        let tag = self.seal(message)?;
        self.mailbox.post([message, &tag])
    }

    /// Sends `message` and then receives in its place. On a busy machine that takes one exit, where the two calls take two.
    pub fn exchange(&mut self, message: &mut Vec<u8>) -> Result<(), Broken> {
        let tag = self.seal(message)?;
        self.mailbox.post_and_linger([message, &tag])?;
        self.receive(message)
    }

    /// Waits for the peer's next message, and replaces the contents of `message` with it. If it fails, that is empty.
    pub fn receive(&mut self, message: &mut Vec<u8>) -> Result<(), Broken> {
        let opened = self.mailbox.collect(message).and_then(|()| self.open(message));
        message.truncate(opened.unwrap_or(0));
        opened.map(drop)
    }

    fn seal(&mut self, message: &mut [u8]) -> Result<Tag, Broken> {
        let nonce = self.next_nonce(self.mailbox.side);
        with_vectors(|vectors| self.key.seal(vectors, nonce, &[], message)).map_err(|_| Broken::Length)
    }

    /// Decrypts our own copy of a message, and returns its length without the tag.
    fn open(&mut self, sealed: &mut [u8]) -> Result<usize, Broken> {
        let (body, &mut tag) = sealed.split_last_chunk_mut().ok_or(Broken::Length)?;
        let nonce = self.next_nonce(if self.mailbox.side == Side::Caller { Side::Callee } else { Side::Caller });
        with_vectors(|vectors| self.key.open(vectors, nonce, &[], body, tag)).map_err(|_| Broken::Message)?;
        Ok(body.len())
    }

    fn next_nonce(&mut self, sender: Side) -> Nonce {
        let mut nonce = Nonce::default();
        nonce[0] = sender as u8;
        nonce[4..].copy_from_slice(&self.sequence.to_le_bytes());
        // At a message a nanosecond, it would take centuries to wrap.
        self.sequence += 1;
        nonce
    }
}
