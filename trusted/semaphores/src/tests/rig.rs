//! An enclave, its service and its clients.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{self, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use cloister_sem_abi::{
    Binding, Credentials, Error, Grant, Handle, Key, Op, Reply, Request, Seating, SessionId, Statistics, flag, limit,
};
use cloister_sgx_abi::ReportBody;
use zerocopy::{FromBytes, IntoBytes};

use crate::{Memory, Room, Semaphores, Stamped, Tally};

pub const SMALL: Room =
    Room { threads: 6, writes: 40, sessions: 5, shared: 4, private: 4, blocks: 2, waiters: 4, undos: 4 };

/// Memory whose user can be killed at a chosen access.
pub struct Plain {
    pub words: Vec<AtomicU64>,
    pub cells: Mutex<Vec<Stamped>>,
    /// How many more accesses succeed.
    pub fuse: AtomicUsize,
}

impl Plain {
    fn burn(&self) {
        if self.fuse.fetch_sub(1, Relaxed) == 0 {
            std::panic::resume_unwind(Box::new("killed"));
        }
    }
}

impl Memory for Plain {
    const ROOM: Room = SMALL;

    fn load(&self, word: usize, order: Ordering) -> u64 {
        self.burn();
        self.words[word].load(order)
    }

    fn store(&self, word: usize, value: u64, order: Ordering) {
        self.burn();
        self.words[word].store(value, order);
    }

    fn exchange(&self, word: usize, old: u64, new: u64, order: Ordering) -> bool {
        self.burn();
        self.words[word].compare_exchange(old, new, order, Relaxed).is_ok()
    }

    fn read(&self, cell: usize) -> Stamped {
        self.burn();
        self.cells.lock().unwrap()[cell]
    }

    fn replace(&self, cell: usize, old: Stamped, new: Stamped) -> bool {
        self.burn();
        Some(&mut self.cells.lock().unwrap()[cell]).filter(|cell| **cell == old).map(|cell| *cell = new).is_some()
    }
}

/// Plays the processor.
pub fn report_mac(body: &ReportBody, key_id: &[u8; 32]) -> Option<[u8; 16]> {
    Some(zerocopy::transmute!(Key([5, 6]).derive(b"report  ", &[key_id, body.as_bytes()]).0))
}

/// One who has a session.
#[derive(Clone, Copy)]
pub struct Party {
    pub session: SessionId,
    pub key: Key,
    pub is_relayed: bool,
}

pub struct Rig<M> {
    pub memory: M,
    pub seating: Seating,
    pub service: Party,
    /// That of the last request, whoever made it.
    pub number: AtomicU64,
    pub tally: Box<Tally>,
}

impl Rig<Plain> {
    pub fn new() -> Self {
        Self::bound(Binding::Process)
    }

    pub fn bound(binding: Binding) -> Self {
        let memory = Plain {
            words: (0..SMALL.words()).map(|_| 0.into()).collect(),
            cells: vec![Stamped::default(); SMALL.cells()].into(),
            fuse: usize::MAX.into(),
        };
        let seating = Seating::new(binding, SMALL.threads - Seating::FIRST).unwrap();
        let service = Party { session: SessionId::SERVICE, key: Key::default(), is_relayed: true };
        let mut rig = Self { memory, seating, service, number: 0.into(), tally: Box::new(Tally::new()) };
        rig.service.key = rig.enclave().start().unwrap();
        rig
    }
}

impl<M: Memory> Rig<M> {
    pub fn enclave(&self) -> Semaphores<'_, M> {
        let (memory, tally, seating) = (&self.memory, &*self.tally, self.seating);
        Semaphores { memory, tally, secret: Key([3, 4]), instance: [7; 16], seating, report_mac }
    }

    /// The party's next request.
    pub fn numbered(&self, party: Party, request: Request) -> Request {
        Request { session: party.session, number: self.number.fetch_add(1, Relaxed) + 1, ..request }
    }

    /// Seals a request as it is, and sends it through a thread.
    pub fn send(&self, thread: usize, key: Key, request: Request, payload: &[u8]) -> Result<(Reply, Vec<u8>), Error> {
        let mut buffer = vec![0_u64; limit::MESSAGE / 8];
        let asked = key.seal_request(request, payload, buffer.as_mut_bytes())?;
        self.enclave().serve(thread, buffer.as_mut_bytes())?;
        key.open_reply(asked, buffer.as_bytes()).map(|(reply, payload)| (reply, payload.into()))
    }

    pub fn call(&self, party: Party, request: Request, payload: &[u8]) -> Result<(Reply, Vec<u8>), Error> {
        let request = self.numbered(party, request);
        let thread = if party.is_relayed { Seating::SERVICE } else { self.seating.choices(&request).next().unwrap() };
        self.send(thread, party.key, request, payload)
    }

    /// Gives the reply's value.
    pub fn ask(&self, party: Party, op: Op, handle: Handle, argument: u32) -> Result<u64, Error> {
        self.call(party, Request::new(op, handle, argument), &[])?.0.outcome()
    }

    /// Gives the reply's payload.
    pub fn fetch<T: FromBytes>(&self, party: Party, request: Request, payload: &[u8]) -> Result<T, Error> {
        let (reply, bytes) = self.call(party, request, payload)?;
        reply.outcome().map(|_| T::read_from_bytes(&bytes).ok().unwrap())
    }

    fn grant(&self, op: Op, about: SessionId, user: u32, group: u32) -> Party {
        let credentials = Credentials { process: 100 + user, user, groups: [group; _] };
        let request = Request::new(op, Handle::NONE, about.0);
        let Grant { key, session, .. } = self.fetch(self.service, request, credentials.as_bytes()).unwrap();
        Party { session, key, is_relayed: false }
    }

    pub fn admit(&self, user: u32, group: u32) -> Party {
        self.grant(Op::Admit, SessionId::SERVICE, user, group)
    }

    /// The parent is of user and group 1.
    pub fn fork(&self, parent: Party) -> Party {
        self.grant(Op::Fork, parent.session, 1, 1)
    }

    /// So is this one.
    pub fn execute(&self, party: Party) -> Party {
        self.ask(self.service, Op::End, Handle(1), party.session.0).unwrap();
        self.grant(Op::Admit, party.session, 1, 1)
    }

    /// Says whether the service is to ring the bell of `handle`.
    pub fn end(&self, party: Party, handle: Handle) -> bool {
        let (reply, bells) =
            self.call(self.service, Request::new(Op::End, Handle::NONE, party.session.0), &[]).unwrap();
        reply.outcome().unwrap();
        bells.get(handle.index() / 8).is_some_and(|byte| byte >> (handle.index() % 8) & 1 == 1)
    }

    pub fn report(&self) -> Statistics {
        self.fetch(self.service, Request::new(Op::Report, Handle::NONE, 0), &[]).unwrap()
    }

    pub fn open(&self, party: Party, name: &str, flags: u32, value: u64) -> Result<Handle, Error> {
        self.call(party, Request::new(Op::Open, Handle(value), flags), name.as_bytes())?.0.outcome().map(Handle)
    }

    /// Makes or opens the semaphore that most tests use.
    pub fn lock(&self, party: Party, value: u64) -> Handle {
        self.open(party, "lock", flag::CREATE | 0o600, value).unwrap()
    }

    pub fn unlink(&self, party: Party, name: &str) -> Result<u64, Error> {
        self.call(party, Request::new(Op::Unlink, Handle::NONE, 0), name.as_bytes())?.0.outcome()
    }

    pub fn value(&self, party: Party, handle: Handle) -> Result<u64, Error> {
        self.ask(party, Op::Value, handle, 0)
    }

    /// Makes a request that may name a waiter.
    pub fn step(&self, party: Party, op: Op, handle: Handle, waiter: u32) -> Reply {
        self.call(party, Request { waiter, ..Request::new(op, handle, 0) }, &[]).unwrap().0
    }
}
