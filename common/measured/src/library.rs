//! Checks a library inside the enclave. Its files are not measured, since its publisher may replace them.

use alloc::string::String;
use alloc::vec::Vec;

use cloister_boot::{Boot, Bytes, Content};
use cloister_signed::{Hash, Kind, SIGNATURE, Statement};
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Refusal;

/// In the DER form of a key of 3072 bits, how much comes before the PKCS#1 structure.
const KEY_WRAPPING: usize = 24;

/// A library that a manifest takes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Library {
    /// The fingerprint of its publisher's key.
    pub signer: Hash,
    /// How its canonical manifest starts: the lines with `version` and `name`.
    pub heading: String,
    /// The lowest security version to accept.
    pub lowest_version: u32,
    /// The folder that its files lie in.
    pub folder: Bytes,
}

impl Library {
    pub(crate) fn holds(&self, path: &[u8]) -> bool {
        let folder = self.folder.strip_suffix(b"/").unwrap_or(&self.folder);
        path.strip_prefix(folder).is_some_and(|rest| rest.first().is_none_or(|&byte| byte == b'/'))
    }

    /// Checks that the signed file with this index is a release of the library, and that the tree shows all of it.
    pub(crate) fn check(&self, boot: &Boot, index: usize) -> Result<(), Refusal> {
        let shown = boot.tree.iter().filter_map(|entry| match &entry.content {
            Content::Trusted { signed, node } if *signed == index => Some((&entry.path, node)),
            _ => None,
        });
        let mut shown: Vec<_> = shown.collect();
        shown.sort_by_key(|&(path, _)| path);
        let is_release = |statement: Statement| {
            // Links on the way to the folder are for the application to make.
            let mounts = statement.mounts.iter();
            let mounts = mounts.filter(|mount| self.holds(&mount.guest) || !matches!(mount.node.kind, Kind::Link(_)));
            self.security_version(&statement.manifest).is_some_and(|version| version >= self.lowest_version)
                && shown.iter().all(|(path, _)| self.holds(path))
                && mounts.map(|mount| (&mount.guest, &mount.node)).eq(shown.iter().copied())
        };
        let is_good = boot.signed.get(index).and_then(|signed| self.verify(&signed.front)).is_some_and(is_release);
        is_good.then_some(()).ok_or_else(|| Refusal::Library(String::from_utf8_lossy(&self.folder).into()))
    }

    /// The statement in the start of a signed file, if the publisher signed it.
    fn verify(&self, front: &[u8]) -> Option<Statement> {
        let (message, signature) = front.split_last_chunk::<SIGNATURE>()?;
        let statement = Statement::decode(message).ok()?;
        let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, statement.signer.get(KEY_WRAPPING..)?);
        let is_signed = Sha256::digest(&statement.signer) == self.signer && key.verify(message, signature).is_ok();
        is_signed.then_some(statement)
    }

    /// The version in the canonical manifest of this library, whose only other key above its tables is that one.
    fn security_version(&self, manifest: &str) -> Option<u32> {
        match manifest.strip_prefix(&self.heading)?.lines().next() {
            None | Some("") => Some(0),
            Some(line) => line.strip_prefix("security-version = ")?.parse().ok(),
        }
    }
}
