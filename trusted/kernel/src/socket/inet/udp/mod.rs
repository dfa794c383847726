//! UDP sockets.

mod callers;
mod mailbox;
mod state;

use core::net::SocketAddr;

use cloister_abi::linux::ioctl;
use cloister_abi::{Timespec, Timeval};
use cloister_hostcall::sockets::{Envelope, Family};
use cloister_hostcall::system::Clock;
pub use mailbox::Mailbox;

use self::mailbox::Label;
use self::state::State;
use super::endpoint::Endpoint;
use super::settings::ENVELOPE_PARTS;
use super::{address, error_number, number, tcp};
use crate::file::{Notifier, Sink, Source, store_count};
use crate::host::MAX_DATAGRAM;
use crate::prelude::*;
use crate::socket::listing::InetRow;
use crate::socket::{Control, Incoming, Options, Outgoing, Protocol, net};

const UDP_HEADER: usize = 8;
const V4_HEADER: usize = 20;

/// A UDP socket.
pub struct Udp {
    identity: [u32; 3],
    state: Mutex<State>,
}

impl Udp {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { identity: endpoint.identity(), state: Mutex::new(State::new(endpoint)) }
    }
}

/// Reads a peer's address. An IPv6 socket takes an IPv4 one too.
fn decode_peer(endpoint: &Endpoint, bytes: &[u8]) -> Result<SocketAddr> {
    let family = if address::domain_of(bytes)? == net::AF_INET { Family::V4 } else { endpoint.family };
    endpoint.aim(address::decode(family, bytes)?)
}

/// Where a send with this address goes.
fn destination(state: &State, to: Option<&[u8]>) -> Result<SocketAddr> {
    let peer = match (to, state.endpoint.family) {
        (Some(bytes), _) if address::domain_of(bytes)? != net::AF_UNSPEC => decode_peer(&state.endpoint, bytes)?,
        (Some(bytes), Family::V4) => state.endpoint.aim(address::decode_as(Family::V4, bytes)?)?,
        _ => return state.peer.ok_or(Errno::EDESTADDRREQ),
    };
    require(peer.port() != 0, Errno::EINVAL).map(|()| peer)
}

/// The control messages that the program has asked for.
fn controls(endpoint: &Endpoint, label: Label) -> Vec<Control> {
    let mut controls = Vec::new();
    let mut add = |level, kind, data: &[u8]| controls.push(Control { level, kind, data: data.to_vec() });
    let now = || endpoint.host().now(Clock::Realtime);
    if endpoint.options.flag(net::SO_TIMESTAMPNS) {
        add(net::SOL_SOCKET, net::SO_TIMESTAMPNS, Timespec::from(now()).as_bytes());
    } else if endpoint.options.flag(net::SO_TIMESTAMP) {
        add(net::SOL_SOCKET, net::SO_TIMESTAMP, Timeval::from(now()).as_bytes());
    }
    let mut add_if_wanted = |level, kind, data: &[u8]| {
        if ENVELOPE_PARTS.iter().any(|&(name, part)| (name.0, part) == (level, kind) && endpoint.settings.flag(name)) {
            add(level, kind, data);
        }
    };
    let family = Family::of(label.from.ip());
    if family != endpoint.family {
        Envelope { local: label.envelope.local, ..Envelope::default() }.to_controls(Family::V6, &mut add_if_wanted);
    }
    label.envelope.to_controls(family, add_if_wanted);
    controls
}

impl Protocol for Udp {
    fn identity(&self) -> [u32; 3] {
        self.identity
    }

    fn bind(&self, task: &Task, address: &[u8]) -> Result<()> {
        let mut state = self.state.lock();
        state.endpoint.bind(task, address)?;
        state.endpoint.note_listening();
        state.publish();
        Ok(())
    }

    fn listen(&self, _: &Task, _: u32) -> Result<()> {
        Err(Errno::EOPNOTSUPP)
    }

    fn accept(&self, _: &Task, _: Arc<Options>) -> Result<(Box<dyn Protocol>, Vec<u8>)> {
        Err(Errno::EOPNOTSUPP)
    }

    fn connect(&self, task: &Task, bytes: &[u8]) -> Result<()> {
        let mut state = self.state.lock();
        if address::domain_of(bytes)? == net::AF_UNSPEC {
            return state.disconnect();
        }
        let peer = decode_peer(&state.endpoint, bytes)?;
        state.connect(task, peer)
    }

    fn shutdown(&self, _: &Task, reading: bool, writing: bool) -> Result<()> {
        let mut state = self.state.lock();
        state.shut_reading |= reading;
        state.shut_writing |= writing;
        state.mailbox.queue.wake_all();
        require(state.peer.is_some(), Errno::ENOTCONN)
    }

    fn local_address(&self, _: &Task) -> Result<Vec<u8>> {
        let endpoint = &self.state.lock().endpoint;
        Ok(endpoint.show(endpoint.local))
    }

    fn peer_address(&self, _: &Task) -> Result<Vec<u8>> {
        let state = self.state.lock();
        state.peer.filter(|peer| peer.port() != 0).map(|peer| state.endpoint.show(peer)).ok_or(Errno::ENOTCONN)
    }

    fn send(&self, task: &Task, source: &mut Source<'_>, message: &mut Outgoing) -> SysResult {
        let (length, mut state) = (source.remaining(), self.state.lock());
        require(length <= MAX_DATAGRAM, Errno::EMSGSIZE)?;
        require(message.flags & net::MSG_OOB == 0, Errno::EOPNOTSUPP)?;
        let (peer, start) = match &state.unfinished {
            Some(unfinished) => unfinished.clone(),
            None => (destination(&state, message.to.as_deref())?, Vec::new()),
        };
        let mut envelope = Envelope::default();
        let level = if peer.is_ipv4() { net::SOL_IP } else { net::SOL_IPV6 };
        for control in &message.controls {
            if control.level == level || (control.level, control.kind) == (net::SOL_IPV6, net::IPV6_PKTINFO) {
                envelope.read_control(control.level, control.kind, &control.data)?;
            }
        }
        let headers = UDP_HEADER + if peer.is_ipv4() { V4_HEADER } else { 0 };
        require(headers + start.len() + length <= MAX_DATAGRAM, Errno::EMSGSIZE)?;
        state.error.take().map_or(Ok(()), Err)?;
        require(!state.shut_writing, Errno::EPIPE)?;
        task.with_scratch(start.len() + length, |bytes| {
            bytes[..start.len()].copy_from_slice(&start);
            source.clone().read_all(&mut bytes[start.len()..])?;
            let has_more = message.flags & net::MSG_MORE != 0;
            let result = if has_more { Ok(()) } else { state.send(task, bytes, peer, envelope) };
            if result != Err(Errno::EAGAIN) {
                state.unfinished = has_more.then(|| (peer, bytes.to_vec()));
            }
            result
        })?;
        source.skip(length);
        Ok(length)
    }

    fn receive(&self, task: &Task, sink: &mut Sink<'_>, flags: u32, wants_sender: bool) -> Result<Incoming> {
        require(flags & net::MSG_ERRQUEUE == 0, Errno::EAGAIN)?;
        let (room, mut state) = (sink.remaining(), self.state.lock());
        state.error.take().map_or(Ok(()), Err)?;
        let label = match state.receive(task, sink, flags & net::MSG_PEEK != 0) {
            Err(Errno::EAGAIN) if state.shut_reading && flags & net::MSG_DONTWAIT == 0 => {
                return Ok(Incoming::default());
            }
            result => result?,
        };
        Ok(Incoming {
            length: if flags & net::MSG_TRUNC == 0 { label.length.min(room) } else { label.length },
            from: if wants_sender { state.endpoint.show(label.from) } else { Vec::new() },
            flags: if label.length > room { net::MSG_TRUNC } else { 0 },
            controls: controls(&state.endpoint, label),
            files: Vec::new(),
        })
    }

    fn option(&self, task: &Task, level: u32, name: u32, _: usize) -> Result<Vec<u8>> {
        let State { endpoint, error, .. } = &mut *self.state.lock();
        let on_host = || endpoint.outlets.iter().find_map(|outlet| task.kernel.host.socket_error(outlet.handle()));
        match (level, name) {
            (net::SOL_SOCKET, net::SO_ACCEPTCONN) => Ok(number(0)),
            (net::SOL_SOCKET, net::SO_ERROR) => Ok(error_number(error.take().or_else(on_host))),
            _ => endpoint.option((level, name)),
        }
    }

    fn set_option(&self, _: &Task, level: u32, name: u32, value: &[u8]) -> Result<()> {
        self.state.lock().endpoint.set_option((level, name), value)
    }

    fn option_changed(&self, _: &Task, name: u32) -> Result<()> {
        self.state.lock().endpoint.option_changed(name)
    }

    fn ioctl(&self, task: &Task, request: u32, argument: usize) -> SysResult {
        let count = match request {
            ioctl::FIONREAD => {
                self.state.lock().receive(task, &mut Sink::kernel(&mut []), true).map_or(0, |label| label.length)
            }
            ioctl::TIOCOUTQ => 0,
            _ => return Err(Errno::ENOTTY),
        };
        store_count(task, argument, count)
    }

    fn inet_row(&self, _: &Task) -> Option<InetRow> {
        let State { endpoint, peer, mailbox, .. } = &*self.state.lock();
        endpoint.reservation.is_some().then(|| InetRow {
            local: address::written_in(endpoint.family, endpoint.local),
            peer: peer.map(|peer| address::written_in(endpoint.family, peer)),
            state: if peer.is_some() { tcp::ESTABLISHED } else { tcp::CLOSE },
            unsent: 0,
            unread: mailbox.charged(),
        })
    }

    fn readiness(&self, _: &Task) -> Events {
        let state = self.state.lock();
        let mut events = Events::empty();
        events.set(Events::READABLE, state.shut_reading || state.mailbox.next_length().is_some());
        events.set(Events::WRITABLE | Events::WRBAND, state.endpoint.outlets.is_empty());
        events.set(Events::ERR, state.error.is_some());
        events.set(Events::RDHUP, state.shut_reading);
        events.set(Events::HUP, state.shut_reading && state.shut_writing);
        events
    }

    fn notifiers(&self, visit: &mut dyn FnMut(Notifier<'_>)) {
        let state = self.state.lock();
        visit(Notifier::Queue(&state.mailbox.queue));
        state.endpoint.outlets.iter().for_each(|outlet| visit(Notifier::Host(outlet.handle())));
    }
}
