//! Opens a signed file, and checks its signature.

use std::fs::File;
use std::path::{Path, PathBuf};

use cloister_manifest::{Access, Manifest, Node, Signer, Tree};
use cloister_signed::{Hash, Kind, Mount, Statement};

use crate::draft::BLANK;
use crate::envelope::{Envelope, FileHeap};
use crate::{Error, Fault, Fingerprint, SignedEnclave, as_bytes, as_path};

/// A heap up to this length is checked before a run. Whoever reads a longer one finds its damage.
pub(crate) const SMALL_HEAP: u64 = 4 << 20;

/// A file whose signature is good. Its heap may have changed, and still can, so whatever is read there needs checking.
#[derive(Debug)]
pub struct Signed {
    /// Where it was opened.
    pub path: PathBuf,
    /// The version of its format.
    pub format: u32,
    /// Who signed it.
    pub signer: Fingerprint,
    /// The manifest, in its canonical form.
    pub manifest: Manifest,
    /// What was signed for each trusted path and each link of the manifest, parents before children.
    pub mounts: Vec<Mount>,
    /// The enclave that runs it on SGX.
    pub enclave: Option<SignedEnclave>,
    /// The header, the statement and the signature.
    pub front: Vec<u8>,
    pub(crate) heap: FileHeap,
    pub(crate) heap_hash: Hash,
}

impl Signed {
    /// Opens the file at `path`, which `signer` must have signed. With no `signer`, anyone may have.
    pub fn open(path: &Path, signer: Option<&Signer>) -> Result<Self, Error> {
        Self::check(path, signer.map(Fingerprint::of).transpose()?).map_err(|fault| fault.of(path))
    }

    /// Checks the rest of the file, if that is quick.
    pub fn check_if_small(&self) -> Result<(), Error> {
        if self.heap.length <= SMALL_HEAP { self.check_rest().map_err(|fault| fault.of(&self.path)) } else { Ok(()) }
    }

    /// Checks the heap and the enclave's image.
    pub(crate) fn check_rest(&self) -> Result<(), Fault> {
        self.enclave.iter().try_for_each(SignedEnclave::check_image)?;
        self.heap.check(&self.heap_hash)
    }

    /// The same file, unless its security version is below `lowest`.
    pub fn at_least(self, lowest: u32) -> Result<Self, Error> {
        let found = self.manifest.security_version;
        if found < lowest { Err(Fault::TooOld { found, lowest }.of(&self.path)) } else { Ok(self) }
    }

    /// The open file.
    pub fn file(&self) -> &File {
        &self.heap.file
    }

    /// Where the heap starts in the file.
    pub fn heap_start(&self) -> u64 {
        self.heap.start
    }

    fn check(path: &Path, expected: Option<Fingerprint>) -> Result<Self, Fault> {
        let envelope = Envelope::read(path)?;
        if !envelope.signer.verifies(&envelope.message, &envelope.signature) {
            return Err(if envelope.signature == BLANK { Fault::Draft } else { Fault::Edited });
        }
        let signer = envelope.signer.fingerprint();
        if let Some(expected) = expected.filter(|&expected| expected != signer) {
            return Err(Fault::OtherSigner { found: signer, expected });
        }
        Self::accept(path, envelope)
    }

    /// Checks all but the signature and the heap.
    pub(crate) fn accept(path: &Path, envelope: Envelope) -> Result<Self, Fault> {
        envelope.check_length()?;
        let (enclave, format) = (SignedEnclave::of(&envelope)?, envelope.statement.version());
        let (signer, front) = (envelope.signer.fingerprint(), [envelope.message, envelope.signature].concat());
        let Envelope { statement: Statement { manifest, mounts, heap_hash, .. }, heap, .. } = envelope;
        let manifest = Manifest::parse(&manifest, "/".as_ref()).map_err(|error| Fault::Manifest(error.into()))?;
        if !agree(&manifest, &mounts) {
            return Err(Fault::Malformed);
        }
        Ok(Self { path: path.into(), format, signer, manifest, mounts, enclave, front, heap, heap_hash })
    }
}

/// Whether the manifest names its publishers itself, and `mounts` are exactly its trusted paths and its links. So what
/// a reader of the manifest sees is all that was signed.
fn agree(manifest: &Manifest, mounts: &[Mount]) -> bool {
    let tree = Tree::of(manifest);
    let is_listed = |mount: &Mount| match (tree.get(as_path(&mount.guest)), &mount.node.kind) {
        (Some(Node::Link(listed)), Kind::Link(target)) => as_bytes(listed) == target,
        (Some(Node::Host(host, Access::Trusted)), Kind::File(_) | Kind::Folder(_)) => as_bytes(host) == mount.host,
        _ => false,
    };
    mounts.len() == manifest.files.trusted.len() + manifest.files.links.len()
        && mounts.iter().all(is_listed)
        && manifest.libraries.iter().all(|library| matches!(library.signer, Signer::Fingerprint(_)))
}
