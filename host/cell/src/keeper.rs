//! The first host process's main thread. It is the parent of every other process, and reaps them. It maps nothing at low
//! addresses, so a copy of it is an empty address space.

use cloister_abi::linux::general as linux;
use cloister_abi::{Errno, signal_name};
use cloister_boot::STATUS_FAILED;
use cloister_linux::LinuxHost;
use cloister_platform::ThreadId;
use cloister_platform::sync::Once;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus};

use crate::requests::Requests;
use crate::thread::{self, Body, Kind};
use crate::{fail, signals};

/// What tells the keeper to look at its children and its requests.
const CALL: u32 = linux::SIGCHLD;

static KEEPER: Once<Pid> = Once::new();
static REQUESTS: Requests = Requests::new();

/// The keeper is the first to ask.
fn keeper() -> Pid {
    *KEEPER.call_once(rustix::process::getpid)
}

/// Whether the calling thread is the keeper.
pub(crate) fn is_caller() -> bool {
    rustix::thread::gettid() == keeper()
}

/// Starts a thread in a new, empty address space.
pub fn spawn(thread: ThreadId, body: Body) -> Result<(), Errno> {
    if is_caller() {
        return thread::start(thread, Kind::Child, body);
    }
    let keeper = keeper().as_raw_pid().unsigned_abs();
    REQUESTS.ask(thread, body, || LinuxHost::signal_thread(keeper, keeper, CALL))
}

/// Makes the calling process, a new child of the keeper, end when the keeper does.
pub(crate) fn bind_life() {
    let bound = rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).is_ok();
    if !bound || rustix::process::getppid() != Some(keeper()) {
        LinuxHost::end(STATUS_FAILED);
    }
}

/// Serves requests and reaps children until the application ends.
pub fn run() -> ! {
    run_with(|status| lost(status))
}

/// The same, with what ends the application when a child has failed.
pub fn run_with(on_failure: impl Fn(WaitStatus)) -> ! {
    loop {
        signals::wait_for(CALL);
        REQUESTS.serve(Kind::Child);
        reap(&on_failure);
    }
}

fn reap(on_failure: impl Fn(WaitStatus)) {
    while let Ok(Some((_, status))) = rustix::process::wait(WaitOptions::NOHANG) {
        if let Some(status) = LinuxHost::final_status() {
            LinuxHost::end(status);
        }
        // It may have held one of the kernel's locks, so nothing else can be trusted to go on.
        if status.exit_status() != Some(0) {
            on_failure(status);
        }
    }
}

/// Ends the application, because a process has ended in a way that nothing of Cloister's explains.
pub fn lost(status: WaitStatus) -> ! {
    let signal = status.terminating_signal().and_then(|signal| signal_name(signal.unsigned_abs()));
    fail(format_args!(
        "a host process was ended from outside ({}), so the application cannot go on; if no one sent that signal, look \
         in the system log for a lack of memory",
        signal.unwrap_or("no known signal"),
    ))
}
