//! Keys, and sealing messages with them.

use alloc::vec::Vec;

use cloister_aead::with_vectors;
use ed25519_compact::x25519::{PublicKey, SecretKey};
use hkdf::Hkdf;
use sha2::Sha256;
use zeroize::Zeroizing;

use crate::LABEL;

/// An X25519 public key.
pub type Public = [u8; 32];

/// A secret of 256 bits, from which others are derived.
#[derive(Clone)]
pub struct Key(pub Zeroizing<[u8; 32]>);

impl Key {
    /// The key that `material` gives for the purpose which `context` names.
    #[expect(clippy::expect_used, reason = "HKDF refuses only an output of more than 255 blocks")]
    pub fn derive(material: &[u8], context: &[u8]) -> Self {
        let mut key = Zeroizing::new([0; _]);
        Hkdf::<Sha256>::new(Some(&LABEL), material).expand(context, &mut *key).expect("it is one block");
        Self(key)
    }

    /// Encrypts `message`, and binds it to `context`. `salt` is random, and gives each message a key of its own.
    #[expect(clippy::expect_used, reason = "AES-GCM refuses only a message of 64 GiB")]
    pub fn seal(&self, salt: [u8; 32], context: &[u8], message: &[u8]) -> Vec<u8> {
        let (Self(key), mut text) = (Self::derive(&*self.0, &salt), message.to_vec());
        let tag =
            with_vectors(|vectors| cloister_aead::Key::new(vectors, &key).seal(vectors, [0; _], context, &mut text));
        [&salt[..], &text, &tag.expect("the message is short")].concat()
    }

    /// The message that was sealed with this key and `context`.
    pub fn open(&self, context: &[u8], sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (salt, rest) = sealed.split_first_chunk::<32>()?;
        let (text, &tag) = rest.split_last_chunk()?;
        let (Self(key), mut text) = (Self::derive(&*self.0, salt), Zeroizing::new(text.to_vec()));
        with_vectors(|vectors| cloister_aead::Key::new(vectors, &key).open(vectors, [0; _], context, &mut text, tag))
            .ok()?;
        Some(text)
    }
}

/// An X25519 key.
pub struct KeyPair {
    secret: SecretKey,
    /// Its public half.
    pub public: Public,
}

impl KeyPair {
    /// The key with these random bytes.
    #[expect(clippy::expect_used, reason = "a clamped multiple of the base point is never zero")]
    pub fn new(secret: [u8; 32]) -> Self {
        let secret = SecretKey::new(secret);
        Self { public: *secret.recover_public_key().expect("every secret has a public key"), secret }
    }

    /// What this key and the peer's both lead to. There is nothing for a peer of small order.
    pub(crate) fn agree(&self, peer: &Public) -> Option<Zeroizing<[u8; 32]>> {
        PublicKey::new(*peer).dh(&self.secret).ok().map(|shared| Zeroizing::new(*shared))
    }
}
