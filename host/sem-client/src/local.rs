//! Asking the service, over its Unix socket.

use core::mem::MaybeUninit;

use cloister_sem_abi::local::{Hello, Welcome, Wish};
use cloister_sem_abi::{Error, Key, SessionId};
use rustix::fd::OwnedFd;
use rustix::io::{IoSliceMut, retry_on_intr};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags,
    SocketType,
};
use zerocopy::IntoBytes;

use crate::sys::PATIENCE;

/// Where a service listens.
pub struct Address(SocketAddrUnix);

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
    /// The socket with this path.
    pub fn new(path: &[u8]) -> Result<Self, Error> {
        let mut terminated = [0; 109];
        terminated.get_mut(..path.len()).ok_or(Error::Unreachable)?.copy_from_slice(path);
        let path = core::ffi::CStr::from_bytes_until_nul(&terminated).or(Err(Error::Unreachable))?;
        SocketAddrUnix::new(path).map(Self).or(Err(Error::Unreachable))
    }

    /// Makes a wish on a new connection.
    pub fn ask(&self, wish: Wish, session: SessionId, argument: u32) -> Result<Greeting, Error> {
        let dial = || {
            let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
            set_socket_timeout(&socket, Timeout::Send, Some(PATIENCE))?;
            set_socket_timeout(&socket, Timeout::Recv, Some(PATIENCE))?;
            net::connect(&socket, &self.0).map(|()| socket)
        };
        exchange(retry_on_intr(dial).or(Err(Error::Unreachable))?, wish, session, argument)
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

pub(crate) fn exchange(connection: OwnedFd, wish: Wish, session: SessionId, argument: u32) -> Result<Greeting, Error> {
    let (hello, mut welcome) = (Hello::new(wish, session, argument), Welcome::default());
    // If this fails, the service has hung up. It may have said why.
    let _ = retry_on_intr(|| net::send(&connection, hello.as_bytes(), SendFlags::NOSIGNAL));
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut room);
    let parts = &mut [IoSliceMut::new(welcome.as_mut_bytes())];
    let received = retry_on_intr(|| net::recvmsg(&connection, parts, &mut control, RecvFlags::CMSG_CLOEXEC));
    let files = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut files)) => [files.next(), files.next()],
        _ => [None, None],
    };
    match (received.map(|it| it.bytes), welcome.error) {
        (Err(_) | Ok(0), _) => Err(Error::Unreachable),
        (Ok(length), 0) if length == size_of::<Welcome>() => Ok(Greeting { welcome, files, connection }),
        (Ok(_), error) => Err(Error::from_raw(error).unwrap_or(Error::Version)),
    }
}
