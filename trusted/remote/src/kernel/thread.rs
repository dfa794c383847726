//! A kernel thread whose guest code runs on a thread of a process enclave.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_channel::{Channel, Secret};
use cloister_platform::sync::Mutex;
use cloister_platform::{Cpu, Exit, Fault, Registers, Segments, ThreadBody, ThreadId};

use super::enclave::{Connection, Enclave, new_mailbox};
use crate::Runtime;
use crate::snapshot::Snapshot;
use crate::wire::{CHUNK, Request, Stop, take};

pub struct Thread<R: Runtime> {
    pub enclave: Arc<Enclave<R>>,
    /// The stub's name for its side of the thread.
    pub twin: ThreadId,
    /// Only the thread itself takes it.
    state: Mutex<State<R>>,
    is_running: AtomicBool,
    is_interrupted: AtomicBool,
}

struct State<R: Runtime> {
    connection: Connection<R>,
    /// Guest memory, copied since guest code last stopped.
    snapshot: Snapshot,
    /// The enclave's count of changes from before the oldest part of the snapshot was asked for.
    changes: u64,
}

impl<R: Runtime> Thread<R> {
    /// Starts the kernel thread `id`, which has the stub start its twin by means of `call`.
    pub fn start(
        enclave: &Arc<Enclave<R>>,
        id: ThreadId,
        body: ThreadBody,
        call: impl FnOnce(&Request<'_>) -> Result<ThreadId, Errno>,
    ) -> Result<(), Errno> {
        let runtime = &enclave.remotes.runtime;
        let ((mailbox, address), mut secret) = (new_mailbox(runtime)?, Secret::default());
        runtime.random(&mut *secret);
        let twin = call(&Request::Start { mailbox: address, secret: *secret })?;
        let connection = Connection::new(Channel::new(mailbox, secret));
        let thread = Arc::new(Self {
            enclave: enclave.clone(),
            twin,
            state: Mutex::new(State { connection, snapshot: Snapshot::default(), changes: 0 }),
            is_running: AtomicBool::new(false),
            // It may have been interrupted before it could be found.
            is_interrupted: AtomicBool::new(true),
        });
        enclave.retain();
        enclave.crew.lock().live.insert(id.0);
        enclave.remotes.threads.lock().insert(id.0, thread.clone());
        let own = thread.clone();
        runtime.pages().start(id, Box::new(move |local| own.live(id, local, body))).inspect_err(|_| thread.end(id))
    }

    fn live(self: Arc<Self>, id: ThreadId, local: Box<dyn Cpu>, body: ThreadBody) {
        self.enclave.remotes.runtime.set_time_aside();
        let (segments, new_segments) = Default::default();
        body(Box::new(RemoteCpu { thread: self.clone(), local, has_new_extended: false, segments, new_segments }));
        self.end(id);
    }

    fn end(&self, id: ThreadId) {
        self.enclave.remotes.threads.lock().remove(&id.0);
        self.call(&Request::End, |_| ());
        self.enclave.crew.lock().leave(&self.enclave.remotes.runtime, id);
        self.enclave.release();
    }

    /// Whether no guest code can run in the enclave until this thread, which is the caller, lets it.
    pub fn is_alone(&self) -> bool {
        self.enclave.crew.lock().live.len() == 1
    }

    pub fn call<T>(&self, request: &Request<'_>, open: impl FnOnce(&[u8]) -> T) -> T {
        open(self.enclave.call(&mut self.state.lock().connection, request))
    }

    /// Fills the start of `buffer` from the snapshot, and returns how much of it that was.
    ///
    /// A thread that is alone first adds the page to the snapshot, since a short read is often one of many.
    pub fn read_early(&self, address: usize, buffer: &mut [u8]) -> usize {
        let State { connection, snapshot, changes } = &mut *self.state.lock();
        let now = self.enclave.changes.load(SeqCst);
        if *changes != now {
            (*snapshot, *changes) = (Snapshot::default(), now);
        }
        let count = snapshot.read(address, buffer);
        if count != 0 || buffer.len() > PAGE_SIZE - address % PAGE_SIZE || !self.is_alone() {
            return count;
        }
        if snapshot.size().1 >= CHUNK {
            *snapshot = Snapshot::default();
        }
        let start = address - address % PAGE_SIZE;
        let page = self.enclave.call(connection, &Request::Read { address: start, length: PAGE_SIZE });
        snapshot.add(start, page.len(), |room| {
            room.copy_from_slice(page);
            page.len()
        });
        snapshot.read(address, buffer)
    }

    /// Notes that the thread itself is changing guest memory.
    pub fn forget(&self, address: usize, length: usize) {
        self.state.lock().snapshot.forget(address, length);
    }

    /// Either the thread sees the flag before it runs, or we see it running. The stub's own interrupt also lasts until
    /// the next run, so it may arrive first.
    pub fn interrupt(&self) {
        if !self.is_interrupted.swap(true, SeqCst) && self.is_running.load(SeqCst) {
            self.enclave.call_service(&Request::Interrupt(self.twin), |_| ());
        }
    }
}

/// What the kernel sets travels with the next run.
struct RemoteCpu<R: Runtime> {
    thread: Arc<Thread<R>>,
    /// A processor of the kernel's enclave, which has the same XFRM and never runs. It checks and holds new extended state.
    local: Box<dyn Cpu>,
    has_new_extended: bool,
    segments: Segments,
    new_segments: Option<Segments>,
}

impl<R: Runtime> RemoteCpu<R> {
    fn run_twin(&mut self, registers: &mut Registers) -> Exit {
        let Thread { enclave, state, .. } = &*self.thread;
        let extended = core::mem::take(&mut self.has_new_extended).then(|| self.local.save_extended());
        let segments = self.new_segments.take();
        let request = Request::Run { registers: *registers, segments, extended: extended.as_deref() };
        let mut state = state.lock();
        state.changes = enclave.changes.load(SeqCst);
        let stop: Stop = enclave.or_stop(take(&mut enclave.call(&mut state.connection, &request)));
        enclave.close_batch(false);
        (*registers, self.segments, state.snapshot) = (stop.registers, stop.segments, stop.inputs);
        stop.exit
    }
}

impl<R: Runtime> Cpu for RemoteCpu<R> {
    fn run(&mut self, registers: &mut Registers) -> Exit {
        self.thread.is_running.store(true, SeqCst);
        let is_interrupted = self.thread.is_interrupted.swap(false, SeqCst);
        let exit = if is_interrupted { Exit::Interrupted } else { self.run_twin(registers) };
        self.thread.is_running.store(false, SeqCst);
        exit
    }

    fn segments(&self) -> Segments {
        self.segments
    }

    fn set_segments(&mut self, segments: Segments) {
        (self.segments, self.new_segments) = (segments, Some(segments));
    }

    fn extended_layout(&self) -> (usize, u64) {
        self.local.extended_layout()
    }

    fn save_extended(&mut self) -> Vec<u8> {
        if self.has_new_extended {
            self.local.save_extended()
        } else {
            self.thread.call(&Request::SaveExtended, <[u8]>::to_vec)
        }
    }

    fn load_extended(&mut self, state: &[u8]) -> Result<(), Fault> {
        self.local.load_extended(state).map(|()| self.has_new_extended = true)
    }

    fn reset_extended(&mut self) {
        self.local.reset_extended();
        self.has_new_extended = true;
    }
}
