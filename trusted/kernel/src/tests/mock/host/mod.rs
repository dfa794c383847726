//! A host in memory, which counts its calls and lies when it is told to.
//!
//! Each group of host calls has a file. A new call goes through [`MockHost::reply`], which gives it both abilities.

mod disk;
mod files;
mod sockets;
mod streams;
mod system;

use std::net::SocketAddr;
use std::sync::{Condvar, PoisonError};
use std::time::Instant;

use cloister_abi::{Metadata, Timespec};
use cloister_hostcall::{Handle, Reply, Untrusted};
pub use disk::Event;

use crate::prelude::*;

/// What a call does in place of the truth. A call to which a lie does not apply stays honest.
#[derive(Clone, Copy, Debug)]
pub enum Lie {
    /// Fails with this error, and does nothing.
    Error(Errno),
    /// Gives this count, length or offset.
    Number(u64),
    /// Gives this as each name in a listing, or as a link's target.
    Name(&'static [u8]),
    /// Changes the attributes that it gives.
    Attributes(fn(&mut Metadata)),
    /// Gives this handle for something new.
    Handle(Handle),
    /// Gives this address for a socket or its peer.
    Address(SocketAddr),
    /// Gives this time.
    Time(Timespec),
    /// Reports these events on every handle.
    Events(Events),
    /// Returns at once, and does nothing: a false wake-up, or an ignored request.
    Idle,
}

/// A reply that a lie may change.
trait Forgeable {
    /// Says whether the lie applied.
    fn forge(&mut self, _: Lie) -> bool {
        false
    }
}

impl Forgeable for () {}

impl<A: Forgeable, B: Forgeable> Forgeable for (A, B) {
    fn forge(&mut self, lie: Lie) -> bool {
        self.0.forge(lie) || self.1.forge(lie)
    }
}

impl Forgeable for Handle {
    fn forge(&mut self, lie: Lie) -> bool {
        let Lie::Handle(handle) = lie else { return false };
        *self = handle;
        true
    }
}

impl Forgeable for u64 {
    fn forge(&mut self, lie: Lie) -> bool {
        let Lie::Number(number) = lie else { return false };
        *self = number;
        true
    }
}

impl Forgeable for usize {
    fn forge(&mut self, lie: Lie) -> bool {
        let Lie::Number(number) = lie else { return false };
        *self = number.widen();
        true
    }
}

/// An open file, stream or watch set.
struct Open {
    node: usize,
    flags: u32,
    position: u64,
}

#[derive(Default)]
struct State {
    /// Nodes are never freed.
    nodes: Vec<files::Node>,
    /// Handles are never reused, so a stale one is noticed.
    open: BTreeMap<Handle, Open>,
    last_handle: u32,
    /// The connections that wait to be accepted, by whichever listener asks first.
    callers: usize,
    threads: BTreeMap<u32, system::Sleeper>,
    calls: BTreeMap<&'static str, usize>,
    lies: BTreeMap<&'static str, Lie>,
    lies_told: usize,
    outcome: Option<Result<u8, &'static str>>,
}

impl State {
    fn opened(&mut self, handle: Handle) -> &mut Open {
        self.open.get_mut(&handle).unwrap_or_else(|| panic!("{handle:?} is not open"))
    }

    fn hand_out(&mut self, node: usize, flags: u32) -> Handle {
        self.last_handle += 1;
        self.open.insert(Handle(self.last_handle), Open { node, flags, position: 0 });
        Handle(self.last_handle)
    }

    /// Counts a call, and gives the lie that it should tell.
    fn enter(&mut self, call: &'static str) -> Option<Lie> {
        *self.calls.entry(call).or_default() += 1;
        self.lies.get(call).copied()
    }

    /// Counts a call that has no reply, and says whether to ignore it.
    fn ignores(&mut self, call: &'static str) -> bool {
        let is_idle = matches!(self.enter(call), Some(Lie::Idle));
        self.lies_told += usize::from(is_idle);
        is_idle
    }
}

type Guard<'a> = std::sync::MutexGuard<'a, State>;

pub struct MockHost {
    state: std::sync::Mutex<State>,
    /// Announces whatever a thread may wait for.
    changed: Condvar,
    started: Instant,
}

impl Default for MockHost {
    fn default() -> Self {
        Self { state: Default::default(), changed: Condvar::new(), started: Instant::now() }
    }
}

impl MockHost {
    /// Has the host call named `call` tell `lie` from now on.
    pub fn lie(&self, call: &'static str, lie: Lie) {
        assert!(cloister_hostcall::calls().any(|known| known.name == call), "there is no host call named {call}");
        self.state().lies.insert(call, lie);
    }

    /// Stops all lying, and says how many replies were false since the last time.
    pub fn confess(&self) -> usize {
        let mut state = self.state();
        state.lies.clear();
        std::mem::take(&mut state.lies_told)
    }

    /// How often each call was made since the last time.
    pub fn take_calls(&self) -> BTreeMap<&'static str, usize> {
        std::mem::take(&mut self.state().calls)
    }

    /// How many handles are open.
    pub fn handles(&self) -> usize {
        self.state().open.len()
    }

    /// A panic in one thread ends the test, and must not cause another in a destructor.
    fn state(&self) -> Guard<'_> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Answers a call with what `honest` gives, unless the call should lie.
    fn reply<T: Forgeable>(&self, call: &'static str, honest: impl FnOnce(&mut State) -> Result<T>) -> Reply<T> {
        let mut state = self.state();
        let lie = state.enter(call);
        let mut result = if let Some(Lie::Error(error)) = lie { Err(error) } else { honest(&mut state) };
        let forged = result.as_mut().is_ok_and(|value| lie.is_some_and(|lie| value.forge(lie)));
        state.lies_told += usize::from(forged || matches!(lie, Some(Lie::Error(_))));
        Untrusted::new(result)
    }
}
