//! The `[network]` that a run needs.

use cloister_boot::journal::DNS_PORT;
use cloister_boot::network::Subnet;
use cloister_launcher::{Footprint, NetworkRequest};
use cloister_manifest::{Destination, Host, Listen, Network};

/// A program that reaches more peers than this will reach others next time.
const MAX_PEERS: usize = 16;

/// The grants that `old` lacks. `--net` is narrowed to what was used, if that is likely to be the same next time.
pub(crate) fn choose(footprint: &Footprint, flags: &NetworkRequest, old: &Network) -> Network {
    let (mut listen, mut connect) = (flags.listen.clone(), flags.connect.clone());
    let varies = footprint.peers.len() > MAX_PEERS
        || footprint.peers.iter().any(|peer| peer.port() == DNS_PORT)
        || footprint.listeners.iter().any(|local| local.port() == 0);
    if old.all || (flags.everything && varies) {
        return Network { all: !old.all, ..Network::default() };
    }
    if flags.everything {
        for local in &footprint.listeners {
            listen.push(Listen { address: Some(local.ip()).filter(|ip| !ip.is_loopback()), port: local.port() });
        }
        for peer in footprint.peers.iter().filter(|peer| peer.port() != 0 && !peer.ip().is_unspecified()) {
            connect.push(Destination { host: Host::Addresses(Subnet::single(peer.ip())), port: peer.port() });
        }
    }
    Network { listen: missing(listen, &old.listen), connect: missing(connect, &old.connect), all: false }
}

/// Each of `wanted` that is not in `old`, once.
fn missing<T: PartialEq>(wanted: Vec<T>, old: &[T]) -> Vec<T> {
    let mut new = Vec::new();
    for grant in wanted {
        if !old.contains(&grant) && !new.contains(&grant) {
            new.push(grant);
        }
    }
    new
}

#[cfg(test)]
mod tests {
    use cloister_manifest::parse_listen;

    use super::*;

    fn under_net(listeners: &[&str], peers: &[&str]) -> Network {
        let addresses = |list: &[&str]| list.iter().map(|text| text.parse().unwrap()).collect();
        let footprint = Footprint { listeners: addresses(listeners), peers: addresses(peers), ..Footprint::default() };
        choose(&footprint, &NetworkRequest { everything: true, ..NetworkRequest::default() }, &Network::default())
    }

    #[test]
    fn net_is_narrowed_unless_the_addresses_will_vary() {
        let narrowed = Network {
            listen: ["0.0.0.0:81", "80"].map(|text| parse_listen(text).unwrap()).into(),
            connect: vec![Destination::parse("192.0.2.1:443").unwrap()],
            all: false,
        };
        assert_eq!(under_net(&["127.0.0.1:80", "[::1]:80", "0.0.0.0:81"], &["192.0.2.1:443"]), narrowed);
        assert!(under_net(&[], &["192.0.2.1:443", "192.0.2.2:53"]).all);
        assert!(under_net(&["0.0.0.0:0"], &[]).all);
    }
}
