//! Checks on the calls on sockets.

use core::net::SocketAddr;

use cloister_hostcall::sockets::{
    Adjustment, Attachment, Envelope, Fact, Family, Manner, Question, Received, STATISTICS_SIZE, Transport,
};
use cloister_hostcall::{Handle, MAX_TRANSFER};

use super::{Host, OwnedHandle};
use crate::prelude::*;

macro_rules! errors {
    ($($name:ident)*) => { &[$(Errno::$name),*] };
}

/// An error list, with those that the network can cause at any time.
macro_rules! network_errors {
    ($($name:ident)*) => {
        errors!($($name)* EACCES ECONNABORTED ECONNREFUSED ECONNRESET EHOSTDOWN EHOSTUNREACH EMSGSIZE ENETDOWN
            ENETUNREACH ENONET ENOPROTOOPT EPIPE EPROTO ETIMEDOUT)
    };
}

const SOCKET_ERRORS: &[Errno] = errors!(EACCES EAFNOSUPPORT EMFILE ENFILE ENOBUFS ENOMEM EPERM);
const BIND_ERRORS: &[Errno] = errors!(EACCES EADDRINUSE EADDRNOTAVAIL EINVAL ENODEV ENOMEM EPERM);
const CONNECT_ERRORS: &[Errno] =
    network_errors!(EADDRINUSE EADDRNOTAVAIL EAFNOSUPPORT EALREADY EINPROGRESS EINVAL EISCONN ENOBUFS ENOMEM EPERM);
const ACCEPT_ERRORS: &[Errno] = network_errors!(EAGAIN EINVAL EMFILE ENFILE ENOBUFS ENOMEM EPERM);
const SEND_ERRORS: &[Errno] = network_errors!(EADDRNOTAVAIL EAGAIN EINVAL ENOBUFS ENODEV ENOMEM ENOTCONN EPERM);
const RECEIVE_ERRORS: &[Errno] = network_errors!(EAGAIN EINVAL ENOMEM ENOTCONN);
const ADJUST_ERRORS: &[Errno] = errors!(EINVAL ENOPROTOOPT ENOTCONN EOPNOTSUPP EPERM);
const PENDING_ERRORS: &[Errno] = network_errors!();

/// No IP datagram is longer.
pub const MAX_DATAGRAM: usize = 0xffff;

impl Host {
    /// Makes a socket.
    pub fn socket(self, family: Family, transport: Transport) -> Result<OwnedHandle> {
        self.calls.socket(family, transport).accept(SOCKET_ERRORS, |socket| self.own_new(socket))
    }

    /// Binds, listens or connects. The caller has checked the grants.
    pub fn attach(self, socket: Handle, step: Attachment) -> Result<()> {
        let errors = if matches!(step, Attachment::Connect(_)) { CONNECT_ERRORS } else { BIND_ERRORS };
        self.calls.attach(socket, step).accept(errors, Some)
    }

    /// Takes a connection from a listener of `family`.
    pub fn accept(self, listener: Handle, family: Family) -> Result<(OwnedHandle, SocketAddr)> {
        self.calls.accept(listener).accept(ACCEPT_ERRORS, |(socket, peer)| {
            Some((self.own_new(socket)?, peer)).filter(|_| Family::of(peer.ip()) == family)
        })
    }

    /// Sends once on a stream, at most [`MAX_TRANSFER`] bytes.
    #[inline]
    pub fn send(self, socket: Handle, bytes: &[u8], manner: Manner) -> Result<usize> {
        let length = bytes.len().min(MAX_TRANSFER);
        let reply = self.calls.send(socket, &bytes[..length], manner, None);
        reply.accept(SEND_ERRORS, |count| (count <= length).then_some(count))
    }

    /// Sends a whole datagram.
    pub fn send_datagram(self, socket: Handle, bytes: &[u8], to: SocketAddr, envelope: Envelope) -> Result<()> {
        let reply = self.calls.send(socket, bytes, Manner::empty(), Some((to, envelope)));
        reply.accept(SEND_ERRORS, |count| (count == bytes.len()).then_some(()))
    }

    /// Receives once from a stream, at most [`MAX_TRANSFER`] bytes.
    #[inline]
    pub fn receive(self, socket: Handle, buffer: &mut [u8], manner: Manner) -> Result<usize> {
        let room = buffer.len().min(MAX_TRANSFER);
        let reply = self.calls.receive(socket, Transport::Tcp, &mut buffer[..room], manner);
        reply.accept(RECEIVE_ERRORS, |received| (received.length <= room).then_some(received.length))
    }

    /// Receives a datagram on a socket of `family`. Its length may be more than `buffer` holds.
    pub fn receive_datagram(
        self,
        (socket, family): (Handle, Family),
        buffer: &mut [u8],
        manner: Manner,
    ) -> Result<(usize, SocketAddr, Envelope)> {
        let reply = self.calls.receive(socket, Transport::Udp, buffer, manner);
        reply.accept(RECEIVE_ERRORS, |Received { length, origin }| {
            let (peer, envelope) = origin?;
            (length <= MAX_DATAGRAM && Family::of(peer.ip()) == family).then_some((length, peer, envelope))
        })
    }

    /// Sets an option or shuts a socket down.
    pub fn adjust(self, socket: Handle, change: Adjustment) -> Result<()> {
        self.calls.adjust(socket, change).accept(ADJUST_ERRORS, Some)
    }

    /// Asks for one of the addresses of a socket of `family`.
    pub fn socket_address(self, (socket, family): (Handle, Family), question: Question) -> Result<SocketAddr> {
        self.calls.inquire(socket, question).accept(errors!(ENOTCONN), |fact| match fact {
            Fact::Address(address) if Family::of(address.ip()) == family => Some(address),
            _ => None,
        })
    }

    /// Asks for an option, or for another number that is not negative.
    pub fn socket_number(self, socket: Handle, question: Question) -> Result<i32> {
        self.calls.inquire(socket, question).accept(ADJUST_ERRORS, |fact| match fact {
            Fact::Number(number @ 0..) => Some(number),
            _ => None,
        })
    }

    /// Takes a socket's pending error.
    pub fn socket_error(self, socket: Handle) -> Option<Errno> {
        match self.socket_number(socket, Question::Error).map(|number| Errno::from_raw(number.unsigned_abs())) {
            Ok(error) if error.raw() == 0 => None,
            Ok(error) if PENDING_ERRORS.contains(&error) => Some(error),
            Ok(_) | Err(_) => Some(Errno::EIO),
        }
    }

    /// The start of a socket's `struct tcp_info`.
    pub fn socket_statistics(self, socket: Handle) -> Result<[u8; STATISTICS_SIZE]> {
        self.calls.inquire(socket, Question::Statistics).accept(&[], |fact| match fact {
            Fact::Statistics(bytes) => Some(bytes),
            _ => None,
        })
    }
}
