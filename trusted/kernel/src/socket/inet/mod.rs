//! TCP and UDP, over IPv4 and IPv6.
//!
//! What one guest sends another stays in the kernel, which has its own table of ports. A socket reaches further only
//! through [outlets](outlet): host sockets that it gets when it binds or connects to something that the user granted.
//! Inside this module an IPv4 address is never in its mapped form.
//!
//! Locks, from first taken to last:
//!   a socket's state
//!     Ports::table (no reservation is dropped under it)
//!     Listener::backlog
//!       Connection::state, Mailbox::state
//!         wait queues

mod address;
mod endpoint;
mod interfaces;
mod network;
mod outlet;
mod ports;
mod settings;
mod tcp;
mod udp;

use cloister_hostcall::sockets::{Family, Transport};
pub use interfaces::{QUEUE_LENGTH, broadcast, ioctl as interface_ioctl, traffic_listing, v6_listing};
pub use network::Network;

use self::endpoint::Endpoint;
use super::{Options, Protocol, net};
use crate::prelude::*;

const TCP: u32 = net::IPPROTO_TCP as u32;
const UDP: u32 = net::IPPROTO_UDP as u32;

/// Makes a socket of `AF_INET` or `AF_INET6`.
pub fn create(task: &Task, family: u32, kind: u32, protocol: u32, options: Arc<Options>) -> Result<Box<dyn Protocol>> {
    let family = if family == net::AF_INET { Family::V4 } else { Family::V6 };
    let endpoint = |transport| Endpoint::new(task.kernel, family, transport, options);
    require(protocol < net::IPPROTO_MAX as u32, Errno::EINVAL)?;
    match (kind, protocol) {
        (net::SOCK_STREAM, 0 | TCP) => Ok(Box::new(tcp::Tcp::new(endpoint(Transport::Tcp)))),
        (net::SOCK_DGRAM, 0 | UDP) => Ok(Box::new(udp::Udp::new(endpoint(Transport::Udp)))),
        (net::SOCK_STREAM | net::SOCK_DGRAM, _) | (net::SOCK_RAW, 0) => Err(Errno::EPROTONOSUPPORT),
        // No grant covers raw packets.
        (net::SOCK_RAW, _) => Err(Errno::EPERM),
        _ => Err(Errno::ESOCKTNOSUPPORT),
    }
}

/// An option's value that is an `int`.
fn number(value: i32) -> Vec<u8> {
    value.as_bytes().to_vec()
}

/// The value of `SO_ERROR`.
fn error_number(error: Option<Errno>) -> Vec<u8> {
    number(error.map_or(0, |error| error.raw().cast_signed()))
}
