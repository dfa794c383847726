//! Netlink sockets, for listing interfaces and for `mq_notify`. They talk only to the kernel, and no group has news.

mod route;

use cloister_abi::linux::netlink as abi;

use self::route::Body;
use super::{Incoming, Options, Outgoing, Protocol, Socket, net, parse};
use crate::file::{Notifier, Sink, Source};
use crate::prelude::*;
use crate::wait::WaitQueue;

const AF_NETLINK: u16 = 16;
/// Message types and flags.
const ERROR: u16 = 2;
const DONE: u16 = 3;
const FIRST_REQUEST_TYPE: u16 = 16;
const REQUEST: u16 = 1;
const MULTIPART: u16 = 2;
const ACKNOWLEDGE: u16 = 4;
const DUMP: u16 = 0x300;
/// Says that an error quotes only the request's header.
const CAPPED: u16 = 0x100;
/// The longest request, and the most replies that may wait.
const MAX_REQUEST: usize = 64 * 1024;
const MAX_WAITING: usize = 256;

/// `struct sockaddr_nl`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Address {
    family: u16,
    padding: u16,
    port: u32,
    groups: u32,
}

impl Address {
    const KERNEL: Self = Self { family: AF_NETLINK, padding: 0, port: 0, groups: 0 };

    fn decode(bytes: &[u8]) -> Result<Self> {
        parse(bytes).and_then(|address: Self| require(address.family == AF_NETLINK, Errno::EINVAL).map(|()| address))
    }
}

/// `struct nlmsghdr`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    length: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    port: u32,
}

struct State {
    own: Address,
    replies: VecDeque<Vec<u8>>,
}

struct Netlink {
    kernel: &'static Kernel,
    kind: u32,
    state: Arc<Mutex<State>>,
    queue: WaitQueue,
}

/// The means to send a netlink socket one message later. It does not keep the socket open.
pub struct Reply {
    state: Weak<Mutex<State>>,
    queue: WaitQueue,
}

impl Reply {
    /// Waits until `socket` has room for a message.
    pub fn reserve(task: &Task, socket: &Socket) -> Result<Self> {
        let Netlink { state, queue, .. } = socket.protocol_as().ok_or(Errno::EINVAL)?;
        task.wait(queue, None, || (state.lock().replies.len() < MAX_WAITING).then_some(()))?;
        Ok(Self { state: Arc::downgrade(state), queue: queue.clone() })
    }

    /// Sends `bytes` as they are.
    pub fn send(self, bytes: &[u8]) {
        if let Some(state) = self.state.upgrade() {
            state.lock().replies.push_back(bytes.into());
            self.queue.wake(Events::READABLE);
        }
    }
}

/// Makes a socket of `AF_NETLINK`.
pub fn create(task: &Task, kind: u32, protocol: u32) -> Result<Box<dyn Protocol>> {
    require(matches!(kind, net::SOCK_RAW | net::SOCK_DGRAM), Errno::ESOCKTNOSUPPORT)?;
    require(protocol == abi::NETLINK_ROUTE, Errno::EPROTONOSUPPORT)?;
    let state = Arc::new(Mutex::new(State { own: Address::KERNEL, replies: VecDeque::new() }));
    Ok(Box::new(Netlink { kernel: task.kernel, kind, state, queue: WaitQueue::default() }))
}

impl State {
    /// Takes the port `wanted`. If that is 0, it keeps its port or takes the process's id or a negative number.
    fn take_port(&mut self, task: &Task, wanted: u32) -> Result<()> {
        if self.own.port != 0 {
            return require([0, self.own.port].contains(&wanted), Errno::EINVAL);
        }
        let mut taken = task.kernel.network.netlink_ports.lock();
        let mut free = [task.process.id].into_iter().chain((1 << 31..(-4096i32).cast_unsigned()).rev());
        let port = if wanted == 0 { free.find(|port| !taken.contains(port)) } else { Some(wanted) };
        self.own.port = port.filter(|&port| taken.insert(port)).ok_or(Errno::EADDRINUSE)?;
        Ok(())
    }

    fn answer(&mut self, task: &Task, request: Header, payload: &[u8]) {
        let port = self.own.port;
        let message = |flags, Body(kind, bytes)| {
            let length = u32::try_from(size_of::<Header>() + bytes.len()).unwrap_or(u32::MAX);
            [Header { length, kind, flags, sequence: request.sequence, port }.as_bytes(), &bytes].concat()
        };
        let outcome = |number: u32| message(CAPPED, Body(ERROR, [number.as_bytes(), request.as_bytes()].concat()));
        let is_dump = request.flags & DUMP != 0;
        let answer = match request.flags & REQUEST != 0 && request.kind >= FIRST_REQUEST_TYPE {
            true => route::answer(&task.kernel.network.interfaces, request.kind, is_dump, payload).map(Some),
            false => Ok(None),
        };
        match answer {
            Err(error) => self.replies.push_back(outcome(error.raw().wrapping_neg())),
            Ok(Some(bodies)) if is_dump => {
                // Programs read a page at a time.
                let mut page = Vec::new();
                for part in bodies.into_iter().map(|body| message(MULTIPART, body)) {
                    if page.len() + part.len() > PAGE_SIZE {
                        self.replies.push_back(core::mem::take(&mut page));
                    }
                    page.extend(part);
                }
                self.replies.extend(Some(page).filter(|page| !page.is_empty()));
                self.replies.push_back(message(MULTIPART, Body(DONE, vec![0; 4])));
            }
            Ok(bodies) => {
                self.replies.extend(bodies.into_iter().flatten().map(|body| message(0, body)));
                self.replies.extend((request.flags & ACKNOWLEDGE != 0).then(|| outcome(0)));
            }
        }
    }
}

impl Protocol for Netlink {
    fn identity(&self) -> [u32; 3] {
        [net::AF_NETLINK, self.kind, abi::NETLINK_ROUTE]
    }

    fn bind(&self, task: &Task, address: &[u8]) -> Result<()> {
        let (address, mut state) = (Address::decode(address)?, self.state.lock());
        require(state.own.port == 0 || state.own.port == address.port, Errno::EINVAL)?;
        state.take_port(task, address.port)?;
        state.own.groups = address.groups;
        Ok(())
    }

    fn listen(&self, _: &Task, _: u32) -> Result<()> {
        Err(Errno::EOPNOTSUPP)
    }

    fn accept(&self, _: &Task, _: Arc<Options>) -> Result<(Box<dyn Protocol>, Vec<u8>)> {
        Err(Errno::EOPNOTSUPP)
    }

    fn connect(&self, task: &Task, address: &[u8]) -> Result<()> {
        if u32::from(parse::<u16>(address)?) == net::AF_UNSPEC {
            return Ok(());
        }
        let peer = Address::decode(address)?;
        require(peer.port == 0 && peer.groups == 0, Errno::EPERM)?;
        self.state.lock().take_port(task, 0)
    }

    fn shutdown(&self, _: &Task, _: bool, _: bool) -> Result<()> {
        Err(Errno::EOPNOTSUPP)
    }

    fn local_address(&self, _: &Task) -> Result<Vec<u8>> {
        Ok(self.state.lock().own.as_bytes().to_vec())
    }

    fn peer_address(&self, _: &Task) -> Result<Vec<u8>> {
        Ok(Address::KERNEL.as_bytes().to_vec())
    }

    fn send(&self, task: &Task, source: &mut Source<'_>, message: &mut Outgoing) -> SysResult {
        require(message.flags & net::MSG_OOB == 0, Errno::EOPNOTSUPP)?;
        require(source.remaining() > 0, Errno::ENODATA)?;
        let peer = message.to.as_deref().map_or(Ok(Address::KERNEL), Address::decode)?;
        require(peer.port == 0 && peer.groups == 0, Errno::EPERM)?;
        require(source.remaining() <= MAX_REQUEST, Errno::EMSGSIZE)?;
        let mut bytes = vec![0; source.remaining()];
        source.read_all(&mut bytes)?;
        let (mut rest, mut state) = (&bytes[..], self.state.lock());
        state.take_port(task, 0)?;
        while let Ok(header) = parse::<Header>(rest)
            && let Some(payload) = rest.get(size_of::<Header>()..header.length.widen())
        {
            require(state.replies.len() < MAX_WAITING, Errno::ENOBUFS)?;
            state.answer(task, header, payload);
            self.queue.wake(Events::READABLE);
            rest = rest.get(header.length.widen().next_multiple_of(4)..).unwrap_or_default();
        }
        Ok(bytes.len())
    }

    fn receive(&self, _: &Task, sink: &mut Sink<'_>, flags: u32, _: bool) -> Result<Incoming> {
        require(flags & net::MSG_OOB == 0, Errno::EOPNOTSUPP)?;
        let mut state = self.state.lock();
        let reply = state.replies.front().ok_or(Errno::EAGAIN)?;
        let (length, stored) = (reply.len(), sink.write_all(&reply[..reply.len().min(sink.remaining())]));
        if state.replies.pop_front_if(|_| flags & net::MSG_PEEK == 0).is_some()
            && state.replies.len() == MAX_WAITING - 1
        {
            self.queue.wake(Events::WRITABLE);
        }
        stored.map(|stored| Incoming {
            length: if flags & net::MSG_TRUNC == 0 { stored } else { length },
            from: Address::KERNEL.as_bytes().to_vec(),
            flags: if stored < length { net::MSG_TRUNC } else { 0 },
            ..Incoming::default()
        })
    }

    fn option(&self, _: &Task, level: u32, name: u32, _: usize) -> Result<Vec<u8>> {
        let is_zero = matches!((level, name), (net::SOL_SOCKET, net::SO_ERROR | net::SO_ACCEPTCONN));
        require(is_zero, Errno::ENOPROTOOPT).map(|()| 0i32.as_bytes().to_vec())
    }

    fn set_option(&self, _: &Task, level: u32, name: u32, _: &[u8]) -> Result<()> {
        // No group ever has news, so being in one makes no difference.
        let is_group = matches!(name, abi::NETLINK_ADD_MEMBERSHIP | abi::NETLINK_DROP_MEMBERSHIP);
        require(level == net::SOL_NETLINK && is_group, Errno::ENOPROTOOPT)
    }

    fn ioctl(&self, _: &Task, _: u32, _: usize) -> SysResult {
        Err(Errno::ENOTTY)
    }

    fn readiness(&self, _: &Task) -> Events {
        let readable = if self.state.lock().replies.is_empty() { Events::empty() } else { Events::READABLE };
        readable | Events::WRITABLE | Events::WRBAND
    }

    fn notifiers(&self, visit: &mut dyn FnMut(Notifier<'_>)) {
        visit(Notifier::Queue(&self.queue));
    }
}

impl Drop for Netlink {
    fn drop(&mut self) {
        let port = self.state.lock().own.port;
        self.kernel.network.netlink_ports.lock().remove(&port);
    }
}
