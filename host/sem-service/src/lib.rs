//! The semaphore service: it builds the semaphore enclave, and hands it to the processes that it admits.
//!
//! It has no part in a call from such a process, which enters the enclave itself. It tells the enclave who each process is
//! and when it has ended, relays the sealed calls of attested applications, and logs what the enclave has refused.

mod control;
mod enclave;
mod error;
mod folder;
mod keeper;
mod local;
mod log;
mod peer;
mod place;
mod processes;
mod remote;
mod status;
mod vacate;
mod worker;

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;

pub use cloister_sem_abi::local::{SOCKET_VARIABLE, USER_VARIABLE};
pub use cloister_sem_abi::{Binding, Seating, limit};
use cloister_sem_client::SharedBoard;
pub use control::Control;
pub use enclave::{Processor, measurement};
pub use error::Error;
pub use folder::make_own_folder;
pub use peer::parse_user;
pub use place::usual_socket;
use rustix::fd::OwnedFd;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::enclave::Enclave;
use crate::error::Step;
use crate::log::Log;
use crate::place::Place;

/// What the service is to be.
pub struct Options {
    /// The enclave's code.
    pub image: &'static [u8],
    /// What runs it.
    pub processor: Processor,
    /// How its threads are bound.
    pub seating: Seating,
    /// Whether a thread stays inside while calls come thick and fast.
    pub is_switchless: bool,
    /// Where processes on the host find it.
    pub socket: PathBuf,
    /// Where attested applications do.
    pub listen: Option<SocketAddr>,
    /// The users that it admits, besides its own and root.
    pub users: Vec<u32>,
    /// If there is one, the service ends once it has no client, no named semaphore and no set, and no process has mapped a
    /// file whose path holds this text.
    pub until_unmapped: Option<String>,
}

/// What the service's threads share.
struct Service {
    options: Options,
    enclave: Enclave,
    board: SharedBoard,
    board_file: OwnedFd,
    /// The address that it got for [`Options::listen`].
    listen: Option<SocketAddr>,
    log: Log,
    /// How often a thread has been taken back from a client that ended in a call.
    evictions: AtomicU64,
}

/// Serves until it is told to stop, and calls `ready` once clients can come. The process must end when this returns.
pub fn serve(options: Options, ready: impl FnOnce()) -> Result<(), Error> {
    let (board, board_file) = keeper::start()?;
    let place = Place::claim(&options.socket)?;
    // It has a descriptor for each client.
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let bind = |address| TcpListener::bind(address).map_err(|source| Error::Listen { address, source });
    let listener = options.listen.map(bind).transpose()?;
    let listen = listener.as_ref().map(TcpListener::local_addr).transpose().step("find its port")?;
    let enclave = Enclave::build(&options)?;
    let (log, evictions) = Default::default();
    let service: &Service =
        Box::leak(Box::new(Service { options, enclave, board, board_file, listen, log, evictions }));
    keeper::mark_life(&service.board)?;
    if service.options.is_switchless {
        worker::start(service)?;
    }
    if let Some(listener) = listener {
        remote::start(service, listener)?;
    }
    let socket = place.listen()?;
    ready();
    local::serve(service, &place, socket)
}
