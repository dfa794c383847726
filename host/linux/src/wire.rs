//! What the kernel's side and the broker say to each other. Both come from one build, so this is not a stored format.
//!
//! A lane is a `SOCK_SEQPACKET` socket. A request is one packet: a [`Request`], then the bytes of a datagram if it sends
//! one. A reply is one packet too: an [`Outcome`] padded to [`REPLY_HEAD`] bytes, then whatever was read.

use core::mem::MaybeUninit;
use core::net::{IpAddr, SocketAddr, SocketAddrV6};
use core::time::Duration;

use cloister_abi::Metadata;
use cloister_abi::linux::general as linux;
use cloister_boot::broker::Ticket;
use cloister_hostcall::Handle;
use cloister_hostcall::files::{Change, Detail, Make, Place};
use cloister_hostcall::sockets::{Envelope, Family};
use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::io::{self, IoSlice, IoSliceMut, retry_on_intr};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::{Deserialize, Serialize};

/// The longest datagram, attribute or list of attributes.
pub const MAX_PAYLOAD: usize = 64 << 10;
/// The longest request: a payload and some names.
pub const MAX_REQUEST: usize = MAX_PAYLOAD + 1024;
/// Room for any [`Outcome`].
pub const REPLY_HEAD: usize = 192;
/// In a request's [`Place`], these stand for the descriptors that come with it. Any other number is a [`Ticket`].
pub const ATTACHED: [Handle; 2] = [Handle(u32::MAX), Handle(u32::MAX - 1)];
/// The signals that the kernel's threads send each other. By default both are ignored.
pub const SIGNALS: [u32; 2] = [linux::SIGURG, linux::SIGCHLD];

/// Something for the broker to do. Each gets [`Answer::Done`] unless it says otherwise.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request<'a> {
    /// Gives [`Answer::Metadata`].
    Stat(Place<'a>),
    /// Opens with these flags and this mode, where `O_CREAT` implies `O_EXCL`. Gives [`Answer::Opened`] and a descriptor.
    Open(Place<'a>, u32, u32),
    /// Opens the trusted file at this path of the application's tree, to read. Gives the same.
    OpenTrusted(&'a [u8]),
    /// Gives at most this many bytes.
    Inspect(Place<'a>, Detail<'a>, usize),
    /// Adds a name.
    Make(Place<'a>, Make<'a>),
    /// Removes the name of a folder, or of anything else.
    Remove(Place<'a>, bool),
    /// Moves a name, with the flags of `renameat2`.
    Rename(Place<'a>, Place<'a>, u32),
    /// Changes a file's attributes.
    Change(Place<'a>, Change<'a>),
    /// Gives up a ticket. There is no reply.
    Release(Ticket),
    /// Does nothing. The broker can close its copy of a descriptor only after it has sent it, and this reply shows
    /// that it has.
    Barrier,
    /// Gives a UDP socket, which hears only granted peers until it is bound.
    DatagramSocket(Family),
    /// Acts on the socket that comes with the request.
    Socket(SocketRequest),
    /// Gives [`Answer::Time`] for one of the application's processes or threads.
    Time {
        /// The process, as the application's host processes number each other.
        process: u32,
        /// One of its threads, likewise, or all that it ever had.
        thread: Option<u32>,
    },
    /// Sends one of [`SIGNALS`] to one of the application's threads, where Linux cannot keep signals in.
    Signal {
        /// Its process.
        process: u32,
        /// The thread.
        thread: u32,
        /// The signal.
        signal: u32,
    },
    /// Gives a new open of the SGX device, which holds one enclave, on the `sgx` platform.
    EnclaveDevice,
}

/// Something to do with a socket that needs a grant.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum SocketRequest {
    /// Takes a local address.
    Bind(Address),
    /// Accepts connections, with this backlog.
    Listen(u16),
    /// Starts a connection, or says how that went.
    Connect(Address),
    /// Forgets the peer.
    Disconnect,
    /// Sends the rest of the packet as a datagram.
    Send {
        /// To whom.
        to: Address,
        /// How.
        envelope: Envelope,
    },
    /// Notes who sent the next datagram, so that they can be answered. The datagram stays where it is.
    Witness,
}

/// A socket's address, with the scope that serde leaves out of a `SocketAddr`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Address(IpAddr, u16, u32);

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self(address.ip(), address.port(), if let SocketAddr::V6(address) = address { address.scope_id() } else { 0 })
    }
}

impl From<Address> for SocketAddr {
    fn from(Address(ip, port, scope): Address) -> Self {
        match ip {
            IpAddr::V4(ip) => (ip, port).into(),
            IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, scope).into(),
        }
    }
}

/// The result of a [`Request`] that succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// It was done.
    Done,
    /// A file's attributes.
    Metadata(Metadata),
    /// An open file's attributes, and its ticket if it needs one.
    Opened(Metadata, Option<Ticket>),
    /// Processor time.
    Time(Duration),
}

/// An answer, or an error number.
pub type Outcome = Result<Answer, u32>;

/// What came with one packet.
pub struct Packet {
    /// How many bytes were stored.
    pub length: usize,
    /// Whether there were more.
    pub is_cut: bool,
    /// The first descriptors, unless the receiver had no room for them. The rest are closed.
    pub files: [Option<OwnedFd>; ATTACHED.len()],
}

/// Room for the control message that carries a packet's descriptors.
const CONTROL_SIZE: usize = rustix::cmsg_space!(ScmRights(ATTACHED.len()));

/// Sends one packet.
pub fn send(lane: BorrowedFd<'_>, parts: [&[u8]; 2], files: &[BorrowedFd<'_>], flags: SendFlags) -> io::Result<()> {
    let mut room = [MaybeUninit::uninit(); CONTROL_SIZE];
    let mut control = SendAncillaryBuffer::new(&mut room);
    if !files.is_empty() && !control.push(SendAncillaryMessage::ScmRights(files)) {
        return Err(io::Errno::INVAL);
    }
    retry_on_intr(|| net::sendmsg(lane, &parts.map(IoSlice::new), &mut control, flags | SendFlags::NOSIGNAL)).map(drop)
}

/// Waits for one packet. It is empty if the other side has gone.
pub fn receive(lane: BorrowedFd<'_>, parts: [&mut [u8]; 2]) -> io::Result<Packet> {
    let (mut room, mut parts) = ([MaybeUninit::uninit(); CONTROL_SIZE], parts.map(IoSliceMut::new));
    let mut control = RecvAncillaryBuffer::new(&mut room);
    let message = retry_on_intr(|| net::recvmsg(lane, &mut parts, &mut control, RecvFlags::CMSG_CLOEXEC))?;
    let mut files = control
        .drain()
        .filter_map(|message| if let RecvAncillaryMessage::ScmRights(files) = message { Some(files) } else { None })
        .flatten();
    let is_cut = message.flags.contains(ReturnFlags::TRUNC);
    Ok(Packet { length: message.bytes, is_cut, files: core::array::from_fn(|_| files.next()) })
}

#[cfg(test)]
mod tests {
    use cloister_abi::{DeviceId, Timespec};

    use super::*;

    #[test]
    fn the_longest_outcome_fits() {
        let (short, long) = (u32::MAX, u64::MAX);
        let (device, time) =
            (DeviceId { major: short, minor: short }, Timespec { seconds: i64::MIN, nanoseconds: i64::MIN });
        let metadata = Metadata {
            device,
            inode: long,
            mode: short,
            links: short,
            uid: short,
            gid: short,
            special: device,
            size: long,
            block_size: short,
            blocks: long,
            accessed: time,
            modified: time,
            changed: time,
            born: Some(time),
        };
        let outcome: Outcome = Ok(Answer::Opened(metadata, Some(Ticket(short))));
        assert!(postcard::to_slice(&outcome, &mut [0; REPLY_HEAD]).is_ok());
    }
}
