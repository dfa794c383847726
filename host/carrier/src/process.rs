//! The host process of one enclave.
//!
//! Its first thread builds the enclave, runs its thread 0, and stays until every other has left. Threads end one by one,
//! never with the process: one that was killed might hold a lock that all processes share.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::time::Duration;

use cloister_abi::Errno;
use cloister_cell::slot::Slot;
use cloister_cell::thread::{Body, Kind};
use cloister_cell::{fail, keeper};
use cloister_enclave_abi::{Counter, Entry, role};
use cloister_linux::{LinuxHost, WAKE_SIGNAL};
use cloister_platform::ThreadId;
use cloister_platform::sync::Mutex;
use cloister_sgx_driver::{Enclave, Error, Step};

use crate::clocks::Clocks;
use crate::memory::{self, Area};
use crate::thread::Thread;
use crate::{Application, counters};

/// The answer of a process that is still building its enclave. Other answers are zero or an error number.
const UNANSWERED: u32 = u32::MAX;
/// How long a thread gets to leave an enclave that has ended, before it is told again.
const REMINDER: Duration = Duration::from_millis(2);

/// One enclave, and the threads that run it.
pub struct Process {
    pub application: &'static Application,
    pub enclave: Enclave,
    /// Whether it is the kernel's enclave, whose threads make host calls.
    pub is_kernel: bool,
    id: u32,
    /// For each of the enclave's threads that has been started and has not left, the host's number, or zero until it runs.
    threads: Mutex<BTreeMap<usize, u32>>,
    /// Changes whenever one leaves.
    departures: AtomicU32,
    pub clocks: Mutex<Clocks>,
}

/// Has the keeper, which is the caller, start the process of the kernel's enclave.
pub fn start_kernel(application: &'static Application, arguments: [usize; 3]) -> Result<(), Errno> {
    let life = move || match Process::build(application, true) {
        Ok(process) => process.live(arguments),
        Err(error) => fail(format_args!("{error}")),
    };
    in_slot(|slot| keeper::spawn(slot, Box::new(life)))
}

/// Starts the process of a process enclave, and waits until that is built. Returns the host's number for it.
pub fn start(application: &'static Application, argument: usize) -> Result<usize, Errno> {
    let answer = Arc::new([AtomicU32::new(UNANSWERED), AtomicU32::new(0)]);
    let theirs = answer.clone();
    let life = move || {
        let process = Process::build(application, false);
        let error = match &process {
            Ok(process) => {
                theirs[1].store(process.id, Relaxed);
                0
            }
            // The program's `fork` fails, as it would on a machine that is full.
            Err(Error::Build { error: Errno::ENOMEM, .. }) => Errno::ENOMEM.raw(),
            Err(Error::Build { error: Errno::EAGAIN | Errno::EMFILE | Errno::ENFILE, .. }) => Errno::EAGAIN.raw(),
            Err(error) => fail(format_args!("{error}")),
        };
        theirs[0].store(error, SeqCst);
        memory::wake(&theirs[0], 1);
        drop(theirs);
        if let Ok(process) = process {
            process.live([role::PROCESS, argument, 0]);
        }
    };
    in_slot(|slot| keeper::spawn(slot, Box::new(life)))?;
    loop {
        match answer[0].load(SeqCst) {
            UNANSWERED => memory::wait(&answer[0], UNANSWERED, Duration::MAX),
            0 => return Ok(answer[1].load(Relaxed) as usize),
            error => return Err(Errno::from_raw(error)),
        }
    }
}

/// Starts another thread of the calling process.
pub fn spawn_thread(body: Body) -> Result<(), Errno> {
    in_slot(|slot| cloister_cell::thread::start(slot, Kind::Thread, body))
}

fn in_slot(start: impl FnOnce(ThreadId) -> Result<(), Errno>) -> Result<(), Errno> {
    let slot = Slot::reserve()?;
    start(slot).inspect_err(|_| Slot::release(slot))
}

impl Process {
    fn build(application: &'static Application, is_kernel: bool) -> Result<Arc<Self>, Error> {
        let device = application.open_device().map_err(Step::Open.failed())?;
        let blueprint = &application.blueprint;
        #[cfg(debug_assertions)]
        let blueprint = crate::mischief::STRANGER.get().filter(|_| !is_kernel).unwrap_or(blueprint);
        // SAFETY: this is a new copy of the keeper, which leaves more low addresses free than any enclave has.
        let enclave = unsafe { Enclave::build(device, blueprint) }?;
        counters::add(Counter::Enclaves);
        let (id, threads) = (rustix::process::getpid().as_raw_pid().unsigned_abs(), Mutex::new([(0, 0)].into()));
        Ok(Arc::new(Self {
            application,
            enclave,
            is_kernel,
            id,
            threads,
            departures: 0.into(),
            clocks: Mutex::default(),
        }))
    }

    /// The life of the first thread.
    fn live(self: Arc<Self>, arguments: [usize; 3]) {
        let area = cloister_cell::or_fail("start an enclave", Area::new());
        let entry = Entry::Start { area: area.address(), arguments };
        self.run(0, self.application.blueprint.tcs, area, entry);
        // The model's processor lives only as long as the thread that opened it, and must be closed by that one.
        self.wait_until(Duration::MAX, |threads| threads.is_empty());
        while Arc::strong_count(&self) > 1 {
            rustix::thread::sched_yield();
        }
    }

    /// Starts a host thread for the enclave's thread with this number.
    pub fn start_thread(self: &Arc<Self>, number: usize, tcs: usize) -> Result<(), Errno> {
        self.enclave.prepare(tcs)?;
        let (process, area) = (self.clone(), Area::new()?);
        self.wait_until(Duration::MAX, |threads| !threads.contains_key(&number) && threads.insert(number, 0).is_none());
        let entry = Entry::Thread { area: area.address() };
        spawn_thread(Box::new(move || process.run(number, tcs, area, entry))).inspect_err(|_| self.leave(number))
    }

    fn run(self: &Arc<Self>, number: usize, tcs: usize, area: Area, entry: Entry) {
        let own = rustix::thread::gettid().as_raw_pid().unsigned_abs();
        self.threads.lock().insert(number, own);
        self.clocks.lock().start(&self.enclave, number, own, tcs);
        let name = u32::try_from(number).ok().filter(|_| self.is_kernel).map(ThreadId);
        name.into_iter().for_each(LinuxHost::attach);
        Thread::new(self, number, tcs, area).run(entry);
        name.into_iter().for_each(LinuxHost::detach);
        self.clocks.lock().stop(&self.enclave, number);
        self.leave(number);
    }

    fn leave(&self, number: usize) {
        self.threads.lock().remove(&number);
        self.departures.fetch_add(1, SeqCst);
        memory::wake(&self.departures, usize::MAX);
    }

    /// Gets a thread out of the enclave, or out of a wait. One that has not begun to run needs nothing.
    pub fn interrupt(&self, number: usize) {
        let thread = self.threads.lock().get(&number).copied();
        self.signal(thread.unwrap_or(0));
    }

    fn signal(&self, thread: u32) {
        if thread != 0 {
            LinuxHost::signal_thread(self.id, thread, WAKE_SIGNAL);
        }
    }

    /// Closes the enclave, and waits until every thread has left but the caller, which has this number.
    ///
    /// A signal that comes just before an entry or a wait is lost, so it is repeated.
    pub fn end(&self, number: usize) {
        if self.enclave.close() {
            self.wait_until(REMINDER, |threads| {
                let others = threads.iter().filter(|&(&other, _)| other != number);
                others.map(|(_, &thread)| self.signal(thread)).count() == 0
            });
        }
    }

    /// Asks `is_over` about the threads whenever one leaves, and at least once in each `period`.
    fn wait_until(&self, period: Duration, is_over: impl Fn(&mut BTreeMap<usize, u32>) -> bool) {
        loop {
            let seen = self.departures.load(SeqCst);
            if is_over(&mut self.threads.lock()) {
                return;
            }
            memory::wait(&self.departures, seen, period);
        }
    }
}
