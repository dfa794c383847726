//! What an enclave needs to prove itself to others, and the errands that the host's courier runs for it.

use alloc::string::String;
use alloc::vec::Vec;

use cloister_hostcall::Handle;
use serde::{Deserialize, Serialize};

use crate::Bytes;

/// Remote attestation, for one application.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Attestation {
    /// A stream socket. The kernel sends each [`Errand`] in a [frame](crate::frame), and gets an [`Outcome`] in another.
    pub courier: Option<Handle>,
    /// Where its secrets come from.
    pub key_server: Option<KeyServer>,
    /// The host names in its certificate. With none it has no certificate.
    pub tls_names: Vec<String>,
}

/// A key server, and what to get from it besides volumes' keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyServer {
    /// Its public key.
    pub identity: [u8; 32],
    /// What it calls the application.
    pub application: String,
    /// The secrets that become files.
    pub files: Vec<String>,
    /// Variables, each with the secret that is its value.
    pub variables: Vec<(Bytes, String)>,
}

/// Something that only the host can do.
#[derive(Debug, Serialize, Deserialize)]
pub enum Errand {
    /// Get the quoting enclave's TARGETINFO.
    Target,
    /// Have it turn this REPORT into a quote.
    Quote(Vec<u8>),
    /// Take this to the key server, and bring back its answer.
    Post(Vec<u8>),
}

/// What an errand brought, or why it failed.
pub type Outcome = Result<Vec<u8>, String>;
