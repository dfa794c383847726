//! What each kind of socket does. Nothing here waits: a call fails with `EAGAIN`, and the socket layer waits for
//! readiness, honours `O_NONBLOCK`, `MSG_DONTWAIT`, `MSG_WAITALL` and the timeouts, raises `SIGPIPE`, and tries again.

use core::any::Any;

use super::Options;
use super::listing::InetRow;
use crate::file::{Notifier, OpenFile, Sink, Source};
use crate::prelude::*;

/// One control message, without its header's length.
pub struct Control {
    /// `cmsg_level`.
    pub level: u32,
    /// `cmsg_type`.
    pub kind: u32,
    /// What follows the header.
    pub data: Vec<u8>,
}

/// What goes with the bytes of a send.
#[derive(Default)]
pub struct Outgoing {
    /// The `struct sockaddr` as the program gave it, if it gave one.
    pub to: Option<Vec<u8>>,
    /// The `MSG_*` flags.
    pub flags: u32,
    /// Control messages other than `SCM_RIGHTS`.
    pub controls: Vec<Control>,
    /// The files of `SCM_RIGHTS`. A protocol takes them when it sends the first byte.
    pub files: Vec<Arc<OpenFile>>,
}

/// What came with the bytes of a receive.
#[derive(Default)]
pub struct Incoming {
    /// What the call returns: the bytes stored or, with `MSG_TRUNC`, the datagram's length.
    pub length: usize,
    /// The sender's `struct sockaddr`, or nothing.
    pub from: Vec<u8>,
    /// The `MSG_*` flags for `msg_flags`.
    pub flags: u32,
    /// Control messages other than `SCM_RIGHTS`.
    pub controls: Vec<Control>,
    /// The files of `SCM_RIGHTS`.
    pub files: Vec<Arc<OpenFile>>,
}

/// One socket of some family and type. It is closed by its drop.
///
/// Addresses are the bytes of a `struct sockaddr`, at most 128.
pub trait Protocol: Any + Send + Sync {
    /// `SO_DOMAIN`, `SO_TYPE` and `SO_PROTOCOL`. They never change.
    fn identity(&self) -> [u32; 3];

    /// Gives the socket an address.
    fn bind(&self, task: &Task, address: &[u8]) -> Result<()>;

    /// Starts taking connections. `backlog` is already cut to the system's limit.
    fn listen(&self, task: &Task, backlog: u32) -> Result<()>;

    /// Takes a connection, and gives the peer's address too. `options` are the new socket's.
    fn accept(&self, task: &Task, options: Arc<Options>) -> Result<(Box<dyn Protocol>, Vec<u8>)>;

    /// A blocking caller that gets `EINPROGRESS`, `EALREADY` or `EAGAIN` waits on the notifiers and calls again, so the
    /// first call after the outcome is known gives that outcome, as on Linux.
    fn connect(&self, task: &Task, address: &[u8]) -> Result<()>;

    /// Ends one direction or both.
    fn shutdown(&self, task: &Task, reading: bool, writing: bool) -> Result<()>;

    /// What `getsockname` gives.
    fn local_address(&self, task: &Task) -> Result<Vec<u8>>;

    /// What `getpeername` gives.
    fn peer_address(&self, task: &Task) -> Result<Vec<u8>>;

    /// Sends from `source`, and returns the count. It must take from `source` no more than it sends.
    fn send(&self, task: &Task, source: &mut Source<'_>, message: &mut Outgoing) -> Result<usize>;

    /// Receives into `sink`. `wants_sender` is false for `read` and `recv`, so that the address need not be made.
    fn receive(&self, task: &Task, sink: &mut Sink<'_>, flags: u32, wants_sender: bool) -> Result<Incoming>;

    /// Options of other levels, and those of `SOL_SOCKET` that [`Options`] does not keep (`SO_ERROR`, `SO_ACCEPTCONN`,
    /// `SO_PEERCRED`). It is also asked for a buffer size that the program has not set, and `ENOPROTOOPT` then means
    /// the usual one. `room` is the length of the program's buffer; the caller cuts the value to fit.
    fn option(&self, task: &Task, level: u32, name: u32, room: usize) -> Result<Vec<u8>>;

    /// Sets an option that [`Options`] does not keep.
    fn set_option(&self, task: &Task, level: u32, name: u32, value: &[u8]) -> Result<()>;

    /// Says that an option in [`Options`] has just been set. A failure undoes that.
    fn option_changed(&self, _task: &Task, _name: u32) -> Result<()> {
        Ok(())
    }

    /// Carries out a request other than those for the socket's owner.
    fn ioctl(&self, task: &Task, request: u32, argument: usize) -> SysResult;

    /// Its line in /proc/net, if it is a TCP or UDP socket that Linux would list.
    fn inet_row(&self, _task: &Task) -> Option<InetRow> {
        None
    }

    /// As in [`File`](crate::file::File): it leaves out what only a host handle can tell.
    fn readiness(&self, task: &Task) -> Events;

    /// As in [`File`](crate::file::File). The queues never change. A host handle may appear later, if a queue is then
    /// woken.
    fn notifiers(&self, visit: &mut dyn FnMut(Notifier<'_>));
}
