//! The answers to `NETLINK_ROUTE` requests: the interfaces, and their addresses.

use core::net::IpAddr;

use cloister_abi::linux::netlink as abi;
use cloister_boot::network::{Interface, Subnet};

use crate::prelude::*;
use crate::socket::inet::{QUEUE_LENGTH, broadcast};
use crate::socket::net::net_device_flags::{IFF_LOOPBACK, IFF_RUNNING};
use crate::socket::{net, parse};

const NEW_LINK: u16 = abi::RTM_NEWLINK as u16;
const GET_LINK: u16 = abi::RTM_GETLINK as u16;
const NEW_ADDRESS: u16 = abi::RTM_NEWADDR as u16;
const GET_ADDRESS: u16 = abi::RTM_GETADDR as u16;

/// `IF_OPER_*`.
const STATE_UNKNOWN: u8 = 0;
const STATE_DOWN: u8 = 2;
const STATE_UP: u8 = 6;
/// `IFA_F_PERMANENT`.
const PERMANENT: u8 = 0x80;

/// `struct ifinfomsg`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Link {
    family: u16,
    kind: u16,
    index: u32,
    flags: u32,
    change: u32,
}

/// `struct ifaddrmsg`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Address {
    family: u8,
    prefix: u8,
    flags: u8,
    scope: u8,
    index: u32,
}

/// A message without its header: its type, and what follows.
pub struct Body(pub u16, pub Vec<u8>);

impl Body {
    fn attribute(mut self, kind: u16, value: &[u8]) -> Self {
        let length = u16::try_from(size_of::<[u16; 2]>() + value.len()).unwrap_or(u16::MAX);
        self.1.extend([length, kind].as_bytes().iter().chain(value));
        self.1.resize(self.1.len().next_multiple_of(4), 0);
        self
    }
}

/// What answers a request of this type, for everything if it is a `dump`.
pub fn answer(interfaces: &[Interface], kind: u16, dump: bool, request: &[u8]) -> Result<Vec<Body>> {
    match (kind, dump) {
        (GET_LINK, true) => Ok(interfaces.iter().map(link).collect()),
        (GET_LINK, false) => {
            let (index, name) = (parse::<Link>(request)?.index, wanted_name(&request[size_of::<Link>()..]));
            require(index != 0 || name.is_some(), Errno::EINVAL)?;
            let is_meant =
                |it: &&Interface| if index == 0 { name == Some(it.name.as_bytes()) } else { it.index == index };
            Ok(vec![link(interfaces.iter().find(is_meant).ok_or(Errno::ENODEV)?)])
        }
        (GET_ADDRESS, true) => {
            let mut bodies = Vec::new();
            let asked = u32::from(parse::<u8>(request)?);
            for (family, other) in [(net::AF_INET, net::AF_INET6), (net::AF_INET6, net::AF_INET)] {
                for interface in interfaces.iter().filter(|_| asked != other) {
                    let subnets =
                        interface.addresses.iter().filter(|it| it.address.is_ipv4() == (family == net::AF_INET));
                    bodies.extend(subnets.map(|&subnet| address(interface, subnet, family.to_le_bytes()[0])));
                }
            }
            Ok(bodies)
        }
        _ => Err(Errno::EOPNOTSUPP),
    }
}

/// The value of `IFLA_IFNAME` among a request's attributes.
fn wanted_name(mut attributes: &[u8]) -> Option<&[u8]> {
    loop {
        let [length, kind] = parse::<[u16; 2]>(attributes).ok()?;
        let value = attributes.get(size_of::<[u16; 2]>()..length.into())?;
        if kind == abi::IFLA_IFNAME as u16 {
            return value.split(|&byte| byte == 0).next();
        }
        attributes = attributes.get(usize::from(length).next_multiple_of(4)..)?;
    }
}

fn label(interface: &Interface) -> Vec<u8> {
    [interface.name.as_bytes(), &[0]].concat()
}

fn link(interface: &Interface) -> Body {
    let &Interface { kind, index, flags, .. } = interface;
    let (state, everyone) = match (flags & IFF_LOOPBACK as u32, flags & IFF_RUNNING as u32) {
        (1.., _) => (STATE_UNKNOWN, [0; 6]),
        (0, 1..) => (STATE_UP, [0xff; 6]),
        (0, 0) => (STATE_DOWN, [0xff; 6]),
    };
    Body(NEW_LINK, Link { family: 0, kind, index, flags, change: 0 }.as_bytes().to_vec())
        .attribute(abi::IFLA_IFNAME as u16, &label(interface))
        .attribute(abi::IFLA_TXQLEN as u16, QUEUE_LENGTH.as_bytes())
        .attribute(abi::IFLA_OPERSTATE as u16, &[state])
        .attribute(abi::IFLA_MTU as u16, interface.mtu.as_bytes())
        .attribute(abi::IFLA_ADDRESS as u16, &interface.hardware)
        .attribute(abi::IFLA_BROADCAST as u16, &everyone)
}

fn address(interface: &Interface, subnet: Subnet, family: u8) -> Body {
    let scope = match subnet.address {
        address if address.is_loopback() => abi::rt_scope_t::RT_SCOPE_HOST,
        IpAddr::V6(address) if address.is_unicast_link_local() => abi::rt_scope_t::RT_SCOPE_LINK,
        _ => abi::rt_scope_t::RT_SCOPE_UNIVERSE,
    };
    let start = Address { family, prefix: subnet.prefix, flags: PERMANENT, scope: scope as u8, index: interface.index };
    let body = Body(NEW_ADDRESS, start.as_bytes().to_vec());
    let octets = match subnet.address {
        IpAddr::V6(address) => return body.attribute(abi::IFA_ADDRESS as u16, &address.octets()),
        IpAddr::V4(address) => address.octets(),
    };
    let body = body.attribute(abi::IFA_ADDRESS as u16, &octets).attribute(abi::IFA_LOCAL as u16, &octets);
    let body = match broadcast(interface, subnet) {
        Some(address) => body.attribute(abi::IFA_BROADCAST as u16, &address.octets()),
        None => body,
    };
    body.attribute(abi::IFA_LABEL as u16, &label(interface))
}
