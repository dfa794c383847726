//! The kernel's side of process enclaves.
//!
//! Locks, from first taken to last. Under them we wait only for a stub, which needs nothing of the kernel.
//!   Thread::state or Enclave::service
//!     Enclave::batch
//!     Enclave::crew
//!   Remotes::threads (nothing is taken under it)

mod enclave;
mod pages;
mod thread;
mod time;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use cloister_abi::Errno;
use cloister_paging::Pages;
use cloister_platform::ThreadId;
use cloister_platform::sync::Mutex;

use self::enclave::Enclave;
use self::pages::RemotePages;
use self::thread::Thread;
use crate::Runtime;

/// An application's process enclaves.
pub struct Remotes<R: Runtime> {
    runtime: R,
    /// The kernel threads whose guest code runs in one.
    threads: Mutex<BTreeMap<u32, Arc<Thread<R>>>>,
}

impl<R: Runtime> Remotes<R> {
    /// None yet.
    pub const fn new(runtime: R) -> Self {
        Self { runtime, threads: Mutex::new(BTreeMap::new()) }
    }

    /// Starts and attests an enclave with no guest pages. It fails with `EAGAIN` or `ENOMEM` if the host makes none.
    pub fn new_enclave(&'static self) -> Result<Arc<dyn Pages>, Errno> {
        Ok(Arc::new(RemotePages(Arc::new(Enclave::launch(self)?))))
    }

    /// Makes the current or next run of `thread` return, if it runs in a process enclave.
    pub fn interrupt(&self, thread: ThreadId) {
        if let Some(thread) = self.thread(thread) {
            thread.interrupt();
        }
    }

    fn thread(&self, thread: ThreadId) -> Option<Arc<Thread<R>>> {
        self.threads.lock().get(&thread.0).cloned()
    }
}
