//! A holder: the host process of one enclave.
//!
//! Its first thread builds the enclave, runs its thread 0, and stays until every other has left. Threads end one by one,
//! never with the process: in the carrier, one that was killed might hold a lock that all processes share.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use cloister_abi::Errno;
use cloister_cell::slot::Slot;
use cloister_cell::thread::{Body, Kind};
use cloister_cell::{fail, keeper, or_fail};
use cloister_enclave_abi::{Counter, Entry, area, role};
use cloister_hostcall::Handle;
use cloister_linux::{LinuxHost, WAKE_SIGNAL};
use cloister_platform::ThreadId;
use cloister_platform::sync::Mutex;
use cloister_sgx_driver::{Enclave, Error, Step};
use rustix::fd::OwnedFd;

use crate::buffers::{Desk, Reach};
use crate::clocks::Clocks;
use crate::line::Errand;
use crate::memory::{Area, Pool};
use crate::rule::Rule;
use crate::thread::Thread;
use crate::{Application, Route, counters, futex};

/// How long a thread gets to leave an enclave that has ended, before it is told again.
const REMINDER: Duration = Duration::from_millis(2);

/// One enclave, and the threads that run it.
pub struct Process {
    pub application: &'static Application,
    pub enclave: Enclave,
    /// Its device, if that is among the descriptors which host calls use.
    device: Option<Handle>,
    pub reach: Reach,
    pub pool: Arc<Pool>,
    id: u32,
    /// For each of the enclave's threads that has been started and has not left, the host's number, or zero until it runs.
    threads: Mutex<BTreeMap<usize, u32>>,
    /// Changes whenever one leaves.
    departures: AtomicU32,
    pub clocks: Mutex<Clocks>,
}

/// What an enclave is for.
#[derive(Clone, Copy)]
pub enum Role {
    Kernel(Desk),
    /// A process enclave, whose holder says in `answer` whether it could build it.
    Process {
        argument: usize,
        answer: &'static AtomicU32,
    },
}

/// Has the carrier's own keeper start a holder.
pub fn start_in_carrier(application: &'static Application, role: Role) -> Result<(), Errno> {
    let life = move || hold(application, role, LinuxHost::open_enclave_device);
    in_slot(|slot| keeper::spawn(slot, Box::new(life)))
}

/// The life of a holder's first thread. `device` gives it an open of the real one.
pub fn hold(application: &'static Application, role: Role, device: impl FnOnce() -> Result<OwnedFd, Errno>) {
    match (role, Process::build(application, role, device)) {
        (Role::Kernel(_), Ok(process)) => {
            let message = application.boot_message;
            let address = or_fail("pass on the launcher's instructions", process.pool.allocate(message.len()));
            // SAFETY: the pages are new, and no enclave has started.
            unsafe { (address as *mut u8).copy_from_nonoverlapping(message.as_ptr(), message.len()) };
            process.live([role::KERNEL, address, message.len()]);
            Rule::Exit.broken("ended without ending the application");
        }
        (Role::Process { argument, answer }, Ok(process)) => {
            give_answer(answer, Ok(process.id));
            process.live([role::PROCESS, argument, 0]);
        }
        (Role::Process { answer, .. }, Err(Error::Build { error, .. })) if is_shortage(error) => {
            give_answer(answer, Err(error));
        }
        (_, Err(error)) => fail(format_args!("{error}")),
    }
}

/// Whether the program's `fork` should fail, as it would on a machine that is full.
fn is_shortage(error: Errno) -> bool {
    matches!(error, Errno::ENOMEM | Errno::EAGAIN | Errno::EMFILE | Errno::ENFILE)
}

/// Tells whoever asked for a process enclave its holder's id, or the error negated. Neither is zero.
pub fn give_answer(answer: &AtomicU32, result: Result<u32, Errno>) {
    answer.store(result.unwrap_or_else(|error| error.raw().wrapping_neg()), SeqCst);
    futex::wake(answer, 1);
}

impl Thread<'_> {
    /// Has a process enclave started, and waits until it is built. Returns the host's number for it.
    pub fn start_enclave(&self, argument: usize) -> Result<usize, Errno> {
        let (application, (_, place)) = (self.process.application, self.at_desk());
        let address = self.process.pool.allocate(size_of::<AtomicU32>())?;
        let answer = self.process.reach.word(address)?;
        let asked = match application.route {
            Route::Process => place.line().ask(Errand::Order { argument, answer: address }),
            Route::Keys(_) | Route::Unconfined => start_in_carrier(application, Role::Process { argument, answer }),
        };
        let started = asked.and_then(|()| {
            loop {
                match answer.load(SeqCst).cast_signed() {
                    0 => futex::wait_for_ever(answer, 0),
                    id @ 1.. => break Ok(id.unsigned_abs() as usize),
                    error => break Err(Errno::from_raw(error.unsigned_abs())),
                }
            }
        });
        self.process.pool.free(address)?;
        started.map_err(|error| if error != Errno::ENOMEM && is_shortage(error) { Errno::EAGAIN } else { error })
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
    fn build(
        application: &'static Application,
        role: Role,
        device: impl FnOnce() -> Result<OwnedFd, Errno>,
    ) -> Result<Arc<Self>, Error> {
        let desk = if let Role::Kernel(desk) = role { Some(desk) } else { None };
        let reach = Reach::new(desk).map_err(Step::Open.failed())?;
        let blueprint = &application.blueprint;
        #[cfg(debug_assertions)]
        let blueprint = crate::mischief::STRANGER.get().filter(|_| desk.is_none()).unwrap_or(blueprint);
        // SAFETY: this is a new copy of a keeper, which leaves more low addresses free than any enclave has.
        let (enclave, device) = unsafe { application.build(blueprint, &reach, device) }?;
        counters::add(Counter::Enclaves);
        let (id, threads) = (rustix::process::getpid().as_raw_pid().unsigned_abs(), Mutex::new([(0, 0)].into()));
        let (pool, clocks) = (Pool::new(&reach), Mutex::default());
        Ok(Arc::new(Self { application, enclave, device, reach, pool, id, threads, departures: 0.into(), clocks }))
    }

    fn area(&self, number: usize) -> Result<Area, Errno> {
        match self.reach.desk {
            Some(desk) => desk.place(number).map(Area::AtDesk).ok_or(Errno::EINVAL),
            None => self.pool.allocate(area::SIZE).map(|address| Area::Allocated(self.pool.clone(), address)),
        }
    }

    /// The life of the first thread.
    fn live(self: Arc<Self>, arguments: [usize; 3]) {
        let area = or_fail("start an enclave", self.area(0));
        let entry = Entry::Start { area: area.address(), arguments };
        self.run(0, self.application.blueprint.tcs, area, entry);
        // The model's processor lives only as long as the thread that opened it, and must be closed by that one.
        self.wait_until(Duration::MAX, |threads| threads.is_empty());
        while Arc::strong_count(&self) > 1 {
            rustix::thread::sched_yield();
        }
        if let (Route::Keys(service), Some(device)) = (self.application.route, self.device) {
            service.handles.close(self, device);
        }
    }

    /// Starts a host thread for the enclave's thread with this number.
    pub fn start_thread(self: &Arc<Self>, number: usize, tcs: usize) -> Result<(), Errno> {
        self.enclave.prepare(tcs)?;
        self.wait_until(Duration::MAX, |threads| !threads.contains_key(&number) && threads.insert(number, 0).is_none());
        let (process, area) = (self.clone(), self.area(number).inspect_err(|_| self.leave(number))?);
        let entry = Entry::Thread { area: area.address() };
        spawn_thread(Box::new(move || process.run(number, tcs, area, entry))).inspect_err(|_| self.leave(number))
    }

    fn run(self: &Arc<Self>, number: usize, tcs: usize, area: Area, entry: Entry) {
        let own = rustix::thread::gettid().as_raw_pid().unsigned_abs();
        self.threads.lock().insert(number, own);
        self.clocks.lock().start(&self.enclave, number, own, tcs);
        let calls_linux = self.reach.desk.is_some() && !matches!(self.application.route, Route::Process);
        let name = u32::try_from(number).ok().filter(|_| calls_linux).map(ThreadId);
        name.into_iter().for_each(LinuxHost::attach);
        Thread::new(self, number, tcs, area).run(entry);
        name.into_iter().for_each(LinuxHost::detach);
        self.clocks.lock().stop(&self.enclave, number);
        self.leave(number);
    }

    fn leave(&self, number: usize) {
        self.threads.lock().remove(&number);
        self.departures.fetch_add(1, SeqCst);
        futex::wake(&self.departures, usize::MAX);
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
            futex::wait(&self.departures, seen, period);
        }
    }
}
