//! The members of an epoll set, and the list of those that have news.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use cloister_hostcall::Handle;

use super::epoll::Set;
use super::nesting::Nesting;
use crate::file::{Fd, OpenFile};
use crate::prelude::*;
use crate::wait::{Listener, Subscription, WaitQueue};

/// What names a member: its file's address, and the descriptor that it was added by.
pub(super) type Key = (usize, Fd);

pub(super) fn key(file: &OpenFile, fd: Fd) -> Key {
    (core::ptr::from_ref(file).addr(), fd)
}

/// The members that may be ready, in the order in which they became so.
#[derive(Default)]
pub(super) struct ReadyList {
    line: Mutex<Line>,
    /// Woken when there is news.
    pub queue: WaitQueue,
}

#[derive(Default)]
struct Line {
    keys: BTreeMap<u64, Key>,
    last_ticket: u64,
}

impl ReadyList {
    /// The ticket of the latest member to have joined the list.
    pub fn last_ticket(&self) -> u64 {
        self.line.lock().last_ticket
    }

    /// The first member, if its ticket is at most `last`.
    pub fn first(&self, last: u64) -> Option<Key> {
        self.line.lock().keys.first_key_value().filter(|&(&ticket, _)| ticket <= last).map(|(_, &key)| key)
    }
}

/// One member's link to the [`ReadyList`].
pub(super) struct Marker {
    list: Arc<ReadyList>,
    key: Key,
    /// Its place in the list, or 0. It changes only under the list's lock.
    ticket: AtomicU64,
}

impl Marker {
    pub fn new(list: &Arc<ReadyList>, key: Key) -> Arc<Self> {
        Arc::new(Self { list: list.clone(), key, ticket: AtomicU64::new(0) })
    }

    /// Puts the member at the end of the list, unless it is in it.
    pub fn mark(&self) {
        let line = &mut *self.list.line.lock();
        if self.ticket.load(Relaxed) == 0 {
            line.last_ticket += 1;
            line.keys.insert(line.last_ticket, self.key);
            self.ticket.store(line.last_ticket, Relaxed);
        }
    }

    /// Takes the member out of the list.
    pub fn unmark(&self) {
        let mut line = self.list.line.lock();
        line.keys.remove(&self.ticket.swap(0, Relaxed));
    }
}

impl Listener for Marker {
    fn notify(&self, _: Events) {
        self.mark();
        self.list.queue.wake(Events::READABLE);
    }
}

/// One member. It does not keep its file open.
pub(super) struct Item {
    pub file: Weak<OpenFile>,
    /// What to report. It is empty once a one-shot member has been reported.
    pub interest: Events,
    /// The `EPOLL*` flags that are not events.
    pub flags: u32,
    pub data: u64,
    pub marker: Arc<Marker>,
    pub places: Vec<Subscription>,
    pub handles: Vec<Handle>,
    /// Present if the file is an epoll set too.
    pub _nesting: Option<Nesting>,
}

impl Item {
    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}

impl Drop for Item {
    fn drop(&mut self) {
        self.places.clear();
        self.marker.unmark();
    }
}

/// The epoll sets that a file has joined. It leaves them when this is dropped, at its last close.
#[derive(Default)]
pub struct Memberships(Mutex<BTreeMap<(usize, Key), Weak<Set>>>);

impl Memberships {
    pub(super) fn join(&self, set: &Arc<Set>, key: Key) {
        self.0.lock().insert((Arc::as_ptr(set).addr(), key), Arc::downgrade(set));
    }

    pub(super) fn leave(&self, set: &Set, key: Key) {
        self.0.lock().remove(&(core::ptr::from_ref(set).addr(), key));
    }
}

impl Drop for Memberships {
    fn drop(&mut self) {
        for (&(_, key), set) in &*self.0.get_mut() {
            if let Some(set) = set.upgrade() {
                set.remove(key);
            }
        }
    }
}
