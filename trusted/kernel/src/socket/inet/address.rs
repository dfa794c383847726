//! Socket addresses, in the program's form and in ours.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use cloister_hostcall::sockets::Family;
use zerocopy::byteorder::network_endian::U16;

use crate::prelude::*;
use crate::socket::{net, parse};

/// `struct sockaddr_in`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct V4 {
    family: u16,
    port: U16,
    address: [u8; 4],
    padding: [u8; 8],
}

/// `struct sockaddr_in6` up to its scope, which a program may leave out.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct V6 {
    family: u16,
    port: U16,
    flow: u32,
    address: [u8; 16],
}

/// The `AF_*` number of `family`.
pub fn domain(family: Family) -> u16 {
    match family {
        Family::V4 => 2,
        Family::V6 => 10,
    }
}

const _: () = assert!(net::AF_INET == 2 && net::AF_INET6 == 10);

/// The `AF_*` number that a `struct sockaddr` starts with.
pub fn domain_of(bytes: &[u8]) -> Result<u32> {
    parse::<u16>(bytes).map(u32::from)
}

/// Reads a `struct sockaddr` that must be of `family`.
pub fn decode(family: Family, bytes: &[u8]) -> Result<SocketAddr> {
    let address = decode_as(family, bytes)?;
    require(domain_of(bytes)? == domain(family).into(), Errno::EAFNOSUPPORT).map(|()| address)
}

/// Reads a `struct sockaddr` as one of `family`, whatever it says that it is.
pub fn decode_as(family: Family, bytes: &[u8]) -> Result<SocketAddr> {
    Ok(match family {
        Family::V4 => parse(bytes).map(|V4 { address, port, .. }| SocketAddr::from((address, port.get())))?,
        Family::V6 => {
            let V6 { address, port, .. } = parse(bytes)?;
            let scope = parse(&bytes[size_of::<V6>()..]).unwrap_or(0);
            plain(SocketAddrV6::new(address.into(), port.get(), 0, scope).into())
        }
    })
}

/// The `struct sockaddr` that a socket of `family` shows for `address`.
pub fn encode(family: Family, address: SocketAddr) -> Vec<u8> {
    let port = address.port().into();
    match written_in(family, address) {
        SocketAddr::V4(address) => {
            V4 { family: domain(Family::V4), port, address: address.ip().octets(), padding: [0; 8] }.as_bytes().to_vec()
        }
        SocketAddr::V6(address) => {
            let start = V6 { family: domain(Family::V6), port, flow: 0, address: address.ip().octets() };
            [start.as_bytes(), address.scope_id().as_bytes()].concat()
        }
    }
}

/// Our form of `address`: not mapped, with no flow label, and with a scope only where that matters.
pub fn plain(address: SocketAddr) -> SocketAddr {
    match address {
        SocketAddr::V6(scoped) if scoped.ip().is_unicast_link_local() || scoped.ip().is_multicast() => {
            SocketAddrV6::new(*scoped.ip(), scoped.port(), 0, scoped.scope_id()).into()
        }
        _ => SocketAddr::new(address.ip().to_canonical(), address.port()),
    }
}

/// The form of `address` that a socket of `family` uses.
pub fn written_in(family: Family, address: SocketAddr) -> SocketAddr {
    match (family, address) {
        (Family::V6, SocketAddr::V4(address)) => (address.ip().to_ipv6_mapped(), address.port()).into(),
        _ => address,
    }
}

/// The wildcard address.
pub fn unspecified(family: Family) -> IpAddr {
    match family {
        Family::V4 => Ipv4Addr::UNSPECIFIED.into(),
        Family::V6 => Ipv6Addr::UNSPECIFIED.into(),
    }
}

/// The usual loopback address.
pub fn localhost(family: Family) -> IpAddr {
    match family {
        Family::V4 => Ipv4Addr::LOCALHOST.into(),
        Family::V6 => Ipv6Addr::LOCALHOST.into(),
    }
}

/// Whether `address` stands for many machines.
pub fn is_group(address: IpAddr) -> bool {
    address.is_multicast() || address == Ipv4Addr::BROADCAST
}
