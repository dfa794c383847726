//! Does for a confined kernel what filters cannot confine, within the grants.
//!
//! The broker runs outside the kernel's memory and believes nothing that it is sent. It checks each request on its own
//! copy, and then makes the call itself. The protocol is [`cloister_linux::wire`].

mod files;
mod lane;
mod network;
mod process;
#[cfg(test)]
mod tests;
mod threads;

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cloister_abi::Errno;
use cloister_boot::broker::{Mode, Ticket};
use cloister_boot::network::Grants;
use cloister_boot::{Bytes, Entry};
use files::Files;
use network::Network;
pub use process::Running;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

/// How many requests can be under way at once.
const LANES: usize = 8;

/// A broker that has not started. It costs only its sockets until the first request comes.
pub struct Broker {
    lanes: Vec<OwnedFd>,
    /// Who looks after paths.
    pub mode: Mode,
    /// The SGX device, if the application may build enclaves.
    pub enclave_device: Option<PathBuf>,
    files: Files,
    network: Network,
}

/// A host folder or file that only the broker can reach.
pub struct Kept<'a> {
    /// Where it is in the application's tree.
    pub path: &'a [u8],
    /// The folder, or the one that holds the file.
    pub folder: OwnedFd,
    /// The file's name.
    pub file: Option<Bytes>,
    /// Whether the application may change it.
    pub writable: bool,
    /// Whether the character devices in it may be opened.
    pub has_devices: bool,
}

/// A trusted folder or file, whose regular files may be opened to read.
#[derive(Clone, Debug)]
pub struct Trusted {
    /// Where it is in the application's tree.
    pub guest: PathBuf,
    /// Where it is on the host. No link in this path is followed.
    pub host: PathBuf,
}

impl Broker {
    /// A broker for an application with this `tree`, and the kernel's ends of its lanes.
    pub fn new(mode: Mode, tree: &[Entry], trusted: Vec<Trusted>, grants: Grants) -> io::Result<(Self, Vec<OwnedFd>)> {
        let pair = |_| socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None);
        let (lanes, theirs) = (0..LANES).map(pair).collect::<Result<_, _>>()?;
        Ok((
            Self { lanes, mode, enclave_device: None, files: Files::new(tree, trusted), network: Network::new(grants) },
            theirs,
        ))
    }

    /// Takes charge of one entry of the tree.
    pub fn keep(&mut self, kept: Kept<'_>) -> Ticket {
        self.files.keep(kept)
    }

    /// Whether the program cannot start without a request, so that the broker had better start beside the kernel.
    pub fn is_needed_at_once(&self) -> bool {
        self.mode != Mode::Namespace || self.files.has_trusted() || self.enclave_device.is_some()
    }

    /// The sockets on which the first request will come.
    pub fn lanes(&self) -> &[OwnedFd] {
        &self.lanes
    }
}

fn require(condition: bool, error: Errno) -> Result<(), Errno> {
    if condition { Ok(()) } else { Err(error) }
}

/// No update here leaves a value half made, so one that a panic interrupted is still good.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
