//! The contexts of Linux's asynchronous I/O. A request is carried out as it is submitted, as Linux does for a file that
//! is not opened with `O_DIRECT`, so a context only keeps results until they are collected.

mod ring;

pub use ring::Event;
use ring::Ring;

use crate::prelude::*;
use crate::quota::Share;
use crate::time::Deadline;
use crate::wait::WaitQueue;

/// The most requests that all contexts together may ask room for.
pub const MOST_REQUESTS: usize = 65_536;

struct State {
    /// It goes when the context is destroyed.
    ring: Option<(Ring, Share)>,
    /// The requests that are being carried out, each of which has been promised a place in the ring.
    running: usize,
}

impl State {
    fn ring(&mut self) -> Result<&mut Ring> {
        self.ring.as_mut().map(|(ring, _)| ring).ok_or(Errno::EINVAL)
    }
}

/// What `io_setup` makes.
pub struct Context {
    state: Mutex<State>,
    completed: WaitQueue,
}

impl Context {
    /// Runs `request` if there is room for its result, and records that unless it is refused.
    pub fn submit(&self, task: &Task, request: impl FnOnce() -> Result<Event>) -> Result<()> {
        let mut state = self.state.lock();
        require(state.ring()?.room(&task.memory)? > state.running, Errno::EAGAIN)?;
        state.running += 1;
        drop(state);
        let event = request();
        let mut state = self.state.lock();
        state.running -= 1;
        state.ring()?.push(&task.memory, &event?)?;
        drop(state);
        self.completed.wake_all();
        Ok(())
    }

    /// Stores up to `most` results at `out`, and waits until there have been `least`. A signal or the deadline is an
    /// error, as in [`Task::park`], only if there were none.
    pub fn collect(
        &self,
        task: &Task,
        out: UserPtr<Event>,
        (least, most): (usize, usize),
        deadline: Option<Deadline>,
    ) -> SysResult {
        let mut count = 0;
        let mut take = || -> Result<bool> {
            let mut state = self.state.lock();
            while count < most && state.ring()?.pop(&task.memory, out.add(count))? {
                count += 1;
            }
            Ok(count >= least)
        };
        let result = task.wait(&self.completed, deadline, || Some(take()).filter(|&enough| enough != Ok(false)));
        if count > 0 { Ok(count) } else { result?.map(|_| 0) }
    }
}

/// The contexts of one address space, each named by the address of its ring.
#[derive(Default)]
pub struct Contexts(Mutex<BTreeMap<usize, Arc<Context>>>);

impl Contexts {
    /// Makes a context with room for at least `requests`, and returns its name.
    pub fn create(&self, task: &Task, requests: usize) -> Result<usize> {
        let quota = task.kernel.aio_requests.take(requests as u64).map_err(|_| Errno::EAGAIN)?;
        let ring = Ring::new(task, requests)?;
        let name = ring.address();
        let state = Mutex::new(State { ring: Some((ring, quota)), running: 0 });
        self.0.lock().insert(name, Arc::new(Context { state, completed: WaitQueue::default() }));
        Ok(name)
    }

    /// The context with this name.
    pub fn get(&self, name: usize) -> Result<Arc<Context>> {
        self.0.lock().get(&name).cloned().ok_or(Errno::EINVAL)
    }

    /// Ends a context, and the waits on it.
    pub fn destroy(&self, task: &Task, name: usize) -> Result<()> {
        let context = self.0.lock().remove(&name).ok_or(Errno::EINVAL)?;
        let ring = context.state.lock().ring.take();
        context.completed.wake_all();
        ring.map_or(Ok(()), |(ring, _)| ring.unmap(&task.memory))
    }
}
