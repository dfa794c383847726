//! ChaCha20-Poly1305, which needs no vector registers and so leaves Linux's alone.

use chacha20poly1305::{AeadInOut, ChaCha20Poly1305, KeyInit, Nonce};
use hkdf::Hkdf;
use sha2::Sha256;

/// What authenticates a ciphertext.
pub type Tag = [u8; 16];

/// A key. Its holder must use each nonce for one plaintext only.
pub struct Cipher {
    aead: ChaCha20Poly1305,
    name: [u8; 32],
}

impl Cipher {
    /// The key that `secret` gives for one purpose.
    pub fn derive(secret: &[u8], purpose: &[&[u8]]) -> Self {
        let mut output = [[0; 32]; 2];
        // This fails only for outputs of several kilobytes.
        let _ = Hkdf::<Sha256>::new(None, secret).expand_multi_info(purpose, output.as_flattened_mut());
        let [key, name] = output;
        Self { aead: ChaCha20Poly1305::new(&key.into()), name }
    }

    /// Encrypts `bytes` in place.
    pub fn seal(&self, nonce: usize, bytes: &mut [u8]) -> Tag {
        // This fails only for 256 GiB.
        self.aead.encrypt_inout_detached(&widen(nonce), &[], bytes.into()).unwrap_or_default().into()
    }

    /// Decrypts `bytes` in place, if they are authentic.
    #[must_use]
    pub fn open(&self, nonce: usize, bytes: &mut [u8], tag: &Tag) -> bool {
        self.aead.decrypt_inout_detached(&widen(nonce), &[], bytes.into(), tag.into()).is_ok()
    }
}

impl PartialEq for Cipher {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

fn widen(nonce: usize) -> Nonce {
    let mut wide = Nonce::default();
    wide[..8].copy_from_slice(&nonce.to_le_bytes());
    wide
}
