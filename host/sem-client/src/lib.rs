//! Uses the semaphores of the semaphore enclave, which `cloister sem serve` keeps.
//!
//! ```no_run
//! use cloister_sem_client::{Client, Creation};
//!
//! let client = Client::connect(b"/tmp/cloister-sem-1000/sgx.socket", None)?;
//! let lock = client.open(b"/lock", Some(Creation { mode: 0o600, value: 1, is_exclusive: false }))?;
//! client.take(lock, None)?;
//! client.post(lock)?;
//! # Ok::<(), cloister_sem_client::Error>(())
//! ```
//!
//! A library that is preloaded into any program can build on it. No call uses the heap, `errno` or a signal handler, and
//! each may be made in a handler that interrupted another. A client on the host keeps no descriptor.

#![no_std]

mod board;
mod call;
mod fork;
pub mod local;
mod posix;
mod remote;
mod roaming;
mod session;
mod sets;
mod switchless;
mod sys;
mod wait;

use core::net::SocketAddr;

pub use board::{Futex, SharedBoard};
use cloister_sem_abi::local::Wish;
pub use cloister_sem_abi::{Error, Handle, Operation, SetStatus, flag, limit};
use cloister_sgx_abi::Measurement;
pub use fork::Fork;
pub use posix::Creation;
pub use roaming::{Claimed, Roaming};
pub use session::Call;
pub use sets::{Member, SetUsage};
pub use wait::{Clock, Deadline, Restart, Wait};

use crate::remote::Remote;
use crate::session::Own;

/// A process's way to one semaphore enclave. All its threads share it, and so do its [children](Client::before_fork).
///
/// Its session ends with the process, or when it is dropped. A process can have one for each service.
pub struct Client {
    link: Link,
    session: Own,
}

#[expect(clippy::large_enum_variant, reason = "there is no heap")]
enum Link {
    Host(local::Address, Roaming),
    Attested(Remote),
}

impl Client {
    /// Joins the service at this Unix socket, with the identity of the calling process, and maps its enclave.
    ///
    /// It fails unless the service is run by root, by the caller's own user or by `user`.
    pub fn connect(socket: &[u8], user: Option<u32>) -> Result<Self, Error> {
        let (address, session) = (local::Address::new(socket, user)?, Own::new()?);
        let greeting = address.join()?;
        let roaming = Roaming::map(&greeting).inspect_err(|_| {
            let _ = address.ask(Wish::Leave, greeting.welcome.grant.session, 0);
        })?;
        session.start(&greeting.welcome.grant);
        Ok(Self { link: Link::Host(address, roaming), session })
    }

    /// Joins the service at this TCP address from an application under `cloister run`, with its attested identity.
    ///
    /// It fails unless the enclave there has the measurement `enclave`, which the application must not take from its host.
    /// The client keeps up to two descriptors.
    pub fn attest(address: SocketAddr, enclave: &Measurement) -> Result<Self, Error> {
        let session = Own::new()?;
        let (grant, remote) = Remote::join(address, enclave)?;
        session.start(&grant);
        Ok(Self { link: Link::Attested(remote), session })
    }

    /// Tells this enclave from every other. A host can start two, so applications that must exclude each other compare it.
    pub fn instance(&self) -> [u8; 16] {
        match &self.link {
            Link::Host(_, roaming) => roaming.site().instance,
            Link::Attested(remote) => remote.instance,
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if let (Link::Host(address, _), Some(session)) = (&self.link, self.session.id()) {
            let _ = address.ask(Wish::Leave, session, 0);
        }
    }
}
