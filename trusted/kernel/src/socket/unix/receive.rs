//! Taking messages out of a socket's inbox.

use cloister_abi::{Timespec, Timeval};
use cloister_hostcall::system::Clock;

use super::Unix;
use super::endpoint::{Message, State};
use super::flight::Parcel;
use crate::file::Sink;
use crate::prelude::*;
use crate::socket::{Control, Incoming, net};

/// An empty inbox keeps room for at most this many messages, so that an idle socket is small.
const IDLE_ROOM: usize = 4;

impl State {
    /// The message at which a receive starts, and how many of its unread bytes it passes over.
    fn position(&self, peeks: bool) -> (usize, usize) {
        let mut skip = self.peek_offset.filter(|_| peeks).unwrap_or(0);
        for (index, message) in self.inbox.iter().enumerate() {
            if skip == 0 || skip < message.unread().len() {
                return (index, skip);
            }
            skip -= message.unread().len();
        }
        (self.inbox.len(), 0)
    }

    /// Keeps `SO_PEEK_OFF` at the first byte that has not been seen, after `count` were peeked at or taken.
    fn move_peek_offset(&mut self, peeks: bool, count: usize) {
        if let Some(offset) = &mut self.peek_offset {
            *offset = if peeks { offset.saturating_add(count) } else { offset.saturating_sub(count) };
        }
    }

    fn take_first(&mut self) -> Option<Message> {
        let message = self.inbox.pop_front();
        if self.inbox.is_empty() {
            self.inbox.shrink_to(IDLE_ROOM);
        }
        message
    }
}

impl Unix {
    /// Receives bytes up to a change of sender, or to the end of a piece that came with files.
    pub(super) fn receive_bytes(&self, sink: &mut Sink<'_>, flags: u32, wants_sender: bool) -> Result<Incoming> {
        let peeks = flags & net::MSG_PEEK != 0;
        let mut state = self.end.state.lock();
        require(state.peer.is_some(), Errno::EINVAL)?;
        let (mut index, mut skip) = state.position(peeks);
        let Some(first) = state.inbox.get(index) else {
            state.take_error()?;
            return require(state.reading_shut, Errno::EAGAIN).map(|()| Incoming::default());
        };
        let mut incoming = self.describe(first, wants_sender);
        let sender = self.options.flag(net::SO_PASSCRED).then_some(first.credentials);
        while let Some(message) = state.inbox.get_mut(index).filter(|it| sender.is_none_or(|who| who == it.credentials))
        {
            let bytes = &message.unread()[core::mem::take(&mut skip)..];
            let count = bytes.len().min(sink.remaining());
            if let Err(error) = sink.write_all(&bytes[..count]) {
                require(incoming.length > 0, error)?;
                break;
            }
            incoming.length += count;
            if peeks {
                incoming.files = message.parcel.as_deref().map(Parcel::peek).unwrap_or_default();
                index += 1;
            } else {
                incoming.files = message.parcel.take().map(|parcel| parcel.open()).unwrap_or_default();
                message.start += count;
                if message.unread().is_empty() {
                    state.take_first();
                }
            }
            if sink.remaining() == 0 || !incoming.files.is_empty() {
                break;
            }
        }
        state.move_peek_offset(peeks, incoming.length);
        Ok(incoming)
    }

    /// Receives one message. What does not fit is lost.
    pub(super) fn receive_packet(&self, sink: &mut Sink<'_>, flags: u32, wants_sender: bool) -> Result<Incoming> {
        let peeks = flags & net::MSG_PEEK != 0;
        let mut state = self.end.state.lock();
        require(state.peer.is_some() || !self.end.has_connections(), Errno::ENOTCONN)?;
        state.take_error()?;
        let (index, skip) = state.position(peeks);
        let Some(message) = state.inbox.get(index) else {
            // A datagram socket has no end to report. A shutdown only keeps its readers from waiting.
            let has_ended = state.reading_shut && (self.end.has_connections() || flags & net::MSG_DONTWAIT == 0);
            return require(has_ended, Errno::EAGAIN).map(|()| Incoming::default());
        };
        let mut incoming = self.describe(message, wants_sender);
        let length = message.bytes.len() - skip;
        let count = length.min(sink.remaining());
        incoming.length = if flags & net::MSG_TRUNC == 0 { count } else { length };
        incoming.flags = if count < length { net::MSG_TRUNC } else { 0 };
        if peeks {
            sink.write_all(&message.bytes[skip..][..count])?;
            incoming.files = message.parcel.as_deref().map(Parcel::peek).unwrap_or_default();
            state.move_peek_offset(true, count);
        } else if let Some(mut message) = state.take_first() {
            state.move_peek_offset(false, length);
            state.announce_room();
            drop(state);
            sink.write_all(&message.bytes[..count])?;
            incoming.files = message.parcel.take().map(|parcel| parcel.open()).unwrap_or_default();
        }
        Ok(incoming)
    }

    /// The sender's address, and the control messages that the options ask for.
    fn describe(&self, message: &Message, wants_sender: bool) -> Incoming {
        let mut incoming = Incoming::default();
        if let Some(name) = message.sender.name.get().filter(|_| wants_sender) {
            incoming.from = name.to_vec();
        }
        let stamp = [net::SO_TIMESTAMPNS, net::SO_TIMESTAMP].into_iter().find(|&name| self.options.flag(name));
        if let Some(kind) = stamp.filter(|_| self.end.kind != net::SOCK_STREAM) {
            let time = message.time.unwrap_or_else(|| self.kernel.host.now(Clock::Realtime));
            let data = match kind {
                net::SO_TIMESTAMP => Timeval::from(time).as_bytes().to_vec(),
                _ => Timespec::from(time).as_bytes().to_vec(),
            };
            incoming.controls.push(Control { level: net::SOL_SOCKET, kind, data });
        }
        if self.options.flag(net::SO_PASSCRED) {
            incoming.controls.push(message.credentials.to_control());
        }
        incoming
    }

    /// Whether the next bytes of a stream have other credentials than those in `controls`, if it holds any. Fails with
    /// `EAGAIN` while that is not known.
    pub fn next_sender_differs(&self, controls: &[Control]) -> Result<bool> {
        let Some(last) = controls.last() else { return Ok(false) };
        let state = self.end.state.lock();
        require(!state.inbox.is_empty() || state.reading_shut, Errno::EAGAIN)?;
        Ok(state.inbox.front().is_some_and(|next| next.credentials.as_bytes() != last.data))
    }

    /// What `FIONREAD` gives.
    pub(super) fn unread(&self) -> SysResult {
        let state = self.end.state.lock();
        require(state.listener.is_none(), Errno::EINVAL)?;
        let counted = if self.end.has_connections() { usize::MAX } else { 1 };
        Ok(state.inbox.iter().take(counted).map(|message| message.unread().len()).sum())
    }
}
