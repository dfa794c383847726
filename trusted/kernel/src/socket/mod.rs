//! Sockets. This layer does what all families share, and each family is a [`Protocol`].

pub mod control;
mod file;
pub mod inet;
pub mod listing;
pub mod netlink;
mod options;
mod protocol;
mod transfer;
pub mod unix;

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

pub use cloister_abi::linux::net;
use cloister_abi::{FileKind, Metadata};
pub use options::{Options, parse};
pub use protocol::{Control, Incoming, Outgoing, Protocol};

use crate::file::{OpenFile, Patience, pathless_metadata, persist};
use crate::prelude::*;
use crate::wait::Subscriber;

/// The longest queue of connections that `listen` grants.
pub const MAX_BACKLOG: u32 = 4096;
/// One more than the highest `SOCK_*` type.
const KINDS: u32 = 11;

/// An open socket.
pub struct Socket {
    protocol: Box<dyn Protocol>,
    options: Arc<Options>,
    family: u32,
    kind: u32,
    /// The number of an error that came too late for the call that met it, or 0.
    late_error: AtomicU32,
    metadata: Metadata,
}

impl Socket {
    /// Makes a socket. `kind` is a `SOCK_*` type without flags.
    pub fn create(task: &Task, family: u32, kind: u32, protocol: u32) -> Result<Self> {
        require(family < net::AF_MAX, Errno::EAFNOSUPPORT)?;
        require(kind < KINDS, Errno::EINVAL)?;
        let options = Arc::new(Options::default());
        let protocol = match family {
            net::AF_UNIX => unix::create(task, kind, protocol, options.clone())?,
            net::AF_INET | net::AF_INET6 => inet::create(task, family, kind, protocol, options.clone())?,
            net::AF_NETLINK => netlink::create(task, kind, protocol)?,
            _ => return Err(Errno::EAFNOSUPPORT),
        };
        Ok(Self::new(task, protocol, options))
    }

    /// Makes two sockets that are connected to each other.
    pub fn pair(task: &Task, family: u32, kind: u32, protocol: u32) -> Result<[Self; 2]> {
        let create = || Self::create(task, family, kind, protocol);
        let pair = [create()?, create()?];
        let (first, second) = pair[0].as_unix().zip(pair[1].as_unix()).ok_or(Errno::EOPNOTSUPP)?;
        first.join(task, second);
        Ok(pair)
    }

    fn new(task: &Task, protocol: Box<dyn Protocol>, options: Arc<Options>) -> Self {
        let [family, kind, _] = protocol.identity();
        let metadata = pathless_metadata(task, FileKind::Socket, 0o777);
        Self { protocol, options, family, kind, late_error: AtomicU32::new(0), metadata }
    }

    /// The socket that `file` is.
    pub fn of(file: &OpenFile) -> Result<&Self> {
        file.downcast().ok_or(Errno::ENOTSOCK)
    }

    /// What this kind of socket does.
    pub fn protocol(&self) -> &dyn Protocol {
        &*self.protocol
    }

    fn as_unix(&self) -> Option<&unix::Unix> {
        self.protocol_as()
    }

    fn protocol_as<T: Protocol>(&self) -> Option<&T> {
        (self.protocol() as &dyn core::any::Any).downcast_ref()
    }

    /// Starts taking connections.
    pub fn listen(&self, task: &Task, backlog: u32) -> Result<()> {
        self.protocol.listen(task, backlog.min(MAX_BACKLOG))
    }

    /// Takes a connection, and gives the peer's address too.
    pub fn accept(&self, task: &Task, patience: Patience) -> Result<(Self, Vec<u8>)> {
        persist(self, Subscriber::InTurn, task, Events::READABLE, patience, || {
            let options = Arc::new(self.options.duplicate());
            let (protocol, peer) = self.protocol.accept(task, options.clone())?;
            Ok((Self::new(task, protocol, options), peer))
        })
    }

    /// Connects to `address`. When patience runs out, the error says what the first attempt left undone.
    pub fn connect(&self, task: &Task, address: &[u8], patience: Patience) -> Result<()> {
        let mut unfinished = None;
        let attempt = || match self.protocol.connect(task, address) {
            Err(error @ (Errno::EINPROGRESS | Errno::EALREADY)) => {
                unfinished.get_or_insert(error);
                Err(Errno::EAGAIN)
            }
            result => result,
        };
        let result = persist(self, Subscriber::Thread, task, Events::WRITABLE, patience, attempt);
        result.map_err(|error| unfinished.filter(|_| error == Errno::EAGAIN).unwrap_or(error))
    }

    /// An option's whole value. `room` is the length of the program's buffer.
    pub fn option(&self, task: &Task, level: u32, name: u32, room: usize) -> Result<Vec<u8>> {
        let ask_protocol = || self.protocol.option(task, level, name, room);
        let number = |number: u32| Ok(number.as_bytes().to_vec());
        match name {
            _ if level != net::SOL_SOCKET => ask_protocol(),
            net::SO_DOMAIN => number(self.family),
            net::SO_TYPE => number(self.kind),
            net::SO_PROTOCOL => number(self.protocol.identity()[2]),
            net::SO_SNDLOWAT => number(1),
            net::SO_COOKIE => Ok(self.metadata.inode.as_bytes().to_vec()),
            net::SO_ERROR => self.take_late_error().map_or_else(|error| number(error.raw()), |()| ask_protocol()),
            net::SO_SNDBUFFORCE | net::SO_RCVBUFFORCE => Err(Errno::ENOPROTOOPT),
            net::SO_SNDBUF | net::SO_RCVBUF if !self.options.is_set(name) => {
                ask_protocol().or_else(|error| self.options.report(name).ok_or(error))
            }
            _ => self.options.report(options::usual_name(name)).map_or_else(ask_protocol, Ok),
        }
    }

    /// Sets an option.
    pub fn set_option(&self, task: &Task, level: u32, name: u32, value: &[u8]) -> Result<()> {
        if level == net::SOL_SOCKET {
            require(name == net::SO_BINDTODEVICE || value.len() >= size_of::<i32>(), Errno::EINVAL)?;
            let usual = options::usual_name(name);
            if Options::keeps(usual) {
                return self.options.set(task, name, value, || self.protocol.option_changed(task, usual));
            }
        }
        self.protocol.set_option(task, level, name, value)
    }

    /// Keeps `error` for the next call, as the one that met it has something else to report.
    pub fn report_later(&self, error: Errno) {
        if !matches!(error, Errno::EAGAIN | Errno::ERESTARTSYS | Errno::ERESTARTNOHAND) {
            self.late_error.store(error.raw(), Relaxed);
        }
    }

    fn take_late_error(&self) -> Result<()> {
        // Looking first spares nearly every call an exchange.
        match (self.late_error.load(Relaxed) != 0).then(|| self.late_error.swap(0, Relaxed)) {
            Some(number @ 1..) => Err(Errno::from_raw(number)),
            _ => Ok(()),
        }
    }
}
