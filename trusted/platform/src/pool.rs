//! Threads that are used again. One whose body has ended waits for another, and keeps its name meanwhile.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use cloister_hostcall::Host;

use crate::sync::Mutex;
use crate::{Cpu, SpaceKind, Spinner, ThreadBody, ThreadId};

/// One of a pool's threads.
pub struct Worker {
    pool: &'static Pool,
    thread: ThreadId,
    next: Mutex<Option<ThreadBody>>,
    spinner: Spinner,
}

struct Workers {
    /// The latest to have finished is last.
    idle: Vec<Arc<Worker>>,
    /// Those whose names the kernel has reserved.
    reserved: Vec<Arc<Worker>>,
}

impl Workers {
    fn take_reserved(&mut self, thread: ThreadId) -> Option<Arc<Worker>> {
        let index = self.reserved.iter().position(|worker| worker.thread == thread)?;
        Some(self.reserved.swap_remove(index))
    }
}

/// The threads that wait for a body.
pub struct Pool {
    host: &'static dyn Host,
    kind: SpaceKind,
    most_idle: usize,
    workers: Mutex<Workers>,
}

impl Pool {
    /// It has no thread yet. They will serve one `kind` of space, and with `most_idle` waiting one ends with its body.
    pub const fn new(host: &'static dyn Host, kind: SpaceKind, most_idle: usize) -> Self {
        Self { host, kind, most_idle, workers: Mutex::new(Workers { idle: Vec::new(), reserved: Vec::new() }) }
    }

    /// The name of a thread that waits, if one can serve an address space of this kind.
    pub fn reserve(&self, kind: SpaceKind) -> Option<ThreadId> {
        let mut workers = self.workers.lock();
        let worker = workers.idle.pop_if(|_| kind == self.kind)?;
        let thread = worker.thread;
        workers.reserved.push(worker);
        Some(thread)
    }

    /// Takes back the name of a thread that never started, if it is the pool's.
    pub fn release(&self, thread: ThreadId) -> bool {
        let mut workers = self.workers.lock();
        workers.take_reserved(thread).map(|worker| workers.idle.push(worker)).is_some()
    }

    /// Hands `body` to the pool's thread of this name. If there is none, the caller must start one for the new worker.
    #[must_use]
    pub fn start(&'static self, thread: ThreadId, body: ThreadBody) -> Option<Arc<Worker>> {
        let Some(worker) = self.workers.lock().take_reserved(thread) else {
            return Some(Arc::new(Worker {
                pool: self,
                thread,
                next: Mutex::new(Some(body)),
                spinner: Spinner::default(),
            }));
        };
        *worker.next.lock() = Some(body);
        self.host.unpark(thread);
        None
    }
}

impl Worker {
    /// The whole life of its thread. It asks for a processor for each body, after the last body has returned. It waits for
    /// another only if it `may_stay`.
    pub fn work(self: Arc<Self>, new_processor: impl Fn() -> Box<dyn Cpu>, mut may_stay: impl FnMut() -> bool) {
        loop {
            self.wait()(new_processor());
            let with_room =
                || Some(self.pool.workers.lock()).filter(|workers| workers.idle.len() < self.pool.most_idle);
            // Others may take the room while it gets ready to stay.
            let is_wanted = with_room().is_some();
            let Some(mut workers) = (is_wanted && may_stay()).then(with_room).flatten() else { return };
            workers.idle.push(self.clone());
        }
    }

    fn wait(&self) -> ThreadBody {
        let take = || self.next.lock().take();
        // Whoever waited for the last body may be about to start another.
        take().or_else(|| self.spinner.spin_long(take)).unwrap_or_else(|| {
            loop {
                match take() {
                    Some(body) => return body,
                    None => self.pool.host.park(self.thread, None, &mut []),
                }
            }
        })
    }
}
