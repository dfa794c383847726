//! A platform in safe Rust, which panics when the kernel breaks a seam's contract.

mod cpu;
mod host;
mod object;
mod space;

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::thread;

use cloister_hostcall::Host;
use cloister_platform::sync::{self, Sleep};
use cloister_platform::{Code, CodeError, Founder, MemoryObject, Platform, SpaceKind, ThreadBody, ThreadId};
pub use cpu::{Core, ROUTINES};
pub use host::{Event, Lie, MockHost};
pub use space::{BOUNDS, Space};

use crate::prelude::*;

/// The most threads that can exist at once.
const MAX_THREADS: usize = 32;

/// One application's platform. Like its kernel, it is never freed.
pub struct Mock {
    pub host: MockHost,
    has_gate: bool,
    this: sync::Once<&'static Self>,
    routines: Mutex<Vec<cpu::Routine>>,
    /// The threads that are reserved, and whether each has started.
    threads: Mutex<BTreeMap<u32, bool>>,
    next_thread: AtomicU32,
    random: Mutex<fastrand::Rng>,
    /// How many address spaces have been made.
    pub spaces: AtomicUsize,
    /// How many pieces of code have been put to the verifier.
    pub verifications: AtomicUsize,
    /// Whether forks fail, before they call their founder.
    pub refuses_forks: AtomicBool,
}

impl Mock {
    pub fn new(has_gate: bool) -> &'static Self {
        sync::set_sleep(&Doze);
        let mock: &Self = Box::leak(Box::new(Self {
            host: MockHost::default(),
            has_gate,
            this: sync::Once::new(),
            routines: Mutex::default(),
            threads: Mutex::default(),
            next_thread: AtomicU32::new(0),
            random: Mutex::new(fastrand::Rng::with_seed(0)),
            spaces: AtomicUsize::new(0),
            verifications: AtomicUsize::new(0),
            refuses_forks: AtomicBool::new(false),
        }));
        mock.this.call_once(|| mock)
    }

    /// Runs `work` on a thread of its own. A panic there ends the application.
    pub fn background(&'static self, work: impl FnOnce() + Send + 'static) {
        thread::spawn(move || {
            if panic::catch_unwind(AssertUnwindSafe(work)).is_err_and(|cause| !cause.is::<Halt>()) {
                self.host.end(Err("a thread panicked"));
            }
        });
    }

    /// Whether every task is asleep.
    pub fn is_idle(&self) -> bool {
        self.threads.lock().iter().all(|(&thread, &started)| !started || self.host.is_asleep(ThreadId(thread)))
    }

    fn start(&'static self, space: Arc<Space>, thread: ThreadId, body: ThreadBody) {
        assert_eq!(self.threads.lock().insert(thread.0, true), Some(false), "{thread:?} is not reserved");
        self.background(move || {
            space.move_in();
            body(Box::new(cpu::ScriptedCpu::new(self, space, thread)));
            self.release_thread(thread);
        });
    }
}

impl Platform for Mock {
    fn host(&self) -> &dyn Host {
        &self.host
    }

    fn reserve_thread(&self) -> Result<ThreadId> {
        let mut threads = self.threads.lock();
        require(threads.len() < MAX_THREADS, Errno::EAGAIN)?;
        let name = self.next_thread.fetch_add(1, SeqCst);
        threads.insert(name, false);
        Ok(ThreadId(name))
    }

    fn release_thread(&self, thread: ThreadId) {
        assert!(self.threads.lock().remove(&thread.0).is_some(), "{thread:?} is not reserved");
    }

    fn spawn(&self, thread: ThreadId, founder: Founder<'_>) -> Result<()> {
        Space::new(self.this.wait(), SpaceKind::Ordinary).found(thread, founder);
        Ok(())
    }

    fn spawn_domain(&self, thread: ThreadId, founder: Founder<'_>) -> Result<()> {
        Space::new(self.this.wait(), SpaceKind::Domain).found(thread, founder);
        Ok(())
    }

    fn verify(&self, bytes: &[u8]) -> Result<Arc<dyn Code>, CodeError> {
        self.verifications.fetch_add(1, SeqCst);
        cloister_verifier::verify(bytes).map_err(CodeError::Refused)?;
        let copy = object::Object::default();
        copy.resize(bytes.len() as u64).and_then(|()| copy.write(0, bytes)).map_err(CodeError::Failed)?;
        Ok(Arc::new(copy))
    }

    fn interrupt(&self, thread: ThreadId) {
        self.host.interrupt(thread);
    }

    fn new_object(&self) -> Result<Arc<dyn MemoryObject>> {
        Ok(Arc::new(object::Object::default()))
    }

    fn random(&self, buffer: &mut [u8]) {
        self.random.lock().fill(buffer);
    }

    fn hardware_capabilities(&self) -> usize {
        0
    }
}

/// What a thread unwinds with when it has nothing more to do.
struct Halt;

fn halt() -> ! {
    panic::resume_unwind(Box::new(Halt))
}

/// Waits for a contended lock by trying again shortly.
struct Doze;

impl Sleep for Doze {
    fn wait(&self, _: &AtomicU32, _: u32) {
        thread::sleep(Duration::from_micros(50));
    }

    fn wake(&self, _: &AtomicU32) {}
}
