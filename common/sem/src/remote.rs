//! How an application in an enclave of its own gets a session, and uses it over a stream that it does not trust.
//!
//! The application makes a report for the semaphore enclave, with random data. A report's MAC can be computed only by the
//! processor and by the enclave that it is for. So the application sends the report *without* its MAC, which is then a
//! secret that it shares with that enclave alone, and that proves each to the other.
//!
//! ```text
//! application -> enclave   the report's body and key id, derive(MAC, "offer")
//! enclave -> application   session, nonce, instance
//! key = derive(MAC, "session", answer)
//! ```
//!
//! The nonce makes the key new even if the host replays the offer. The first sealed reply confirms it.

use cloister_sgx_abi::{Report, ReportBody};
use zerocopy::IntoBytes;

use crate::{Key, SessionId};

/// How the data of such a report starts. The MAC of a report that was made for another purpose may be public.
pub const LABEL: [u8; 32] = *b"Cloister semaphore session key 1";

numbered! {
    /// What a frame holds. The service answers each with one of the same kind.
    pub enum Kind {
        /// Nothing: the enclave's `ReportBody`, whose attributes a report for it needs.
        Describe,
        /// An [`Offer`]: an [`Answer`]. The session lasts as long as the connection.
        Attest,
        /// A sealed request: a sealed reply, and in `rings` what to sleep on.
        Call,
        /// A handle, and `rings`: nothing, once its bell has rung since.
        Listen,
    }
}

plain! {
    /// What comes before the bytes of a frame.
    pub struct Frame {
        /// A [`Kind`].
        pub kind: u8,
        /// Zero, or an [`Error`](crate::Error). It is the host's word.
        pub error: u8,
        /// The bytes that follow.
        pub length: u16,
        /// See [`Kind`].
        pub rings: u32,
    }
}

plain! {
    /// A report, with a proof in place of its MAC.
    pub struct Offer {
        /// Who the application is.
        pub body: ReportBody,
        /// What the enclave needs to get its report key.
        pub key_id: [u8; 32],
        /// Shows that the sender knows the MAC.
        pub proof: [u64; 2],
    }
}

impl Offer {
    /// The offer for a report, and the secret that it holds back.
    pub fn new(report: &Report) -> (Self, Key) {
        let secret: Key = zerocopy::transmute!(report.mac);
        (Self { body: report.body, key_id: report.key_id, proof: secret.derive(b"offer   ", &[]).0 }, secret)
    }
}

plain! {
    /// The enclave's half.
    pub struct Answer {
        /// The new session.
        pub session: SessionId,
        /// Random.
        pub nonce: [u8; 16],
        /// Tells this enclave from every other.
        pub instance: [u8; 16],
    }
}

impl Answer {
    /// The session's key.
    pub fn key(&self, secret: &Key) -> Key {
        secret.derive(b"session ", &[self.as_bytes()])
    }
}
