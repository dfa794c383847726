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
use crate::{fail, keeper};

/// The answer to a request that has not been dealt with. Other answers are zero or an error number.
const UNANSWERED: u32 = u32::MAX;

struct Request {
    thread: ThreadId,
    body: Body,
    /// There is none if the keeper asked.
    answer: Option<Arc<AtomicU32>>,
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
    ///
    /// The keeper does not wait. The new thread may end the server's process before it answers, and only the keeper can
    /// notice that. If the keeper's thread cannot start, the application stops.
    pub fn ask(&self, thread: ThreadId, body: Body, call: impl FnOnce()) -> Result<(), Errno> {
        let answer = (!keeper::is_caller()).then(|| Arc::new(AtomicU32::new(UNANSWERED)));
        self.0.lock().push(Request { thread, body, answer: answer.clone() });
        call();
        let Some(answer) = answer else { return Ok(()) };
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
            match (thread::start(thread, kind, body), answer) {
                (started, Some(answer)) => {
                    answer.store(started.err().map_or(0, Errno::raw), SeqCst);
                    let _ = futex::wake(&answer, futex::Flags::empty(), 1);
                }
                (Ok(()), None) => {}
                (Err(error), None) => fail(format_args!("cannot start the program's first thread: {error}")),
            }
        }
    }
}
