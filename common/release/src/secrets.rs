//! Releasing secrets.
//!
//! ```text
//! enclave -> server   order, challenge, A, quote(LABEL, SHA-256(order, challenge, A))
//! server -> enclave   B, the secrets under HKDF(X25519(a, S), X25519(a, B), that digest)
//! ```
//!
//! S is the server's identity, which the order names. A and B serve once.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::{Carrier, Failure, Key, KeyPair, LABEL, Public, Reply, Request, ask, decode, draw, encode};

/// How many challenges to try. One is lost if a replica dies between spending it and answering.
const ATTEMPTS: usize = 3;

/// What a secret is for. The server gives none for another purpose, so no program can read a volume's key as a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// A file or a variable.
    Value,
    /// A volume's key.
    Volume,
}

/// What an enclave wants, and from whom.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    /// The server's identity.
    pub server: Public,
    /// Whose policy it claims to meet.
    pub application: String,
    /// That application's secrets.
    pub secrets: Vec<(String, Kind)>,
}

/// One that was released.
pub struct Secret {
    /// Its bytes.
    pub value: Zeroizing<Vec<u8>>,
    /// Whether it is the key of a volume that the server has never heard of, and which may so be made.
    pub is_unused: bool,
}

/// An order with its evidence.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Application {
    /// What it wants.
    pub order: Order,
    /// The server's challenge.
    pub challenge: Vec<u8>,
    /// The key that the enclave made for this exchange.
    pub public: Public,
    /// A quote whose data is [`Application::report_data`].
    pub quote: Vec<u8>,
}

/// The answer to an [`Application`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Release {
    public: Public,
    sealed: Vec<u8>,
}

impl Application {
    /// What the quote must say.
    pub fn report_data(&self) -> [u8; 64] {
        let (mut data, digest) = ([0; _], Sha256::digest(encode(&(&self.order, &self.challenge, self.public))));
        data.copy_from_slice([LABEL, digest.into()].as_flattened());
        data
    }

    /// On the server, seals `secrets` for the enclave alone. `random` is fresh.
    pub fn grant(&self, identity: &KeyPair, secrets: &[Secret], random: [[u8; 32]; 2]) -> Option<Release> {
        let own = KeyPair::new(random[0]);
        let key = self.key([identity.agree(&self.public)?, own.agree(&self.public)?]);
        let parts: Vec<_> = secrets.iter().map(|secret| (&secret.value[..], secret.is_unused)).collect();
        Some(Release { public: own.public, sealed: key.seal(random[1], &own.public, &Zeroizing::new(encode(&parts))) })
    }

    fn receive(&self, own: &KeyPair, Release { public, sealed }: &Release) -> Option<Vec<Secret>> {
        let text = self.key([own.agree(&self.order.server)?, own.agree(public)?]).open(public, sealed)?;
        let parts: Vec<(&[u8], bool)> = decode(&text)?;
        let secret = |&(value, is_unused): &(&[u8], bool)| Secret { value: value.to_vec().into(), is_unused };
        (parts.len() == self.order.secrets.len()).then(|| parts.iter().map(secret).collect())
    }

    fn key(&self, [lasting, passing]: [Zeroizing<[u8; 32]>; 2]) -> Key {
        Key::derive(Zeroizing::new([*lasting, *passing]).as_flattened(), &self.report_data())
    }
}

/// A source of the enclave's own quotes.
pub trait Quoter {
    /// One with this data.
    fn quote(&self, data: &[u8; 64]) -> Result<Vec<u8>, String>;
}

/// In the enclave, gets the secrets of `order`, in its order.
pub fn fetch(outside: &(impl Carrier + Quoter), order: &Order) -> Result<Vec<Secret>, Failure> {
    let mut last = String::new();
    for _ in 0..ATTEMPTS {
        let Reply::Challenge(challenge) = ask(outside, &Request::Challenge)? else { return Err(Failure::Impostor) };
        let own = KeyPair::new(draw(outside));
        let mut application = Application { order: order.clone(), challenge, public: own.public, quote: Vec::new() };
        application.quote = outside.quote(&application.report_data()).map_err(Failure::Unreachable)?;
        match ask(outside, &Request::Release(application.clone()))? {
            Reply::Released(release) => return application.receive(&own, &release).ok_or(Failure::Impostor),
            Reply::Stale(reason) => last = reason,
            _ => return Err(Failure::Impostor),
        }
    }
    Err(Failure::Refused(last))
}
