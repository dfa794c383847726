//! Why the service, or a command to it, fails.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use cloister_sgx_driver::DEVICE_PATH;

/// Why the service, or a command to it, fails.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("the semaphore service cannot {step}: {source}")]
    System { step: &'static str, source: io::Error },
    #[error(
        "cannot open {DEVICE_PATH}: {0}; see `cloister doctor`, or try --platform sgx-model, which protects nothing"
    )]
    Device(io::Error),
    #[error("cannot build the semaphore enclave: {0}")]
    Build(String),
    #[error("cannot use {}: {source}; choose another place with --socket", .path.display())]
    Socket { path: PathBuf, source: io::Error },
    #[error("a semaphore service is already at {}; use it, or end it with `cloister sem stop`", .0.display())]
    Taken(PathBuf),
    #[error("cannot listen at {address}: {source}; choose another address with --listen")]
    Listen { address: SocketAddr, source: io::Error },
    #[error("{}: {source}", .path.display())]
    Service { path: PathBuf, source: cloister_sem_abi::Error },
    #[error("the semaphore service did not start: {0}")]
    Start(String),
}

/// Names what was being done when the system refused.
pub trait Step<T> {
    fn step(self, step: &'static str) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step(self, step: &'static str) -> Result<T, Error> {
        self.map_err(|source| Error::System { step, source: source.into() })
    }
}
