//! Having a thread started by another process.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use cloister_abi::Errno;
use cloister_platform::ThreadId;
use cloister_platform::sync::Mutex;
use rustix::thread::futex;

use crate::thread::{self, Body, Kind};

/// The answer to a request that has not been dealt with. Other answers are zero or an error number.
const UNANSWERED: u32 = u32::MAX;

struct Request {
    thread: ThreadId,
    body: Body,
    answer: Arc<AtomicU32>,
}

/// The threads that one server has been asked to start.
#[derive(Default)]
pub struct Requests(Mutex<Vec<Request>>);

impl Requests {
    /// None so far.
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// Leaves a request, has `call` wake the server, and waits for the answer.
    pub fn ask(&self, thread: ThreadId, body: Body, call: impl FnOnce()) -> Result<(), Errno> {
        let answer = Arc::new(AtomicU32::new(UNANSWERED));
        self.0.lock().push(Request { thread, body, answer: answer.clone() });
        call();
        loop {
            match answer.load(SeqCst) {
                UNANSWERED => drop(futex::wait(&answer, futex::Flags::empty(), UNANSWERED, None)),
                0 => return Ok(()),
                error => return Err(Errno::from_raw(error)),
            }
        }
    }

    /// Starts what has been asked for so far.
    pub fn serve(&self, kind: Kind) {
        let requests = core::mem::take(&mut *self.0.lock());
        for Request { thread, body, answer } in requests {
            answer.store(thread::start(thread, kind, body).err().map_or(0, Errno::raw), SeqCst);
            let _ = futex::wake(&answer, futex::Flags::empty(), 1);
        }
    }
}
