//! A network that sends everything back. A socket is a stream.

use core::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use cloister_hostcall::sockets::{
    Adjustment, Attachment, Envelope, Fact, Family, Manner, Question, Received, Sockets, Transport,
};
use cloister_hostcall::{Handle, Reply};

use super::{Forgeable, Lie, MockHost, State};
use crate::prelude::*;

/// The address of both ends of every socket.
const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7));

impl Forgeable for SocketAddr {
    fn forge(&mut self, lie: Lie) -> bool {
        let Lie::Address(address) = lie else { return false };
        *self = address;
        true
    }
}

impl Forgeable for Received {
    fn forge(&mut self, lie: Lie) -> bool {
        self.length.forge(lie) || self.origin.as_mut().is_some_and(|(peer, _)| peer.forge(lie))
    }
}

impl Forgeable for Fact {
    fn forge(&mut self, lie: Lie) -> bool {
        *self = match lie {
            Lie::Number(number) => Self::Number(number.try_into().unwrap_or(-1)),
            Lie::Address(address) => Self::Address(address),
            _ => return false,
        };
        true
    }
}

impl State {
    fn new_socket(&mut self) -> Handle {
        let node = self.new_node(linux::S_IFSOCK | 0o777);
        self.hand_out(node, linux::O_RDWR)
    }
}

impl MockHost {
    /// Has one more connection wait to be accepted. No listener is told of it.
    pub fn call_in(&self) {
        self.state().callers += 1;
    }
}

impl Sockets for MockHost {
    fn socket(&self, family: Family, _: Transport) -> Reply<Handle> {
        self.reply("socket", |state| {
            require(family == Family::V4, Errno::EAFNOSUPPORT)?;
            Ok(state.new_socket())
        })
    }

    fn attach(&self, _: Handle, _: Attachment) -> Reply<()> {
        self.reply("attach", |_| Ok(()))
    }

    fn accept(&self, _: Handle) -> Reply<(Handle, SocketAddr)> {
        self.reply("accept", |state| {
            state.callers = state.callers.checked_sub(1).ok_or(Errno::EAGAIN)?;
            Ok((state.new_socket(), ADDRESS))
        })
    }

    fn send(&self, socket: Handle, bytes: &[u8], _: Manner, _: Option<(SocketAddr, Envelope)>) -> Reply<usize> {
        self.feed(socket, bytes);
        self.reply("send", |_| Ok(bytes.len()))
    }

    fn receive(&self, socket: Handle, transport: Transport, buffer: &mut [u8], _: Manner) -> Reply<Received> {
        self.reply("receive", |state| {
            let input = &mut state.node_of(socket).stream.input;
            require(!input.is_empty(), Errno::EAGAIN)?;
            let origin = (transport == Transport::Udp).then(|| (ADDRESS, Envelope::default()));
            Ok(Received { length: std::io::Read::read(input, buffer).unwrap(), origin })
        })
    }

    fn adjust(&self, _: Handle, _: Adjustment) -> Reply<()> {
        self.reply("adjust", |_| Ok(()))
    }

    fn inquire(&self, _: Handle, question: Question) -> Reply<Fact> {
        let is_address = matches!(question, Question::Local | Question::Peer);
        self.reply("inquire", |_| Ok(if is_address { Fact::Address(ADDRESS) } else { Fact::Number(0) }))
    }
}
