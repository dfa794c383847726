//! The process's session with the service. It starts at the first call, and passes to each child.

use core::cell::Cell;

use cloister_abi::Errno;
use cloister_sem_client::{Client, Fork};
use rustix::process::{Pid, getpid};

use crate::lock::{Lock, lazily};
use crate::settings::Settings;
use crate::{Failure, Result, runtime};

static CLIENT: spin::Once<Client> = spin::Once::new();

pub fn client() -> Result<&'static Client> {
    // Another library's handler of `fork` may run in the child before ours.
    if Lock::is_held() && FORKING.parent.get().is_some_and(|parent| parent != getpid()) {
        take_up_session();
    }
    lazily(&CLIENT, || match Settings::get() {
        Settings::Host { socket, length, user } => Ok(Client::connect(&socket[..*length], *user)?),
        Settings::Attested { address, enclave } => Ok(Client::attest(*address, enclave)?),
        Settings::Unusable(fault) => {
            runtime::say_once(fault);
            Err(Failure(Errno::EIO))
        }
    })
}

// SAFETY: The section holds C functions for the dynamic linker to call before `main`.
#[unsafe(link_section = ".init_array")]
#[used]
static AT_LOAD: extern "C" fn() = at_load;

extern "C" fn at_load() {
    Settings::get();
    crate::symbols::find_originals();
    // SAFETY: The handlers are C functions, and a preloaded library is never unloaded.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
}

/// What the first handler of a `fork` leaves for the second.
struct Forking {
    lock: Cell<Option<Lock>>,
    parent: Cell<Option<Pid>>,
    session: Cell<Option<Fork>>,
}

// SAFETY: Only the holder of the lock touches it.
unsafe impl Sync for Forking {}

static FORKING: Forking = Forking { lock: Cell::new(None), parent: Cell::new(None), session: Cell::new(None) };

/// The lock keeps the table of open semaphores the same as the child's session has it.
extern "C" fn before_fork() {
    let lock = Lock::take();
    FORKING.lock.set(Some(lock));
    match CLIENT.get().map(Client::before_fork) {
        Some(Ok(session)) => {
            FORKING.parent.set(Some(getpid()));
            FORKING.session.set(Some(session));
        }
        Some(Err(error)) => runtime::say_once(format_args!("a child will lack its parent's named semaphores: {error}")),
        None => {}
    }
}

extern "C" fn in_parent() {
    FORKING.parent.take();
    FORKING.session.take();
    FORKING.lock.take();
}

extern "C" fn in_child() {
    take_up_session();
    FORKING.lock.take();
}

#[cold]
fn take_up_session() {
    FORKING.parent.take();
    if let (Some(fork), Some(client)) = (FORKING.session.take(), CLIENT.get()) {
        client.after_fork(fork);
    }
}
