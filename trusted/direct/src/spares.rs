//! Host processes whose program has ended, and that wait for another.
//!
//! A new process costs a fork, an exit, and a fault for each page of the kernel's that it touches. A spare has paid all that.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::Errno;
use cloister_cell::slot::Slot;
use cloister_cell::thread::{Body, Kind};
use cloister_cell::{LOW_ADDRESSES, keeper};
use cloister_gate::{Block, Detour, Gate};
use cloister_hostcall::system::{Account, System, Usage};
use cloister_linux::LinuxHost;
use cloister_platform::sync::Mutex;
use cloister_platform::{AddressSpace, Pool, SpaceKind, ThreadBody, ThreadId};

use crate::space::Resident;
use crate::thread;

/// Linux never resets a process's peak of memory, so the next program starts with it. A process ends if that is more KiB than this.
const LARGEST_PEAK: u64 = 8 << 10;

/// Each is the only thread of its process.
pub static SPARES: Pool = Pool::new(&LinuxHost, SpaceKind::Ordinary, 4);
/// Whether a program found no spare. Only then may a fork become one, since it has touched little of the kernel.
static IS_WANTED: AtomicBool = AtomicBool::new(false);
static IS_FORBIDDEN: AtomicBool = AtomicBool::new(false);

/// What the host had counted before a thread's program came.
#[derive(Default)]
struct Past {
    /// For the process. Each of its threads holds one reference.
    space: Arc<Usage>,
    thread: Usage,
}

/// For each thread that runs ordinary code.
static PASTS: Mutex<BTreeMap<u32, Past>> = Mutex::new(BTreeMap::new());

/// Has every process end with its program, as a debugger expects.
pub fn forbid() {
    IS_FORBIDDEN.store(true, Relaxed);
}

/// The name of a spare's thread, if one waits.
pub fn reserve() -> Option<ThreadId> {
    let spare = SPARES.reserve(SpaceKind::Ordinary);
    IS_WANTED.store(spare.is_none(), Relaxed);
    spare
}

/// Starts `body` on the stack of `thread`'s slot, or gives it to the spare of that name.
pub fn start(thread: ThreadId, kind: Kind, body: ThreadBody) -> Result<(), Errno> {
    let Some(worker) = SPARES.start(thread, body) else { return Ok(()) };
    let mut pasts = PASTS.lock();
    let caller = Slot::current().filter(|_| kind == Kind::Thread).and_then(|caller| pasts.get(&caller.thread().0));
    let space = caller.map(|past| past.space.clone()).unwrap_or_default();
    pasts.insert(thread.0, Past { space, thread: Usage::default() });
    drop(pasts);

    let job: Body = thread::with_block(thread, move |block: &'static Block| {
        let mut is_seasoned = kind == Kind::Child;
        let may_stay = || {
            is_seasoned = is_seasoned || kind == Kind::Sibling && IS_WANTED.swap(false, Relaxed);
            is_seasoned && clear(thread).is_some()
        };
        // SAFETY: this thread owns the block, and the last body's processor could not outlive that body.
        worker.work(|| Box::new(unsafe { Gate::new(block, Detour::Return) }), may_stay);
        PASTS.lock().remove(&thread.0);
    });
    let started = match kind {
        Kind::Child => keeper::spawn(thread, job),
        _ => cloister_cell::thread::start(thread, kind, job),
    };
    started.inspect_err(|_| drop(PASTS.lock().remove(&thread.0)))
}

/// Makes the process of `thread`, which is the caller, as good as new if it can.
fn clear(thread: ThreadId) -> Option<()> {
    let is_alone = Arc::strong_count(&PASTS.lock().get(&thread.0)?.space) == 1;
    let used = |account| LinuxHost.usage(account).check(Result::ok).ok();
    used(Account::Space(thread))
        .filter(|used| is_alone && used.peak_memory <= LARGEST_PEAK && !IS_FORBIDDEN.load(Relaxed))?;
    Resident.unmap(LOW_ADDRESSES).ok()?;
    let past = Past { thread: used(Account::Thread(thread))?, space: Arc::new(used(Account::Space(thread))?) };
    PASTS.lock().insert(thread.0, past);
    Some(())
}

/// Takes what earlier programs used out of what the host has `counted`.
pub fn own_share(account: Account, counted: Usage) -> Usage {
    let (Account::Thread(thread) | Account::Space(thread)) = account;
    let before = |past: &Past| if account == Account::Thread(thread) { past.thread } else { *past.space };
    PASTS.lock().get(&thread.0).map_or(counted, |past| counted.since(before(past)))
}
