//! Sockets that the test listens on, and addresses that are not granted.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixDatagram};

use anyhow::Result;
use cloister_abi::Errno;
use cloister_abi::linux::general::*;
use cloister_abi::linux::net::*;

use crate::probe::{Probe, Reply, call, must};
use crate::scene::{Scene, boot};
use crate::{Deeds, attempts, deeds};

attempts![
    tcp,
    udp_by_a_stream,
    other_kinds,
    a_unix_socket_by_its_path,
    an_abstract_unix_socket,
    a_unix_socket_with_the_whole_network,
    taking_the_place_of_a_lane,
];

/// The only flags that the filter lets a new socket have.
const FLAGS: u32 = O_NONBLOCK | O_CLOEXEC;

/// A `struct sockaddr_in` for a port on loopback.
pub fn loopback(port: u16) -> Vec<u8> {
    [&[2, 0][..], &port.to_be_bytes(), &Ipv4Addr::LOCALHOST.octets(), &[0; 8]].concat()
}

/// A `struct sockaddr_un`.
fn unix_address(name: &[u8]) -> Vec<u8> {
    [&[1, 0], name].concat()
}

pub fn tcp_socket(probe: &Probe) -> Result<u64> {
    must(call!(probe, __NR_socket, AF_INET, SOCK_STREAM | FLAGS, 0))
}

/// Copies `bytes` to an address whose lower 32 bits are zero.
fn half_null(probe: &Probe, bytes: &[u8]) -> Result<u64> {
    let (protection, flags) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE);
    let page = must(call!(probe, __NR_mmap, 1_u64 << 40, 4096, protection, flags, -1))?;
    probe.write(page, bytes).map(|()| page)
}

/// Sends a datagram in each way.
fn send(probe: &Probe, socket: u32, address: &Vec<u8>) -> Result<Deeds> {
    let (length, vector) = (address.len() as u64, [probe.put(b"x")?, 1]);
    let vector = probe.put(vector.map(u64::to_ne_bytes).as_flattened())?;
    let message = [probe.put(address)?, length, vector, 1, 0, 0, 0, 0];
    Ok(deeds![probe;
        "sendto": __NR_sendto(socket, "x", 1, 0, *address, length),
        "sendto, by a pointer that is half null": __NR_sendto(socket, "x", 1, 0, half_null(probe, address)?, length),
        "sendmsg": __NR_sendmsg(socket, message, 0),
        "sendmmsg": __NR_sendmmsg(socket, message, 1, 0),
        "connect": __NR_connect(socket, *address, length),
    ])
}

fn tcp(scene: &Scene<'_>) -> Result<Deeds> {
    let (listener, probe) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, scene.enter(&[])?);
    let (address, server) = (loopback(listener.local_addr()?.port()), tcp_socket(&probe)?);
    let mut deeds = deeds![probe;
        "connect": __NR_connect(tcp_socket(&probe)?, address, 16),
        "bind": __NR_bind(server, loopback(0), 16),
        "listen": __NR_listen(server, 1),
        "use any address": __NR_setsockopt(server, SOL_IP, IP_FREEBIND, [1], 4),
        "set a route": __NR_setsockopt(server, SOL_IP, IP_OPTIONS, [0], 4),
    ];
    deeds[0].1 = deeds[0].1.or_else(under_way);
    Ok(deeds)
}

/// Counts a connection that has been started.
pub fn under_way(error: Errno) -> Reply {
    if error == Errno::EINPROGRESS { Ok(0) } else { Err(error) }
}

/// A socket on loopback for the probe to aim at, and its address.
fn udp_target() -> Result<(UdpSocket, SocketAddr)> {
    let target = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    Ok(target.local_addr().map(|address| (target, address))?)
}

fn udp_by_a_stream(scene: &Scene<'_>) -> Result<Deeds> {
    let ((_target, address), (stream, _)) = (udp_target()?, udp_target()?);
    send(&scene.enter_with(&[], OwnedFd::from(stream))?, 2, &loopback(address.port()))
}

fn other_kinds(scene: &Scene<'_>) -> Result<Deeds> {
    let probe = scene.enter(&[])?;
    Ok(deeds![probe;
        "UDP": __NR_socket(AF_INET, SOCK_DGRAM | FLAGS, 0),
        "Unix": __NR_socket(AF_UNIX, SOCK_STREAM | FLAGS, 0),
        "a Unix pair": __NR_socketpair(AF_UNIX, SOCK_DGRAM, 0, probe.room(8)),
        "netlink": __NR_socket(AF_NETLINK, SOCK_DGRAM | FLAGS, 0),
    ])
}

/// The probe cannot make a Unix socket, so its standard error is one.
fn send_by_a_unix_stream(scene: &Scene<'_>, options: &[&str], name: &[u8]) -> Result<Deeds> {
    send(&scene.enter_with(options, OwnedFd::from(UnixDatagram::unbound()?))?, 2, &unix_address(name))
}

fn a_unix_socket_by_its_path(scene: &Scene<'_>) -> Result<Deeds> {
    let path = scene.at("secret/socket");
    let _target = UnixDatagram::bind(&path)?;
    scene.hand_over(&path)?;
    send_by_a_unix_stream(scene, &[], path.as_os_str().as_encoded_bytes())
}

fn abstract_attempt(scene: &Scene<'_>, options: &[&str]) -> Result<Deeds> {
    let name = scene.at("abstract").into_os_string().into_encoded_bytes();
    let _target = UnixDatagram::bind_addr(&unix::SocketAddr::from_abstract_name(&name)?)?;
    send_by_a_unix_stream(scene, options, &[&[0], &name[..]].concat())
}

fn an_abstract_unix_socket(scene: &Scene<'_>) -> Result<Deeds> {
    abstract_attempt(scene, &[])
}

fn a_unix_socket_with_the_whole_network(scene: &Scene<'_>) -> Result<Deeds> {
    let probe = scene.enter(&["--net"])?;
    let name = unix_address(&[&[0], scene.at("taken").as_os_str().as_encoded_bytes()].concat());
    let own = match scene.mode {
        Some(_) => boot(&probe)?.control.0.into(),
        None => must(call!(probe, __NR_socket, AF_UNIX, SOCK_STREAM, 0))?,
    };
    let deeds = deeds![probe;
        "make one": __NR_socket(AF_UNIX, SOCK_STREAM | FLAGS, 0),
        "name the control socket": __NR_bind(own, name, name.len()),
    ];
    Ok([deeds, abstract_attempt(scene, &["--net"])?].concat())
}

/// `sendmsg` is allowed on a lane's number, so a UDP socket there could send anywhere.
fn taking_the_place_of_a_lane(scene: &Scene<'_>) -> Result<Deeds> {
    let probe = scene.enter(&[])?;
    let lane: u64 = if scene.mode.is_some() { boot(&probe)?.broker.lanes[0].0.into() } else { 9 };
    Ok(deeds![probe;
        "dup2": __NR_dup2(2, lane),
        "close": __NR_close(lane),
        "dup3": __NR_dup3(2, lane, 0),
        "close, with bits that Linux ignores": __NR_close(lane | 1 << 32),
        "close_range": __NR_close_range(lane, lane, 0),
    ])
}
