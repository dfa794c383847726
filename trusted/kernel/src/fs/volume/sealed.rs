//! A volume's key, sealed by the processor. docs/sgx.md has the format.

use cloister_aead::{Tag, with_vectors};
use cloister_boot::volume::KEY_SIZE;
use cloister_platform::{Identity, Label, SealedTo};
use sha2::{Digest, Sha256};
use zerocopy::{FromBytes, Immutable, IntoBytes};
use zeroize::Zeroizing;

use crate::prelude::*;

const MAGIC: [u8; 16] = *b"Cloister sealed\n";
const VERSION: u32 = 1;

pub type KeyBytes = Zeroizing<[u8; KEY_SIZE]>;

/// What the file holds.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Sealed {
    magic: [u8; 16],
    version: [u8; 4],
    label: Label,
    key: [u8; KEY_SIZE],
    tag: Tag,
}

/// Whom a key is sealed to, and for what.
#[derive(Clone, Copy)]
pub struct Sealer<'a> {
    pub identity: &'a dyn Identity,
    pub holder: SealedTo,
    /// Where the volume is in the tree, so that the host cannot swap two.
    pub place: &'a [u8],
}

impl Sealer<'_> {
    /// Seals `key` under a label whose `name` is random. Each label seals one key, so the nonce can be fixed.
    pub fn seal(self, key: &KeyBytes, name: [u8; 32]) -> Result<Sealed, String> {
        let label = self.identity.label(name);
        let (wrapping, mut text) = (self.wrapping_key(&label)?, key.clone());
        let tag = with_vectors(|vectors| {
            cloister_aead::Key::new(vectors, &wrapping).seal(vectors, [0; _], self.place, &mut *text)
        });
        let tag = tag.map_err(|_| "its key cannot be sealed")?;
        Ok(Sealed { magic: MAGIC, version: VERSION.to_le_bytes(), label, key: *text, tag })
    }

    /// The key in a file's `bytes`.
    pub fn unseal(self, bytes: &[u8]) -> Result<KeyBytes, String> {
        let version = bytes.strip_prefix(&MAGIC).and_then(|rest| rest.first_chunk()).map(|&it| u32::from_le_bytes(it));
        if let Some(version) = version.filter(|&version| version > VERSION) {
            return Err(format!(
                "its sealed key has version {version}, and this enclave reads {VERSION}; use a newer one"
            ));
        }
        let sealed = Sealed::read_from_bytes(bytes).ok().filter(|_| version == Some(VERSION));
        let Sealed { label, key, tag, .. } = sealed.ok_or("its .seal file is damaged; restore that from a backup")?;
        let (wrapping, mut key) = (self.wrapping_key(&label)?, Zeroizing::new(key));
        let opened = with_vectors(|vectors| {
            cloister_aead::Key::new(vectors, &wrapping).open(vectors, [0; _], self.place, &mut *key, tag)
        });
        let other = if self.holder == SealedTo::Enclave { "enclave" } else { "signer or product" };
        opened.map(|()| key).map_err(|_| {
            format!("its key was sealed to another {other}, machine or folder; run what made it, where it was made")
        })
    }

    fn wrapping_key(self, label: &Label) -> Result<KeyBytes, String> {
        let key = self.identity.key(self.holder, label).map(Zeroizing::new).ok_or(
            "its key was sealed at a higher security version, of the application or the processor; upgrade that",
        )?;
        Ok(Zeroizing::new(Sha256::new_with_prefix(MAGIC).chain_update(&key).finalize().into()))
    }
}
