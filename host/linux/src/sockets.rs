//! TCP and UDP sockets on Linux. They never sleep, so no signal interrupts a call.

mod datagram;

use core::net::SocketAddr;

use cloister_abi::Errno;
use cloister_abi::linux::{general as linux, ioctl, net as abi};
use cloister_hostcall::sockets::{
    Adjustment, Attachment, Envelope, Fact, Family, Manner, Question, Received, STATISTICS_SIZE, Sockets, Transport,
};
use cloister_hostcall::{Handle, Reply, Untrusted};
use rustix::fd::{IntoRawFd, OwnedFd};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketAddrAny, SocketFlags, SocketType};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{LinuxHost, descriptor, errno, raw};

const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);

impl Sockets for LinuxHost {
    fn socket(&self, family: Family, transport: Transport) -> Reply<Handle> {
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
        Untrusted::new(accepted.and_then(|(fd, peer)| typed(peer).map(|peer| (into_handle(fd), peer))))
    }

    fn send(&self, socket: Handle, bytes: &[u8], manner: Manner, to: Option<(SocketAddr, Envelope)>) -> Reply<usize> {
        let flags = SendFlags::from_bits_retain(manner.bits()) | SendFlags::NOSIGNAL;
        Untrusted::new(match to {
            None => net::send(descriptor(socket), bytes, flags).map_err(errno),
            Some((peer, envelope)) => datagram::send(socket, bytes, flags.bits(), peer, envelope),
        })
    }

    fn receive(&self, socket: Handle, transport: Transport, buffer: &mut [u8], manner: Manner) -> Reply<Received> {
        Untrusted::new(match transport {
            Transport::Tcp => net::recv(descriptor(socket), buffer, RecvFlags::from_bits_retain(manner.bits()))
                .map(|(length, _)| Received { length, origin: None })
                .map_err(errno),
            Transport::Udp => datagram::receive(socket, buffer, manner.bits()),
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
            Question::Peer => net::getpeername(fd).map_err(errno).and_then(typed).map(Fact::Address),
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

fn into_handle(fd: OwnedFd) -> Handle {
    Handle(fd.into_raw_fd().cast_unsigned())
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
