//! A network that sends everything back. A socket is a stream, and nobody ever calls a listener.

use core::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use cloister_hostcall::sockets::{
    Adjustment, Attachment, Envelope, Fact, Family, Manner, Question, Received, Sockets, Transport,
};
use cloister_hostcall::{Handle, Reply};

use super::{Forgeable, Lie, MockHost};
use crate::prelude::*;

/// The address of both ends of every socket.
const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7));

impl Forgeable for (Handle, SocketAddr) {}

impl Forgeable for Received {
    fn forge(&mut self, lie: Lie) -> bool {
        self.length.forge(lie)
    }
}

impl Forgeable for Fact {
    fn forge(&mut self, lie: Lie) -> bool {
        let Lie::Number(number) = lie else { return false };
        *self = Self::Number(number.try_into().unwrap_or(-1));
        true
    }
}

impl Sockets for MockHost {
    fn socket(&self, family: Family, _: Transport) -> Reply<Handle> {
        self.reply("socket", |state| {
            require(family == Family::V4, Errno::EAFNOSUPPORT)?;
            let node = state.new_node(linux::S_IFSOCK | 0o777);
            Ok(state.hand_out(node, linux::O_RDWR))
        })
    }

    fn attach(&self, _: Handle, _: Attachment) -> Reply<()> {
        self.reply("attach", |_| Ok(()))
    }

    fn accept(&self, _: Handle) -> Reply<(Handle, SocketAddr)> {
        self.reply("accept", |_| Err(Errno::EAGAIN))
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
