//! The kernel's side of process enclaves.
//!
//! Locks, from first taken to last. Under them we wait only for a stub, which needs nothing of the kernel.
//!   Remotes::spare (held while the host builds it)
//!   Thread::state or Enclave::service
//!     Enclave::batch
//!     Enclave::crew
//!   Remotes::threads (nothing is taken under it)

mod enclave;
mod pages;
mod thread;
mod time;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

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
    /// An enclave that has been attested, and has never run guest code.
    spare: Mutex<Option<Enclave<R>>>,
    has_made_one: AtomicBool,
}

impl<R: Runtime> Remotes<R> {
    /// None yet.
    pub const fn new(runtime: R) -> Self {
        Self {
            runtime,
            threads: Mutex::new(BTreeMap::new()),
            spare: Mutex::new(None),
            has_made_one: AtomicBool::new(false),
        }
    }

    /// Starts and attests an enclave with no guest pages. It fails with `EAGAIN` or `ENOMEM` if the host makes none.
    pub fn new_enclave(&'static self) -> Result<Arc<dyn Pages>, Errno> {
        let spare = self.spare.lock().take();
        let enclave = spare.map_or_else(|| Enclave::launch(self), Ok)?;
        // An application that has forked twice is likely to fork again.
        if self.has_made_one.swap(true, Relaxed) {
            self.prepare_spare();
        }
        Ok(Arc::new(RemotePages(Arc::new(enclave))))
    }

    /// Has another thread get the next enclave ready, since building it is the largest cost of a fork. It may fail unheard.
    fn prepare_spare(&'static self) {
        let Ok(thread) = self.runtime.reserve_thread() else { return };
        let prepare = move |_| {
            self.runtime.set_time_aside();
            let mut spare = self.spare.lock();
            *spare = spare.take().or_else(|| Enclave::launch(self).ok());
        };
        if self.runtime.pages().start(thread, Box::new(prepare)).is_err() {
            self.runtime.release_thread(thread);
        }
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
