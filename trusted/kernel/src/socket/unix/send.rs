//! Putting messages in another socket's inbox.

use cloister_hostcall::system::Clock;
use zerocopy::FromZeros;

use super::Unix;
use super::credentials::Ucred;
use super::endpoint::{Endpoint, Message, State};
use super::flight::Parcel;
use super::names::Name;
use crate::file::Source;
use crate::prelude::*;
use crate::socket::{Outgoing, net};

/// The longest piece of a stream. A reader can start on one while the next is being copied.
const MAX_PIECE: usize = 36 * 1024;
/// The longest datagram, however large the buffer.
const MAX_PACKET: usize = 4 << 20;
/// How much shorter than the buffer a datagram must be.
const PACKET_MARGIN: usize = 32;

impl Unix {
    /// Sends as much of a stream as the buffer allows.
    pub(super) fn send_bytes(
        &self,
        task: &Task,
        source: &mut Source<'_>,
        outgoing: &mut Outgoing,
        claimed: Option<Ucred>,
    ) -> SysResult {
        let state = self.end.state.lock();
        let (peer, is_shut) = (state.peer.clone(), state.writing_shut);
        drop(state);
        if outgoing.to.as_ref().is_some_and(|to| !to.is_empty()) {
            return Err(if peer.is_some() { Errno::EISCONN } else { Errno::EOPNOTSUPP });
        }
        let peer = peer.ok_or(Errno::ENOTCONN)?;
        require(!is_shut, Errno::EPIPE)?;
        let (buffer, credentials) = (self.end.send_buffer(), self.credentials_for(task, &peer, claimed));
        let mut done = 0;
        while source.remaining() > 0 {
            let length = source.remaining().min(MAX_PIECE).min(buffer / 2);
            let sent = require(self.end.charged() < buffer, Errno::EAGAIN).and_then(|()| {
                let bytes = copy(source, length)?;
                deliver(task, &peer, peer.state.lock(), Message::new(&self.end, bytes, credentials), outgoing)
            });
            if let Err(error) = sent {
                return require(done > 0, error).map(|()| done);
            }
            source.skip(length);
            done += length;
        }
        Ok(done)
    }

    /// Sends all of `source` as one message.
    pub(super) fn send_packet(
        &self,
        task: &Task,
        source: &mut Source<'_>,
        outgoing: &mut Outgoing,
        claimed: Option<Ucred>,
    ) -> SysResult {
        let (length, is_datagram) = (source.remaining(), !self.end.has_connections());
        let name = outgoing.to.as_deref().filter(|to| is_datagram && !to.is_empty()).map(Name::parse).transpose()?;
        self.name_if_needed(task)?;
        let mut state = self.end.state.lock();
        require(name.is_some() || state.peer.is_some(), Errno::ENOTCONN)?;
        require(length + PACKET_MARGIN <= self.end.send_buffer(), Errno::EMSGSIZE)?;
        state.take_error()?;
        require(!state.writing_shut, Errno::EPIPE)?;
        let peer = state.peer.clone();
        drop(state);
        require(self.end.charged() < self.end.send_buffer(), Errno::EAGAIN)?;
        require(length <= MAX_PACKET, Errno::ENOBUFS)?;
        let bytes = copy(source, length)?;
        let receiver = match name {
            Some(name) => self.kernel.unix.names.find(task, name, self.end.kind)?,
            None => peer.ok_or(Errno::ENOTCONN)?,
        };

        let mut theirs = receiver.state.lock();
        if is_datagram && theirs.closed {
            drop(theirs);
            let state = self.end.state.lock();
            if state.has_peer(&receiver) {
                self.change_peer(state, None);
            }
            return Err(Errno::ECONNREFUSED);
        }
        theirs.admit(&self.end)?;
        if !theirs.reading_shut && theirs.is_full_for(&self.end) && !Arc::ptr_eq(&receiver, &self.end) {
            theirs.turn_away(&self.end);
            return Err(Errno::EAGAIN);
        }
        let mut message = Message::new(&self.end, bytes, self.credentials_for(task, &receiver, claimed));
        let wants_time =
            receiver.options.get().is_some_and(|it| it.flag(net::SO_TIMESTAMP) || it.flag(net::SO_TIMESTAMPNS));
        message.time = wants_time.then(|| self.kernel.host.now(Clock::Realtime));
        deliver(task, &receiver, theirs, message, outgoing)?;
        source.skip(length);
        Ok(length)
    }

    /// The credentials that go with a message. A socket that is not yet accepted may come to want them.
    fn credentials_for(&self, task: &Task, receiver: &Endpoint, claimed: Option<Ucred>) -> Ucred {
        let wanted =
            self.options.flag(net::SO_PASSCRED) || receiver.options.get().is_none_or(|it| it.flag(net::SO_PASSCRED));
        claimed.unwrap_or_else(|| if wanted { Ucred::of_sender(task) } else { Ucred::NOBODY })
    }
}

/// The next `length` bytes, which stay in `source`.
fn copy(source: &Source<'_>, length: usize) -> Result<Box<[u8]>> {
    let mut bytes = <[u8]>::new_box_zeroed_with_elems(length).map_err(|_| Errno::ENOBUFS)?;
    source.clone().read_all(&mut bytes)?;
    Ok(bytes)
}

/// Adds `message`, with the files of `outgoing`, to the inbox of `receiver`, whose state is locked.
fn deliver(
    task: &Task,
    receiver: &Arc<Endpoint>,
    mut state: MutexGuard<'_, State>,
    mut message: Message,
    outgoing: &mut Outgoing,
) -> Result<()> {
    require(!state.reading_shut, Errno::EPIPE)?;
    if !outgoing.files.is_empty() {
        message.parcel = Some(Box::new(Parcel::new(task, core::mem::take(&mut outgoing.files), receiver)));
    }
    state.inbox.push_back(message);
    drop(state);
    receiver.queue.wake(Events::READABLE);
    Ok(())
}
