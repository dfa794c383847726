//! What a client's sockets can reach. Every peer is a socket of the test's, on loopback.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::UnixDatagram;

use cloister_boot::network::{Connect, Listen, Subnet};
use cloister_hostcall::sockets::{Envelope, Family};
use cloister_linux::wire::SocketRequest;
use rustix::net::{self, AddressFamily, SocketType, sockopt};

use super::*;

fn with_grants(listen: &[Listen], connect: &[Connect]) -> Fixture {
    Fixture::start(Mode::Brokered, &[], Grants { everything: false, listen: listen.into(), connect: connect.into() })
}

fn range(address: &str, prefix: u8, port: u16) -> Connect {
    Connect { subnet: Subnet { address: address.parse().unwrap(), prefix }, port }
}

fn stream(family: AddressFamily) -> OwnedFd {
    net::socket(family, SocketType::STREAM, None).unwrap()
}

/// A TCP port that stays the test's, and that another socket with `SO_REUSEADDR` can bind.
fn reserve_port() -> (OwnedFd, SocketAddr) {
    let socket = stream(AddressFamily::INET);
    sockopt::set_socket_reuseaddr(&socket, true).unwrap();
    net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).unwrap();
    let address = net::getsockname(&socket).unwrap().try_into().unwrap();
    (socket, address)
}

fn peer_at(address: impl std::net::ToSocketAddrs) -> (UdpSocket, SocketAddr) {
    let socket = UdpSocket::bind(address).unwrap();
    socket.set_read_timeout(Some(TIME_LIMIT)).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

fn next_sender(socket: &UdpSocket) -> SocketAddr {
    let sender = socket.recv_from(&mut [0; 16]).unwrap().1;
    (sender.ip().to_canonical(), sender.port()).into()
}

impl Fixture {
    fn act(&self, socket: impl AsFd, request: SocketRequest) -> Result<(), Errno> {
        self.post(0, [&encode(&Request::Socket(request)), b"data"], &[socket.as_fd()]).unwrap();
        self.collect(0).map(drop)
    }

    fn send(&self, socket: impl AsFd, to: SocketAddr) -> Result<(), Errno> {
        self.act(socket, SocketRequest::Send { to: to.into(), envelope: Envelope::default() })
    }

    fn datagram_socket(&self, family: Family) -> Result<UdpSocket, Errno> {
        let socket = UdpSocket::from(self.ask_on(0, &Request::DatagramSocket(family), &[])?.file.unwrap());
        socket.set_nonblocking(false).and_then(|()| socket.set_read_timeout(Some(TIME_LIMIT))).unwrap();
        Ok(socket)
    }
}

#[test]
fn a_connection_needs_its_address_and_its_port() {
    let server = TcpListener::bind("127.0.0.9:0").unwrap();
    let (address, port) = (server.local_addr().unwrap(), server.local_addr().unwrap().port());
    for (grant, outcome) in [
        (range("127.0.0.9", 32, port), Ok(())),
        (range("127.0.0.0", 28, port), Ok(())),
        (range("127.0.0.0", 29, port), Err(Errno::EACCES)),
        (range("127.0.0.9", 32, port ^ 1), Err(Errno::EACCES)),
    ] {
        let broker = with_grants(&[Listen { address: None, port }], &[grant]);
        assert_eq!(broker.act(stream(AddressFamily::INET), SocketRequest::Connect(address.into())), outcome);
        // That would be TCP fast open.
        assert_eq!(broker.send(stream(AddressFamily::INET), address), Err(Errno::EOPNOTSUPP));
    }
}

#[test]
fn only_a_socket_that_was_bound_under_a_grant_may_listen() {
    let (_reserved, address) = reserve_port();
    let broker = with_grants(&[Listen { address: None, port: address.port() }], &[]);
    let socket = stream(AddressFamily::INET);
    sockopt::set_socket_reuseaddr(&socket, true).unwrap();
    assert_eq!(broker.act(&socket, SocketRequest::Listen(1)), Err(Errno::EACCES));
    for wider in [SocketAddr::from((Ipv4Addr::UNSPECIFIED, address.port())), (address.ip(), 0).into()] {
        assert_eq!(broker.act(&socket, SocketRequest::Bind(wider.into())), Err(Errno::EACCES));
    }
    broker.act(&socket, SocketRequest::Bind(address.into())).unwrap();
    broker.act(&socket, SocketRequest::Listen(1)).unwrap();

    // An accepted socket has the granted address, but gives up the port with its peer.
    let _client = TcpStream::connect(address).unwrap();
    let accepted = net::accept(&socket).unwrap();
    broker.act(&accepted, SocketRequest::Disconnect).unwrap();
    assert_eq!(broker.act(&accepted, SocketRequest::Listen(1)), Err(Errno::EACCES));
}

#[test]
fn the_ipv6_wildcard_counts_as_every_address_whatever_the_options_say() {
    let may_bind = |granted: IpAddr, wanted: IpAddr| {
        let listen = vec![Listen { address: Some(granted), port: 80 }];
        Grants { listen, ..Grants::default() }.may_bind((wanted, 80).into())
    };
    assert!(may_bind(Ipv6Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()));
    assert!(may_bind(Ipv4Addr::UNSPECIFIED.into(), Ipv4Addr::LOCALHOST.to_ipv6_mapped().into()));
    assert!(!may_bind(Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()));
    assert!(!may_bind(Ipv4Addr::LOCALHOST.into(), Ipv4Addr::UNSPECIFIED.to_ipv6_mapped().into()));
}

#[test]
fn a_socket_of_another_kind_is_refused_even_with_every_grant() {
    let broker = Fixture::start(Mode::Brokered, &[], Grants { everything: true, ..Grants::default() });
    let (ours, theirs) = UnixDatagram::pair().unwrap();
    assert_eq!(broker.act(&ours, SocketRequest::Disconnect), Err(Errno::EAFNOSUPPORT));
    assert!(ours.send(b"still connected").is_ok());
    drop(theirs);
    assert_eq!(with_grants(&[], &[]).datagram_socket(Family::V4).err(), Some(Errno::EACCES));
}

#[test]
fn a_granted_udp_port_answers_only_those_who_wrote_to_it() {
    let [(caller, caller_address), (_bystander, bystander)] = ["127.0.0.1:0"; 2].map(peer_at);
    // The caller keeps the port from being given out, and the server has it at another address.
    let address = SocketAddr::from(([127, 0, 0, 77], caller_address.port()));
    let broker = with_grants(&[Listen { address: Some(address.ip()), port: address.port() }], &[]);
    let [server, other] = [Family::V4; 2].map(|family| broker.datagram_socket(family).unwrap());
    broker.act(&server, SocketRequest::Bind(address.into())).unwrap();
    assert_eq!(broker.send(&server, caller_address), Err(Errno::EACCES));

    caller.send_to(b"ping", address).unwrap();
    server.peek(&mut [0]).unwrap();
    broker.act(&server, SocketRequest::Witness).unwrap();
    assert_eq!(next_sender(&server), caller_address);
    broker.send(&server, caller_address).unwrap();
    assert_eq!(next_sender(&caller), address);
    assert_eq!(broker.send(&server, bystander), Err(Errno::EACCES));
    assert_eq!(broker.act(&server, SocketRequest::Connect(bystander.into())), Err(Errno::EACCES));
    assert_eq!(broker.send(&other, caller_address), Err(Errno::EACCES));
}

#[test]
fn a_socket_that_only_calls_out_hears_only_granted_peers() {
    let has_v6 = UdpSocket::bind("[::1]:0").is_ok();
    let cases = [(Family::V4, "127.0.0.9", 29), (Family::V6, "127.0.0.9", 32), (Family::V6, "::1", 127)];
    for (family, ip, prefix) in cases.into_iter().filter(|&(family, ..)| has_v6 || family == Family::V4) {
        let (peer, address) = peer_at((ip, 0));
        let strangers = [peer_at((ip, 0)), peer_at(("127.0.0.16", address.port()))];
        let granted = [range("127.0.0.200", 32, address.port()), range(ip, prefix, address.port())];
        for everything in [true, false] {
            let grants = Grants { everything, connect: granted.into(), ..Grants::default() };
            let broker = Fixture::start(Mode::Brokered, &[], grants);
            let socket = broker.datagram_socket(family).unwrap();
            broker.send(&socket, address).unwrap();
            let port = next_sender(&peer).port();
            for (sender, own) in &strangers {
                sender.send_to(b"unasked", (own.ip(), port)).unwrap();
            }
            peer.send_to(b"reply", (ip, port)).unwrap();
            let mut senders: Vec<_> = (0..if everything { 3 } else { 1 }).map(|_| next_sender(&socket)).collect();
            senders.retain(|&sender| sender != address);
            assert_eq!(senders.len(), if everything { 2 } else { 0 }, "{family:?} {ip}");
        }
    }
}

#[test]
fn the_filter_holds_a_hundred_peers_and_refuses_too_many() {
    for (count, error) in [(100, None), (2000, Some(Errno::ENOBUFS))] {
        let peers: Vec<_> = (1..=count).map(|port| range("::1", 128, port)).collect();
        assert_eq!(with_grants(&[], &peers).datagram_socket(Family::V4).err(), error);
    }
}
