//! The application's network: its grants, interfaces and ports.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use cloister_boot::network::{Grants, Interface, Subnet};

use super::ports::Ports;
use crate::journal::Journal;
use crate::prelude::*;
use crate::socket::net::net_device_flags::{IFF_LOOPBACK, IFF_LOWER_UP, IFF_RUNNING, IFF_UP};

/// The index of `lo`.
pub const LOOPBACK_INDEX: u32 = 1;
/// The largest packet that `lo` carries.
pub const LOOPBACK_MTU: u32 = 65536;
const ARPHRD_LOOPBACK: u16 = 772;

/// What all of an application's network sockets share.
pub struct Network {
    pub(super) grants: Grants,
    /// `lo`, and then those of the host's that the application is told of.
    pub interfaces: Vec<Interface>,
    pub(super) ports: Ports,
    pub(super) journal: &'static Journal,
    /// The numbers that netlink sockets are bound to.
    pub netlink_ports: Mutex<BTreeSet<u32>>,
}

/// Where traffic goes that no guest is there to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Beyond {
    /// To the host.
    Granted,
    /// Nowhere: the address is ours, and its port is closed.
    Closed,
    /// Nowhere, and the call fails with this.
    Denied(Errno),
}

impl Network {
    /// A network with no sockets.
    pub fn new(network: &cloister_boot::network::Network, journal: &'static Journal) -> Self {
        let loopback = Interface {
            index: LOOPBACK_INDEX,
            name: "lo".into(),
            flags: IFF_UP as u32 | IFF_LOOPBACK as u32 | IFF_RUNNING as u32 | IFF_LOWER_UP as u32,
            mtu: LOOPBACK_MTU,
            kind: ARPHRD_LOOPBACK,
            hardware: [0; 6],
            addresses: vec![
                Subnet { address: Ipv4Addr::LOCALHOST.into(), prefix: 8 },
                Subnet::single(Ipv6Addr::LOCALHOST.into()),
            ],
        };
        Self {
            grants: network.grants.clone(),
            interfaces: [loopback].into_iter().chain(network.interfaces.iter().cloned()).collect(),
            ports: Ports::default(),
            journal,
            netlink_ports: Mutex::default(),
        }
    }

    /// Whether `address` is one of this machine's.
    pub(super) fn is_local(&self, address: IpAddr) -> bool {
        let mut own = self.interfaces.iter().flat_map(|interface| &interface.addresses);
        address.is_loopback() || own.any(|subnet| subnet.address == address)
    }

    /// What becomes of traffic for `peer` if no guest is there.
    pub(super) fn beyond(&self, peer: SocketAddr) -> Beyond {
        if self.grants.may_connect(peer) {
            Beyond::Granted
        } else if self.is_local(peer.ip()) {
            Beyond::Closed
        } else {
            Beyond::Denied(if self.grants.is_empty() { Errno::ENETUNREACH } else { Errno::EACCES })
        }
    }
}

#[cfg(test)]
mod tests {
    use cloister_boot::network::Connect;

    use super::*;

    #[test]
    fn only_a_grant_leads_beyond_the_kernel() {
        let beyond = |grants: &Grants, peer: &str| {
            let network = cloister_boot::network::Network { grants: grants.clone(), interfaces: Vec::new() };
            Network::new(&network, Journal::new(None, false)).beyond(peer.parse().unwrap())
        };
        let none = Grants::default();
        let all = Grants { everything: true, ..Grants::default() };
        let grant = Connect { subnet: Subnet::single([192, 0, 2, 1].into()), port: 80 };
        let one = Grants { connect: vec![grant], ..Grants::default() };
        assert_eq!(beyond(&none, "192.0.2.1:80"), Beyond::Denied(Errno::ENETUNREACH));
        assert_eq!(beyond(&one, "192.0.2.1:80"), Beyond::Granted);
        assert_eq!(beyond(&one, "192.0.2.2:80"), Beyond::Denied(Errno::EACCES));
        assert_eq!(beyond(&one, "127.0.0.9:80"), Beyond::Closed);
        assert_eq!(beyond(&all, "127.0.0.9:80"), Beyond::Granted);
    }
}
