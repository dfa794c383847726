//! What an application may do on the host's network.
//!
//! The checks take an IPv4 address in either form: plain, or mapped into IPv6.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};

/// The application's view of the network.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Network {
    /// What it may do.
    pub grants: Grants,
    /// The host's interfaces that it is told of, as they were at the start. The kernel adds its own `lo`.
    pub interfaces: Vec<Interface>,
}

/// A network interface.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Interface {
    /// Its number.
    pub index: u32,
    /// Its name.
    pub name: String,
    /// Its `IFF_*` flags.
    pub flags: u32,
    /// The largest packet that it carries.
    pub mtu: u32,
    /// Its `ARPHRD_*` type.
    pub kind: u16,
    /// Its hardware address.
    pub hardware: [u8; 6],
    /// Its addresses, each with the prefix of its subnet.
    pub addresses: Vec<Subnet>,
}

/// The addresses that share their first bits with one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subnet {
    /// One of them.
    pub address: IpAddr,
    /// How many bits they share.
    pub prefix: u8,
}

impl Subnet {
    /// Just `address`.
    pub fn single(address: IpAddr) -> Self {
        let address = address.to_canonical();
        Self { address, prefix: if address.is_ipv4() { 32 } else { 128 } }
    }

    /// Whether `address` is one of them. No IPv6 subnet holds an IPv4 address.
    pub fn contains(self, address: IpAddr) -> bool {
        let shared = match (self.address, address.to_canonical()) {
            (IpAddr::V4(ours), IpAddr::V4(theirs)) => (ours.to_bits() ^ theirs.to_bits()).leading_zeros(),
            (IpAddr::V6(ours), IpAddr::V6(theirs)) => (ours.to_bits() ^ theirs.to_bits()).leading_zeros(),
            _ => return false,
        };
        shared >= self.prefix.into()
    }
}

/// The local addresses that a bound socket answers at. In each family that is none, one, or all if it is unspecified.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Coverage([Option<IpAddr>; 2]);

impl Coverage {
    const ALL: Self = Self([Some(IpAddr::V4(Ipv4Addr::UNSPECIFIED)), Some(IpAddr::V6(Ipv6Addr::UNSPECIFIED))]);
    const LOCALHOST: Self = Self([Some(IpAddr::V4(Ipv4Addr::LOCALHOST)), Some(IpAddr::V6(Ipv6Addr::LOCALHOST))]);

    /// What binding to `address` covers. Unless `v6_only`, `::` takes in IPv4 too.
    pub fn new(address: IpAddr, v6_only: bool) -> Self {
        match address.to_canonical() {
            address @ IpAddr::V4(_) => Self([Some(address), None]),
            address if address.is_unspecified() && !v6_only => Self::ALL,
            address => Self([None, Some(address)]),
        }
    }

    /// The address to bind to, and whether `IPV6_V6ONLY` goes with it.
    pub fn binding(self) -> Option<(IpAddr, bool)> {
        let [v4, v6] = self.0;
        v6.or(v4).map(|address| (address, v4.is_none()))
    }

    /// Whether it takes in all of `other`.
    pub fn covers(self, other: Self) -> bool {
        self.shared(other) == other
    }

    /// Whether it takes in `address`.
    pub fn contains(self, address: IpAddr) -> bool {
        self.covers(Self::new(address, true))
    }

    /// Whether some address is in both.
    pub fn overlaps(self, other: Self) -> bool {
        self.shared(other).binding().is_some()
    }

    fn shared(self, other: Self) -> Self {
        Self([0, 1].map(|family| match (self.0[family]?, other.0[family]?) {
            (wide, narrow) | (narrow, wide) if wide.is_unspecified() || wide == narrow => Some(narrow),
            _ => None,
        }))
    }

    /// The same addresses, in parts that one socket each can cover.
    fn parts(self) -> impl Iterator<Item = Self> {
        let [v4, v6] = self.0;
        let parts = if self == Self::ALL { [self, Self([None; 2])] } else { [Self([v4, None]), Self([None, v6])] };
        parts.into_iter().filter(|part| part.binding().is_some())
    }
}

/// One `--listen`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listen {
    /// The host's address, or `None` for loopback. `0.0.0.0` is every IPv4 address, and `::` is every address.
    pub address: Option<IpAddr>,
    /// The port.
    pub port: u16,
}

/// One range that a `--connect` stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Connect {
    /// The peers' addresses.
    pub subnet: Subnet,
    /// Their port.
    pub port: u16,
}

/// What the user allowed. Each grant holds for TCP and for UDP.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grants {
    /// Whether everything is allowed.
    pub everything: bool,
    /// Where others may reach the application.
    pub listen: Vec<Listen>,
    /// What it may reach.
    pub connect: Vec<Connect>,
}

impl Grants {
    /// Whether nothing is allowed.
    pub fn is_empty(&self) -> bool {
        !self.everything && self.listen.is_empty() && self.connect.is_empty()
    }

    /// Whether some grant names `port`.
    pub fn names_port(&self, port: u16) -> bool {
        self.listen.iter().any(|grant| grant.port == port) || self.connect.iter().any(|grant| grant.port == port)
    }

    /// Whether a host socket may connect or send to `peer`.
    pub fn may_connect(&self, peer: SocketAddr) -> bool {
        // Linux takes the unspecified address to mean this machine, whichever subnet holds it.
        let is_named = |grant: &Connect| grant.port == peer.port() && grant.subnet.contains(peer.ip());
        self.everything || !peer.ip().to_canonical().is_unspecified() && self.connect.iter().any(is_named)
    }

    /// Whether a host socket may be bound to `address`, whatever its options are by then.
    pub fn may_bind(&self, address: SocketAddr) -> bool {
        let wanted = Coverage::new(address.ip(), false);
        self.bindings(wanted, address.port()) == [wanted]
    }

    /// The host sockets that may stand for one bound to `wanted` and `port`. No two overlap. A host socket may be bound
    /// as it asks if this gives just `wanted`.
    pub fn bindings(&self, wanted: Coverage, port: u16) -> Vec<Coverage> {
        if self.everything {
            return [wanted].into();
        }
        let allowed = |grant: &Listen| match grant.address {
            Some(address) => Coverage::new(address, false),
            None if wanted.binding().is_some_and(|(address, _)| address.is_loopback()) => wanted,
            None => Coverage::LOCALHOST,
        };
        let mut bindings = Vec::<Coverage>::new();
        let grants = self.listen.iter().filter(|grant| grant.port == port);
        for part in grants.flat_map(|grant| allowed(grant).shared(wanted).parts()) {
            if !bindings.iter().any(|binding| binding.covers(part)) {
                bindings.retain(|&binding| !part.covers(binding));
                bindings.push(part);
            }
        }
        bindings
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;

    /// What the host binds for a program that binds `wanted` at port 80, under grants of that port.
    fn bindings(grants: &[Option<&str>], wanted: &str, v6_only: bool) -> Vec<String> {
        let grant = |address: &Option<&str>| Listen { address: address.map(|text| text.parse().unwrap()), port: 80 };
        let grants = Grants { listen: grants.iter().map(grant).collect(), ..Grants::default() };
        let wanted = Coverage::new(wanted.parse().unwrap(), v6_only);
        assert_eq!(grants.bindings(wanted, 81), []);
        grants.bindings(wanted, 80).iter().map(|binding| binding.binding().unwrap().0.to_string()).collect()
    }

    #[test]
    fn a_bare_port_narrows_the_wildcard_to_loopback() {
        assert_eq!(bindings(&[None], "0.0.0.0", false), ["127.0.0.1"]);
        assert_eq!(bindings(&[None], "::", false), ["127.0.0.1", "::1"]);
        assert_eq!(bindings(&[None], "::", true), ["::1"]);
        assert_eq!(bindings(&[None], "::ffff:127.0.0.9", false), ["127.0.0.9"]);
        assert!(bindings(&[None], "192.0.2.1", false).is_empty());
    }

    #[test]
    fn the_host_binds_what_is_both_wanted_and_granted() {
        assert_eq!(bindings(&[Some("192.0.2.1")], "::", false), ["192.0.2.1"]);
        assert_eq!(bindings(&[Some("0.0.0.0")], "192.0.2.1", false), ["192.0.2.1"]);
        assert_eq!(bindings(&[None, Some("0.0.0.0"), None], "::", false), ["::1", "0.0.0.0"]);
        assert_eq!(bindings(&[Some("0.0.0.0"), Some("::")], "::", false), ["::"]);
        assert!(bindings(&[Some("192.0.2.1")], "192.0.2.2", false).is_empty());
        assert!(bindings(&[Some("0.0.0.0")], "::", true).is_empty());
    }

    #[test]
    fn a_peer_needs_both_its_subnet_and_its_port() {
        let allows = |address: &str, prefix, peer: &str| {
            let grant = Connect { subnet: Subnet { address: address.parse().unwrap(), prefix }, port: 80 };
            Grants { connect: [grant].into(), ..Grants::default() }.may_connect(peer.parse().unwrap())
        };
        assert!(allows("192.0.2.0", 25, "192.0.2.127:80"));
        assert!(allows("192.0.2.0", 25, "[::ffff:192.0.2.1]:80"));
        assert!(allows("2001:db8::", 32, "[2001:db8:1::1]:80"));
        assert!(!allows("192.0.2.0", 25, "192.0.2.128:80"));
        assert!(!allows("192.0.2.0", 25, "192.0.2.1:81"));
        assert!(!allows("::", 0, "[::ffff:192.0.2.1]:80"));
        assert!(!allows("0.0.0.0", 8, "0.0.0.0:80"));
    }
}
