//! The part of a socket that others can reach: its queue of messages, and its share of flow control.
//!
//! As on Linux, a message is charged to its sender's `SO_SNDBUF` until it has been read.

use core::mem::take;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use cloister_platform::sync::Once;

use super::credentials::{Identity, Ucred};
use super::flight::Parcel;
use super::names::UNNAMED;
use crate::prelude::*;
use crate::socket::options::DEFAULT_BUFFER;
use crate::socket::{Options, net};
use crate::wait::WaitQueue;

/// What a socket reports when it can be written.
pub const WRITABLE: Events = Events::WRITABLE.union(Events::WRBAND);
/// What a message costs beyond its bytes.
const OVERHEAD: usize = 768;
/// With more datagrams than this unread, only the socket's own peer may send another.
const MAX_DATAGRAMS: usize = 10;

/// A datagram, or a piece of a stream.
pub struct Message {
    pub bytes: Box<[u8]>,
    /// How many of the bytes have been read.
    pub start: usize,
    pub credentials: Ucred,
    /// When it was sent, if the receiver had asked to know.
    pub time: Option<Duration>,
    pub parcel: Option<Box<Parcel>>,
    pub sender: Arc<Endpoint>,
}

impl Message {
    /// A message that is charged to `sender` until it is dropped.
    pub fn new(sender: &Arc<Endpoint>, bytes: Box<[u8]>, credentials: Ucred) -> Self {
        sender.charged.fetch_add(bytes.len() + OVERHEAD, SeqCst);
        Self { bytes, start: 0, credentials, time: None, parcel: None, sender: sender.clone() }
    }

    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        let cost = self.bytes.len() + OVERHEAD;
        let (before, mark) = (self.sender.charged.fetch_sub(cost, SeqCst), self.sender.low_mark());
        if before > mark && before - cost <= mark {
            self.sender.queue.wake(WRITABLE);
        }
    }
}

/// The connections that a listening socket has not accepted yet.
#[derive(Default)]
pub struct Listener {
    pub pending: VecDeque<Arc<Endpoint>>,
    /// With more than this many pending, callers wait.
    pub backlog: usize,
}

#[derive(Default)]
pub struct State {
    pub inbox: VecDeque<Message>,
    /// It stays after the peer has closed.
    pub peer: Option<Arc<Endpoint>>,
    /// Who made the other end. A listening socket keeps its own here, for those who call it.
    pub peer_identity: Option<Identity>,
    pub listener: Option<Box<Listener>>,
    /// Those who found no room for a datagram or a connection, by id.
    turned_away: BTreeMap<u64, Weak<Endpoint>>,
    /// What the next call reports.
    pub error: Option<Errno>,
    /// `SO_PEEK_OFF`.
    pub peek_offset: Option<usize>,
    pub reading_shut: bool,
    pub writing_shut: bool,
    pub closed: bool,
}

impl State {
    /// Reports the pending error, once.
    pub fn take_error(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }

    pub fn has_peer(&self, end: &Arc<Endpoint>) -> bool {
        self.peer.as_ref().is_some_and(|peer| Arc::ptr_eq(peer, end))
    }

    /// Fails if this datagram socket listens only to someone other than `sender`.
    pub fn admit(&self, sender: &Arc<Endpoint>) -> Result<()> {
        require(self.peer.is_none() || self.has_peer(sender), Errno::EPERM)
    }

    /// Whether a datagram from `sender` must wait.
    pub fn is_full_for(&self, sender: &Arc<Endpoint>) -> bool {
        self.inbox.len() > MAX_DATAGRAMS && !self.has_peer(sender)
    }

    /// Has the next [`State::announce_room`] wake `waiter`.
    pub fn turn_away(&mut self, waiter: &Arc<Endpoint>) {
        let is_new = self.turned_away.insert(waiter.id, Arc::downgrade(waiter)).is_none();
        if is_new && self.turned_away.len().is_power_of_two() {
            self.turned_away.retain(|_, waiter| waiter.strong_count() > 0);
        }
    }

    /// Wakes those who were turned away.
    pub fn announce_room(&mut self) {
        take(&mut self.turned_away).values().filter_map(Weak::upgrade).for_each(|waiter| waiter.queue.wake(WRITABLE));
    }
}

/// One end. It exists before `accept` opens it, and after its close for as long as a peer or a message names it.
pub struct Endpoint {
    /// A number that no other has had.
    pub id: u64,
    /// The `SOCK_*` type.
    pub kind: u32,
    /// The id of the socket whose descriptor leads to the inbox: the listener until `accept`, and then this one.
    pub keeper: AtomicU64,
    /// The `struct sockaddr_un`, once it has a name.
    pub name: Once<Arc<[u8]>>,
    /// The options, once it is open.
    pub options: Once<Arc<Options>>,
    pub state: Mutex<State>,
    pub queue: WaitQueue,
    /// The cost of its messages that are still unread.
    charged: AtomicUsize,
}

impl Endpoint {
    pub fn new(kind: u32) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Arc::new(Self {
            id,
            kind,
            keeper: AtomicU64::new(id),
            name: Once::new(),
            options: Once::new(),
            state: Mutex::default(),
            queue: WaitQueue::default(),
            charged: AtomicUsize::new(0),
        })
    }

    /// Whether its type is one that listens and accepts.
    pub fn has_connections(&self) -> bool {
        self.kind != net::SOCK_DGRAM
    }

    pub fn peer(&self) -> Option<Arc<Self>> {
        self.state.lock().peer.clone()
    }

    /// What `getsockname` gives.
    pub fn address(&self) -> Vec<u8> {
        self.name.get().map_or(UNNAMED.to_vec(), |name| name.to_vec())
    }

    pub fn charged(&self) -> usize {
        self.charged.load(SeqCst)
    }

    pub fn send_buffer(&self) -> usize {
        self.options.get().map_or(DEFAULT_BUFFER, |options| options.size(net::SO_SNDBUF))
    }

    /// The highest charge at which it counts as writable. Sends go on succeeding until the whole buffer is used.
    fn low_mark(&self) -> usize {
        self.send_buffer() / 4
    }

    pub fn readiness(self: &Arc<Self>) -> Events {
        let state = self.state.lock();
        let has_input = !state.inbox.is_empty() || state.listener.as_ref().is_some_and(|it| !it.pending.is_empty());
        let is_idle = self.has_connections() && state.peer.is_none() && state.listener.is_none();
        let mut events = Events::empty();
        events.set(Events::READABLE, has_input || state.reading_shut);
        events.set(Events::RDHUP, state.reading_shut);
        events.set(Events::HUP, is_idle || state.reading_shut && state.writing_shut);
        events.set(Events::ERR, state.error.is_some());
        events.set(WRITABLE, state.listener.is_none() && self.charged() <= self.low_mark());
        let receiver = state.peer.as_ref().filter(|_| !self.has_connections()).cloned();
        drop(state);
        if let Some(mut theirs) = receiver.as_ref().map(|receiver| receiver.state.lock())
            && theirs.is_full_for(self)
        {
            theirs.turn_away(self);
            events.remove(WRITABLE);
        }
        events
    }

    /// Ends one direction or both, on this side alone.
    pub fn shut(&self, reading: bool, writing: bool) {
        let mut state = self.state.lock();
        state.reading_shut |= reading;
        state.writing_shut |= writing;
        state.announce_room();
        drop(state);
        self.queue.wake_all();
    }

    /// Drops all that it holds. The peer sees a reset if anything was unread, or if `abort` says so.
    pub fn close(&self, abort: bool) {
        let mut state = self.state.lock();
        (state.closed, state.reading_shut, state.writing_shut) = (true, true, true);
        state.announce_room();
        let (inbox, peer, listener) = (take(&mut state.inbox), state.peer.take(), state.listener.take());
        drop(state);
        let is_reset = abort || !inbox.is_empty();
        if let Some(peer) = peer.filter(|_| self.has_connections()) {
            let mut theirs = peer.state.lock();
            (theirs.reading_shut, theirs.writing_shut) = (true, true);
            theirs.error = is_reset.then_some(Errno::ECONNRESET);
            drop(theirs);
            peer.queue.wake_all();
        }
        listener.into_iter().flat_map(|listener| listener.pending).for_each(|end| end.close(true));
    }

    /// Takes the files out of every message that its descriptor leads to.
    pub fn take_parcels(&self) -> Vec<Parcel> {
        let mut state = self.state.lock();
        let mut parcels: Vec<_> = state.inbox.iter_mut().filter_map(|message| Some(*message.parcel.take()?)).collect();
        let pending = state.listener.as_ref().map(|listener| listener.pending.clone());
        drop(state);
        parcels.extend(pending.iter().flatten().flat_map(|end| end.take_parcels()));
        parcels
    }
}
