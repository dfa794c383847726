//! Asking the service, over its Unix socket.

use cloister_linux::wire::{self, Packet};
use cloister_sem_abi::local::{Hello, Welcome, Wish};
use cloister_sem_abi::{Error, Key, SessionId};
use rustix::fd::{AsFd, OwnedFd};
use rustix::io::retry_on_intr;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use zerocopy::IntoBytes;

use crate::sys::{PATIENCE, peer_user};

/// Where a service listens, and who may run it.
///
/// A client maps and enters whatever the service sends. On the model that is to run its code, with the client's rights.
pub struct Address {
    socket: SocketAddrUnix,
    users: [u32; 3],
}

/// What a service has answered.
pub struct Greeting {
    /// Its words.
    pub welcome: Welcome,
    /// The enclave's device and the board, if they came.
    pub files: [Option<OwnedFd>; 2],
    /// The connection, which is still open.
    pub connection: OwnedFd,
}

impl Address {
    /// The socket with this path, if it is served by root, by the user that the caller is now, or by `user`.
    pub fn new(path: &[u8], user: Option<u32>) -> Result<Self, Error> {
        let mut terminated = [0; 109];
        terminated.get_mut(..path.len()).ok_or(Error::Unreachable)?.copy_from_slice(path);
        let path = core::ffi::CStr::from_bytes_until_nul(&terminated).or(Err(Error::Unreachable))?;
        let users = [0, rustix::process::geteuid().as_raw(), user.unwrap_or(0)];
        Ok(Self { socket: SocketAddrUnix::new(path).or(Err(Error::Unreachable))?, users })
    }

    /// Connects to whoever is there.
    pub fn dial(&self) -> Result<OwnedFd, Error> {
        let dial = || {
            let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
            set_socket_timeout(&socket, Timeout::Send, Some(PATIENCE))?;
            set_socket_timeout(&socket, Timeout::Recv, Some(PATIENCE))?;
            net::connect(&socket, &self.socket).map(|()| socket)
        };
        retry_on_intr(dial).or(Err(Error::Unreachable))
    }

    /// The user at the other end of a connection, by Linux's word. It fails unless that one may run the service.
    pub fn check(&self, connection: &OwnedFd) -> Result<u32, Error> {
        peer_user(connection).filter(|user| self.users.contains(user)).ok_or(Error::Untrusted)
    }

    /// Makes a wish on a new connection, once that is checked.
    pub fn ask(&self, wish: Wish, session: SessionId, argument: u32) -> Result<Greeting, Error> {
        let connection = self.dial()?;
        self.check(&connection)?;
        exchange(connection, wish, session, argument)
    }

    /// Gets a session for the calling process.
    pub fn join(&self) -> Result<Greeting, Error> {
        // SAFETY: Linux gives each program 16 random bytes, which stay where they are.
        let secret = unsafe { (libc::getauxval(libc::AT_RANDOM) as *const Key).read_unaligned() };
        // They are also the C library's secrets, so they are not sent.
        let [program, ..]: [u32; 4] = zerocopy::transmute!(secret.derive(b"program ", &[]));
        self.ask(Wish::Join, SessionId::default(), program)
    }
}

/// Makes a wish, and reads the answer.
pub fn exchange(connection: OwnedFd, wish: Wish, session: SessionId, argument: u32) -> Result<Greeting, Error> {
    let (hello, mut welcome) = (Hello::new(wish, session, argument), Welcome::default());
    // If this fails, the service has hung up. It may have said why.
    let _ = wire::send(connection.as_fd(), [hello.as_bytes(), &[]], &[], SendFlags::empty());
    let received = wire::receive(connection.as_fd(), [welcome.as_mut_bytes(), &mut []]);
    let Packet { length, files, .. } = received.or(Err(Error::Unreachable))?;
    match (length, welcome.error) {
        (0, _) => Err(Error::Unreachable),
        (length, 0) if length == size_of::<Welcome>() => Ok(Greeting { welcome, files, connection }),
        (_, error) => Err(Error::from_raw(error).unwrap_or(Error::Version)),
    }
}
