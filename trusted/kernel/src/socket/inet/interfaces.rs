//! What describes network interfaces: `ioctl` requests, which every kind of socket takes, and a file in /proc.

use core::net::{IpAddr, Ipv4Addr, SocketAddr};

use cloister_abi::linux::ioctl;
use cloister_boot::network::{Interface, Subnet};
use cloister_hostcall::sockets::Family;

use super::address;
use crate::prelude::*;
use crate::socket::net::net_device_flags::IFF_BROADCAST;
use crate::socket::parse;

/// The length that every interface gives for its queue of packets to send.
pub const QUEUE_LENGTH: u32 = 1000;

/// `struct ifreq`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Request {
    name: [u8; 16],
    value: [u8; 24],
}

/// `struct ifconf`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct List {
    length: i32,
    padding: u32,
    start: usize,
}

impl Request {
    fn new(interface: &Interface, value: &[u8]) -> Self {
        let mut request = Self::default();
        request.name[..15].iter_mut().zip(interface.name.bytes()).for_each(|(slot, byte)| *slot = byte);
        request.value.iter_mut().zip(value).for_each(|(slot, byte)| *slot = *byte);
        request
    }

    fn name(&self) -> &[u8] {
        self.name[..15].split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

fn mask(subnet: Subnet) -> u32 {
    !u32::MAX.checked_shr(subnet.prefix.into()).unwrap_or(0)
}

/// The broadcast address of one of an interface's subnets, if it has one.
pub fn broadcast(interface: &Interface, subnet: Subnet) -> Option<Ipv4Addr> {
    let IpAddr::V4(address) = subnet.address else { return None };
    (interface.flags & IFF_BROADCAST as u32 != 0).then(|| Ipv4Addr::from_bits(address.to_bits() | !mask(subnet)))
}

fn v4_subnets(interface: &Interface) -> impl Iterator<Item = Subnet> {
    interface.addresses.iter().copied().filter(|subnet| subnet.address.is_ipv4())
}

fn sockaddr(address: impl Into<IpAddr>) -> Vec<u8> {
    address::encode(Family::V4, SocketAddr::new(address.into(), 0))
}

/// Carries out a request about interfaces, or fails with `ENOTTY` if it is not one.
pub fn ioctl(task: &Task, request: u32, argument: usize) -> SysResult {
    let describe: fn(&Interface, Result<Subnet>) -> Result<Vec<u8>> = match request {
        ioctl::SIOCGIFCONF => return list(task, UserPtr::new(argument)),
        ioctl::SIOCGIFNAME | ioctl::SIOCGIFINDEX => |interface, _| Ok(interface.index.as_bytes().into()),
        ioctl::SIOCGIFFLAGS => |interface, _| Ok((interface.flags & 0xffff).as_bytes().into()),
        ioctl::SIOCGIFMTU => |interface, _| Ok(interface.mtu.as_bytes().into()),
        ioctl::SIOCGIFTXQLEN => |_, _| Ok(QUEUE_LENGTH.as_bytes().into()),
        ioctl::SIOCGIFMETRIC | ioctl::SIOCGIFMAP => |_, _| Ok(Vec::new()),
        ioctl::SIOCGIFHWADDR => |interface, _| Ok([interface.kind.as_bytes(), &interface.hardware].concat()),
        ioctl::SIOCGIFADDR | ioctl::SIOCGIFDSTADDR => |_, subnet| Ok(sockaddr(subnet?.address)),
        ioctl::SIOCGIFNETMASK => |_, subnet| Ok(sockaddr(Ipv4Addr::from_bits(mask(subnet?)))),
        ioctl::SIOCGIFBRDADDR => {
            |interface, subnet| Ok(sockaddr(broadcast(interface, subnet?).unwrap_or(Ipv4Addr::UNSPECIFIED)))
        }
        _ => return Err(Errno::ENOTTY),
    };
    let place = UserPtr::<Request>::new(argument);
    let asked = task.memory.read(place)?;
    let is_meant = |interface: &&Interface| match request {
        ioctl::SIOCGIFNAME => parse(&asked.value) == Ok(interface.index),
        _ => asked.name() == interface.name.as_bytes(),
    };
    let interface = task.kernel.network.interfaces.iter().find(is_meant).ok_or(Errno::ENODEV)?;
    let value = describe(interface, v4_subnets(interface).next().ok_or(Errno::EADDRNOTAVAIL))?;
    task.memory.write(place, &Request::new(interface, &value)).map(|()| 0)
}

/// The text of `/proc/net/dev`. The kernel counts no traffic.
pub fn traffic_listing(task: &Task) -> String {
    const HEADING: &str = "\
Inter-|   Receive                                                |  Transmit
 face |bytes    packets errs drop fifo frame compressed multicast|bytes    packets errs drop fifo colls carrier compressed
";
    let zeros = [7, 7, 4, 4, 4, 5, 10, 9, 8, 7, 4, 4, 4, 5, 7, 10].map(|width| format!(" {:width$}", 0)).concat();
    let rows = task.kernel.network.interfaces.iter().map(|interface| format!("{:>6}:{zeros}\n", interface.name));
    rows.fold(HEADING.into(), |text: String, row| text + &row)
}

/// The text of `/proc/net/if_inet6`. Java uses IPv6 only if this lists an address.
pub fn v6_listing(task: &Task) -> String {
    let mut text = String::new();
    for Interface { index, name, addresses, .. } in &task.kernel.network.interfaces {
        for Subnet { address, prefix } in addresses {
            let IpAddr::V6(address) = address else { continue };
            let scope = match address {
                _ if address.is_loopback() => 0x10,
                _ if address.is_unicast_link_local() => 0x20,
                _ => 0,
            };
            // The flags say that it is permanent.
            text += &format!("{:032x} {index:02x} {prefix:02x} {scope:02x} 80 {name:>8}\n", address.to_bits());
        }
    }
    text
}

/// Lists the IPv4 addresses, or says how much room that takes.
fn list(task: &Task, place: UserPtr<List>) -> SysResult {
    let mut list = task.memory.read(place)?;
    let mut entries = Vec::new();
    for interface in &task.kernel.network.interfaces {
        entries.extend(v4_subnets(interface).map(|subnet| Request::new(interface, &sockaddr(subnet.address))));
    }
    if list.start != 0 {
        entries.truncate(usize::try_from(list.length).unwrap_or(0) / size_of::<Request>());
        task.memory.write_slice(UserPtr::new(list.start), &entries)?;
    }
    list.length = i32::try_from(entries.as_bytes().len()).map_err(|_| Errno::EOVERFLOW)?;
    task.memory.write(place, &list).map(|()| 0)
}
