//! Where a UDP socket's datagrams go, and which it takes.

use core::net::SocketAddr;

use cloister_boot::journal::{DNS_PORT, Denial, Use};
use cloister_hostcall::sockets::{Envelope, Manner, Question, Transport};

use super::callers::Callers;
use super::mailbox::{Label, Mailbox};
use crate::file::Sink;
use crate::host::MAX_DATAGRAM;
use crate::prelude::*;
use crate::socket::inet::address::{plain, written_in};
use crate::socket::inet::endpoint::Endpoint;
use crate::socket::inet::network::{Beyond, LOOPBACK_INDEX};
use crate::socket::inet::outlet::Rota;
use crate::socket::inet::ports::Receiver;
use crate::socket::net;

/// How many unwanted datagrams one attempt to receive drops, so that a flood cannot hold it for ever.
const MAX_DROPPED: usize = 1024;

enum Route {
    Guest(Arc<Mailbox>),
    /// Through the outlet of this index.
    Host(usize),
    /// To a closed port of ours.
    Closed,
}

pub struct State {
    pub endpoint: Endpoint,
    pub mailbox: Arc<Mailbox>,
    pub peer: Option<SocketAddr>,
    /// What the next call reports, since a datagram went to a closed port.
    pub error: Option<Errno>,
    pub shut_reading: bool,
    pub shut_writing: bool,
    /// The start of a datagram that was sent with `MSG_MORE`, and where it is going.
    pub unfinished: Option<(SocketAddr, Vec<u8>)>,
    callers: Callers,
    rota: Rota,
}

impl State {
    pub fn new(endpoint: Endpoint) -> Self {
        let mailbox = Mailbox::new(&endpoint.options);
        let (peer, error, shut_reading, shut_writing, unfinished, callers, rota) = Default::default();
        Self { endpoint, mailbox, peer, error, shut_reading, shut_writing, unfinished, callers, rota }
    }

    /// Tells senders and waiters of a new address, peer or outlet.
    pub fn publish(&self) {
        if let Some(reservation) = &self.endpoint.reservation {
            reservation.deliver_to(Some(Receiver::Mailbox(self.mailbox.clone())), self.peer);
        }
        self.mailbox.queue.wake_all();
    }

    /// The journal is told unless this `may_be_probe`: `getaddrinfo` connects only to see which addresses have a route.
    fn route(&mut self, peer: SocketAddr, may_be_probe: bool) -> Result<Route> {
        let network = self.endpoint.network();
        if let Some(Receiver::Mailbox(mailbox)) = network.find(Transport::Udp, self.endpoint.source_for(peer), peer) {
            return Ok(Route::Guest(mailbox));
        }
        let is_meant = !may_be_probe || peer.port() == DNS_PORT;
        let route = match (self.callers.outlet_of(peer), network.beyond(peer)) {
            (Some(index), _) => return Ok(Route::Host(index)),
            (None, Beyond::Granted) => {
                if is_meant {
                    network.journal.record(|| Use::Connect(peer));
                }
                let count = self.endpoint.outlets.len();
                let index = self.endpoint.outlet_for(peer.ip())?;
                if index == count {
                    self.publish();
                }
                return Ok(Route::Host(index));
            }
            (None, Beyond::Closed) => Ok(Route::Closed),
            (None, Beyond::Denied(error)) => Err(error),
        };
        if is_meant {
            network.journal.deny(Denial::reaching(peer));
        }
        route
    }

    /// Takes a port if it has none: the same as on the host, if it has just used the outlet of this index.
    fn need_port(&mut self, task: &Task, outlet: Option<usize>) -> Result<()> {
        if self.endpoint.reservation.is_none() {
            let on_host = outlet.map(|index| self.endpoint.outlets[index].address(task.kernel.host, Question::Local));
            self.endpoint.need_port(task, on_host.transpose()?.map_or(0, |address| address.port()))?;
            self.publish();
        }
        Ok(())
    }

    pub fn connect(&mut self, task: &Task, peer: SocketAddr) -> Result<()> {
        let host = task.kernel.host;
        if let Route::Host(index) = self.route(peer, true)? {
            let outlet = &mut self.endpoint.outlets[index];
            outlet.connect(host, peer).inspect_err(|_| outlet.peer = None)?;
            let mut local = outlet.address(host, Question::Local)?;
            self.endpoint.need_port(task, local.port())?;
            local.set_port(self.endpoint.local.port());
            self.endpoint.local = local;
        } else {
            // The host should turn others away from the port too, so that they hear that it is closed to them.
            if self.endpoint.network().grants.may_connect(peer) {
                let mut outlets = self.endpoint.outlets.iter_mut().filter(|outlet| outlet.reaches(peer.ip(), true));
                outlets.try_for_each(|outlet| outlet.connect(host, peer))?;
            }
            self.endpoint.need_port(task, 0)?;
            self.endpoint.local = self.endpoint.source_for(peer);
        }
        self.peer = Some(peer);
        self.publish();
        Ok(())
    }

    pub fn disconnect(&mut self) -> Result<()> {
        let host = self.endpoint.host();
        self.peer = None;
        self.endpoint.release();
        self.publish();
        self.endpoint.outlets.iter_mut().try_for_each(|outlet| outlet.disconnect(host))
    }

    /// Sends one datagram.
    pub fn send(&mut self, task: &Task, bytes: &[u8], peer: SocketAddr, envelope: Envelope) -> Result<()> {
        let route = self.route(peer, false)?;
        let (host, is_connected) = (task.kernel.host, self.peer == Some(peer));
        if let Route::Host(index) = route {
            let outlet = &mut self.endpoint.outlets[index];
            // The peer was a guest until now, and only a connected outlet hears that the port is closed.
            if is_connected && outlet.peer != self.peer {
                outlet.connect(host, peer)?;
            }
            host.send_datagram(outlet.handle(), bytes, written_in(outlet.family, peer), envelope)?;
            return self.need_port(task, Some(index));
        }
        self.need_port(task, None)?;
        let (settings, mut source) = (&self.endpoint.settings, self.endpoint.source_for(peer));
        let [errors, hops, class] = match peer {
            SocketAddr::V4(_) => [net::IP_RECVERR, net::IP_TTL, net::IP_TOS].map(|name| (net::SOL_IP, name)),
            SocketAddr::V6(_) => {
                [net::IPV6_RECVERR, net::IPV6_UNICAST_HOPS, net::IPV6_TCLASS].map(|name| (net::SOL_IPV6, name))
            }
        };
        if let Route::Guest(mailbox) = route {
            if let Some((address, _)) = envelope.local.filter(|(address, _)| !address.is_unspecified()) {
                require(
                    address.is_ipv4() == peer.is_ipv4() && self.endpoint.network().is_local(address),
                    Errno::EINVAL,
                )?;
                source.set_ip(address);
            }
            let usual = |name| settings.get(name).and_then(|value| u8::try_from(value).ok());
            let (hops, class) = (envelope.hops.or_else(|| usual(hops)), envelope.class.or_else(|| usual(class)));
            mailbox.deliver(source, Envelope { local: Some((peer.ip(), LOOPBACK_INDEX)), hops, class }, bytes);
            self.endpoint.network().journal.met_at(peer.port());
        } else if is_connected || settings.flag(errors) {
            self.error = Some(Errno::ECONNREFUSED);
            self.mailbox.queue.wake(Events::ERR);
        }
        Ok(())
    }

    /// Stores what fits of the next datagram.
    pub fn receive(&mut self, task: &Task, sink: &mut Sink<'_>, peek: bool) -> Result<Label> {
        let mut rota = core::mem::take(&mut self.rota);
        let result = rota.take(self.endpoint.outlets.len() + 1, peek, |source| match source.checked_sub(1) {
            None => self.mailbox.receive(sink, peek),
            Some(index) => task.with_scratch(sink.remaining().min(MAX_DATAGRAM), |buffer| {
                let label = self.receive_from_host(index, buffer, peek)?;
                sink.write_all(&buffer[..label.length.min(buffer.len())]).map(|_| label)
            }),
        });
        self.rota = rota;
        result
    }

    fn receive_from_host(&mut self, index: usize, buffer: &mut [u8], peek: bool) -> Result<Label> {
        let (host, outlet) = (self.endpoint.host(), &self.endpoint.outlets[index]);
        let (socket, manner) = ((outlet.handle(), outlet.family), if peek { Manner::PEEK } else { Manner::empty() });
        for _ in 0..MAX_DROPPED {
            let (length, from, envelope) = host.receive_datagram(socket, buffer, manner)?;
            let from = plain(from);
            let is_granted = self.endpoint.network().grants.may_connect(from);
            if self.peer.is_none_or(|peer| peer == from) && (is_granted || outlet.coverage.is_some()) {
                if !is_granted {
                    self.callers.remember(from, index);
                }
                return Ok(Label { length, from, envelope });
            }
            if peek {
                host.receive_datagram(socket, &mut [], Manner::empty())?;
            }
        }
        // More may be waiting, of which the host will not tell an edge-triggered watcher again.
        self.mailbox.queue.wake(Events::READABLE);
        Err(Errno::EAGAIN)
    }
}
