//! The datagrams from other guests that wait at a UDP socket.

use core::net::SocketAddr;

use cloister_hostcall::sockets::Envelope;

use crate::file::Sink;
use crate::prelude::*;
use crate::socket::{Options, net};
use crate::wait::WaitQueue;

/// About what Linux charges the receive buffer for a datagram, besides its bytes.
const OVERHEAD: usize = 768;

/// What is known of a datagram, besides its bytes.
#[derive(Clone, Copy)]
pub struct Label {
    pub length: usize,
    pub from: SocketAddr,
    pub envelope: Envelope,
}

#[derive(Default)]
struct State {
    datagrams: VecDeque<(Label, Vec<u8>)>,
    charged: usize,
}

/// The part of a UDP socket that senders see.
pub struct Mailbox {
    state: Mutex<State>,
    options: Arc<Options>,
    /// Woken at each change to the socket that the host does not report.
    pub queue: WaitQueue,
}

impl Mailbox {
    pub fn new(options: &Arc<Options>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), options: options.clone(), queue: WaitQueue::default() })
    }

    /// Adds a datagram, or drops it if the receive buffer is full.
    pub fn deliver(&self, from: SocketAddr, envelope: Envelope, bytes: &[u8]) {
        let mut state = self.state.lock();
        if state.charged <= self.options.size(net::SO_RCVBUF) {
            state.charged += bytes.len() + OVERHEAD;
            state.datagrams.push_back((Label { length: bytes.len(), from, envelope }, bytes.to_vec()));
            drop(state);
            self.queue.wake(Events::READABLE);
        }
    }

    /// How much of the receive buffer is in use.
    pub fn charged(&self) -> usize {
        self.state.lock().charged
    }

    /// The length of the oldest datagram.
    pub fn next_length(&self) -> Option<usize> {
        self.state.lock().datagrams.front().map(|(label, _)| label.length)
    }

    /// Stores what fits of the oldest datagram.
    pub fn receive(&self, sink: &mut Sink<'_>, peek: bool) -> Result<Label> {
        let mut state = self.state.lock();
        let &(label, ref bytes) = state.datagrams.front().ok_or(Errno::EAGAIN)?;
        let stored = sink.write_all(&bytes[..bytes.len().min(sink.remaining())]);
        if !peek {
            state.datagrams.pop_front();
            state.charged -= label.length + OVERHEAD;
        }
        stored.map(|_| label)
    }
}
