//! How two sockets come to be each other's peers.

use core::mem::{replace, take};
use core::sync::atomic::Ordering::SeqCst;

use super::Unix;
use super::credentials::Identity;
use super::endpoint::{Endpoint, State, WRITABLE};
use super::names::Name;
use crate::prelude::*;
use crate::socket::{net, parse};

impl Endpoint {
    fn attach(&self, peer: &Arc<Self>, identity: Option<Identity>) {
        let mut state = self.state.lock();
        (state.peer, state.peer_identity) = (Some(peer.clone()), identity);
    }
}

impl Unix {
    /// Connects two new sockets.
    pub fn join(&self, task: &Task, other: &Self) {
        self.end.attach(&other.end, Some(Identity::of(task)));
        other.end.attach(&self.end, Some(Identity::of(task)));
    }

    pub(super) fn start_listening(&self, task: &Task, backlog: usize) -> Result<()> {
        require(self.end.has_connections(), Errno::EOPNOTSUPP)?;
        let _setup = self.setup.lock();
        let mut state = self.end.state.lock();
        require(self.end.name.is_completed() && state.peer.is_none(), Errno::EINVAL)?;
        state.listener.get_or_insert_default().backlog = backlog;
        state.peer_identity = Some(Identity::of(task));
        state.announce_room();
        Ok(())
    }

    pub(super) fn take_connection(&self) -> Result<Arc<Endpoint>> {
        require(self.end.has_connections(), Errno::EOPNOTSUPP)?;
        let mut state = self.end.state.lock();
        let none = if state.reading_shut { Errno::EINVAL } else { Errno::EAGAIN };
        let end = state.listener.as_mut().ok_or(Errno::EINVAL)?.pending.pop_front().ok_or(none)?;
        end.keeper.store(end.id, SeqCst);
        state.announce_room();
        Ok(end)
    }

    /// Connects to a listening socket. The connection works at once, and waits there to be accepted.
    pub(super) fn call(&self, task: &Task, address: &[u8]) -> Result<()> {
        let name = Name::parse(address)?;
        self.name_if_needed(task)?;
        let server = self.kernel.unix.names.find(task, name, self.end.kind)?;
        let _setup = self.setup.lock();
        let state = self.end.state.lock();
        let is_free =
            require(state.peer.is_none(), Errno::EISCONN).and(require(state.listener.is_none(), Errno::EINVAL));
        drop(state);

        let far = Endpoint::new(self.end.kind);
        far.attach(&self.end, Some(Identity::of(task)));
        far.keeper.store(server.id, SeqCst);
        far.name.call_once(|| server.name.get().cloned().unwrap_or_default());

        let mut theirs = server.state.lock();
        require(!theirs.reading_shut, Errno::ECONNREFUSED)?;
        let listener = theirs.listener.as_mut().ok_or(Errno::ECONNREFUSED)?;
        if listener.pending.len() > listener.backlog {
            theirs.turn_away(&self.end);
            return Err(Errno::EAGAIN);
        }
        is_free?;
        listener.pending.push_back(far.clone());
        let identity = theirs.peer_identity.clone();
        drop(theirs);

        self.end.attach(&far, identity);
        self.end.queue.wake(WRITABLE);
        server.queue.wake(Events::READABLE);
        Ok(())
    }

    /// Sets the peer of a datagram socket or, with `AF_UNSPEC`, clears it.
    pub(super) fn choose_peer(&self, task: &Task, address: &[u8]) -> Result<()> {
        let mut peer = None;
        if u32::from(parse::<u16>(address)?) != net::AF_UNSPEC {
            let name = Name::parse(address)?;
            self.name_if_needed(task)?;
            peer.insert(self.kernel.unix.names.find(task, name, self.end.kind)?).state.lock().admit(&self.end)?;
        }
        self.change_peer(self.end.state.lock(), peer);
        Ok(())
    }

    /// Gives a datagram socket another peer. What the last one sent is lost, and it is told if it still talks to us.
    pub(super) fn change_peer(&self, mut state: MutexGuard<'_, State>, new: Option<Arc<Endpoint>>) {
        let old = replace(&mut state.peer, new).filter(|old| !state.has_peer(old));
        let lost = if old.is_some() { take(&mut state.inbox) } else { VecDeque::new() };
        state.announce_room();
        drop(state);
        self.end.queue.wake(WRITABLE);
        if let Some(old) = old.filter(|_| !lost.is_empty()) {
            let mut theirs = old.state.lock();
            if theirs.has_peer(&self.end) {
                theirs.error = Some(Errno::ECONNRESET);
                old.queue.wake(Events::ERR);
            }
        }
    }
}
