//! How a TCP socket comes to listen or to be connected, and how it stops.

use core::net::SocketAddr;

use cloister_boot::journal::{Denial, Use};
use cloister_hostcall::sockets::{Adjustment, Attachment, Transport};

use super::connection::{End, Progress};
use super::listener::Listener;
use crate::prelude::*;
use crate::socket::Options;
use crate::socket::inet::address::plain;
use crate::socket::inet::endpoint::Endpoint;
use crate::socket::inet::network::Beyond;
use crate::socket::inet::outlet::{Outlet, Rota};
use crate::socket::inet::ports::Receiver;
use crate::wait::WaitQueue;

/// What a socket is doing.
pub enum Phase {
    Idle,
    /// Listening to guests, and on each outlet that is bound.
    Listening(Arc<Listener>, Rota),
    /// Connected to a guest, or trying to be.
    Inside {
        end: End,
        /// Whether the program has been told that the connection is made.
        confirmed: bool,
    },
    /// Connected through the outlet of this index, or trying to be. The host keeps the rest of the state.
    Outside(usize),
}

pub struct State {
    pub endpoint: Endpoint,
    pub phase: Phase,
    /// Woken at each change that the host does not report.
    pub queue: WaitQueue,
}

impl State {
    /// The outlets whose readiness is the socket's.
    pub fn active_outlets(&self) -> impl Iterator<Item = &Outlet> {
        let is_active = |&(index, outlet): &(usize, &Outlet)| match self.phase {
            Phase::Listening(..) => outlet.coverage.is_some(),
            Phase::Outside(active) => index == active,
            Phase::Idle | Phase::Inside { .. } => false,
        };
        self.endpoint.outlets.iter().enumerate().filter(is_active).map(|(_, outlet)| outlet)
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.queue.wake_all();
    }

    pub fn listen(&mut self, task: &Task, backlog: u32) -> Result<()> {
        let listener = match &self.phase {
            Phase::Idle => self.start_listening(task)?,
            Phase::Listening(listener, _) => listener.clone(),
            Phase::Inside { .. } | Phase::Outside(_) => return Err(Errno::EINVAL),
        };
        listener.set_limit(backlog.widen());
        let (host, step) = (self.endpoint.host(), Attachment::Listen(backlog.try_into().unwrap_or(u16::MAX)));
        let result = self.active_outlets().try_for_each(|outlet| host.attach(outlet.handle(), step));
        match result {
            Ok(()) => self.endpoint.note_listening(),
            Err(_) => self.disconnect(),
        }
        self.queue.wake_all();
        result
    }

    fn start_listening(&mut self, task: &Task) -> Result<Arc<Listener>> {
        if self.endpoint.reservation.is_none() {
            self.endpoint.take(task, self.endpoint.chosen)?;
        }
        let listener = Listener::new(&self.endpoint.options, &self.queue);
        self.endpoint.reservation.as_ref().ok_or(Errno::EINVAL)?.listen(listener.clone())?;
        self.phase = Phase::Listening(listener.clone(), Rota::default());
        Ok(listener)
    }

    /// The state of a new socket with the next connection, and its peer.
    pub fn accept(&mut self, options: Arc<Options>) -> Result<(Self, SocketAddr)> {
        let (Phase::Listening(listener, rota), endpoint) = (&mut self.phase, &self.endpoint) else {
            return Err(Errno::EINVAL);
        };
        rota.take(endpoint.outlets.len() + 1, false, |source| {
            let Some(outlet) = source.checked_sub(1).map(|index| &endpoint.outlets[index]) else {
                let (end, queue) = (listener.accept()?, WaitQueue::default());
                end.attach(&queue);
                let (endpoint, peer) = (endpoint.offspring(options.clone(), end.local(), None), end.peer());
                return Ok((Self { endpoint, phase: Phase::Inside { end, confirmed: true }, queue }, peer));
            };
            require(outlet.coverage.is_some(), Errno::EAGAIN)?;
            let (handle, peer) = endpoint.host().accept(outlet.handle(), outlet.family)?;
            let endpoint =
                endpoint.offspring(options.clone(), endpoint.local, Some(Outlet::new(handle, outlet.family)));
            Ok((Self { endpoint, phase: Phase::Outside(0), queue: WaitQueue::default() }, plain(peer)))
        })
    }

    /// Starts a connection to `peer`, or says how the last one went. Only the first needs a good address.
    pub fn connect(&mut self, task: &Task, peer: Result<SocketAddr>) -> Result<()> {
        let host = self.endpoint.host();
        let outcome = match &mut self.phase {
            Phase::Idle => self.start_connecting(task, self.endpoint.aim(peer?)?),
            Phase::Listening(..) | Phase::Inside { confirmed: true, .. } => Err(Errno::EISCONN),
            Phase::Inside { end, confirmed } => match end.progress() {
                Progress::Waiting => Err(Errno::EALREADY),
                Progress::Refused => Err(end.take_error().unwrap_or(Errno::ECONNABORTED)),
                Progress::Open { .. } | Progress::Over => {
                    *confirmed = true;
                    Ok(())
                }
            },
            Phase::Outside(index) => {
                let outlet = &mut self.endpoint.outlets[*index];
                outlet.peer.map_or(Err(Errno::EISCONN), |peer| outlet.connect(host, peer))
            }
        };
        let has_failed = !matches!(outcome, Ok(()) | Err(Errno::EINPROGRESS | Errno::EALREADY | Errno::EISCONN));
        if has_failed && !matches!(self.phase, Phase::Idle) {
            self.disconnect();
        }
        outcome
    }

    fn start_connecting(&mut self, task: &Task, peer: SocketAddr) -> Result<()> {
        let (network, was_bound) = (self.endpoint.network(), self.endpoint.reservation.is_some());
        if network.is_local(peer.ip()) {
            self.endpoint.need_port(task, 0)?;
        }
        let source = self.endpoint.source_for(peer);
        let listener = match (network.find(Transport::Tcp, source, peer), network.beyond(peer)) {
            (Some(Receiver::Listener(listener)), _) => {
                network.journal.met_at(peer.port());
                Some(listener)
            }
            (_, Beyond::Granted) => {
                network.journal.record(|| Use::Connect(peer));
                if !was_bound {
                    self.endpoint.release();
                }
                let (index, host) = (self.endpoint.outlet_for(peer.ip())?, self.endpoint.host());
                let started = self.endpoint.outlets[index].connect(host, peer);
                self.enter(Phase::Outside(index));
                return started;
            }
            (_, beyond) => {
                network.journal.deny(Denial::reaching(peer));
                if let Beyond::Denied(error) = beyond {
                    return Err(error);
                }
                None
            }
        };
        let [end, server] = End::pair(source, peer);
        end.configure(&self.endpoint.options);
        end.attach(&self.queue);
        match listener {
            Some(listener) => listener.offer(server),
            None => drop(server),
        }
        self.endpoint.local = source;
        self.enter(Phase::Inside { end, confirmed: false });
        Err(Errno::EINPROGRESS)
    }

    /// Stops listening, or resets the connection.
    pub fn disconnect(&mut self) {
        let host = self.endpoint.host();
        // A host that will not let go leaves us no worse off.
        match &self.phase {
            Phase::Idle => {}
            Phase::Listening(..) => {
                self.stop_guests();
                let stop = Adjustment::Shutdown { reading: true, writing: false };
                for outlet in self.active_outlets() {
                    let _ = outlet.adjust(host, stop);
                }
            }
            Phase::Inside { end, .. } => end.abort(),
            Phase::Outside(index) => drop(host.attach(self.endpoint.outlets[*index].handle(), Attachment::Disconnect)),
        }
        if self.endpoint.outlets.iter().all(|outlet| outlet.coverage.is_none()) {
            self.endpoint.release();
        }
        self.enter(Phase::Idle);
    }

    /// Turns guests away, if it is listening.
    fn stop_guests(&self) {
        if let (Phase::Listening(listener, _), Some(reservation)) = (&self.phase, &self.endpoint.reservation) {
            reservation.deliver_to(None, None);
            listener.close();
        }
    }

    pub fn shutdown(&mut self, reading: bool, writing: bool) -> Result<()> {
        match &self.phase {
            Phase::Idle => return Err(Errno::ENOTCONN),
            Phase::Listening(..) if !reading => {}
            Phase::Inside { end, .. } if end.progress() != Progress::Waiting => end.shutdown(reading, writing)?,
            Phase::Listening(..) | Phase::Inside { .. } => self.disconnect(),
            Phase::Outside(index) => {
                self.endpoint.outlets[*index]
                    .adjust(self.endpoint.host(), Adjustment::Shutdown { reading, writing })?;
            }
        }
        Ok(())
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.stop_guests();
        if let (Phase::Inside { end, .. }, Some(Duration::ZERO)) = (&self.phase, self.endpoint.options.linger()) {
            end.abort();
        }
    }
}
