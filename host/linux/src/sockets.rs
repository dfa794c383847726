//! TCP and UDP sockets on Linux. They never sleep, so no signal interrupts a call.

pub mod datagram;

use core::net::SocketAddr;

use cloister_abi::Errno;
use cloister_abi::linux::{general as linux, ioctl, net as abi};
use cloister_hostcall::sockets::{
    Adjustment, Attachment, Envelope, Fact, Family, Manner, Question, Received, STATISTICS_SIZE, Sockets, Transport,
};
use cloister_hostcall::{Handle, Reply, Untrusted};
use rustix::fd::BorrowedFd;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketAddrAny, SocketFlags, SocketType};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::client::{self, Client};
use crate::wire::{Request, SocketRequest};
use crate::{LinuxHost, descriptor, errno, into_handle, raw};

const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);

impl Sockets for LinuxHost {
    fn socket(&self, family: Family, transport: Transport) -> Reply<Handle> {
        if let (Transport::Udp, Some(client)) = (transport, gatekeeper()) {
            return Untrusted::new(client.ask(|_| Request::DatagramSocket(family), &mut []).and_then(|it| it.handle()));
        }
        let family = match family {
            Family::V4 => AddressFamily::INET,
            Family::V6 => AddressFamily::INET6,
        };
        let kind = match transport {
            Transport::Tcp => SocketType::STREAM,
            Transport::Udp => SocketType::DGRAM,
        };
        Untrusted::new(net::socket_with(family, kind, FLAGS, None).map(into_handle).map_err(errno))
    }

    fn attach(&self, socket: Handle, step: Attachment) -> Reply<()> {
        if let Some(client) = gatekeeper() {
            let request = match step {
                Attachment::Bind(address) => SocketRequest::Bind(address.into()),
                Attachment::Listen(backlog) => SocketRequest::Listen(backlog),
                Attachment::Connect(address) => SocketRequest::Connect(address.into()),
                Attachment::Disconnect => SocketRequest::Disconnect,
            };
            return Untrusted::new(client.ask_about_socket(socket, request, &[]));
        }
        let fd = descriptor(socket);
        let result = match step {
            Attachment::Bind(address) => net::bind(fd, &address),
            Attachment::Listen(backlog) => net::listen(fd, backlog.into()),
            Attachment::Connect(address) => net::connect(fd, &address),
            Attachment::Disconnect => net::connect_unspec(fd),
        };
        Untrusted::new(result.map_err(errno))
    }

    fn accept(&self, listener: Handle) -> Reply<(Handle, SocketAddr)> {
        let accepted = net::acceptfrom_with(descriptor(listener), FLAGS).map_err(errno);
        // A caller on the debug socket, which is a Unix one, has no such address.
        let nowhere = SocketAddr::from(([0; 4], 0));
        Untrusted::new(accepted.map(|(fd, peer)| (into_handle(fd), typed(peer).unwrap_or(nowhere))))
    }

    fn send(&self, socket: Handle, bytes: &[u8], manner: Manner, to: Option<(SocketAddr, Envelope)>) -> Reply<usize> {
        let flags = SendFlags::from_bits_retain(manner.bits()) | SendFlags::NOSIGNAL;
        Untrusted::new(match to {
            None => net::send(descriptor(socket), bytes, flags).map_err(errno),
            Some((peer, envelope)) => send_to(socket, bytes, flags, peer, envelope),
        })
    }

    fn receive(&self, socket: Handle, transport: Transport, buffer: &mut [u8], manner: Manner) -> Reply<Received> {
        Untrusted::new(match transport {
            Transport::Tcp => net::recv(descriptor(socket), buffer, RecvFlags::from_bits_retain(manner.bits()))
                .map(|(length, _)| Received { length, origin: None })
                .map_err(errno),
            Transport::Udp => receive_from(socket, buffer, manner),
        })
    }

    fn adjust(&self, socket: Handle, change: Adjustment) -> Reply<()> {
        Untrusted::new(match change {
            Adjustment::Set(option, value) => set(socket, option.number(), &value),
            Adjustment::ResetOnClose(on) => set(socket, (abi::SOL_SOCKET, abi::SO_LINGER), &[i32::from(on), 0]),
            Adjustment::Envelopes(family) => {
                datagram::envelope_options(family).try_for_each(|name| set(socket, name, &1))
            }
            Adjustment::Shutdown { reading, writing } => {
                let how = match (reading, writing) {
                    (true, true) => Shutdown::Both,
                    (true, false) => Shutdown::Read,
                    (false, _) => Shutdown::Write,
                };
                net::shutdown(descriptor(socket), how).map_err(errno)
            }
        })
    }

    fn inquire(&self, socket: Handle, question: Question) -> Reply<Fact> {
        let fd = descriptor(socket);
        Untrusted::new(match question {
            Question::Local => net::getsockname(fd).map_err(errno).map(Some).and_then(typed).map(Fact::Address),
            Question::Peer => peer_of(fd).map(Fact::Address),
            Question::Option(option) => get(socket, option.number()).map(Fact::Number),
            Question::Error => get(socket, (abi::SOL_SOCKET, abi::SO_ERROR)).map(Fact::Number),
            // SAFETY: the request stores an `int`.
            Question::AtMark => unsafe { rustix::ioctl::ioctl(fd, AtMark::new()) }.map(Fact::Number).map_err(errno),
            Question::Statistics => {
                get::<[u8; STATISTICS_SIZE]>(socket, (abi::SOL_TCP, abi::TCP_INFO)).map(Fact::Statistics)
            }
        })
    }
}

type AtMark = rustix::ioctl::Getter<{ ioctl::SIOCATMARK }, i32>;

/// The broker's client, if addresses are the broker's business.
fn gatekeeper() -> Option<&'static Client> {
    client::get().ok().filter(|client| !client.link.direct_network)
}

fn peer_of(socket: BorrowedFd<'_>) -> Result<SocketAddr, Errno> {
    net::getpeername(socket).map_err(errno).and_then(typed)
}

fn send_to(
    socket: Handle,
    bytes: &[u8],
    flags: SendFlags,
    peer: SocketAddr,
    envelope: Envelope,
) -> Result<usize, Errno> {
    let fd = descriptor(socket);
    match gatekeeper() {
        None => datagram::send(fd, bytes, flags.bits(), peer, envelope),
        Some(_) if envelope == Envelope::default() && peer_of(fd) == Ok(peer) => {
            net::send(fd, bytes, flags).map_err(errno)
        }
        Some(client) => {
            let request = SocketRequest::Send { to: peer.into(), envelope };
            client.ask_about_socket(socket, request, bytes).map(|()| bytes.len())
        }
    }
}

/// Receives a datagram. If only a grant to listen lets it in, the broker must see it first, or it would refuse a reply.
fn receive_from(socket: Handle, buffer: &mut [u8], manner: Manner) -> Result<Received, Errno> {
    let fd = descriptor(socket);
    if let Some(client) = gatekeeper().filter(|client| !client.grants.listen.is_empty())
        && let Some((caller, _)) = datagram::receive(fd, &mut [], abi::MSG_PEEK)?.origin
        && !client.grants.may_connect(caller)
        && peer_of(fd).is_err()
    {
        client.ask_about_socket(socket, SocketRequest::Witness, &[])?;
    }
    datagram::receive(fd, buffer, manner.bits())
}

fn typed(address: Option<SocketAddrAny>) -> Result<SocketAddr, Errno> {
    address.and_then(|address| address.try_into().ok()).ok_or(Errno::EAFNOSUPPORT)
}

fn set<T: IntoBytes + Immutable>(socket: Handle, (level, name): (u32, u32), value: &T) -> Result<(), Errno> {
    let value = value.as_bytes();
    let arguments = [socket.0 as usize, level as usize, name as usize, value.as_ptr() as usize, value.len()];
    // SAFETY: Linux reads only the value, since none of our options holds a pointer.
    unsafe { raw::syscall(linux::__NR_setsockopt, arguments) }.map(drop)
}

fn get<T: FromBytes + IntoBytes>(socket: Handle, (level, name): (u32, u32)) -> Result<T, Errno> {
    let mut value = T::new_zeroed();
    let mut length = u32::try_from(size_of::<T>()).map_err(|_| Errno::EINVAL)?;
    let (room, length) = (value.as_mut_bytes().as_mut_ptr() as usize, &raw mut length as usize);
    // SAFETY: Linux writes the length and at most that many bytes of the value, for which any bytes will do.
    unsafe { raw::syscall(linux::__NR_getsockopt, [socket.0 as usize, level as usize, name as usize, room, length]) }?;
    Ok(value)
}
