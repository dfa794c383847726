//! Clients that send too much, or too little.

use std::io::{Read, Write};
use std::net::TcpStream;

use cloister_attestation::tls::Unjudged;
use rustls::{ClientConnection, StreamOwned};

use super::*;

/// Only there to end a hang.
const TIME_LIMIT: Duration = Duration::from_secs(60);

fn connect(rig: &Rig) -> StreamOwned<ClientConnection, TcpStream> {
    let mut socket = TcpStream::connect(rig.server.address).unwrap();
    socket.set_read_timeout(Some(TIME_LIMIT)).unwrap();
    let (connection, ()) = Unjudged::connect("127.0.0.1", &mut socket).unwrap().admit(|_| Ok::<_, ()>(())).unwrap();
    StreamOwned::new(connection, socket)
}

#[test]
fn an_oversized_or_malformed_request_is_refused_before_its_body() {
    let rig = Rig::new(Limits::default());
    let post = |headers: &str| format!("POST /v1/enclave HTTP/1.1\r\n{headers}\r\n\r\n");
    for (request, status) in [
        (post("Content-Length: 1\r\nConnection: close") + "\0", "200"),
        (post("Content-Length: 1\r\nConnection: close") + "\x7f", "400"),
        (post("Content-Length: 10000000000"), "413"),
        (post("Content-Length: -1"), "400"),
        (post("Content-Length: 1\r\nContent-Length: 2"), "400"),
        (post("Transfer-Encoding: chunked"), "411"),
        (post(&format!("Cookie: {}", "x".repeat(20_000))), "431"),
        ("\0\r\n\r\n".into(), "400"),
    ] {
        let (mut stream, mut answer) = (connect(&rig), Vec::new());
        stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_end(&mut answer)).unwrap();
        assert!(answer.starts_with(format!("HTTP/1.1 {status} ").as_bytes()), "{}", answer.escape_ascii());
    }
}

#[test]
fn more_silent_clients_than_there_is_room_for_hold_up_no_release() {
    // No deadline passes during the test, so only making room can let the enclave in.
    let rig = Rig::new(Limits { connections: 8, patience: 10 * TIME_LIMIT });
    let mut silent: Vec<_> = (0..40).map(|_| connect(&rig)).collect();
    silent[39].write_all(b"POST /v1/enclave HTTP/1.1\r\nContent-Length: 9\r\n\r\n").unwrap();
    assert_eq!(rig.get(&rig.enclave(), "token", Kind::Value).unwrap(), b"marmalade");
    assert_ne!(silent[0].read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn a_request_that_trickles_in_is_cut_off() {
    let rig = Rig::new(Limits { patience: Duration::from_secs(3), ..Limits::default() });
    let mut stream = connect(&rig);
    let drip = |_| {
        thread::sleep(Duration::from_millis(100));
        stream.write_all(b"G").and_then(|()| stream.flush())
    };
    assert!((0..600).try_for_each(drip).is_err());
}
