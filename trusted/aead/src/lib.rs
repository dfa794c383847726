//! AES-256-GCM for all trusted code.
//!
//! The cipher is `ring`'s, which uses AVX where the processor has it. The kernel runs with the upper halves of the
//! program's vector registers still in the processor, so each use needs a [`Vectors`], and one serves a whole batch:
//!
//! ```
//! use cloister_aead::{Key, with_vectors};
//!
//! let mut message = *b"secret";
//! with_vectors(|vectors| {
//!     let key = Key::new(vectors, &[7; 32]);
//!     let tag = key.seal(vectors, [0; 12], b"context", &mut message)?;
//!     key.open(vectors, [0; 12], b"context", &mut message, tag)
//! })?;
//! assert_eq!(&message, b"secret");
//! # Ok::<(), cloister_aead::Refused>(())
//! ```
//!
//! An image that links this crate passes `section.ld` to the linker. The first key that is made executes CPUID.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

#[cfg(test)]
mod tests;
mod vectors;

use alloc::boxed::Box;
use core::mem::MaybeUninit;

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, UnboundKey};
use zeroize::Zeroize;

pub use crate::vectors::{Vectors, with_vectors};

/// What makes each message under one key different. The caller must never use one twice.
pub type Nonce = [u8; 12];
/// What authenticates a message.
pub type Tag = [u8; 16];

/// More stack than expanding a key takes.
const EXPANSION_STACK: usize = 16 << 10;

/// A message is not authentic, or is longer than GCM's 64 GiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refused;

/// An expanded key. It stays in one place in memory, which is wiped when it is dropped.
pub struct Key(Box<MaybeUninit<LessSafeKey>>);

impl Key {
    /// The length of a key, in bytes.
    pub const SIZE: usize = 32;

    /// Expands a key. The caller wipes `bytes`.
    pub fn new(_: &Vectors, bytes: &[u8; Self::SIZE]) -> Self {
        let key = Self::expand(bytes);
        // `ring` returns the expanded key by value, through several frames.
        zeroize::zeroize_stack::<EXPANSION_STACK>();
        key
    }

    #[inline(never)]
    #[expect(clippy::expect_used, reason = "only a wrong length fails")]
    fn expand(bytes: &[u8; Self::SIZE]) -> Self {
        let key = UnboundKey::new(&AES_256_GCM, bytes).expect("AES-256 takes 32 bytes");
        Self(Box::new(MaybeUninit::new(LessSafeKey::new(key))))
    }

    fn expanded(&self) -> &LessSafeKey {
        // SAFETY: `expand` filled it, and only `drop` empties it.
        unsafe { self.0.assume_init_ref() }
    }

    /// Encrypts `message` in place. The tag also covers `context`.
    pub fn seal(&self, _: &Vectors, nonce: Nonce, context: &[u8], message: &mut [u8]) -> Result<Tag, Refused> {
        let nonce = ring::aead::Nonce::assume_unique_for_key(nonce);
        let tag = self.expanded().seal_in_place_separate_tag(nonce, Aad::from(context), message);
        tag.ok().and_then(|tag| tag.as_ref().try_into().ok()).ok_or(Refused)
    }

    /// Decrypts `message` in place. If it is not what was sealed, it is filled with zeros.
    pub fn open(&self, _: &Vectors, nonce: Nonce, context: &[u8], message: &mut [u8], tag: Tag) -> Result<(), Refused> {
        let nonce = ring::aead::Nonce::assume_unique_for_key(nonce);
        let opened = self.expanded().open_in_place_separate_tag(nonce, Aad::from(context), tag.into(), message, 0..);
        opened.map(drop).map_err(|_| Refused)
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        const { assert!(!core::mem::needs_drop::<LessSafeKey>()) };
        self.0.zeroize();
    }
}
