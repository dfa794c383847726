//! memcached: threads that share one table, and many connections.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::Mutex;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use cloister_tests::example::Example;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use crate::server::{Server, large_text};

/// Sends a request, and reads as many lines.
fn ask(mut stream: &TcpStream, request: &str, lines: usize) -> Result<Vec<String>> {
    stream.write_all(request.as_bytes())?;
    Ok(BufReader::new(stream).lines().take(lines).collect::<Result<_, _>>()?)
}

/// memcached logs nothing unless something is wrong.
fn stop(server: Server) -> Result<()> {
    server.stop(Signal::TERM, &["ailed", "rror"])
}

pub fn clients_share_a_counter(example: &Example) -> Result<()> {
    let server = Server::start(example, &[])?;
    let first = server.connect()?;
    ensure!(ask(&first, "set counter 0 0 1\r\n0\r\n", 1)? == ["STORED"]);
    let count = || {
        let stream = server.connect()?;
        (0..500).try_for_each(|_| ask(&stream, "incr counter 1\r\n", 1).map(drop))
    };
    thread::scope(|scope| {
        let clients: Vec<_> = (0..8).map(|_| scope.spawn(count)).collect();
        clients.into_iter().try_for_each(|client| client.join().map_err(|_| anyhow!("a client panicked"))?)
    })?;
    let reply = ask(&first, "get counter\r\n", 3)?;
    ensure!(reply == ["VALUE counter 0 4", "4000", "END"], "{reply:?}");

    let large = large_text();
    ensure!(ask(&first, &format!("set large 0 0 {}\r\n{large}\r\n", large.len()), 1)? == ["STORED"]);
    ensure!(ask(&server.connect()?, "get large\r\n", 3)?.get(1) == Some(&large), "the large value changed");
    stop(server)
}

pub fn holds_ten_thousand_connections(example: &Example) -> Result<()> {
    const COUNT: usize = 10_000;
    // Two of these tests at once could need more descriptors than one process may have.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock();
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

    let server = Server::start(example, &[])?;
    let connect = |number| server.connect().with_context(|| format!("connection {number}"));
    let streams = (0..COUNT).map(connect).collect::<Result<Vec<_>>>()?;
    for (number, stream) in streams.iter().enumerate() {
        let reply = ask(stream, &format!("set {number} 0 0 5\r\n{number:05}\r\nget {number}\r\n"), 4)?;
        ensure!(reply.get(2) == Some(&format!("{number:05}")), "connection {number} got {reply:?}");
    }
    let mut asking = server.connect()?;
    asking.write_all(b"stats\r\n")?;
    let mut lines = BufReader::new(asking).lines().map_while(Result::ok);
    let held = lines.find_map(|line| line.strip_prefix("STAT curr_connections ")?.parse::<usize>().ok());
    ensure!(held > Some(COUNT), "the server holds {held:?} connections");
    stop(server)
}
