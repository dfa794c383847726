//! TCP and UDP sockets. None of them blocks: a call that would wait fails with `EAGAIN` or `EINPROGRESS`.

mod envelope;

use core::net::{IpAddr, SocketAddr};

use cloister_abi::linux::net;
pub use envelope::Envelope;
use serde::{Deserialize, Serialize};

use crate::{Handle, Reply};

/// A version of IP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Family {
    /// IPv4.
    V4,
    /// IPv6.
    V6,
}

impl Family {
    /// The version that `address` is written in.
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

/// What runs over IP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Transport {
    /// Streams.
    Tcp,
    /// Datagrams.
    Udp,
}

/// A step that decides whom a socket can talk to, and so needs a grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Attachment {
    /// Takes a local address.
    Bind(SocketAddr),
    /// Accepts connections at the bound address, with this backlog.
    Listen(u16),
    /// Starts a connection or, the next time, says how that went.
    Connect(SocketAddr),
    /// Forgets the peer.
    Disconnect,
}

macro_rules! socket_options {
    ($($variant:ident = $level:ident $name:ident,)*) => {
        /// The options that may be set on a host socket. Each holds an integer.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum SocketOption {
            $(#[doc = concat!("`", stringify!($name), "`.")] $variant,)*
        }

        impl SocketOption {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Linux's level and name for it.
            pub const fn number(self) -> (u32, u32) {
                match self {
                    $(Self::$variant => (net::$level, net::$name),)*
                }
            }

            /// The option with this level and name, if it is allowed.
            pub const fn find(level: u32, name: u32) -> Option<Self> {
                match (level, name) {
                    $((net::$level, net::$name) => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

socket_options! {
    Broadcast = SOL_SOCKET SO_BROADCAST,
    KeepAlive = SOL_SOCKET SO_KEEPALIVE,
    ReceiveBuffer = SOL_SOCKET SO_RCVBUF,
    ReuseAddress = SOL_SOCKET SO_REUSEADDR,
    ReusePort = SOL_SOCKET SO_REUSEPORT,
    SendBuffer = SOL_SOCKET SO_SNDBUF,
    UrgentInline = SOL_SOCKET SO_OOBINLINE,
    V4Class = SOL_IP IP_TOS,
    V4Hops = SOL_IP IP_TTL,
    V4MtuDiscovery = SOL_IP IP_MTU_DISCOVER,
    V4MulticastHops = SOL_IP IP_MULTICAST_TTL,
    V4MulticastLoop = SOL_IP IP_MULTICAST_LOOP,
    V6Class = SOL_IPV6 IPV6_TCLASS,
    V6DontFragment = SOL_IPV6 IPV6_DONTFRAG,
    V6Hops = SOL_IPV6 IPV6_UNICAST_HOPS,
    V6MtuDiscovery = SOL_IPV6 IPV6_MTU_DISCOVER,
    V6MulticastHops = SOL_IPV6 IPV6_MULTICAST_HOPS,
    V6MulticastLoop = SOL_IPV6 IPV6_MULTICAST_LOOP,
    V6Only = SOL_IPV6 IPV6_V6ONLY,
    ConnectTries = SOL_TCP TCP_SYNCNT,
    Cork = SOL_TCP TCP_CORK,
    DeferAccept = SOL_TCP TCP_DEFER_ACCEPT,
    FastOpen = SOL_TCP TCP_FASTOPEN,
    KeepCount = SOL_TCP TCP_KEEPCNT,
    KeepIdle = SOL_TCP TCP_KEEPIDLE,
    KeepInterval = SOL_TCP TCP_KEEPINTVL,
    NoDelay = SOL_TCP TCP_NODELAY,
    OrphanLife = SOL_TCP TCP_LINGER2,
    QuickAck = SOL_TCP TCP_QUICKACK,
    SegmentSize = SOL_TCP TCP_MAXSEG,
    UnsentLowMark = SOL_TCP TCP_NOTSENT_LOWAT,
    UserTimeout = SOL_TCP TCP_USER_TIMEOUT,
    WindowClamp = SOL_TCP TCP_WINDOW_CLAMP,
}

/// A change to a socket that needs no grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Adjustment {
    /// Sets an option.
    Set(SocketOption, i32),
    /// Says whether closing resets the connection.
    ResetOnClose(bool),
    /// Has each datagram come with its [`Envelope`].
    Envelopes(Family),
    /// Ends one or both directions.
    Shutdown {
        /// Whether to receive no more.
        reading: bool,
        /// Whether to send no more.
        writing: bool,
    },
}

/// A question about a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Question {
    /// Its own address.
    Local,
    /// Its peer's address.
    Peer,
    /// An option's value, as a number.
    Option(SocketOption),
    /// The pending error, which is then cleared, as a number.
    Error,
    /// 1 if the next byte to read is at the urgent mark, or else 0.
    AtMark,
    /// The state and counters of a TCP socket.
    Statistics,
}

/// The size of `struct tcp_info` up to `tcpi_total_retrans`, which is as much as libc declares.
pub const STATISTICS_SIZE: usize = 104;

/// The answer to a [`Question`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fact {
    /// An address.
    Address(SocketAddr),
    /// A number.
    Number(i32),
    /// The start of a `struct tcp_info`.
    Statistics(#[serde(with = "serde_bytes")] [u8; STATISTICS_SIZE]),
}

bitflags::bitflags! {
    /// How one transfer differs from the usual.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
    pub struct Manner: u32 {
        /// It is TCP's urgent byte.
        const URGENT = net::MSG_OOB;
        /// What is received stays to be received again.
        const PEEK = net::MSG_PEEK;
        /// More is about to be sent.
        const MORE = net::MSG_MORE;
    }
}

/// What one call received.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Received {
    /// The count of a stream's bytes, or the whole length of a datagram even if less was stored.
    pub length: usize,
    /// Who sent a datagram, and how.
    pub origin: Option<(SocketAddr, Envelope)>,
}

host_calls! {
    /// Calls on sockets. The network is the host's, so it can always read, change and drop what passes.
    pub trait Sockets {
        /// Makes a socket. A handle that is already in use is refused.
        #[risk(Benign)]
        fn socket(&self, family: Family, transport: Transport) -> Reply<Handle>;

        /// Binds, listens or connects. The host can attach the socket to something else.
        #[risk(Unsafe)]
        fn attach(&self, socket: Handle, step: Attachment) -> Reply<()>;

        /// Takes a connection from a listener. The peer's address is whatever the host says.
        #[risk(Unsafe)]
        fn accept(&self, listener: Handle) -> Reply<(Handle, SocketAddr)>;

        /// Sends on a stream, or sends a datagram `to` an address, and returns the count, which is checked.
        #[risk(Benign)]
        fn send(&self, socket: Handle, bytes: &[u8], manner: Manner, to: Option<(SocketAddr, Envelope)>) -> Reply<usize>;

        /// Receives into `buffer`. The length is checked; the bytes and their origin are whatever the host says.
        #[risk(Unsafe)]
        fn receive(&self, socket: Handle, transport: Transport, buffer: &mut [u8], manner: Manner) -> Reply<Received>;

        /// Sets an option or shuts a socket down. The host can ignore it.
        #[risk(Benign)]
        fn adjust(&self, socket: Handle, change: Adjustment) -> Reply<()>;

        /// Asks about a socket. The answer's form is checked; its value is whatever the host says.
        #[risk(Unsafe)]
        fn inquire(&self, socket: Handle, question: Question) -> Reply<Fact>;
    }
}
