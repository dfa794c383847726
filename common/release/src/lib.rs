//! What an enclave and its key server say to each other. `docs/key-release.md` describes the protocol.
//!
//! The host carries every message, so none rests on TLS. The enclave knows the server by a measured X25519 key, and the
//! server knows the enclave by a quote that covers a key which was made inside it.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod cipher;
mod secrets;
#[cfg(test)]
mod tests;
mod witness;

use alloc::string::String;
use alloc::vec::Vec;

pub use cipher::{Key, KeyPair, Public};
pub use secrets::{Application, Kind, Order, Quoter, Release, Secret, fetch};
use serde::{Deserialize, Serialize};
pub use witness::{State, Step, Testimony, Witness};

/// What starts the data of a report that asks for secrets. An enclave's programs must not be able to make such a report.
pub const LABEL: [u8; 32] = *b"Cloister key release, version 1\0";

/// The most bytes that a secret may have.
pub const MAX_SECRET: usize = 64 << 10;
/// The most secrets that one application may ask for.
pub const MAX_SECRETS: usize = 64;

/// From the enclave.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Asks for a challenge.
    Challenge,
    /// Asks for secrets.
    Release(Application),
    /// Tells of a volume's state.
    Witness(Testimony),
}

/// From the server.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// Bytes that one quote must cover, soon.
    Challenge(Vec<u8>),
    /// The secrets.
    Released(Release),
    /// A sealed acknowledgement of one [`Testimony`].
    Witnessed(Vec<u8>),
    /// The challenge is used or too old, and another may serve.
    Stale(String),
    /// Why the server will not. The host could forge this, but it can deny service anyway.
    Refused(String),
}

/// Why the enclave did not get what it asked for. The words may be the host's.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// No answer came.
    #[error("{}", printable(.0))]
    Unreachable(String),
    /// The answer was no.
    #[error("the key server refused: {}", printable(.0))]
    Refused(String),
    /// The answer is not the key server's.
    #[error("the answer is not from the manifest's key server; check --key-server and `key-server.identity`")]
    Impostor,
}

/// A stranger's `words`, with escapes for whatever could steer a terminal or start a line.
pub fn printable(words: &str) -> String {
    let mut text = String::new();
    for letter in words.chars() {
        if matches!(letter, ' '..='~') { text.push(letter) } else { text.extend(letter.escape_debug()) }
    }
    text
}

/// The way from an enclave to its key server.
pub trait Carrier {
    /// Delivers an encoded [`Request`], and returns what claims to be the encoded [`Reply`].
    fn post(&self, request: Vec<u8>) -> Result<Vec<u8>, String>;

    /// Fills `buffer` with random bytes that the host does not know.
    fn random(&self, buffer: &mut [u8]);
}

fn ask(carrier: &impl Carrier, request: &Request) -> Result<Reply, Failure> {
    match decode(&carrier.post(encode(request)).map_err(Failure::Unreachable)?).ok_or(Failure::Impostor)? {
        Reply::Refused(reason) => Err(Failure::Refused(reason)),
        reply => Ok(reply),
    }
}

fn draw(carrier: &impl Carrier) -> [u8; 32] {
    let mut bytes = [0; _];
    carrier.random(&mut bytes);
    bytes
}

/// A message's bytes.
#[expect(clippy::expect_used, reason = "only a sequence of unknown length fails, and no message has one")]
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(message).expect("a message can be encoded")
}

/// The reverse of [`encode`].
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<T> {
    postcard::from_bytes(bytes).ok()
}

/// Checks the name of an application or a secret, which also serves as a file's name and in a URL.
pub fn check_name(name: &str) -> Result<(), &'static str> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    let is_valid = is_plain && name.len() <= 64 && name.starts_with(|first: char| first.is_ascii_alphanumeric());
    is_valid.then_some(()).ok_or("a name has up to 64 letters, digits and the marks ._- and starts with no mark")
}
