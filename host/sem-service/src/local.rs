//! The service's main loop, which answers the processes of the host.

use std::collections::HashMap;
use std::fs;
use std::time::{Duration, Instant};

use cloister_sem_abi::local::{Hello, Welcome, Wish};
use cloister_sem_abi::{self as abi, Credentials, Grant, Op, SessionId};
use rustix::buffer::spare_capacity;
use rustix::event::epoll;
use rustix::fd::{AsFd, AsRawFd, OwnedFd};
use rustix::io::Errno;
use rustix::net::{SocketFlags, accept_with};
use zerocopy::IntoBytes;

use crate::error::Step;
use crate::peer::{Heard, Peer};
use crate::place::Place;
use crate::processes::Processes;
use crate::{Error, Service};

/// How often refusals are logged.
const TICK: Duration = Duration::from_millis(250);
/// How long a service that ends when it is idle must have been so.
const IDLE: Duration = Duration::from_secs(5);

struct Loop {
    service: &'static Service,
    events: OwnedFd,
    peers: HashMap<u64, Peer>,
    processes: Processes,
    /// Those that are admitted. The first two may also command the service.
    users: Vec<u32>,
    not_admitted: u64,
    last_use: Instant,
    is_stopped: bool,
}

fn token(file: &OwnedFd) -> u64 {
    file.as_raw_fd().unsigned_abs().into()
}

pub fn serve(service: &'static Service, place: &Place, listener: OwnedFd) -> Result<(), Error> {
    let mut state = Loop {
        service,
        events: epoll::create(epoll::CreateFlags::CLOEXEC).step("wait for clients")?,
        peers: HashMap::new(),
        processes: Processes::new(service).step("watch processes")?,
        users: [&[0, rustix::process::geteuid().as_raw()][..], &service.options.users].concat(),
        not_admitted: 0,
        last_use: Instant::now(),
        is_stopped: false,
    };
    [&listener, &state.processes.endings]
        .into_iter()
        .try_for_each(|file| state.watch(file))
        .step("wait for clients")?;
    let (mut ready, mut last_tick) = (Vec::with_capacity(64), Instant::now());
    while !state.is_stopped {
        match epoll::wait(&state.events, spare_capacity(&mut ready), TICK.try_into().ok().as_ref()) {
            Err(Errno::INTR) => continue,
            result => result.step("wait for clients")?,
        };
        state.processes.settle();
        for event in ready.drain(..).map(|event| { event.data }.u64()) {
            if event == token(&listener) { state.accept(&listener) } else { state.hear(event) }
        }
        if last_tick.elapsed() >= TICK {
            last_tick = Instant::now();
            state.is_stopped |= state.tick() || place.is_lost();
        }
    }
    service.report();
    // Whoever asked for the end waits for its connection to close, which must come after the place is given up.
    std::mem::forget(state.peers);
    Ok(())
}

impl Loop {
    fn watch(&self, file: &OwnedFd) -> rustix::io::Result<()> {
        epoll::add(&self.events, file, epoll::EventData::new_u64(token(file)), epoll::EventFlags::IN)
    }

    fn accept(&mut self, listener: &OwnedFd) {
        let socket = match accept_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
            Ok(socket) => socket,
            // It stays ready, so do not spin.
            Err(Errno::MFILE | Errno::NFILE) => return std::thread::sleep(TICK / 25),
            Err(_) => return,
        };
        let Ok(peer) = Peer::new(socket) else { return };
        let Credentials { process, user, .. } = peer.credentials;
        // A client stays one when it changes its user.
        if !self.users.contains(&user) && !self.processes.knows(process) {
            self.not_admitted += 1;
            self.service
                .log
                .say(format_args!("refused process {process}: user {user} is not admitted; see --allow-user"));
            return peer.turn_away(abi::Error::NotAdmitted);
        }
        if self.watch(&peer.socket).is_ok() {
            let token = token(&peer.socket);
            self.peers.insert(token, peer);
            self.hear(token);
        }
    }

    fn hear(&mut self, token: u64) {
        let Some(mut peer) = self.peers.remove(&token) else { return };
        match peer.hear() {
            Heard::Nothing => {}
            Heard::End => return peer.child.into_iter().for_each(|unborn| self.service.end(unborn, false)),
            Heard::Hello(hello, sender) => {
                self.processes.settle();
                self.last_use = Instant::now();
                hello.and_then(|hello| self.grant(&mut peer, hello, sender)).unwrap_or_else(|error| peer.refuse(error));
            }
        }
        self.peers.insert(token, peer);
    }

    /// Fails, with a line in the log, unless the sender may make this wish.
    fn permit(&self, wish: Wish, session: SessionId, connected: &Credentials, sender: u32) -> Result<(), abi::Error> {
        let (error, reason) = match wish {
            Wish::Claim => return Ok(()),
            // The one that connected may have ended, and its id may now be that of another user's process.
            _ if sender != connected.process => (abi::Error::NotAdmitted, "another process made the connection"),
            Wish::Fork | Wish::Identify | Wish::Leave if !self.processes.has(sender, session) => {
                (abi::Error::Lost, "the session is not its own")
            }
            Wish::Allow | Wish::Stop if !self.users[..2].contains(&connected.user) => {
                (abi::Error::NotAdmitted, "only the service's user and root may ask that")
            }
            _ => return Ok(()),
        };
        self.service
            .log
            .say(format_args!("refused {wish:?} from process {sender} of user {}: {reason}", connected.user));
        Err(error)
    }

    fn grant(&mut self, peer: &mut Peer, hello: Hello, sender: u32) -> Result<(), abi::Error> {
        let (wish, credentials) = (Wish::from_raw(hello.wish).ok_or(abi::Error::Malformed)?, peer.credentials);
        self.permit(wish, hello.session, &credentials, sender)?;
        let (mut grant, mut files) = (Grant::default(), Vec::new());
        match wish {
            Wish::Join => {
                grant = self.processes.join(&credentials, hello.argument)?;
                files = vec![self.service.enclave.file.as_fd(), self.service.board_file.as_fd()];
            }
            Wish::Fork if peer.child.is_some() => return Err(abi::Error::Exists),
            Wish::Fork => {
                grant = self.service.enclave.ask(Op::Fork, hello.session, false, credentials.as_bytes())?;
                peer.child = Some(grant.session);
            }
            Wish::Claim => {
                self.processes.claim(peer.child.ok_or(abi::Error::Malformed)?, &credentials, sender)?;
                peer.child = None;
            }
            Wish::Identify => self.processes.identify(hello.session, &credentials)?,
            Wish::Leave => self.processes.leave(credentials.process),
            Wish::Allow if !self.users.contains(&hello.argument) => self.users.push(hello.argument),
            Wish::Stop => self.is_stopped = true,
            Wish::Allow | Wish::Settle | Wish::Status => {}
        }
        peer.send(Welcome { grant, site: self.service.enclave.site, ..Welcome::default() }.as_bytes(), &files);
        if wish == Wish::Status {
            peer.send(self.service.status(self.not_admitted).to_string().as_bytes(), &[]);
        }
        Ok(())
    }

    /// Says whether the service has been idle for long enough to end.
    fn tick(&mut self) -> bool {
        self.service.log.tick();
        self.processes.tick();
        let [named, _, sets] = self.service.report().objects;
        let Some(library) = &self.service.options.until_unmapped else { return false };
        let is_used = named + sets != 0 || self.service.log.sessions() != 0 || !self.peers.is_empty();
        if is_used || self.last_use.elapsed() >= IDLE && is_mapped(library) {
            self.last_use = Instant::now();
        }
        self.last_use.elapsed() >= IDLE
    }
}

/// A program that has the library joins only when it first uses a semaphore.
fn is_mapped(library: &str) -> bool {
    let mut maps =
        fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|it| fs::read(it.path().join("maps")).ok());
    maps.any(|maps| String::from_utf8_lossy(&maps).contains(library))
}
