//! Mutual local attestation between two enclaves of one identity, bound to an exchange of X25519 keys.
//!
//! ```text
//! caller -> callee   A, report(label, SHA-256("offer", A))
//! callee -> caller   B, report(label, SHA-256("answer", A, B))
//! secret = HKDF-SHA-256(salt: the answer's digest, key: X25519(a, b))
//! ```
//!
//! Each side expects its twin, so it aims its report at itself. The answer is fresh because it covers `A`. The host can
//! replay an offer to another callee, but that one's `B` gives a secret that nobody else has, so it never gets a message.

use alloc::vec::Vec;

use cloister_enclave_abi::HANDSHAKE_LABEL;
use cloister_sgx_abi::{Report, ReportBody};
use ed25519_compact::x25519::{PublicKey, SecretKey};
use hkdf::Hkdf;
use sha2::{Digest as _, Sha256};
use zerocopy::{FromBytes, IntoBytes};

use crate::{Broken, Channel, Mailbox, Secret, Shared};

type Public = [u8; PublicKey::BYTES];
type Digest = [u8; 32];

/// What a handshake needs of the processor.
pub trait Processor {
    /// This enclave's report for an enclave of the same measurement and attributes. Its data is [`HANDSHAKE_LABEL`] and
    /// then `digest`. The enclave must make no other report whose data starts with that label.
    fn vouch(&self, digest: &Digest) -> Report;

    /// Whether this processor made `report` for this enclave.
    fn is_authentic(&self, report: &Report) -> bool;

    /// Fills `buffer` with random bytes that the host does not know.
    fn random(&self, buffer: &mut [u8]);
}

/// A handshake that the caller has begun.
pub struct Offer<M> {
    mailbox: Mailbox<M>,
    own: Ephemeral,
    identity: ReportBody,
}

impl<M: Shared> Offer<M> {
    /// Leaves the first message in `mailbox`. The callee need not exist yet.
    pub fn post(processor: &impl Processor, mut mailbox: Mailbox<M>) -> Result<Self, Broken> {
        let own = Ephemeral::new(processor)?;
        let report = processor.vouch(&offer_digest(&own.public));
        mailbox.post([&own.public, report.as_bytes()])?;
        Ok(Self { mailbox, own, identity: report.body })
    }

    /// Waits for the answer. Only an enclave of our own identity can hold the other end of the channel.
    pub fn conclude(mut self, processor: &impl Processor) -> Result<Channel<M>, Broken> {
        let peer = Hello::collect(&mut self.mailbox)?;
        let digest = answer_digest(&self.own.public, &peer.public);
        peer.check(processor, &self.identity, &digest)?;
        Ok(Channel::new(self.mailbox, self.own.agree(&peer.public, &digest)?))
    }
}

/// Waits for an offer and answers it. Only an enclave of our own identity can hold the other end of the channel.
pub fn answer<M: Shared>(processor: &impl Processor, mut mailbox: Mailbox<M>) -> Result<Channel<M>, Broken> {
    let own = Ephemeral::new(processor)?;
    let peer = Hello::collect(&mut mailbox)?;
    let digest = answer_digest(&peer.public, &own.public);
    let report = processor.vouch(&digest);
    peer.check(processor, &report.body, &offer_digest(&peer.public))?;
    mailbox.post([&own.public, report.as_bytes()])?;
    Ok(Channel::new(mailbox, own.agree(&peer.public, &digest)?))
}

pub(crate) fn offer_digest(caller: &Public) -> Digest {
    Sha256::new_with_prefix("offer").chain_update(caller).finalize().into()
}

pub(crate) fn answer_digest(caller: &Public, callee: &Public) -> Digest {
    Sha256::new_with_prefix("answer").chain_update(caller).chain_update(callee).finalize().into()
}

/// Either message of a handshake, as it arrived.
pub(crate) struct Hello {
    pub public: Public,
    pub report: Report,
}

impl Hello {
    pub fn collect(mailbox: &mut Mailbox<impl Shared>) -> Result<Self, Broken> {
        let mut message = Vec::new();
        mailbox.collect(&mut message)?;
        let (&public, report) = message.split_first_chunk().ok_or(Broken::Length)?;
        Ok(Self { public, report: Report::read_from_bytes(report).map_err(|_| Broken::Length)? })
    }

    fn check(&self, processor: &impl Processor, own: &ReportBody, digest: &Digest) -> Result<(), Broken> {
        let body = &self.report.body;
        if !processor.is_authentic(&self.report) {
            return Err(Broken::Report);
        }
        // Every field but the data is compared, so that one which Intel defines later is too.
        if (ReportBody { report_data: own.report_data, ..*body }).as_bytes() != own.as_bytes() {
            return Err(Broken::Stranger);
        }
        if body.report_data.strip_prefix(&HANDSHAKE_LABEL) != Some(digest) {
            return Err(Broken::Exchange);
        }
        Ok(())
    }
}

/// A key pair that serves one handshake.
pub(crate) struct Ephemeral {
    secret: SecretKey,
    pub public: Public,
}

impl Ephemeral {
    pub fn new(processor: &impl Processor) -> Result<Self, Broken> {
        let mut secret = SecretKey::new([0; SecretKey::BYTES]);
        processor.random(&mut *secret);
        Ok(Self { public: *secret.recover_public_key().map_err(|_| Broken::Exchange)?, secret })
    }

    pub fn agree(self, peer: &Public, transcript: &Digest) -> Result<Secret, Broken> {
        let shared = PublicKey::new(*peer).dh(&self.secret).map_err(|_| Broken::Exchange)?;
        let mut secret = Secret::default();
        let derived = Hkdf::<Sha256>::new(Some(transcript), &*shared).expand(&HANDSHAKE_LABEL, &mut *secret);
        derived.map(|()| secret).map_err(|_| Broken::Exchange)
    }
}
