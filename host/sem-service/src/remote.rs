//! Relaying the calls of attested applications. The service can neither read their keys nor forge their messages.

use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use cloister_sem_abi::bell;
use cloister_sem_abi::remote::{Answer, Frame, Kind, Offer};
use cloister_sem_abi::{self as abi, Handle, Op, Reply, Request, SessionId, limit};
use cloister_sem_client::{Deadline, Restart};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use zerocopy::{FromBytes, IntoBytes};

use crate::error::Step;
use crate::{Error, Service};

/// Each connection has a thread, with this much stack.
const CONNECTIONS: usize = 2 * limit::SESSIONS;
const STACK: usize = 256 << 10;
/// How often a thread that listens for a bell looks whether its peer has hung up.
const TICK: Duration = Duration::from_millis(250);

pub fn start(service: &'static Service, listener: TcpListener) -> Result<(), Error> {
    let count = Arc::new(());
    let accept = move || {
        for stream in listener.incoming() {
            let Ok(stream) = stream else {
                thread::sleep(TICK);
                continue;
            };
            let counted = Arc::clone(&count);
            if Arc::strong_count(&count) <= CONNECTIONS {
                let _ = thread::Builder::new().stack_size(STACK).spawn(move || {
                    let (_counted, mut connection) = (counted, Connection { service, stream: &stream, session: None });
                    let _ = connection.converse();
                    connection.session.into_iter().for_each(|session| service.end(session, false));
                });
            }
        }
    };
    thread::Builder::new().name("listener".into()).spawn(accept).map(drop).step("start a thread")
}

struct Connection<'a> {
    service: &'a Service,
    stream: &'a TcpStream,
    session: Option<SessionId>,
}

impl Connection<'_> {
    fn converse(&mut self) -> io::Result<()> {
        self.stream.set_nodelay(true)?;
        let (mut reader, mut buffer) = (BufReader::new(self.stream), [0_u64; limit::MESSAGE / 8]);
        let buffer = buffer.as_mut_bytes();
        loop {
            let mut frame = Frame::default();
            reader.read_exact(frame.as_mut_bytes())?;
            reader.read_exact(buffer.get_mut(..frame.length.into()).ok_or(io::ErrorKind::InvalidData)?)?;
            let answered = self.answer(&mut frame, buffer);
            frame.error = answered.err().map_or(0, abi::Error::raw);
            frame.length = answered.unwrap_or(0).try_into().map_err(io::Error::other)?;
            self.stream.write_all(&[frame.as_bytes(), &buffer[..frame.length.into()]].concat())?;
        }
    }

    /// Replaces the frame's bytes in `buffer` with the answer's, and gives how many those are.
    fn answer(&mut self, frame: &mut Frame, buffer: &mut [u8]) -> Result<usize, abi::Error> {
        let (service, bytes) = (self.service, &buffer[..frame.length.into()]);
        let put = |answer: &[u8], buffer: &mut [u8]| {
            answer.write_to_prefix(buffer).map(|()| answer.len()).or(Err(abi::Error::Malformed))
        };
        match Kind::from_raw(frame.kind).ok_or(abi::Error::Malformed)? {
            Kind::Describe => put(service.enclave.identity.as_bytes(), buffer),
            Kind::Attest if self.session.is_some() => Err(abi::Error::Exists),
            Kind::Attest => {
                let offer = Offer::read_from_bytes(bytes).or(Err(abi::Error::Malformed))?;
                let answer: Answer = service.enclave.ask(Op::Attest, SessionId::SERVICE, false, bytes)?;
                service.log.name(answer.session, format!("application {}", hex::encode(offer.body.mr_enclave)));
                self.session = Some(answer.session);
                put(answer.as_bytes(), buffer)
            }
            Kind::Call => {
                let bell = service.board.bell(Request::split(bytes)?.1.handle.index());
                let relay = || service.enclave.relay(buffer).and_then(|()| Ok(Reply::split(buffer)?.1));
                (_, frame.rings) = bell::around(&bell, relay)?;
                Reply::measure(buffer)
            }
            Kind::Listen => {
                self.listen(Handle::read_from_bytes(bytes).or(Err(abi::Error::Malformed))?, frame.rings).map(|()| 0)
            }
        }
    }

    /// Anybody can ask for this. So it does not listen for the plain tone, which would take another waiter's wake-up.
    fn listen(&self, handle: Handle, rings: u32) -> Result<(), abi::Error> {
        loop {
            match self.service.board.bell(handle.index()).sleep(rings, !bell::PLAIN, Deadline::after(TICK), Restart::No)
            {
                Err(abi::Error::TimedOut)
                    if recv(self.stream, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT) == Err(Errno::AGAIN) => {}
                Err(abi::Error::Interrupted) => {}
                outcome => return outcome,
            }
        }
    }
}
