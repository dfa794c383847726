//! The process's session with the service. It starts at the first call, and passes to each child.

use core::cell::Cell;

use cloister_abi::Errno;
use cloister_sem_client::{Client, Fork};

use crate::lock::{Lock, lazily};
use crate::settings::Settings;
use crate::{Failure, Result, runtime};

static CLIENT: spin::Once<Client> = spin::Once::new();

pub fn client() -> Result<&'static Client> {
    lazily(&CLIENT, || match Settings::get() {
        Settings::Host { socket, length } => Ok(Client::connect(&socket[..*length])?),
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
struct Forking(Cell<Option<(Lock, Option<Fork>)>>);

// SAFETY: Only the holder of the lock touches it.
unsafe impl Sync for Forking {}

static FORKING: Forking = Forking(Cell::new(None));

/// The lock keeps the table of open semaphores the same as the child's session has it.
extern "C" fn before_fork() {
    let lock = Lock::take();
    FORKING.0.set(Some((lock, CLIENT.get().map(Client::before_fork))));
}

extern "C" fn in_parent() {
    FORKING.0.take();
}

extern "C" fn in_child() {
    if let (Some((_lock, Some(fork))), Some(client)) = (FORKING.0.take(), CLIENT.get()) {
        client.after_fork(fork);
    }
}
