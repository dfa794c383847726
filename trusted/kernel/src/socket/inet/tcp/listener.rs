//! The connections from other guests that a listening socket has yet to accept.

use super::connection::{End, Progress};
use crate::prelude::*;
use crate::socket::Options;
use crate::wait::WaitQueue;

#[derive(Default)]
struct Backlog {
    /// As on Linux, one more than this fits. `None` once the socket has stopped listening.
    limit: Option<usize>,
    admitted: VecDeque<End>,
    /// Those whose clients would be trying again, on Linux.
    waiting: VecDeque<End>,
}

/// The part of a listening socket that clients see.
pub struct Listener {
    backlog: Mutex<Backlog>,
    options: Arc<Options>,
    queue: WaitQueue,
}

impl Listener {
    /// A listener that refuses everything until it has a limit. It wakes `queue` when there is something to accept.
    pub fn new(options: &Arc<Options>, queue: &WaitQueue) -> Arc<Self> {
        Arc::new(Self { backlog: Mutex::default(), options: options.clone(), queue: queue.clone() })
    }

    pub fn set_limit(&self, limit: usize) {
        let mut backlog = self.backlog.lock();
        backlog.limit = Some(limit);
        self.admit(&mut backlog);
    }

    /// How many connections can be accepted, and the limit.
    pub fn load(&self) -> (usize, usize) {
        let backlog = self.backlog.lock();
        (backlog.admitted.len(), backlog.limit.unwrap_or(0))
    }

    /// Takes the server's end of a new connection.
    pub fn offer(&self, end: End) {
        end.configure(&self.options);
        let mut backlog = self.backlog.lock();
        if backlog.limit.is_none() {
            return;
        }
        // Clients that gave up must not pile up behind a server that never accepts.
        if backlog.waiting.len() == backlog.waiting.capacity() {
            backlog.waiting.retain(|end| end.progress() == Progress::Waiting);
            let remaining = backlog.waiting.len();
            backlog.waiting.reserve(remaining);
        }
        backlog.waiting.push_back(end);
        self.admit(&mut backlog);
    }

    /// Takes the oldest connection.
    pub fn accept(&self) -> Result<End> {
        let mut backlog = self.backlog.lock();
        let end = backlog.admitted.pop_front().ok_or(Errno::EAGAIN)?;
        self.admit(&mut backlog);
        Ok(end)
    }

    /// Resets or refuses every connection, now and later.
    pub fn close(&self) {
        *self.backlog.lock() = Backlog::default();
    }

    fn admit(&self, backlog: &mut Backlog) {
        while Some(backlog.admitted.len()) <= backlog.limit
            && let Some(end) = backlog.waiting.pop_front()
        {
            if end.admit() {
                backlog.admitted.push_back(end);
                self.queue.wake(Events::READABLE);
            }
        }
    }
}
