//! The arena's host threads. One whose body has ended waits for another, and keeps its name meanwhile.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use cloister_abi::Errno;
use cloister_cell::slot::Slot;
use cloister_gate::{Block, Gate};
use cloister_hostcall::system::System;
use cloister_linux::LinuxHost;
use cloister_platform::sync::Mutex;
use cloister_platform::{ThreadBody, ThreadId};

use crate::{arena, thread};

/// With this many waiting, a thread ends with its body.
const MOST_IDLE: usize = 64;

struct Worker {
    thread: ThreadId,
    next: Mutex<Option<ThreadBody>>,
}

struct Pool {
    /// The latest to have finished is last.
    idle: Vec<Arc<Worker>>,
    /// Those whose names the kernel has reserved.
    reserved: Vec<Arc<Worker>>,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { idle: Vec::new(), reserved: Vec::new() });

impl Pool {
    fn take_reserved(&mut self, thread: ThreadId) -> Option<Arc<Worker>> {
        let index = self.reserved.iter().position(|worker| worker.thread == thread)?;
        Some(self.reserved.swap_remove(index))
    }
}

/// A name for a thread that will start in the arena, and nowhere else.
pub fn reserve() -> Result<ThreadId, Errno> {
    let mut pool = POOL.lock();
    let Some(worker) = pool.idle.pop() else { return Slot::reserve() };
    let thread = worker.thread;
    pool.reserved.push(worker);
    Ok(thread)
}

/// Gives back the name of any thread that never started.
pub fn release(thread: ThreadId) {
    let mut pool = POOL.lock();
    match pool.take_reserved(thread) {
        Some(worker) => pool.idle.push(worker),
        None => Slot::release(thread),
    }
}

/// Starts `body` in the arena.
pub fn start(thread: ThreadId, body: ThreadBody) -> Result<(), Errno> {
    let Some(worker) = POOL.lock().take_reserved(thread) else {
        let worker = Arc::new(Worker { thread, next: Mutex::new(Some(body)) });
        return arena::start_thread(thread, thread::with_block(thread, |block| worker.work(block)));
    };
    *worker.next.lock() = Some(body);
    LinuxHost.unpark(thread);
    Ok(())
}

impl Worker {
    fn work(self: Arc<Self>, block: &'static Block) {
        loop {
            // SAFETY: this thread owns the block, and the last body's processor could not outlive that body.
            self.wait()(Box::new(unsafe { Gate::for_domains(block) }));
            let mut pool = POOL.lock();
            if pool.idle.len() >= MOST_IDLE {
                return;
            }
            pool.idle.push(self.clone());
        }
    }

    fn wait(&self) -> ThreadBody {
        loop {
            if let Some(body) = self.next.lock().take() {
                return body;
            }
            LinuxHost.park(self.thread, None, &mut []);
        }
    }
}
