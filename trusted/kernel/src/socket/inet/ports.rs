//! Which sockets have which ports.

use core::net::SocketAddr;
use core::ops::RangeInclusive;

use cloister_boot::network::Coverage;
use cloister_hostcall::sockets::Transport;

use super::Network;
use super::tcp::Listener;
use super::udp::Mailbox;
use crate::prelude::*;
use crate::socket::{Options, net};

/// The ports that sockets get when they do not choose, as on Linux.
const EPHEMERAL: RangeInclusive<u16> = 32768..=60999;

/// Where what other guests send to a port ends up.
#[derive(Clone)]
pub enum Receiver {
    Listener(Arc<Listener>),
    Mailbox(Arc<Mailbox>),
}

/// What a socket asks for, apart from the number.
pub struct Claim {
    pub coverage: Coverage,
    pub options: Arc<Options>,
    pub user: u32,
}

struct Holder {
    claim: Claim,
    receiver: Option<Receiver>,
    /// The only sender that it takes datagrams from.
    peer: Option<SocketAddr>,
}

/// The last part tells apart those who share a port, in order of arrival.
type Key = (Transport, u16, u64);

#[derive(Default)]
struct Table {
    holders: BTreeMap<Key, Holder>,
    arrivals: u64,
    /// The last port that the kernel chose.
    cursor: u16,
}

#[derive(Default)]
pub struct Ports {
    table: Mutex<Table>,
}

/// A socket's hold on a port. A listener shares it with its connections.
pub struct Reservation {
    ports: &'static Ports,
    key: Key,
}

impl Claim {
    fn both_set(&self, other: &Self, option: u32) -> bool {
        self.options.flag(option) && other.options.flag(option)
    }

    fn conflicts_with(&self, holder: &Holder) -> bool {
        let is_listening = matches!(holder.receiver, Some(Receiver::Listener(_)));
        let may_share = self.both_set(&holder.claim, net::SO_REUSEADDR) && !is_listening
            || self.both_set(&holder.claim, net::SO_REUSEPORT) && self.user == holder.claim.user;
        self.coverage.overlaps(holder.claim.coverage) && !may_share
    }
}

impl Table {
    fn holders(&self, transport: Transport, port: u16) -> impl DoubleEndedIterator<Item = (&Key, &Holder)> + Clone {
        self.holders.range((transport, port, 0)..=(transport, port, u64::MAX))
    }

    fn free_port(&mut self, transport: Transport, is_wanted: impl Fn(u16) -> bool) -> Option<u16> {
        let next = self.cursor.saturating_add(1).max(*EPHEMERAL.start());
        let mut ports = (next..=*EPHEMERAL.end()).chain(*EPHEMERAL.start()..next);
        self.cursor = ports.find(|&port| self.holders(transport, port).next().is_none() && !is_wanted(port))?;
        Some(self.cursor)
    }
}

impl Network {
    /// Takes `port`, or some free port if that is 0.
    pub(super) fn reserve(&'static self, transport: Transport, port: u16, claim: Claim) -> Result<Reservation> {
        let mut table = self.ports.table.lock();
        let port = match port {
            // A guest there would hide what the user granted.
            0 => table.free_port(transport, |port| self.grants.names_port(port)),
            _ => Some(port).filter(|_| !table.holders(transport, port).any(|(_, holder)| claim.conflicts_with(holder))),
        };
        table.arrivals += 1;
        let key = (transport, port.ok_or(Errno::EADDRINUSE)?, table.arrivals);
        table.holders.insert(key, Holder { claim, receiver: None, peer: None });
        Ok(Reservation { ports: &self.ports, key })
    }

    /// The guest that takes what `source` sends to `destination`.
    pub(super) fn find(&self, transport: Transport, source: SocketAddr, destination: SocketAddr) -> Option<Receiver> {
        if !self.is_local(destination.ip()) {
            return None;
        }
        let fit = |holder: &Holder| {
            let (address, _) = holder.claim.coverage.binding()?;
            let takes = holder.claim.coverage.contains(destination.ip()) && holder.peer.is_none_or(|it| it == source);
            (takes && holder.receiver.is_some()).then_some((!address.is_unspecified(), holder.peer.is_some()))
        };
        let table = self.ports.table.lock();
        let holders = table.holders(transport, destination.port()).map(|(_, holder)| holder);
        let best = holders.clone().filter_map(fit).max()?;
        let mut equals = holders.rev().filter(|holder| fit(holder) == Some(best));
        // The latest takes everything, unless it asked to share the load.
        let shares = equals.clone().next()?.claim.options.flag(net::SO_REUSEPORT);
        let turn = if shares { spread(source.port()) % equals.clone().count() } else { 0 };
        equals.nth(turn)?.receiver.clone()
    }
}

/// A hash, because a client's ports tend to come at even steps.
fn spread(port: u16) -> usize {
    (u32::from(port).wrapping_mul(0x9e37_79b1) >> 16).widen()
}

impl Reservation {
    /// The port.
    pub fn port(&self) -> u16 {
        self.key.1
    }

    /// Has what guests send to the port go to `receiver`: all of it, or only what `peer` sends.
    pub fn deliver_to(&self, receiver: Option<Receiver>, peer: Option<SocketAddr>) {
        if let Some(holder) = self.ports.table.lock().holders.get_mut(&self.key) {
            (holder.receiver, holder.peer) = (receiver, peer);
        }
    }

    /// Has connections go to `listener`, unless another that shares the port is listening already.
    pub fn listen(&self, listener: Arc<Listener>) -> Result<()> {
        let mut table = self.ports.table.lock();
        let mut own = table.holders.remove(&self.key).ok_or(Errno::EINVAL)?;
        let is_taken = table.holders(self.key.0, self.key.1).any(|(_, holder)| own.claim.conflicts_with(holder));
        own.receiver = (!is_taken).then_some(Receiver::Listener(listener));
        table.holders.insert(self.key, own);
        require(!is_taken, Errno::EADDRINUSE)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.ports.table.lock().holders.remove(&self.key);
    }
}
