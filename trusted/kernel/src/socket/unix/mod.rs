//! Unix sockets, which live wholly in the kernel.
//!
//! Locks, from first taken to last:
//!   `Unix::setup`
//!     `Endpoint::state` (never two at once, and no file is dropped under one)
//!       the tables in [`Namespace`]

mod connect;
mod credentials;
mod endpoint;
mod flight;
mod names;
mod receive;
mod send;

use cloister_abi::linux::ioctl;
use credentials::Ucred;
use endpoint::Endpoint;

use super::{Incoming, Options, Outgoing, Protocol, net, parse};
use crate::file::{Notifier, Sink, Source, store_count};
use crate::prelude::*;

/// What all of an application's Unix sockets share.
#[derive(Default)]
pub struct Namespace {
    names: names::Names,
    flights: flight::Flights,
}

/// An open Unix socket.
pub struct Unix {
    kernel: &'static Kernel,
    end: Arc<Endpoint>,
    options: Arc<Options>,
    /// Held while the socket binds, listens or connects. It holds the key under which others find the socket.
    setup: Mutex<Option<names::Key>>,
}

/// Makes a socket with no name and no peer.
pub fn create(task: &Task, kind: u32, protocol: u32, options: Arc<Options>) -> Result<Box<dyn Protocol>> {
    require(protocol == 0 || protocol == net::AF_UNIX, Errno::EPROTONOSUPPORT)?;
    let kind = match kind {
        net::SOCK_STREAM | net::SOCK_DGRAM | net::SOCK_SEQPACKET => kind,
        net::SOCK_RAW => net::SOCK_DGRAM,
        _ => return Err(Errno::ESOCKTNOSUPPORT),
    };
    Ok(Box::new(Unix::open(task, Endpoint::new(kind), options)))
}

impl Unix {
    fn open(task: &Task, end: Arc<Endpoint>, options: Arc<Options>) -> Self {
        end.options.call_once(|| options.clone());
        Self { kernel: task.kernel, end, options, setup: Mutex::default() }
    }

    /// Whether it takes connections.
    pub fn is_listening(&self) -> bool {
        self.end.state.lock().listener.is_some()
    }
}

impl Protocol for Unix {
    fn identity(&self) -> [u32; 3] {
        [net::AF_UNIX, self.end.kind, 0]
    }

    fn bind(&self, task: &Task, address: &[u8]) -> Result<()> {
        self.take_name(task, address)
    }

    fn listen(&self, task: &Task, backlog: u32) -> Result<()> {
        self.start_listening(task, backlog.widen())
    }

    fn accept(&self, task: &Task, options: Arc<Options>) -> Result<(Box<dyn Protocol>, Vec<u8>)> {
        let socket = Self::open(task, self.take_connection()?, options);
        let peer = socket.peer_address(task)?;
        Ok((Box::new(socket), peer))
    }

    fn connect(&self, task: &Task, address: &[u8]) -> Result<()> {
        if self.end.has_connections() { self.call(task, address) } else { self.choose_peer(task, address) }
    }

    fn shutdown(&self, _: &Task, reading: bool, writing: bool) -> Result<()> {
        self.end.shut(reading, writing);
        if let Some(peer) = self.end.peer().filter(|_| self.end.has_connections()) {
            peer.shut(writing, reading);
        }
        Ok(())
    }

    fn local_address(&self, _: &Task) -> Result<Vec<u8>> {
        Ok(self.end.address())
    }

    fn peer_address(&self, _: &Task) -> Result<Vec<u8>> {
        Ok(self.end.peer().ok_or(Errno::ENOTCONN)?.address())
    }

    fn send(&self, task: &Task, source: &mut Source<'_>, message: &mut Outgoing) -> SysResult {
        let claimed = Ucred::claimed(task, &message.controls)?;
        require(message.flags & net::MSG_OOB == 0, Errno::EOPNOTSUPP)?;
        if !message.files.is_empty() {
            self.kernel.unix.flights.check_limit(task)?;
        }
        match self.end.kind {
            net::SOCK_STREAM => self.send_bytes(task, source, message, claimed),
            _ => self.send_packet(task, source, message, claimed),
        }
    }

    fn receive(&self, _: &Task, sink: &mut Sink<'_>, flags: u32, wants_sender: bool) -> Result<Incoming> {
        require(flags & net::MSG_OOB == 0, Errno::EOPNOTSUPP)?;
        match self.end.kind {
            net::SOCK_STREAM => self.receive_bytes(sink, flags, wants_sender),
            _ => self.receive_packet(sink, flags, wants_sender),
        }
    }

    fn option(&self, _: &Task, level: u32, name: u32, _: usize) -> Result<Vec<u8>> {
        require(level == net::SOL_SOCKET, Errno::EOPNOTSUPP)?;
        let mut state = self.end.state.lock();
        Ok(match name {
            net::SO_ERROR => state.error.take().map_or(0, Errno::raw).as_bytes().to_vec(),
            net::SO_ACCEPTCONN => u32::from(state.listener.is_some()).as_bytes().to_vec(),
            net::SO_PEERCRED => Ucred::of_peer(state.peer_identity.as_ref()).as_bytes().to_vec(),
            net::SO_PEERGROUPS => state.peer_identity.as_ref().ok_or(Errno::ENODATA)?.groups().as_bytes().to_vec(),
            net::SO_PEEK_OFF => state.peek_offset.map_or(-1, saturate).as_bytes().to_vec(),
            _ => return Err(Errno::ENOPROTOOPT),
        })
    }

    fn set_option(&self, _: &Task, level: u32, name: u32, value: &[u8]) -> Result<()> {
        require(level == net::SOL_SOCKET, Errno::EOPNOTSUPP)?;
        require(name == net::SO_PEEK_OFF, Errno::ENOPROTOOPT)?;
        self.end.state.lock().peek_offset = usize::try_from(parse::<i32>(value)?).ok();
        Ok(())
    }

    fn option_changed(&self, _: &Task, name: u32) -> Result<()> {
        if name == net::SO_SNDBUF {
            self.end.queue.wake(endpoint::WRITABLE);
        }
        Ok(())
    }

    fn ioctl(&self, task: &Task, request: u32, argument: usize) -> SysResult {
        let count = match request {
            ioctl::FIONREAD => self.unread()?,
            ioctl::TIOCOUTQ => self.end.charged(),
            _ => return Err(Errno::ENOTTY),
        };
        store_count(task, argument, count)
    }

    fn readiness(&self, _: &Task) -> Events {
        self.end.readiness()
    }

    fn notifiers(&self, visit: &mut dyn FnMut(Notifier<'_>)) {
        visit(Notifier::Queue(&self.end.queue));
    }
}

impl Drop for Unix {
    fn drop(&mut self) {
        if let Some(key) = self.setup.get_mut() {
            self.kernel.unix.names.release(key, &self.end);
        }
        self.end.close(false);
        self.kernel.unix.flights.collect();
    }
}
