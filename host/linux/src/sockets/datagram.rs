//! Datagrams, whose envelopes travel as control messages.

use core::net::SocketAddr;

use cloister_abi::Errno;
use cloister_abi::linux::{general as linux, net as abi};
use cloister_hostcall::sockets::{Envelope, Family, Received};
use rustix::fd::{AsRawFd, BorrowedFd};
use rustix::net::SocketAddrAny;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::raw;

/// Room for every part of an envelope, in both families.
const CONTROL_SIZE: usize = 192;

/// `struct cmsghdr`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    length: usize,
    level: u32,
    kind: u32,
}

/// The options that have Linux pass on envelopes. An IPv6 socket receives IPv4 too.
pub fn envelope_options(family: Family) -> impl Iterator<Item = (u32, u32)> {
    let v4 = [abi::IP_PKTINFO, abi::IP_RECVTTL, abi::IP_RECVTOS].map(|name| (abi::SOL_IP, name));
    let v6 = [abi::IPV6_RECVPKTINFO, abi::IPV6_RECVHOPLIMIT, abi::IPV6_RECVTCLASS].map(|name| (abi::SOL_IPV6, name));
    v4.into_iter().chain(v6.into_iter().filter(move |_| family == Family::V6))
}

fn number(socket: BorrowedFd<'_>) -> usize {
    socket.as_raw_fd().cast_unsigned() as usize
}

/// Sends one datagram to `peer`.
pub fn send(
    socket: BorrowedFd<'_>,
    bytes: &[u8],
    flags: u32,
    peer: SocketAddr,
    envelope: Envelope,
) -> Result<usize, Errno> {
    let (mut control, mut used) = ([0; CONTROL_SIZE], 0);
    envelope.to_controls(Family::of(peer.ip().to_canonical()), |level, kind, data| {
        let header = Header { length: size_of::<Header>() + data.len(), level, kind };
        control[used..][..size_of::<Header>()].copy_from_slice(header.as_bytes());
        control[used..][size_of::<Header>()..header.length].copy_from_slice(data);
        used += header.length.next_multiple_of(size_of::<usize>());
    });
    let (peer, vector) = (SocketAddrAny::from(peer), [bytes.as_ptr() as usize, bytes.len()]);
    let name = [peer.as_ptr() as usize, peer.addr_len() as usize];
    let message = [name[0], name[1], vector.as_ptr() as usize, 1, control.as_ptr() as usize, used, 0];
    // SAFETY: `message` is a `struct msghdr` whose parts outlive the call, and Linux only reads them.
    unsafe { raw::syscall(linux::__NR_sendmsg, [number(socket), message.as_ptr() as usize, flags as usize]) }
}

/// Receives one datagram, and gives its whole length.
pub fn receive(socket: BorrowedFd<'_>, buffer: &mut [u8], flags: u32) -> Result<Received, Errno> {
    let (mut name, mut control) = ([0u64; 16], [0u8; CONTROL_SIZE]);
    let vector = [buffer.as_mut_ptr() as usize, buffer.len()];
    let (name_at, control_at) = (name.as_mut_ptr() as usize, control.as_mut_ptr() as usize);
    let mut message = [name_at, size_of_val(&name), vector.as_ptr() as usize, 1, control_at, CONTROL_SIZE, 0];
    let arguments = [number(socket), message.as_mut_ptr() as usize, (flags | abi::MSG_TRUNC) as usize];
    // SAFETY: `message` is a `struct msghdr`. Linux writes to it and to its parts, within their stated lengths.
    let length = unsafe { raw::syscall(linux::__NR_recvmsg, arguments) }?;
    let [_, name_length, _, _, _, control_length, _] = message;
    // A socket that was shut down gives nothing, from nobody.
    let Ok(name_length @ 2..=128) = u32::try_from(name_length) else { return Ok(Received { length, origin: None }) };
    // SAFETY: Linux has stored an address of this length there.
    let peer = super::typed(Some(unsafe { SocketAddrAny::read(name.as_ptr().cast(), name_length) }))?;

    let (mut envelope, mut rest) = (Envelope::default(), control.get(..control_length).unwrap_or_default());
    while let Ok((header, _)) = Header::read_from_prefix(rest) {
        let Some(data) = rest.get(size_of::<Header>()..header.length) else { break };
        envelope.read_control(header.level, header.kind, data)?;
        rest = rest.get(header.length.next_multiple_of(size_of::<usize>())..).unwrap_or_default();
    }
    Ok(Received { length, origin: Some((peer, envelope)) })
}
