//! TCP sockets.

mod connection;
mod inbox;
mod listener;
mod state;
mod statistics;

use cloister_abi::linux::ioctl;
use cloister_hostcall::sockets::{Manner, Question, SocketOption};
use cloister_hostcall::streams::Request;
use cloister_hostcall::{Handle, MAX_TRANSFER};
pub use listener::Listener;
pub use statistics::{CLOSE, ESTABLISHED};

use self::connection::Progress;
use self::state::{Phase, State};
use super::endpoint::Endpoint;
use super::{address, error_number, number};
use crate::file::{Notifier, Sink, Source, store_count};
use crate::prelude::*;
use crate::socket::listing::InetRow;
use crate::socket::{Incoming, Options, Outgoing, Protocol, net};
use crate::wait::WaitQueue;

const MSG_FASTOPEN: u32 = 0x2000_0000;
/// The send buffer that a socket has before it is connected.
const IDLE_SEND_BUFFER: usize = 16384;

/// A TCP socket.
pub struct Tcp {
    identity: [u32; 3],
    state: Mutex<State>,
}

impl Tcp {
    pub fn new(endpoint: Endpoint) -> Self {
        Self::with(State { endpoint, phase: Phase::Idle, queue: WaitQueue::default() })
    }

    fn with(state: State) -> Self {
        Self { identity: state.endpoint.identity(), state: Mutex::new(state) }
    }

    /// The number that an `ioctl` asks for.
    fn count(&self, task: &Task, request: u32) -> SysResult {
        let (State { endpoint, phase, .. }, host) = (&*self.state.lock(), task.kernel.host);
        let handle = |index: &usize| endpoint.outlets[*index].handle();
        Ok(match (request, phase) {
            (ioctl::FIONREAD | ioctl::TIOCOUTQ, Phase::Listening(..)) => return Err(Errno::EINVAL),
            (ioctl::FIONREAD, Phase::Inside { end, .. }) => end.unread(),
            (ioctl::TIOCOUTQ, Phase::Inside { end, .. }) => end.unsent(),
            (ioctl::SIOCATMARK, Phase::Inside { end, .. }) => end.is_at_mark().into(),
            (ioctl::FIONREAD, Phase::Outside(index)) => host.control_number(handle(index), Request::Unread)?,
            (ioctl::TIOCOUTQ, Phase::Outside(index)) => host.control_number(handle(index), Request::Unsent)?,
            (ioctl::SIOCATMARK, Phase::Outside(index)) => {
                (host.socket_number(handle(index), Question::AtMark)? != 0).into()
            }
            (ioctl::FIONREAD | ioctl::TIOCOUTQ | ioctl::SIOCATMARK, _) => 0,
            _ => return Err(Errno::ENOTTY),
        })
    }
}

/// Gives up the lock, so that a host call in one direction does not hold up the other. The handle outlives it.
fn unlock(state: MutexGuard<'_, State>, outlet: usize) -> Handle {
    state.endpoint.outlets[outlet].handle()
}

fn receive_from_host(task: &Task, socket: Handle, sink: &mut Sink<'_>, flags: u32) -> SysResult {
    let (host, manner) = (task.kernel.host, Manner::from_bits_truncate(flags) - Manner::MORE);
    if flags & (net::MSG_PEEK | net::MSG_TRUNC) == 0 {
        return sink.fill(task, |_, buffer| host.receive(socket, buffer, manner));
    }
    task.with_scratch(sink.remaining().min(MAX_TRANSFER), |buffer| {
        let count = host.receive(socket, buffer, manner)?;
        if flags & net::MSG_TRUNC == 0 {
            return sink.write(&buffer[..count]);
        }
        sink.skip(count);
        Ok(count)
    })
}

impl Protocol for Tcp {
    fn identity(&self) -> [u32; 3] {
        self.identity
    }

    fn bind(&self, task: &Task, address: &[u8]) -> Result<()> {
        let mut state = self.state.lock();
        require(!matches!(state.phase, Phase::Outside(_)), Errno::EINVAL)?;
        state.endpoint.bind(task, address)
    }

    fn listen(&self, task: &Task, backlog: u32) -> Result<()> {
        self.state.lock().listen(task, backlog)
    }

    fn accept(&self, _: &Task, options: Arc<Options>) -> Result<(Box<dyn Protocol>, Vec<u8>)> {
        let (state, peer) = self.state.lock().accept(options)?;
        let peer = state.endpoint.show(peer);
        Ok((Box::new(Self::with(state)), peer))
    }

    fn connect(&self, task: &Task, bytes: &[u8]) -> Result<()> {
        let mut state = self.state.lock();
        if address::domain_of(bytes)? == net::AF_UNSPEC {
            state.disconnect();
            return Ok(());
        }
        let peer = address::decode(state.endpoint.family, bytes);
        state.connect(task, peer)
    }

    fn shutdown(&self, _: &Task, reading: bool, writing: bool) -> Result<()> {
        self.state.lock().shutdown(reading, writing)
    }

    fn local_address(&self, task: &Task) -> Result<Vec<u8>> {
        let State { endpoint, phase, .. } = &*self.state.lock();
        Ok(endpoint.show(match *phase {
            Phase::Outside(index) => endpoint.outlets[index].address(task.kernel.host, Question::Local)?,
            _ => endpoint.local,
        }))
    }

    fn peer_address(&self, task: &Task) -> Result<Vec<u8>> {
        let State { endpoint, phase, .. } = &*self.state.lock();
        Ok(endpoint.show(match phase {
            Phase::Outside(index) => endpoint.outlets[*index].address(task.kernel.host, Question::Peer)?,
            Phase::Inside { end, .. } if matches!(end.progress(), Progress::Open { .. }) => end.peer(),
            _ => return Err(Errno::ENOTCONN),
        }))
    }

    fn send(&self, task: &Task, source: &mut Source<'_>, message: &mut Outgoing) -> SysResult {
        require(message.flags & MSG_FASTOPEN == 0, Errno::EOPNOTSUPP)?;
        let state = self.state.lock();
        match state.phase {
            Phase::Idle | Phase::Listening(..) => Err(Errno::EPIPE),
            Phase::Inside { ref end, .. } => end.send(source, message.flags & net::MSG_OOB != 0),
            Phase::Outside(index) => {
                let (socket, manner) = (unlock(state, index), Manner::from_bits_truncate(message.flags) - Manner::PEEK);
                source.drain(task, |_, bytes| task.kernel.host.send(socket, bytes, manner))
            }
        }
    }

    fn receive(&self, task: &Task, sink: &mut Sink<'_>, flags: u32, _: bool) -> Result<Incoming> {
        require(flags & net::MSG_ERRQUEUE == 0, Errno::EAGAIN)?;
        let (state, urgent) = (self.state.lock(), flags & net::MSG_OOB);
        let length = match state.phase {
            Phase::Idle if urgent != 0 => Err(Errno::EINVAL),
            Phase::Idle | Phase::Listening(..) => Err(Errno::ENOTCONN),
            Phase::Inside { ref end, .. } if urgent != 0 => end.receive_urgent(sink, flags & net::MSG_PEEK != 0),
            Phase::Inside { ref end, .. } => end.receive(sink, flags),
            Phase::Outside(index) => receive_from_host(task, unlock(state, index), sink, flags),
        }?;
        Ok(Incoming { length, flags: urgent, ..Incoming::default() })
    }

    fn option(&self, task: &Task, level: u32, name: u32, _: usize) -> Result<Vec<u8>> {
        let (State { endpoint, phase, .. }, host) = (&*self.state.lock(), task.kernel.host);
        let size = |bytes: usize| Ok(number(bytes.try_into().unwrap_or(i32::MAX)));
        let handle = |index: &usize| endpoint.outlets[*index].handle();
        match (level, name, phase) {
            (net::SOL_SOCKET, net::SO_ACCEPTCONN, _) => Ok(number(matches!(phase, Phase::Listening(..)).into())),
            (net::SOL_SOCKET, net::SO_ERROR, Phase::Outside(index)) => {
                Ok(error_number(host.socket_error(handle(index))))
            }
            (net::SOL_SOCKET, net::SO_ERROR, Phase::Inside { end, .. }) => Ok(error_number(end.take_error())),
            (net::SOL_SOCKET, net::SO_ERROR, _) => Ok(error_number(None)),
            (net::SOL_SOCKET, net::SO_SNDBUF | net::SO_RCVBUF, Phase::Outside(index))
            | (net::SOL_TCP, net::TCP_MAXSEG, Phase::Outside(index)) => {
                let option = SocketOption::find(level, name).ok_or(Errno::ENOPROTOOPT)?;
                host.socket_number(handle(index), Question::Option(option)).map(number)
            }
            (net::SOL_SOCKET, net::SO_SNDBUF, Phase::Inside { .. }) => size(connection::SEND_BUFFER),
            (net::SOL_SOCKET, net::SO_SNDBUF, _) => size(IDLE_SEND_BUFFER),
            (net::SOL_SOCKET, net::SO_RCVBUF, _) => size(connection::RECEIVE_BUFFER),
            (net::SOL_TCP, net::TCP_MAXSEG, Phase::Inside { .. }) => size(statistics::SEGMENT_SIZE.into()),
            (net::SOL_TCP, net::TCP_INFO, Phase::Outside(index)) => {
                host.socket_statistics(handle(index)).map(Vec::from)
            }
            (net::SOL_TCP, net::TCP_INFO, _) => Ok(statistics::describe(phase)),
            _ => endpoint.option((level, name)),
        }
    }

    fn set_option(&self, _: &Task, level: u32, name: u32, value: &[u8]) -> Result<()> {
        self.state.lock().endpoint.set_option((level, name), value)
    }

    fn option_changed(&self, _: &Task, name: u32) -> Result<()> {
        let state = self.state.lock();
        if let Phase::Inside { end, .. } = &state.phase {
            end.configure(&state.endpoint.options);
        }
        state.endpoint.option_changed(name)
    }

    fn ioctl(&self, task: &Task, request: u32, argument: usize) -> SysResult {
        store_count(task, argument, self.count(task, request)?)
    }

    fn inet_row(&self, task: &Task) -> Option<InetRow> {
        let state =
            *self.option(task, net::SOL_TCP, net::TCP_INFO, 1).ok()?.first().filter(|&&state| state != CLOSE)?;
        let (family, backlog, aim) = match &*self.state.lock() {
            State { endpoint, phase: Phase::Listening(listener, _), .. } => (endpoint.family, listener.load().0, None),
            State { endpoint, phase: Phase::Inside { end, .. }, .. } => (endpoint.family, 0, Some(end.peer())),
            State { endpoint, phase: Phase::Outside(index), .. } => (endpoint.family, 0, endpoint.outlets[*index].peer),
            State { phase: Phase::Idle, .. } => return None,
        };
        let decode = |bytes: Result<Vec<u8>>| address::decode(family, &bytes.ok()?).ok();
        Some(InetRow {
            local: address::written_in(family, decode(self.local_address(task))?),
            peer: aim.or_else(|| decode(self.peer_address(task))).map(|peer| address::written_in(family, peer)),
            state,
            unsent: self.count(task, ioctl::TIOCOUTQ).unwrap_or(0),
            unread: self.count(task, ioctl::FIONREAD).unwrap_or(backlog),
        })
    }

    fn readiness(&self, _: &Task) -> Events {
        match &self.state.lock().phase {
            Phase::Idle => Events::WRITABLE | Events::HUP,
            Phase::Listening(listener, _) if listener.load().0 > 0 => Events::READABLE,
            Phase::Inside { end, .. } => end.readiness(),
            Phase::Listening(..) | Phase::Outside(_) => Events::empty(),
        }
    }

    fn notifiers(&self, visit: &mut dyn FnMut(Notifier<'_>)) {
        let state = self.state.lock();
        visit(Notifier::Queue(&state.queue));
        state.active_outlets().for_each(|outlet| visit(Notifier::Host(outlet.handle())));
    }
}
