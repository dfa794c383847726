//! What the host hears of sockets, and what becomes of its lies about them.

use cloister_hostcall::sockets::{Family, Manner, Question, Sockets, Transport};

use super::mock::Lie;
use super::prelude::*;
use crate::host::Host;
use crate::socket::net::{AF_INET, SOCK_STREAM};

#[test]
fn guests_talk_without_the_host() {
    run(|guest, _| {
        let (address, buffer) =
            (guest.push(&[2u8, 0, 8, 0, 127, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0]), guest.push(b"...."));
        let [door, client] = [(); 2].map(|()| sys!(guest, socket(AF_INET, SOCK_STREAM, 0)).unwrap());
        guest.mock.host.take_calls();
        sys!(guest, bind(door, address, 16)).unwrap();
        sys!(guest, listen(door, 1)).unwrap();
        sys!(guest, connect(client, address, 16)).unwrap();
        let server = sys!(guest, accept(door, 0, 0)).unwrap();
        sys!(guest, write(client, "ping", 4)).unwrap();
        assert_eq!(sys!(guest, read(server, buffer, 4)), Ok(4));
        assert_eq!(guest.load_bytes(buffer, 4), b"ping");
        let calls = guest.mock.host.take_calls();
        assert!(calls.keys().all(|call| ["park", "unpark", "clock"].contains(call)), "{calls:?}");
    });
}

#[test]
fn a_low_port_needs_the_capability() {
    for (user, outcome) in [(0, Ok(0)), (1000, Err(Errno::EACCES))] {
        let mut application = Application::new(false);
        application.user = user;
        application.run(move |guest, _| {
            let address = guest.push(&[2u8, 0, 3, 255, 127, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0]);
            let socket = sys!(guest, socket(AF_INET, SOCK_STREAM, 0)).unwrap();
            assert_eq!(sys!(guest, bind(socket, address, 16)), outcome);
        });
    }
}

#[test]
fn a_false_count_error_or_address_is_refused() {
    let unchecked = Application::new(false).host;
    let host = Host::new(unchecked);
    let socket = host.socket(Family::V4, Transport::Tcp).unwrap();
    let socket = socket.get();
    assert_eq!(host.send(socket, b"four", Manner::empty()), Ok(4));
    assert_eq!(host.receive(socket, &mut [0], Manner::empty()), Ok(1));
    assert_eq!(host.socket_error(socket), None);
    assert!(host.socket_address((socket, Family::V4), Question::Peer).is_ok());
    assert_eq!(host.socket_address((socket, Family::V6), Question::Peer), Err(Errno::EIO));

    unchecked.lie("send", Lie::Number(5));
    assert_eq!(unchecked.send(socket, b"four", Manner::empty(), None).check(Some), Ok(Ok(5)));
    assert_eq!(host.send(socket, b"four", Manner::empty()), Err(Errno::EIO));
    unchecked.lie("receive", Lie::Number(1 << 16));
    let reply = unchecked.receive(socket, Transport::Tcp, &mut [0], Manner::empty());
    assert_eq!(reply.check(Result::ok).unwrap().length, 1 << 16);
    assert_eq!(host.receive(socket, &mut [0], Manner::empty()), Err(Errno::EIO));
    assert_eq!(host.receive_datagram((socket, Family::V4), &mut [0], Manner::empty()), Err(Errno::EIO));
    unchecked.lie("inquire", Lie::Number(Errno::ERESTARTSYS.raw().into()));
    assert_eq!(host.socket_error(socket), Some(Errno::EIO));
    assert_eq!(host.socket_address((socket, Family::V4), Question::Peer), Err(Errno::EIO));
}
