//! From the network flags to the grants that the kernel checks, and the files that let the program find its peers.

mod interfaces;

use std::net::ToSocketAddrs;

use cloister_boot::journal::DNS_PORT;
use cloister_boot::network::{Connect, Grants, Listen, Network, Subnet};
use cloister_manifest::Host;
pub use cloister_manifest::{Destination, parse_listen};

use crate::Error;
use crate::error::Step;
use crate::view::View;

pub(crate) const HOSTS: &str = "/etc/hosts";
/// The list of name servers. It is often a link to somewhere that is not shown, such as /run.
const NAME_SERVERS: &str = "/etc/resolv.conf";

/// The network flags.
#[derive(Clone, Debug, Default)]
pub struct NetworkRequest {
    /// `--net`.
    pub everything: bool,
    /// Each `--listen`.
    pub listen: Vec<Listen>,
    /// Each `--connect`.
    pub connect: Vec<Destination>,
}

impl NetworkRequest {
    /// Looks up the names, and adds to `view` what the program needs to get the same answers.
    pub(crate) fn resolve(&self, view: &mut View) -> Result<Network, Error> {
        let mut grants = Grants { everything: self.everything, listen: self.listen.clone(), connect: Vec::new() };
        let mut hosts = Vec::new();
        for &Destination { ref host, port } in &self.connect {
            match host {
                Host::Addresses(subnet) => grants.connect.push(Connect { subnet: *subnet, port }),
                Host::Name(name) => {
                    let found = (name.as_str(), port).to_socket_addrs();
                    for peer in found.map_err(|source| Error::Lookup { name: name.clone(), source })? {
                        grants.connect.push(Connect { subnet: Subnet::single(peer.ip()), port });
                        let line = format!("{} {name}\n", peer.ip());
                        hosts.extend((!hosts.contains(&line)).then_some(line));
                    }
                }
            }
        }
        if grants.everything || grants.connect.iter().any(|grant| grant.port == DNS_PORT) {
            view.borrow(NAME_SERVERS.as_ref()).step("show the host's /etc/resolv.conf")?;
        }
        if !hosts.is_empty() {
            let text = [hosts.concat().into(), view.read(HOSTS.as_ref()).unwrap_or_default()].concat();
            view.replace(HOSTS.as_ref(), text).step("add the names of --connect to /etc/hosts")?;
        }
        // libc leaves out the answers of a family in which it sees no address of its own.
        let interfaces = match leaves_loopback(&grants) {
            true => interfaces::list(grants.everything).step("list the network interfaces")?,
            false => Vec::new(),
        };
        Ok(Network { grants, interfaces })
    }
}

fn leaves_loopback(grants: &Grants) -> bool {
    let mut addresses = grants.listen.iter().filter_map(|grant| grant.address);
    grants.everything
        || addresses.any(|address| !address.is_loopback())
        || grants.connect.iter().any(|grant| !grant.subnet.address.is_loopback())
}
