//! Carries a program's manifest and key to one Guardian, under its publisher's signature.
//!
//! | Bytes | Field |
//! |---|---|
//! | 8 | `GUARDED`, then the version |
//! | 32 | A public key that is used once |
//! | any | The manifest, in postcard's encoding, encrypted |
//! | 16 | Its tag |
//! | 64 | An Ed25519 signature of all the above |
//!
//! The program's key comes from X25519 between the one-time key and the Guardian's. All keys are kept in Ed25519's form.

use alloc::vec::Vec;

use ed25519_dalek::{PUBLIC_KEY_LENGTH, SIGNATURE_LENGTH, Signature, Signer};

use crate::{Cipher, Manifest, SigningKey, Tag, VerifyingKey};

/// The largest envelope. It has room for the tags of nearly 1 GiB.
pub const MAX_SIZE: usize = 4 << 20;
const MAGIC: &[u8; 7] = b"GUARDED";
const VERSION: u8 = 1;
/// No page has this index.
const NONCE: usize = usize::MAX;

/// Why an envelope did not open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Fault {
    #[error("its envelope is damaged")]
    Damaged,
    #[error("it is in version {0} of the format, which this Guardian does not know")]
    Version(u8),
    #[error("it was altered, or signed with another key")]
    Signature,
    #[error("it was adapted for another Guardian")]
    Recipient,
}

/// An envelope whose key is known, and whose manifest is still to come.
pub struct Draft {
    once: VerifyingKey,
    cipher: Cipher,
}

impl Draft {
    /// Starts an envelope for `guardian`. The bytes must be fresh.
    pub fn new(random: &[u8; 32], guardian: &VerifyingKey) -> Self {
        let secret = SigningKey::from_bytes(random);
        let once = secret.verifying_key();
        Self { once, cipher: agree(&secret, guardian, [&once, guardian]) }
    }

    /// The key for the body's pages.
    pub fn cipher(&self) -> &Cipher {
        &self.cipher
    }

    /// Makes the envelope.
    pub fn seal(self, manifest: &Manifest, signer: &SigningKey) -> Option<Vec<u8>> {
        let mut text = postcard::to_allocvec(manifest).ok()?;
        let tag = self.cipher.seal(NONCE, &mut text);
        let mut envelope = [&MAGIC[..], &[VERSION], self.once.as_bytes(), &text, &tag].concat();
        envelope.extend(signer.sign(&envelope).to_bytes());
        Some(envelope)
    }
}

/// The size of a manifest's envelope, unless it would be too large.
pub fn size(manifest: &Manifest) -> Option<usize> {
    let around = MAGIC.len() + size_of_val(&VERSION) + PUBLIC_KEY_LENGTH + size_of::<Tag>() + SIGNATURE_LENGTH;
    Some(around + postcard::to_allocvec(manifest).ok()?.len()).filter(|&size| size <= MAX_SIZE)
}

/// The manifest and the key for the body's pages.
pub fn open(envelope: &[u8], guardian: &SigningKey, signer: &VerifyingKey) -> Result<(Manifest, Cipher), Fault> {
    let (signed, signature) = envelope.split_last_chunk().ok_or(Fault::Damaged)?;
    let (&version, rest) = signed.strip_prefix(MAGIC).and_then(<[u8]>::split_first).ok_or(Fault::Damaged)?;
    if version != VERSION {
        return Err(Fault::Version(version));
    }
    signer.verify_strict(signed, &Signature::from_bytes(signature)).map_err(|_| Fault::Signature)?;

    let (once, rest) = rest.split_first_chunk().ok_or(Fault::Damaged)?;
    let (text, tag) = rest.split_last_chunk().ok_or(Fault::Damaged)?;
    let once = VerifyingKey::from_bytes(once).map_err(|_| Fault::Damaged)?;
    let cipher = agree(guardian, &once, [&once, &guardian.verifying_key()]);
    let mut text = text.to_vec();
    if !cipher.open(NONCE, &mut text, tag) {
        return Err(Fault::Recipient);
    }
    Ok((postcard::from_bytes(&text).map_err(|_| Fault::Damaged)?, cipher))
}

fn agree(ours: &SigningKey, theirs: &VerifyingKey, [once, guardian]: [&VerifyingKey; 2]) -> Cipher {
    let shared = theirs.to_montgomery().mul_clamped(ours.to_scalar_bytes());
    Cipher::derive(shared.as_bytes(), &[MAGIC, &[VERSION], once.as_bytes(), guardian.as_bytes()])
}
