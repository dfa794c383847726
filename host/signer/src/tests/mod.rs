//! What the command cannot be made to do on cue: files that change under it, and signed files that it would never write.
//! The `signing` end-to-end test has the rest.

mod forged;
mod fuzz;
mod host_files;
mod sample;

use std::convert::Infallible;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cloister_signed::{Builder, Entry, Kind, Mount, Node, Statement};
use fastrand::Rng;
use rsa::rand_core::{TryCryptoRng, TryRng};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::{Error, Fault, PrivateKey};

static KEY: LazyLock<PrivateKey> = LazyLock::new(|| PrivateKey::generate(&mut Seeded(Rng::with_seed(1))).unwrap());

/// Makes the same key every time, so that a failure can be repeated.
struct Seeded(Rng);

impl TryCryptoRng for Seeded {}

impl TryRng for Seeded {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(self.0.u32(..))
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(self.0.u64(..))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        self.0.fill(bytes);
        Ok(())
    }
}

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src/tests/samples").join(name)
}

/// The fault for which a signed file was refused.
fn fault<T>(result: Result<T, Error>) -> Option<Fault> {
    result.err().map(|error| match error {
        Error::Refused { fault, .. } => fault,
        other => panic!("{other}"),
    })
}

fn folder(builder: &mut Builder<Vec<u8>>, entries: &[(&str, &Node)]) -> Node {
    let entries = entries.iter().map(|&(name, node)| Entry { name: name.into(), node: node.clone() }).collect();
    let kind = Kind::Folder(builder.folder(entries));
    builder.node(0o755, kind)
}

/// A signed file that holds whatever a test likes.
struct Forgery {
    statement: Statement,
    heap: Vec<u8>,
    scratch: TempDir,
}

impl Forgery {
    /// The library `name`, with the one folder /opt/lib that `build` makes.
    fn new(build: impl FnOnce(&mut Builder<Vec<u8>>) -> Node) -> Self {
        let mut builder = Builder::new(Vec::new());
        let mounts = vec![Mount { guest: "/opt/lib".into(), host: "/opt/lib".into(), node: build(&mut builder) }];
        let manifest = "version = 1\nname = 'name'\nfiles.trusted = ['/opt/lib']\n".into();
        let signer = KEY.public().der().into();
        let statement = Statement { signer, manifest, mounts, heap_length: 0, heap_hash: [0; 32], enclave: None };
        Self { statement, heap: builder.into_heap(), scratch: TempDir::new().unwrap() }
    }

    /// The bytes to sign, which vouch for the heap as it now is.
    fn message(&self) -> Vec<u8> {
        let (heap_length, heap_hash) = (self.heap.len() as u64, Sha256::digest(&self.heap).into());
        Statement { heap_length, heap_hash, ..self.statement.clone() }.encode().unwrap()
    }

    fn write(&self, message: &[u8], signature: &[u8]) -> PathBuf {
        let path = self.scratch.path().join("signed");
        fs::write(&path, [message, signature, &self.heap].concat()).unwrap();
        path
    }

    fn sign(&self) -> PathBuf {
        let message = self.message();
        self.write(&message, &KEY.sign(&message).unwrap())
    }
}
