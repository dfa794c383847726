//! The courier, which gets quotes for an enclave and carries its messages to the key server. It sees no secret.
//!
//! The kernel is not trusted here. It chooses no address: all that it can reach is the quoting service, and one route of the
//! servers that the user named.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use cloister_attestation::https::Replicas;
use cloister_attestation::{Aesm, model};
use cloister_boot::attestation::{Attestation, Errand, KeyServer, Outcome};
use cloister_boot::frame;
use cloister_sgx_abi::Report;
use cloister_sgx_model::Settings;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use zerocopy::{FromBytes, IntoBytes};

use crate::error::Step;
use crate::helper::Helper;
use crate::spawn::Child;
use crate::{Error, Platform};

/// How long a key server that has answered before may stay away.
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };

/// What the user asks for by way of remote attestation.
#[derive(Clone, Debug, Default)]
pub struct AttestationRequest {
    /// The URLs of the key server's replicas.
    pub key_servers: Vec<String>,
    /// The certificates to trust for them, in place of the system's.
    pub authority: Option<PathBuf>,
    /// What the manifest wants of the key server.
    pub secrets: Option<cloister_manifest::KeyServer>,
    /// The host names in the enclave's certificate.
    pub tls_names: Vec<String>,
    /// Where the quoting service listens, if not in the usual place.
    pub aesm_socket: Option<PathBuf>,
}

/// Why the flags for attestation do not fit the application.
#[derive(Debug, thiserror::Error)]
pub enum Unattestable {
    /// There is no enclave.
    #[error("{0} takes an enclave; choose --platform sgx or sgx-model")]
    NoEnclave(&'static str),
    /// There is no URL.
    #[error("the application gets its secrets from a key server; add --key-server URL")]
    NoServer,
    /// There is nothing to fetch.
    #[error(
        "--key-server needs a manifest with [key-server], which says what to fetch; add that, or leave the flag out"
    )]
    NoSecrets,
    /// The URL or the certificates are bad.
    #[error(transparent)]
    Client(#[from] cloister_attestation::https::Error),
}

impl AttestationRequest {
    /// Fails unless all of it can be done on `platform`.
    pub fn check(&self, platform: Platform) -> Result<(), Unattestable> {
        match (&self.secrets, &self.key_servers[..]) {
            (Some(_), _) if platform == Platform::Direct => Err(Unattestable::NoEnclave("a key server")),
            _ if platform == Platform::Direct && !self.tls_names.is_empty() => {
                Err(Unattestable::NoEnclave("attested TLS"))
            }
            (Some(_), []) => Err(Unattestable::NoServer),
            (None, [_, ..]) => Err(Unattestable::NoSecrets),
            _ => Ok(()),
        }
    }

    /// The courier of an enclave on `model`, or else on the machine's own processor.
    pub(crate) fn courier(
        &self,
        model: Option<Settings>,
        terms: &mut Attestation,
        child: &mut Child,
    ) -> Result<Helper, Error> {
        let replicas = self.secrets.as_ref().map(|_| Replicas::new(&self.key_servers, self.authority.as_deref()));
        let replicas = replicas.transpose().map_err(Unattestable::from)?;
        let courier = Courier { model, aesm: Aesm::new(self.aesm_socket.clone()), replicas, has_answered: false };
        let (ours, theirs) = UnixStream::pair().step("make the courier's socket")?;
        theirs.set_nonblocking(true).step("make the courier's socket")?;
        terms.courier = Some(child.give(theirs.into()));
        Ok(Helper { input: ours.into(), work: Box::new(|socket| courier.serve(&socket.into())) })
    }
}

/// What an enclave measures of `secrets` and `tls_names`.
pub(crate) fn terms(secrets: Option<&cloister_manifest::KeyServer>, tls_names: &[String]) -> Attestation {
    let key_server = secrets.map(|server| KeyServer {
        identity: server.identity.0,
        application: server.application.clone(),
        files: server.files.clone(),
        variables: server.variables.iter().map(|(variable, name)| (variable.clone().into(), name.clone())).collect(),
    });
    Attestation { courier: None, key_server, tls_names: tls_names.into() }
}

struct Courier {
    model: Option<Settings>,
    aesm: Aesm,
    replicas: Option<Replicas>,
    /// Until then, a failure is more likely a wrong URL than a restart.
    has_answered: bool,
}

impl Courier {
    fn serve(mut self, mut socket: &UnixStream) {
        while let Some(errand) = frame::read(|buffer| socket.read_exact(buffer).ok()) {
            let outcome = match errand {
                Errand::Target => self.target(),
                Errand::Quote(report) => self.quote(&report),
                Errand::Post(request) => self.post(&request, socket),
            };
            if frame::encode(&outcome).and_then(|bytes| socket.write_all(&bytes).ok()).is_none() {
                return;
            }
        }
    }

    fn target(&self) -> Outcome {
        match self.model {
            Some(_) => Ok(model::target().as_bytes().into()),
            None => self.aesm.target().map_err(|error| error.to_string()),
        }
    }

    fn quote(&self, report: &[u8]) -> Outcome {
        let report = Report::read_from_bytes(report).or(Err("the report is malformed"))?;
        match self.model {
            Some(Settings { secret, .. }) if cloister_sgx_model::is_report_for(&secret, &model::target(), &report) => {
                Ok(model::quote(&report.body))
            }
            Some(_) => Err("this machine did not make the report for its quoting enclave".into()),
            None => self.aesm.quote(&report).map_err(|error| error.to_string()),
        }
    }

    fn post(&mut self, request: &[u8], socket: &UnixStream) -> Outcome {
        let (replicas, start) = (self.replicas.as_ref().ok_or("the application has no key server")?, Instant::now());
        // A kernel that waits for an answer sends nothing, so news means that it has gone.
        let is_waiting = || poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&PAUSE)) == Ok(0);
        loop {
            match replicas.post(request) {
                Ok(reply) => {
                    self.has_answered = true;
                    return Ok(reply);
                }
                Err(_) if self.has_answered && start.elapsed() < PATIENCE && is_waiting() => {}
                Err(error) => return Err(error.to_string()),
            }
        }
    }
}
