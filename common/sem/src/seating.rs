//! Which thread control structure, or *thread*, a request may come through.

use core::ops::Range;

use crate::{Request, limit};

numbered! {
    /// What a thread is bound to.
    pub enum Binding {
        /// Each process has a thread. While that is in use, it takes a spare one.
        Process,
        /// Each semaphore has a thread, and its users take turns. Calls that name none take a spare one.
        Semaphore,
    }
}

impl Binding {
    /// What `--binding` and a status call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Process => "process",
            Self::Semaphore => "semaphore",
        }
    }
}

/// The enclave's threads, and how they are bound. A quarter of the clients' are spare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seating {
    binding: Binding,
    clients: usize,
}

impl Seating {
    /// The thread of the service, which also relays the calls of attested clients.
    pub const SERVICE: usize = 0;
    /// The thread that serves switchless calls.
    pub const WORKER: usize = 1;
    /// The first of the clients' threads.
    pub const FIRST: usize = 2;
    /// The most threads that there are.
    pub const MOST: usize = Self::FIRST + limit::THREADS;

    /// With from 2 to [`limit::THREADS`] threads for clients.
    pub fn new(binding: Binding, clients: usize) -> Option<Self> {
        (2..=limit::THREADS).contains(&clients).then_some(Self { binding, clients })
    }

    /// As a word, which is not zero.
    pub fn encode(self) -> u64 {
        (self.clients as u64) << 8 | u64::from(self.binding.raw())
    }

    /// The reverse.
    pub fn decode(word: u64) -> Option<Self> {
        Self::new(Binding::from_raw(word.to_le_bytes()[0])?, (word >> 8).try_into().ok()?)
    }

    /// What a thread is bound to.
    pub fn binding(self) -> Binding {
        self.binding
    }

    /// How many threads there are in all.
    pub fn threads(self) -> usize {
        Self::FIRST + self.clients
    }

    /// The threads that a client may use for `request`, the best first.
    pub fn choices(self, request: &Request) -> impl Iterator<Item = usize> {
        let bound = self.clients - self.clients.div_ceil(4);
        let spare: Range<usize> = Self::FIRST + bound..self.threads();
        let (holder, spare) = match (self.binding, request.target()) {
            (Binding::Process, _) => (Some(request.session.slot()), spare),
            (Binding::Semaphore, Some(handle)) => (Some(handle.index()), 0..0),
            (Binding::Semaphore, None) => (None, spare),
        };
        holder.map(|holder| Self::FIRST + holder % bound).into_iter().chain(spare)
    }
}
