//! The host process that holds every domain. It is made when the first one starts, and lasts as long as the application.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::ops::Range;

use cloister_abi::Errno;
use cloister_cell::requests::Requests;
use cloister_cell::slot::Slot;
use cloister_cell::thread::{self, Body, Kind};
use cloister_cell::{LOW_ADDRESSES, keeper};
use cloister_domain::{Arena, Domains};
use cloister_gate::{Block, Gate};
use cloister_hostcall::Handle;
use cloister_hostcall::system::{Account, System, Usage};
use cloister_linux::LinuxHost;
use cloister_platform::sync::Once;
use cloister_platform::{AddressSpace, MemoryObject, Platform, Pool, SpaceKind, ThreadBody, ThreadId};
use rustix::process::{Pid, getpid};

use crate::object::Memfd;
use crate::platform::Direct;
use crate::space::Resident;

pub static DOMAINS: Domains = Domains::new(&Process);
pub static POOL: Pool = Pool::new(&LinuxHost, SpaceKind::Domain, 64);

/// The arena's first thread, which runs no guest code. It starts threads there for those who are elsewhere.
static PORTER: Once<ThreadId> = Once::new();
static PROCESS: Once<Pid> = Once::new();
static REQUESTS: Requests = Requests::new();

fn found() -> Result<ThreadId, Errno> {
    let porter = Slot::reserve()?;
    let serve = move || {
        PROCESS.call_once(getpid);
        loop {
            REQUESTS.serve(Kind::Thread);
            LinuxHost.park(porter, None, &mut []);
        }
    };
    keeper::spawn(porter, Box::new(serve)).map(|()| porter).inspect_err(|_| Slot::release(porter))
}

/// Starts a new host thread in the arena.
fn start_thread(thread: ThreadId, body: Body) -> Result<(), Errno> {
    if PROCESS.get() == Some(&getpid()) {
        return thread::start(thread, Kind::Thread, body);
    }
    let &porter = PORTER.try_call_once(found)?;
    REQUESTS.ask(thread, body, || LinuxHost.unpark(porter))
}

struct Process;

impl Arena for Process {
    fn range(&self) -> Range<usize> {
        LOW_ADDRESSES
    }

    fn space(&self, _: usize) -> &dyn AddressSpace {
        &Resident
    }

    fn start(&self, thread: ThreadId, body: ThreadBody) -> Result<(), Errno> {
        let Some(worker) = POOL.start(thread, body) else { return Ok(()) };
        // SAFETY: that thread owns the block, and the last body's processor could not outlive that body.
        let work = |block: &'static Block| worker.work(|| Box::new(unsafe { Gate::for_domains(block) }), || true);
        start_thread(thread, crate::thread::with_block(thread, work))
    }

    fn interrupt(&self, thread: ThreadId) {
        Direct.interrupt(thread);
    }

    fn usage(&self, thread: ThreadId) -> Usage {
        LinuxHost.usage(Account::Thread(thread)).check(Result::ok).unwrap_or_default()
    }

    fn new_object(&self) -> Result<Arc<dyn MemoryObject>, Errno> {
        Direct.new_object()
    }

    fn keep_file(&self, handle: Handle) -> Result<Arc<dyn MemoryObject>, Errno> {
        Ok(Arc::new(Memfd::of_file(handle)?))
    }

    fn is_swapping(&self) -> bool {
        let machine = rustix::system::sysinfo();
        machine.freeswap != machine.totalswap
    }
}
