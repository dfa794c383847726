//! The host's network interfaces.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;

use cloister_boot::network::{Interface, Subnet};
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;

/// Ethernet's, for a host that does not say.
const USUAL_MTU: u32 = 1500;

/// All but loopback. Their hardware addresses, which identify the machine, are zero unless `with_hardware`.
pub(super) fn list(with_hardware: bool) -> io::Result<Vec<Interface>> {
    let mut interfaces = BTreeMap::<String, Interface>::new();
    for entry in getifaddrs()?.filter(|entry| !entry.flags.contains(InterfaceFlags::IFF_LOOPBACK)) {
        // What follows a colon labels one of the interface's addresses.
        let name = entry.interface_name.split(':').next().unwrap_or_default();
        let interface = interfaces.entry(name.into()).or_default();
        interface.flags = entry.flags.bits().cast_unsigned();
        if let Some(link) = entry.address.as_ref().and_then(SockaddrStorage::as_link_addr) {
            interface.kind = link.hatype();
            interface.hardware = link.addr().filter(|_| with_hardware).unwrap_or_default();
        }
        if let (Some(address), Some(mask)) = (ip(entry.address), ip(entry.netmask)) {
            let prefix = match mask {
                IpAddr::V4(mask) => mask.to_bits().leading_ones(),
                IpAddr::V6(mask) => mask.to_bits().leading_ones(),
            };
            interface.addresses.push(Subnet { address, prefix: prefix.try_into().map_err(io::Error::other)? });
        }
    }
    let complete = |(name, interface): (String, Interface)| {
        let index = nix::net::if_::if_nametoindex(name.as_str()).ok()?;
        let mtu = std::fs::read_to_string(format!("/sys/class/net/{name}/mtu")).ok();
        let mtu = mtu.and_then(|text| text.trim().parse().ok()).unwrap_or(USUAL_MTU);
        Some(Interface { index, name, mtu, ..interface })
    };
    let mut interfaces: Vec<_> = interfaces.into_iter().filter_map(complete).collect();
    interfaces.sort_by_key(|interface| interface.index);
    Ok(interfaces)
}

fn ip(address: Option<SockaddrStorage>) -> Option<IpAddr> {
    let address = address?;
    address.as_sockaddr_in().map(|v4| v4.ip().into()).or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
}
