//! Whom the kernel's sockets may talk to.
//!
//! The kernel keeps its own descriptor of each socket, and can set options on it or shut it down between a check and a
//! call. So no check depends on anything that it can change.

mod filter;
mod recent;

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;

use cloister_abi::Errno;
use cloister_boot::network::Grants;
use cloister_hostcall::sockets::{Family, Transport};
use cloister_linux::wire::SocketRequest;
use cloister_linux::{datagram, errno};
use recent::Recent;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, ipproto, sockopt};

use crate::{lock, require};

pub struct Network {
    grants: Grants,
    /// The cookies of the TCP sockets that were bound under a grant. Asking a socket for its address would not do: one
    /// that has been connected still gives its old port, and `listen` would then choose another.
    bound: Mutex<Recent<u64>>,
    /// Who has written to each granted UDP port.
    callers: Mutex<HashMap<u16, Recent<Caller>>>,
}

type Caller = (IpAddr, u16);

fn caller(address: SocketAddr) -> Caller {
    (address.ip().to_canonical(), address.port())
}

/// Refuses any socket but TCP and UDP over IP, since the kernel has inherited others.
fn transport(socket: BorrowedFd<'_>) -> Result<Transport, Errno> {
    let domain = sockopt::socket_domain(socket).map_err(errno)?;
    require(matches!(domain, AddressFamily::INET | AddressFamily::INET6), Errno::EAFNOSUPPORT)?;
    match (sockopt::socket_type(socket).map_err(errno)?, sockopt::socket_protocol(socket).map_err(errno)?) {
        (SocketType::STREAM, Some(ipproto::TCP)) => Ok(Transport::Tcp),
        (SocketType::DGRAM, Some(ipproto::UDP)) => Ok(Transport::Udp),
        _ => Err(Errno::EPROTONOSUPPORT),
    }
}

fn local_address(socket: BorrowedFd<'_>) -> Result<SocketAddr, Errno> {
    net::getsockname(socket).and_then(SocketAddr::try_from).map_err(errno)
}

impl Network {
    pub fn new(grants: Grants) -> Self {
        Self { grants, bound: Mutex::default(), callers: Mutex::default() }
    }

    pub fn datagram_socket(&self, family: Family) -> Result<OwnedFd, Errno> {
        require(!self.grants.is_empty(), Errno::EACCES)?;
        let family = if family == Family::V4 { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = net::socket_with(family, SocketType::DGRAM, flags, None).map_err(errno)?;
        if !self.grants.everything {
            filter::attach(socket.as_fd(), &self.grants.connect)?;
        }
        Ok(socket)
    }

    pub fn carry_out(&self, socket: BorrowedFd<'_>, request: SocketRequest, payload: &[u8]) -> Result<(), Errno> {
        let transport = transport(socket)?;
        let cookie = || sockopt::socket_cookie(socket).map_err(errno);
        match (request, transport) {
            (SocketRequest::Bind(address), _) => {
                let address = address.into();
                require(self.grants.may_bind(address), Errno::EACCES)?;
                net::bind(socket, &address).map_err(errno)?;
                match transport {
                    Transport::Tcp => lock(&self.bound).insert(cookie()?),
                    Transport::Udp => filter::detach(socket),
                }
                Ok(())
            }
            (SocketRequest::Listen(backlog), _) => {
                require(self.grants.everything || lock(&self.bound).contains(&cookie()?), Errno::EACCES)?;
                net::listen(socket, backlog.into()).map_err(errno)
            }
            (SocketRequest::Connect(peer), _) => {
                net::connect(socket, &self.granted(socket, transport, peer.into())?).map_err(errno)
            }
            (SocketRequest::Disconnect, _) => net::connect_unspec(socket).map_err(errno),
            (SocketRequest::Send { to, envelope }, Transport::Udp) => {
                let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
                datagram::send(socket, payload, flags.bits(), self.granted(socket, transport, to.into())?, envelope)
                    .map(drop)
            }
            (SocketRequest::Witness, Transport::Udp) => self.witness(socket),
            (SocketRequest::Send { .. } | SocketRequest::Witness, Transport::Tcp) => Err(Errno::EOPNOTSUPP),
        }
    }

    /// Gives `peer` back if a grant names it, or if it has written to this UDP socket's port.
    fn granted(&self, socket: BorrowedFd<'_>, transport: Transport, peer: SocketAddr) -> Result<SocketAddr, Errno> {
        let has_called = || {
            let Ok(local) = local_address(socket) else { return false };
            lock(&self.callers).get(&local.port()).is_some_and(|callers| callers.contains(&caller(peer)))
        };
        require(self.grants.may_connect(peer) || (transport == Transport::Udp && has_called()), Errno::EACCES)?;
        Ok(peer)
    }

    fn witness(&self, socket: BorrowedFd<'_>) -> Result<(), Errno> {
        let local = local_address(socket)?;
        let next = datagram::receive(socket, &mut [], (RecvFlags::PEEK | RecvFlags::DONTWAIT).bits())?;
        // Linux would send the reply to an unspecified address to this machine.
        if let Some((sender, _)) = next.origin.filter(|&(sender, _)| !caller(sender).0.is_unspecified())
            && self.grants.may_bind(local)
            && !self.grants.everything
        {
            lock(&self.callers).entry(local.port()).or_default().insert(caller(sender));
        }
        Ok(())
    }
}
