//! A TCP connection between two guests. There are no packets, but each end sees what it would on Linux's loopback.

use core::net::SocketAddr;

use super::inbox::Inbox;
use crate::file::{Sink, Source};
use crate::prelude::*;
use crate::socket::{Options, net};
use crate::wait::WaitQueue;

/// What Linux's buffers grow to on loopback, if the program leaves them alone.
pub const SEND_BUFFER: usize = 2_626_560;
pub const RECEIVE_BUFFER: usize = 131_072;

/// The place of the last urgent byte.
#[derive(Clone, Copy)]
struct Mark {
    /// How many unread bytes come before it.
    ahead: usize,
    /// The byte, until it is read with `MSG_OOB`.
    byte: Option<u8>,
}

/// One end's state.
#[derive(Default)]
struct Side {
    inbox: Inbox,
    mark: Option<Mark>,
    send_buffer: usize,
    receive_buffer: usize,
    urgent_inline: bool,
    shut_reading: bool,
    shut_writing: bool,
    /// Whether the other end said, in good order, that it will send no more.
    at_end: bool,
    /// Whether the connection was reset or refused.
    broken: bool,
    error: Option<Errno>,
    /// Woken at each change. The server's end has none until it is accepted.
    queue: Option<WaitQueue>,
}

impl Side {
    fn configure(&mut self, options: &Options) {
        let size = |name, usual| if options.is_set(name) { options.size(name) } else { usual };
        self.send_buffer = size(net::SO_SNDBUF, SEND_BUFFER);
        self.receive_buffer = size(net::SO_RCVBUF, RECEIVE_BUFFER);
        self.urgent_inline = options.flag(net::SO_OOBINLINE);
    }

    fn wake(&self, events: Events) {
        self.queue.iter().for_each(|queue| queue.wake(events));
    }

    /// Whether Linux would be in the state `CLOSE`.
    fn is_over(&self) -> bool {
        self.broken || self.at_end && self.shut_writing
    }

    fn fail(&mut self, error: Errno) {
        if !self.is_over() {
            (self.broken, self.error) = (true, Some(if self.at_end { Errno::EPIPE } else { error }));
            self.wake(Events::all());
        }
    }

    /// How many bytes at the front a read passes over, and how many it can then take.
    fn readable(&self) -> (usize, usize) {
        match self.mark {
            Some(Mark { ahead: ahead @ 1.., .. }) => (0, ahead),
            Some(_) if !self.urgent_inline => (1, self.inbox.len() - 1),
            _ => (0, self.inbox.len()),
        }
    }

    fn consume(&mut self, count: usize) {
        self.inbox.consume(count);
        self.mark = self.mark.and_then(|mark| Some(Mark { ahead: mark.ahead.checked_sub(count)?, ..mark }));
    }

    /// How much `receiver` can hold of what this end sends.
    fn capacity(&self, receiver: &Self) -> usize {
        self.send_buffer + receiver.receive_buffer
    }

    /// As on Linux, a third of the send buffer must be free.
    fn can_write_to(&self, receiver: &Self) -> bool {
        receiver.inbox.len() + self.send_buffer / 3 <= self.capacity(receiver)
    }
}

#[derive(Default)]
struct State {
    /// The client's end, then the server's.
    sides: [Side; 2],
    /// Whether the listener has found room for it.
    admitted: bool,
}

struct Connection {
    /// The client's, then the server's.
    addresses: [SocketAddr; 2],
    state: Mutex<State>,
}

/// One end of a connection, which is closed when this is dropped.
pub struct End {
    connection: Arc<Connection>,
    is_server: bool,
}

/// How far a connection has come, as one end sees it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// The listener's backlog is full.
    Waiting,
    /// It was refused.
    Refused,
    /// It was made, and these directions have ended since.
    Open { sent_all: bool, got_all: bool },
    /// It was made, and is over.
    Over,
}

impl End {
    /// The client's and the server's end of a new connection, which waits to be admitted.
    pub fn pair(client: SocketAddr, server: SocketAddr) -> [Self; 2] {
        let connection = Arc::new(Connection { addresses: [client, server], state: Mutex::default() });
        [false, true].map(|is_server| Self { connection: connection.clone(), is_server })
    }

    /// Calls `action` with this end, the other one, and whether the connection was admitted.
    fn with<T>(&self, action: impl FnOnce(&mut Side, &mut Side, bool) -> T) -> T {
        let State { sides: [client, server], admitted } = &mut *self.connection.state.lock();
        if self.is_server { action(server, client, *admitted) } else { action(client, server, *admitted) }
    }

    pub fn local(&self) -> SocketAddr {
        self.connection.addresses[usize::from(self.is_server)]
    }

    pub fn peer(&self) -> SocketAddr {
        self.connection.addresses[usize::from(!self.is_server)]
    }

    /// Gives this end to a socket, which waits on `queue`.
    pub fn attach(&self, queue: &WaitQueue) {
        self.with(|own, _, _| own.queue = Some(queue.clone()));
    }

    /// Takes in the socket's options.
    pub fn configure(&self, options: &Options) {
        self.with(|own, other, _| {
            let could_write = [own.can_write_to(other), other.can_write_to(own)];
            own.configure(options);
            for (side, _) in [own, other].into_iter().zip(could_write).filter(|&(_, could)| !could) {
                side.wake(Events::WRITABLE);
            }
        });
    }

    /// Completes the handshake, unless the client has given up.
    pub fn admit(&self) -> bool {
        let state = &mut *self.connection.state.lock();
        state.admitted = !state.sides[1].broken;
        state.sides[0].wake(Events::WRITABLE);
        state.admitted
    }

    pub fn progress(&self) -> Progress {
        self.with(|own, _, admitted| match (admitted, own.is_over()) {
            (false, false) => Progress::Waiting,
            (false, true) => Progress::Refused,
            (true, false) => Progress::Open { sent_all: own.shut_writing, got_all: own.at_end },
            (true, true) => Progress::Over,
        })
    }

    pub fn take_error(&self) -> Option<Errno> {
        self.with(|own, _, _| own.error.take())
    }

    pub fn readiness(&self) -> Events {
        self.with(|own, other, admitted| {
            let (no_input, no_output) = (own.shut_reading || own.at_end || own.broken, own.shut_writing || own.broken);
            let mut events = Events::empty();
            events.set(Events::READABLE, no_input || own.readable().1 > 0);
            events.set(Events::WRITABLE, no_output || admitted && own.can_write_to(other));
            events.set(Events::PRI, own.mark.is_some_and(|mark| mark.byte.is_some()));
            events.set(Events::RDHUP, no_input);
            events.set(Events::HUP, no_input && no_output);
            events.set(Events::ERR, own.error.is_some());
            events
        })
    }

    /// What `FIONREAD` gives.
    pub fn unread(&self) -> usize {
        self.with(|own, _, _| own.mark.filter(|_| !own.urgent_inline).map_or(own.inbox.len(), |mark| mark.ahead))
    }

    /// What `SIOCOUTQ` gives: the bytes that do not fit in the other end's receive buffer.
    pub fn unsent(&self) -> usize {
        self.with(|_, other, _| other.inbox.len().saturating_sub(other.receive_buffer))
    }

    pub fn is_at_mark(&self) -> bool {
        self.with(|own, _, _| own.mark.is_some_and(|mark| mark.ahead == 0))
    }

    /// Sends what fits. If `urgent`, the last byte of that is.
    pub fn send(&self, source: &mut Source<'_>, urgent: bool) -> SysResult {
        self.with(|own, other, admitted| {
            if own.broken || own.shut_writing {
                return Err(own.error.take().unwrap_or(Errno::EPIPE));
            }
            require(admitted, Errno::EAGAIN)?;
            if source.remaining() == 0 {
                return Ok(0);
            }
            let room = own.capacity(other).saturating_sub(other.inbox.len());
            if other.shut_reading && other.shut_writing {
                // The sender learns that nobody is there only from the reset that comes back.
                let count = source.remaining().min(own.send_buffer);
                source.skip(count);
                other.fail(Errno::ECONNRESET);
                own.fail(Errno::ECONNRESET);
                return Ok(count);
            }
            require(room > 0, Errno::EAGAIN)?;
            let count = other.inbox.push(source, room)?;
            if urgent {
                other.consume(other.readable().0);
                other.mark = Some(Mark { ahead: other.inbox.len() - 1, byte: other.inbox.last() });
            }
            other.wake(if urgent { Events::READABLE | Events::PRI } else { Events::READABLE });
            Ok(count)
        })
    }

    /// Receives what has come, up to the urgent mark.
    pub fn receive(&self, sink: &mut Sink<'_>, flags: u32) -> SysResult {
        self.with(|own, other, _| {
            let (skip, available) = own.readable();
            let wanted = available.min(sink.remaining());
            let count = if flags & net::MSG_TRUNC == 0 {
                own.inbox.copy(sink, skip, wanted)?
            } else {
                sink.skip(wanted);
                wanted
            };
            if flags & net::MSG_PEEK == 0 {
                let could_write = other.can_write_to(own);
                own.consume(skip + count);
                if !could_write && other.can_write_to(own) {
                    other.wake(Events::WRITABLE);
                }
            }
            if available == 0 && !own.at_end {
                own.error.take().map_or(Ok(()), Err)?;
                require(own.shut_reading || own.broken, Errno::EAGAIN)?;
            }
            Ok(count)
        })
    }

    /// Carries out a receive with `MSG_OOB`.
    pub fn receive_urgent(&self, sink: &mut Sink<'_>, peek: bool) -> SysResult {
        self.with(|own, _, _| {
            let mark = own.mark.as_mut().filter(|_| !own.urgent_inline).ok_or(Errno::EINVAL)?;
            let byte = mark.byte.ok_or(Errno::EINVAL)?;
            mark.byte.take_if(|_| !peek);
            sink.write(&[byte])
        })
    }

    pub fn shutdown(&self, reading: bool, writing: bool) -> Result<()> {
        self.with(|own, other, _| {
            let was_over = own.is_over();
            own.shut_reading |= reading;
            if writing {
                finish(own, other);
            }
            own.wake(Events::READABLE | Events::WRITABLE | Events::RDHUP);
            require(!was_over, Errno::ENOTCONN)
        })
    }

    /// Resets the connection, or refuses it if it was not admitted.
    pub fn abort(&self) {
        self.with(abort);
    }
}

fn finish(own: &mut Side, other: &mut Side) {
    if !core::mem::replace(&mut own.shut_writing, true) && !other.broken {
        other.at_end = true;
        other.wake(Events::all());
    }
}

fn abort(own: &mut Side, other: &mut Side, admitted: bool) {
    if !own.is_over() {
        other.fail(if admitted { Errno::ECONNRESET } else { Errno::ECONNREFUSED });
    }
    own.broken = true;
}

impl Drop for End {
    fn drop(&mut self) {
        self.with(|own, other, admitted| {
            let was_accepted = own.queue.take().is_some();
            if !(admitted && was_accepted && own.inbox.is_empty()) {
                abort(own, other, admitted);
            }
            finish(own, other);
            (own.inbox, own.mark, own.shut_reading) = (Inbox::default(), None, true);
        });
    }
}
