//! HTTP/1.1 over TLS, with a thread for each connection.
//!
//! A client can hold nothing up. A request has one deadline however it trickles in, and when connections run short the one
//! that has waited longest for its client makes room.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::metrics::Counter;
use crate::{Error, Home, Service};

const MAX_HEAD: u64 = 16 << 10;
const MAX_HEADERS: usize = 64;
const MAX_BODY: usize = 128 << 10;
/// How long to wait after the host has refused a connection, as when it has no descriptor left.
const PAUSE: Duration = Duration::from_millis(50);

/// What clients may take up.
#[derive(Clone, Copy)]
pub struct Limits {
    /// How many may be connected.
    pub connections: usize,
    /// How long one may take to send a whole request, from the last answer on, or to take an answer.
    pub patience: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        // Linux's usual limit is 1,024 descriptors.
        Self { connections: 900, patience: Duration::from_secs(15) }
    }
}

pub struct Request {
    pub peer: SocketAddr,
    pub method: String,
    pub path: String,
    pub query: String,
    pub token: Option<String>,
    pub body: Vec<u8>,
    is_last: bool,
}

pub struct Response {
    status: u16,
    kind: &'static str,
    body: Vec<u8>,
}

impl Response {
    pub fn new(kind: &'static str, body: Vec<u8>) -> Self {
        Self { status: 200, kind, body }
    }

    pub fn json(value: &Value) -> Self {
        Self::new("application/json", format!("{value}\n").into())
    }

    pub fn error(status: u16, reason: &str) -> Self {
        Self { status, ..Self::json(&json!({ "error": reason })) }
    }

    fn send(&self, stream: &mut impl Write, is_last: bool) -> io::Result<()> {
        let Self { status, kind, body } = self;
        let challenge = if *status == 401 { "WWW-Authenticate: Bearer\r\n" } else { "" };
        let close = if is_last { "Connection: close\r\n" } else { "" };
        let head = format!(
            "HTTP/1.1 {status} \r\nContent-Type: {kind}\r\nContent-Length: {}\r\n{challenge}{close}\r\n",
            body.len()
        );
        stream.write_all(&[head.as_bytes(), body].concat()).and_then(|()| stream.flush())
    }
}

/// A socket that listens.
pub struct Server {
    listener: TcpListener,
    /// Where it listens.
    pub address: SocketAddr,
    tls: Arc<ServerConfig>,
    limits: Limits,
    clients: Mutex<Clients>,
}

#[derive(Default)]
struct Clients {
    /// The connections that wait for their clients, longest first.
    waiting: BTreeMap<u64, Arc<TcpStream>>,
    last_ticket: u64,
    /// How many are being answered.
    busy: usize,
    is_stopping: bool,
}

impl Clients {
    fn enqueue(&mut self, socket: &Arc<TcpStream>) -> u64 {
        self.last_ticket += 1;
        self.waiting.insert(self.last_ticket, socket.clone());
        self.last_ticket
    }
}

impl Server {
    /// Listens at `address`, with the certificate in `home`.
    pub fn bind(home: &Home, address: SocketAddr, limits: Limits) -> Result<Self, Error> {
        let bound = TcpListener::bind(address).and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) =
            bound.map_err(|error| Error(format!("cannot listen at {address}: {error}; check --listen")))?;
        Ok(Self { listener, address, tls: home.tls()?.into(), limits, clients: Mutex::default() })
    }

    /// Answers requests until [`Server::stop`], and then finishes those that have arrived.
    pub fn run(&self, service: &Service) {
        thread::scope(|scope| {
            loop {
                let accepted = self.listener.accept().inspect_err(|_| thread::sleep(PAUSE));
                let mut clients = self.clients();
                if clients.is_stopping {
                    return;
                }
                let is_full = accepted.is_err() || clients.waiting.len() + clients.busy >= self.limits.connections;
                if is_full {
                    service.metrics.count(Counter::Dropped);
                    let Some((_, oldest)) = clients.waiting.pop_first() else { continue };
                    let _ = oldest.shutdown(Shutdown::Both);
                }
                let Ok((socket, peer)) = accepted else { continue };
                let socket = Arc::new(socket);
                let mut ticket = clients.enqueue(&socket);
                drop(clients);
                // With no thread, the connection waits until it makes room.
                let _ = thread::Builder::new().spawn_scoped(scope, move || {
                    let _ = self.converse(service, &socket, peer, &mut ticket);
                    self.clients().waiting.remove(&ticket);
                });
            }
        });
    }

    /// Takes no more requests.
    pub fn stop(&self) {
        let mut clients = self.clients();
        clients.is_stopping = true;
        clients.waiting.values().for_each(|socket| drop(socket.shutdown(Shutdown::Read)));
        // This wakes the thread that accepts.
        let _ = TcpStream::connect_timeout(&self.address, self.limits.patience);
    }

    fn clients(&self) -> MutexGuard<'_, Clients> {
        self.clients.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn converse(
        &self,
        service: &Service,
        socket: &Arc<TcpStream>,
        peer: SocketAddr,
        ticket: &mut u64,
    ) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let connection = ServerConnection::new(self.tls.clone()).map_err(io::Error::other)?;
        let deadline = || Instant::now() + self.limits.patience;
        let mut stream = BufReader::new(StreamOwned::new(connection, Timed { socket, deadline: deadline() }));
        loop {
            let (response, is_last) = match read_request(&mut stream, peer)? {
                Ok(request) => {
                    let mut clients = self.clients();
                    clients.waiting.remove(ticket);
                    clients.busy += 1;
                    drop(clients);
                    let response = service.handle(&request);
                    let mut clients = self.clients();
                    clients.busy -= 1;
                    *ticket = clients.enqueue(socket);
                    (response, request.is_last || clients.is_stopping)
                }
                Err(refusal) => {
                    service.metrics.count(Counter::Dropped);
                    (refusal, true)
                }
            };
            let tls = stream.get_mut();
            tls.sock.deadline = deadline();
            response.send(tls, is_last)?;
            if is_last {
                tls.conn.send_close_notify();
                tls.flush()?;
                // Closing with input unread would reset the connection, and the client could lose the answer.
                socket.shutdown(Shutdown::Write)?;
                tls.sock.deadline = tls.sock.deadline.min(Instant::now() + Duration::from_secs(1));
                return io::copy(&mut tls.sock, &mut io::sink()).map(drop);
            }
        }
    }
}

/// The next request, or the answer that refuses it.
fn read_request(stream: &mut BufReader<impl Read + Write>, peer: SocketAddr) -> io::Result<Result<Request, Response>> {
    let refuse = |status, reason| Ok(Err(Response::error(status, reason)));
    let (mut bytes, mut limited) = (Vec::new(), stream.take(MAX_HEAD));
    while !bytes.ends_with(b"\n\r\n") && !bytes.ends_with(b"\n\n") {
        match limited.read_until(b'\n', &mut bytes)? {
            0 if limited.limit() == 0 => return refuse(431, "the headers are too long"),
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            _ => {}
        }
    }
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Request::new(&mut headers);
    let (Ok(httparse::Status::Complete(_)), Some(method), Some(target)) = (head.parse(&bytes), head.method, head.path)
    else {
        return refuse(400, "the request is malformed");
    };
    let all = |name: &'static str| {
        let named = head.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
        named.map(|header| str::from_utf8(header.value).unwrap_or_default())
    };
    let says = |name, word| all(name).any(|value| value.eq_ignore_ascii_case(word));
    let mut body = match all("content-length").map(str::parse::<usize>).collect::<Vec<_>>()[..] {
        _ if all("transfer-encoding").next().is_some() => return refuse(411, "the request needs a Content-Length"),
        [] => Vec::new(),
        [Ok(length @ ..=MAX_BODY)] => vec![0; length],
        [Ok(_)] => return refuse(413, "the request is too large"),
        _ => return refuse(400, "its Content-Length is malformed"),
    };
    if says("expect", "100-continue") {
        stream.get_mut().write_all(b"HTTP/1.1 100 \r\n\r\n")?;
    }
    stream.read_exact(&mut body)?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let token = all("authorization")
        .find_map(|value| value.split_once(' ').filter(|(kind, _)| kind.eq_ignore_ascii_case("bearer")));
    let (token, is_last) =
        (token.map(|(_, token)| token.into()), head.version != Some(1) || says("connection", "close"));
    Ok(Ok(Request { peer, method: method.into(), path: path.into(), query: query.into(), token, body, is_last }))
}

/// A socket whose transfers must all end by one time.
struct Timed<'a> {
    socket: &'a TcpStream,
    deadline: Instant,
}

impl Timed<'_> {
    fn left(&self) -> io::Result<Option<Duration>> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() { Err(io::ErrorKind::TimedOut.into()) } else { Ok(Some(left)) }
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.set_read_timeout(self.left()?).and_then(|()| self.socket.read(buffer))
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.set_write_timeout(self.left()?).and_then(|()| self.socket.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
